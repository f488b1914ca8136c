"""Runs the contenders of one scenario: in turns for their times, or one by one for their memory."""

import random
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial

import machine
from contenders import Contender
from job import MOST_CALLS, Job
from machine import CompareError, say
from scenarios import MIB, Scenario

FEWEST_CALLS = 3
FEWEST_ROUNDS = 3
# Calls of this size outlast any warming of caches, and a single one is a steady measurement.
HUGE = 64 * MIB
# A peer that is so many times behind another in so many rounds cannot be the fastest.
HOPELESS_FACTOR = 4
HOPELESS_ROUNDS = 2


@dataclass(frozen=True)
class Method:
    sizes: dict[str, list[int]]  # by collective
    rounds: int
    turn_seconds: float
    budget_seconds: float | None = None

    @property
    def most_bytes(self) -> int:
        return max(map(max, self.sizes.values()))


@dataclass
class Figures:
    contender: Contender
    times: dict[int, list[float]] = field(default_factory=dict)  # by size: each round's seconds
    growth: dict[int, list[int]] = field(default_factory=dict)  # by size: each rank's bytes
    error: str | None = None

    def fail(self, error: CompareError) -> None:
        self.error = str(error).splitlines()[0]
        self.times.clear()
        self.growth.clear()


Results = dict[str, list[Figures]]  # by collective


class _Runner:
    """A job that fails in one collective is started again for the others."""

    def __init__(self, contender: Contender, ranks: int, cpus: list[int], method: Method) -> None:
        self.figures = {c: Figures(contender) for c in method.sizes if c in contender.collectives}
        self.retired: set[tuple[str, int]] = set()  # where it takes no more turns
        self._launch = partial(Job, contender, ranks, cpus, method.most_bytes)
        self._job = self._launch()
        self._seconds = method.turn_seconds
        self._paces: dict[tuple[str, int], float] = {}

    def start(self) -> None:
        try:
            self._job.gather()
            self._job.start_library()
        except CompareError as error:
            say(str(error))
            for figures in self.figures.values():
                figures.fail(error)

    def _time(self, collective: str, size: int) -> float:
        case = (collective, size)
        if case not in self._paces:
            self._paces[case] = self._job.turn(*case, int(size < HUGE), 1).pace
        fewest = 1 if size >= HUGE else FEWEST_CALLS
        calls = min(max(int(self._seconds / self._paces[case]), fewest), MOST_CALLS)
        turn = self._job.turn(*case, 0 if size >= HUGE else 1 + calls // 10, calls)
        self._paces[case] = turn.pace
        return turn.median

    def take_turn(self, collective: str, size: int) -> None:
        figures = self.figures[collective]
        if figures.error or (collective, size) in self.retired:
            return
        try:
            figures.times.setdefault(size, []).append(self._time(collective, size))
        except CompareError as error:
            say(f"in {collective}, {error}")
            figures.fail(error)
            if not all(other.error for other in self.figures.values()):
                self._job.close()
                self._job = self._launch()
                self.start()

    def close(self) -> None:
        self._job.close()


def why_not_running(contender: Contender, ranks: int, cpus: list[int]) -> str | None:
    with closing(Job(contender, ranks, cpus, most_bytes=8)) as job:
        try:
            job.gather()
            job.start_library()
        except CompareError as error:
            return "; ".join(str(error).removeprefix(f"{contender.name} ").splitlines()[:3])
    return None


def _is_hopeless(figures: Figures, everyone: list[Figures], size: int) -> bool:
    own = figures.times.get(size, [])
    if figures.contender.role != "peer" or len(own) < HOPELESS_ROUNDS:
        return False
    rivals = [f.times[size] for f in everyone if f.contender.role == "peer" and size in f.times]
    return any(
        all(mine > HOPELESS_FACTOR * theirs for mine, theirs in zip(own, rival, strict=False))
        for rival in rivals
    )


def _check_room(jobs: int, ranks: int, most_bytes: int) -> None:
    # Two buffers a rank, and the scratch space of the one job that is awake.
    needed = (2 * jobs + 2) * ranks * most_bytes
    if needed > machine.available_memory():
        raise CompareError(f"this takes {needed // MIB} MiB of memory; choose smaller --sizes")


def _run_round(runners: list[_Runner], method: Method, order: random.Random) -> None:
    for collective, sizes in method.sizes.items():
        entrants = [runner for runner in runners if collective in runner.figures]
        everyone = [runner.figures[collective] for runner in entrants]
        for size in sizes:
            for runner in order.sample(entrants, len(entrants)):
                runner.take_turn(collective, size)
            for runner in entrants:
                if _is_hopeless(runner.figures[collective], everyone, size):
                    runner.retired.add((collective, size))


def times(
    scenario: Scenario, contenders: list[Contender], cpus: list[int], method: Method
) -> Results:
    _check_room(len(contenders), scenario.ranks, method.most_bytes)
    order, start = random.Random(0), time.monotonic()
    with ExitStack() as stack:
        runners = [
            stack.enter_context(closing(_Runner(contender, scenario.ranks, cpus, method)))
            for contender in contenders
        ]
        for runner in runners:
            runner.start()
        for done in range(1, method.rounds + 1):
            began = time.monotonic()
            _run_round(runners, method, order)
            next_end = 2 * time.monotonic() - began - start
            overruns = method.budget_seconds is not None and next_end > method.budget_seconds
            if overruns and FEWEST_ROUNDS <= done < method.rounds:
                say(f"the budget allows {done} rounds of {method.rounds}")
                break
    return {c: [r.figures[c] for r in runners if c in r.figures] for c in method.sizes}


def _peak_sizes(job: Job, collective: str, size: int) -> list[int]:
    samples = []

    def sample() -> None:
        samples.append([machine.proportional_size(pid) for pid in job.pids])

    # While ranks are still mapping each other's pages, those would be counted more than once.
    calls = min(max(16 * MIB // max(size, 1), 1), 256)
    job.turn(collective, size, 0, calls)
    job.turn(collective, size, 0, calls, sample)
    sample()
    return [max(of_rank) for of_rank in zip(*samples, strict=True)]


def _growth(job: Job, collective: str, sizes: list[int]) -> Figures:
    figures = Figures(job.contender)
    with closing(job):
        try:
            job.gather()
            before = [machine.proportional_size(pid) for pid in job.pids]
            job.start_library()
            for size in sizes:
                peaks = zip(_peak_sizes(job, collective, size), before, strict=True)
                figures.growth[size] = [peak - start for peak, start in peaks]
        except CompareError as error:
            say(str(error))
            figures.fail(error)
    return figures


def memory(
    scenario: Scenario, contenders: list[Contender], cpus: list[int], method: Method
) -> Results:
    _check_room(1, scenario.ranks, method.most_bytes)
    return {
        collective: [
            _growth(Job(contender, scenario.ranks, cpus, max(sizes)), collective, sizes)
            for contender in contenders
        ]
        for collective, sizes in method.sizes.items()
    }
