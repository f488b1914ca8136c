"""Turns a scenario's figures into ratios and verdicts, and those into Markdown."""

from dataclasses import dataclass, field
from statistics import geometric_mean, median

from measure import Figures
from scenarios import (
    FLOOR_FROM_BYTES,
    FLOOR_GAP_NS,
    FLOOR_SHARE,
    KIB,
    MEMORY_LIMIT,
    MIB,
    ORDINARY,
    REPRODUCIBLE,
    REPRODUCIBLE_LIMIT,
    SHARED,
    SIZES,
    Scenario,
    Target,
    sizes_of,
)


@dataclass
class Row:
    name: str
    role: str
    error: str | None
    time_us: list[float] = field(default_factory=list)
    rounds_us: list[list[float]] = field(default_factory=list)
    ratio: list[float] = field(default_factory=list)
    growth_mib: list[float] = field(default_factory=list)
    floor: list[str] = field(default_factory=list)  # the name of the fastest bare loop
    of_floor: list[float] = field(default_factory=list)  # its time divided by this row's
    above_floor_ns: list[float] = field(default_factory=list)


@dataclass
class Verdict:
    setting: str
    target: str
    measured: str
    passed: bool | None  # None: the run does not cover the target


@dataclass
class Summary:
    title: str
    collective: str
    sizes: list[int]
    rows: list[Row]
    verdicts: list[Verdict]


def size_name(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def ratio(own: list[float], peers: list[list[float]]) -> float:
    """Only turns of the same round are divided, as the machine's speed changes between rounds."""
    return min(median(a / b for a, b in zip(peer, own, strict=False)) for peer in peers)


def _add_floor(row: Row, own: list[float], floors: dict[str, list[float]]) -> None:
    name = min(floors, key=lambda name: ratio(own, [floors[name]]))
    row.floor.append(name)
    row.of_floor.append(ratio(own, [floors[name]]))
    row.above_floor_ns.append(1e9 * median(a - b for a, b in zip(own, floors[name], strict=False)))


def _row(figures: Figures, peers: list[Figures], floors: list[Figures]) -> Row:
    row = Row(figures.contender.name, figures.contender.role, figures.error)
    for size, times in figures.times.items():
        row.time_us.append(median(times) * 1e6)
        row.rounds_us.append([round(time * 1e6, 3) for time in times])
        if peers and row.role != "peer":
            row.ratio.append(ratio(times, [peer.times[size] for peer in peers]))
        if floors and row.role == "allfold":
            _add_floor(row, times, {floor.contender.name: floor.times[size] for floor in floors})
    row.growth_mib = [max(of_ranks) / MIB for of_ranks in figures.growth.values()]
    return row


def _judge_speed(summary: Summary, target: Target) -> Verdict:
    sizes, rows, usual = summary.sizes, summary.rows, sizes_of(summary.collective)
    wanted = [size for size in usual if target.from_bytes <= size <= target.to_bytes]
    setting = summary.title + (", allfold_alloc buffers" if target.contender == SHARED else "")
    setting += f", {size_name(target.from_bytes)} and up" if target.from_bytes else ""
    setting += f", up to {size_name(target.to_bytes)}" if target.to_bytes < usual[-1] else ""
    goals = [f"mean {target.mean:g}x"] if target.mean else []
    if target.least:
        goals.append(f"nowhere under {target.least:g}x")
    goal = ", ".join(goals)
    row = next(row for row in rows if row.name == target.contender)
    ratios = {s: ratio for s, ratio in zip(sizes, row.ratio, strict=False) if s in wanted}
    if not ratios:
        return Verdict(setting, goal, "not measured", None)
    mean, worst = geometric_mean(ratios.values()), min(ratios, key=lambda size: ratios[size])
    measured = f"mean {mean:.2f}x, least {ratios[worst]:.2f}x at {size_name(worst)}"
    passed = mean >= target.mean and ratios[worst] >= target.least
    covered = len(ratios) == len(wanted) and not any(r.error for r in rows if r.role == "peer")
    return Verdict(setting, goal, measured, passed if covered else None)


def _judge_reproducible(summary: Summary, results: list[Figures]) -> Verdict:
    setting = f"{summary.title}, reproducible"
    goal = f"mean within {REPRODUCIBLE_LIMIT - 1:.0%} of the default"
    times = {figures.contender.name: figures.times for figures in results}
    if not times[ORDINARY] or not times[REPRODUCIBLE]:
        return Verdict(setting, goal, "not measured", None)
    costs = {s: ratio(times[ORDINARY][s], [times[REPRODUCIBLE][s]]) for s in summary.sizes}
    mean, worst = geometric_mean(costs.values()), max(costs, key=lambda size: costs[size])
    measured = f"mean {mean - 1:+.0%}, most {costs[worst] - 1:+.0%} at {size_name(worst)}"
    covered = set(sizes_of("reduce")) <= set(costs)
    return Verdict(setting, goal, measured, mean <= REPRODUCIBLE_LIMIT if covered else None)


def _judge_share_of_floor(summary: Summary) -> Verdict:
    setting = f"{summary.title}, allfold_alloc buffers, {size_name(FLOOR_FROM_BYTES)} and up"
    goal = f"{FLOOR_SHARE:.0%} of the bare loop"
    row = next(row for row in summary.rows if row.name == SHARED)
    wanted = [size for size in SIZES if size >= FLOOR_FROM_BYTES]
    shares = {
        s: share for s, share in zip(summary.sizes, row.of_floor, strict=False) if s in wanted
    }
    if not shares:
        return Verdict(setting, goal, "not measured", None)
    worst = min(shares, key=lambda size: shares[size])
    passed = shares[worst] >= FLOOR_SHARE if len(shares) == len(wanted) else None
    return Verdict(setting, goal, f"least {shares[worst]:.1%} at {size_name(worst)}", passed)


def _judge_gap_to_floor(summary: Summary) -> Verdict:
    setting = f"{summary.title}, {size_name(SIZES[0])}"
    goal = f"within {FLOOR_GAP_NS} ns of the bare exchange"
    row = next(row for row in summary.rows if row.name == ORDINARY)
    gap = dict(zip(summary.sizes, row.above_floor_ns, strict=False)).get(SIZES[0])
    if gap is None:
        return Verdict(setting, goal, "not measured", None)
    return Verdict(setting, goal, f"{gap:+.0f} ns", round(gap) <= FLOOR_GAP_NS)


def _judge_memory(title: str, rows: list[Row]) -> Verdict:
    goal = f"under {size_name(MEMORY_LIMIT)}"
    ours = [row for row in rows if row.name in (ORDINARY, SHARED)]
    if any(row.error for row in ours):
        return Verdict(title, goal, "not measured", None)
    most = max(max(row.growth_mib) for row in ours)
    return Verdict(title, goal, f"{most:.1f} MiB", most * MIB < MEMORY_LIMIT)


def summarise(
    scenario: Scenario, collective: str, sizes: list[int], results: list[Figures]
) -> Summary:
    peers = [figures for figures in results if figures.contender.role == "peer" and figures.times]
    floors = [each for each in results if each.contender.role == "floor" and each.times]
    rows = [_row(figures, peers, floors) for figures in results]
    summary = Summary(f"{scenario.title}, {collective}", collective, sizes, rows, [])
    targets = [target for target in scenario.targets if collective in target.collectives]
    summary.verdicts += [_judge_speed(summary, target) for target in targets]
    if scenario.near_floor and any(row.role == "floor" for row in rows):
        summary.verdicts += [_judge_share_of_floor(summary), _judge_gap_to_floor(summary)]
    if any(row.name == REPRODUCIBLE for row in rows):
        summary.verdicts.append(_judge_reproducible(summary, results))
    if scenario.memory:
        summary.verdicts.append(_judge_memory(summary.title, rows))
    return summary


def table(cells: list[list[str]], words: int = 1) -> str:
    """The first `words` columns are text, and the others numbers."""
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["-" * (width - 1) + ("-" if i < words else ":") for i, width in enumerate(widths)]
    lines = []
    for row in [cells[0], rule, *cells[1:]]:
        padded = [(c.ljust if i < words else c.rjust)(widths[i]) for i, c in enumerate(row)]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def time_text(microseconds: float) -> str:
    if microseconds >= 1000:
        return f"{microseconds / 1000:.{2 if microseconds < 10000 else 1}f} ms"
    return f"{microseconds:.{2 if microseconds < 10 else 1}f}"


def markdown(summary: Summary) -> str:
    sizes = [size_name(size) for size in summary.sizes]
    times = [[row.name, *map(time_text, row.time_us)] for row in summary.rows if row.time_us]
    ratios = [
        [row.name, *(f"{ratio:.2f}x" for ratio in [*row.ratio, geometric_mean(row.ratio)])]
        for row in summary.rows
        if row.ratio
    ]
    growth = [[r.name, *(f"{m:.1f}" for m in r.growth_mib)] for r in summary.rows if r.growth_mib]
    tables = [
        (["time in us", *sizes], times),
        (["times faster than the best peer", *sizes, "mean"], ratios),
        (["growth of PSS in MiB, largest rank", *sizes], growth),
    ]
    parts = [table([heading, *rows]) for heading, rows in tables if rows]
    failures = [f"Failed: {row.error}." for row in summary.rows if row.error]
    return "\n\n".join([f"## {summary.title}", *parts, *failures]) + "\n"


def markdown_overview(title: str, summaries: list[Summary]) -> str:
    """The ratios of all collectives in one table; a barrier's is in the last column."""
    sizes = sorted({size for summary in summaries for size in summary.sizes} - {0})
    tables = []
    for name in (ORDINARY, SHARED):
        cells = [[f"{name}: times faster than the best peer", *map(size_name, sizes), "mean"]]
        for summary in summaries:
            for row in (row for row in summary.rows if row.name == name and row.ratio):
                ratios = {s: f"{r:.2f}x" for s, r in zip(summary.sizes, row.ratio, strict=True)}
                mean = f"{geometric_mean(row.ratio):.2f}x"
                cells.append([summary.collective, *(ratios.get(s, "") for s in sizes), mean])
        if len(cells) > 2:
            tables.append(table(cells))
    return "\n\n".join([f"## {title}, every collective", *tables]) + "\n" if tables else ""


def markdown_verdicts(verdicts: list[Verdict]) -> str:
    words = {True: "pass", False: "MISS", None: "not judged"}
    rows = [
        [verdict.setting, verdict.target, verdict.measured, words[verdict.passed]]
        for verdict in verdicts
    ]
    return "## Targets\n\n" + table([["setting", "target", "measured", ""], *rows], words=4)
