"""Ranks a comparison's rows by their distance from the floor, and finds those behind a peer."""

from dataclasses import dataclass

from report import Summary, size_name, table, time_text
from scenarios import ORDINARY, SHARED


@dataclass
class Distance:
    setting: str
    contender: str
    bytes: int
    time_us: float
    floor: str
    floor_us: float
    of_floor: float
    above_floor_ns: float


def distances(summaries: list[Summary]) -> list[Distance]:
    """The worst comes first."""
    found = []
    for summary in summaries:
        times = {row.name: row.time_us for row in summary.rows}
        for row in (row for row in summary.rows if row.name in (ORDINARY, SHARED)):
            for i, floor in enumerate(row.floor):
                own = (summary.title, row.name, summary.sizes[i], row.time_us[i])
                gap = (row.of_floor[i], row.above_floor_ns[i])
                found.append(Distance(*own, floor, times[floor][i], *gap))
    return sorted(found, key=lambda distance: distance.of_floor)


def markdown_distances(found: list[Distance]) -> str:
    heading = ["setting", "", "floor", "size", "us", "floor's us", "us above", "of its speed"]
    rows = [
        [
            *(one.setting, one.contender, one.floor, size_name(one.bytes)),
            *map(time_text, (one.time_us, one.floor_us, one.above_floor_ns / 1000)),
            f"{one.of_floor:.0%}",
        ]
        for one in found
    ]
    title = "## Distance from the floor, worst first\n\n"
    return title + table([heading, *rows], words=3) + "\n" if rows else ""


def markdown_losses(summaries: list[Summary]) -> str:
    losses = sorted(
        (ratio, summary.title, row.name, size_name(size))
        for summary in summaries
        for row in summary.rows
        for size, ratio in zip(summary.sizes, row.ratio, strict=False)
        if row.name in (ORDINARY, SHARED) and ratio < 1
    )
    heading = ["setting", "", "size", "of the best peer's speed"]
    rows = [[*words, f"{ratio:.2f}x"] for ratio, *words in losses]
    title = "## Behind a peer, worst first\n\n"
    return title + table([heading, *rows], words=2) + "\n" if rows else ""
