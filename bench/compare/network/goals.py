"""Turns the times on a test cluster into ratios and verdicts, and those into Markdown."""

from dataclasses import dataclass, field
from statistics import median

from network.jobs import Setting
from report import Verdict, ratio, table, time_text

SIMULATOR_LIMIT = 0.15


@dataclass
class Line:
    name: str
    role: str
    setting: Setting
    rounds_us: list[float] = field(default_factory=list)
    error: str | None = None
    predicted_us: float | None = None
    algorithm: str | None = None


@dataclass(frozen=True)
class Goal:
    """`subject` is `least` times as fast as the fastest line whose name starts with `rival`."""

    subject: str
    rival: str
    least: float
    words: str


@dataclass
class Result:
    title: str
    lines: list[Line]
    verdicts: list[Verdict]


def judge(title: str, lines: list[Line], goal: Goal) -> Verdict:
    own = next(line for line in lines if line.name == goal.subject)
    rivals = [line for line in lines if line.name.startswith(goal.rival) and line is not own]
    times = [line.rounds_us for line in rivals if line.rounds_us]
    if not own.rounds_us or not times:
        return Verdict(title, goal.words, "not measured", None)
    speed = ratio(own.rounds_us, times)
    passed = speed >= goal.least if len(times) == len(rivals) else None
    return Verdict(title, goal.words, f"{speed:.3f}x as fast", passed)


def _miss(line: Line) -> float | None:
    if not line.predicted_us or not line.rounds_us:
        return None
    return line.predicted_us / median(line.rounds_us) - 1


def judge_simulator(title: str, lines: list[Line]) -> Verdict:
    goal = f"simulator within {SIMULATOR_LIMIT:.0%}"
    misses = [miss for miss in map(_miss, lines) if miss is not None]
    if not misses:
        return Verdict(title, goal, "not measured", None)
    worst = max(misses, key=abs)
    return Verdict(title, goal, f"{worst:+.1%}", abs(worst) <= SIMULATOR_LIMIT)


def markdown(result: Result) -> str:
    timed = [line for line in result.lines if line.rounds_us]
    cells = [["", "time in us", "spread", "bus Mbit/s", "speed against the first", "simulated"]]
    for line in timed:
        time, miss = median(line.rounds_us), _miss(line)
        cells.append(
            [
                line.name,
                time_text(time),
                f"{(max(line.rounds_us) - min(line.rounds_us)) / time:.0%}",
                f"{line.setting.bus_bytes * 8 / time:.1f}",
                f"{ratio(line.rounds_us, [timed[0].rounds_us]):.3f}x",
                ""
                if miss is None
                else f"{line.algorithm}: {time_text(time * (1 + miss))} ({miss:+.0%})",
            ]
        )
    failures = [f"Failed: {line.error}." for line in result.lines if line.error]
    return "\n\n".join([f"## {result.title}", table(cells), *failures]) + "\n"
