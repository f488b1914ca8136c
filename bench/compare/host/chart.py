"""The chart of all-reduce against the peers, from the JSON reports of one run or several."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import machine
from contenders import compile_chart
from machine import CompareError
from report import ratio
from scenarios import ORDINARY, SCENARIOS, SHARED

TITLE = (
    "All-reduce of f32: speed as a multiple of the fastest peer's at each size (higher is faster)"
)


@dataclass
class Panel:
    title: str
    note: str
    lines: dict[str, dict[int, float]]  # by name and size


def _lines(summary: dict[str, Any]) -> dict[str, dict[int, float]]:
    """A peer has one line, whatever its version, for the best of its configurations."""
    rows = [row for row in summary["rows"] if row["rounds_us"]]
    peers = [row for row in rows if row["role"] == "peer"]
    ours = [row for row in rows if row["name"] in (ORDINARY, SHARED)]
    lines: dict[str, dict[int, float]] = {}
    for row in ours + peers if peers else []:
        line = lines.setdefault(re.sub(r" \d.*", "", row["name"]), {})
        for i, size in enumerate(summary["sizes"]):
            speed = ratio(row["rounds_us"][i], [peer["rounds_us"][i] for peer in peers])
            line[int(size)] = max(line.get(size, 0), speed)
    return lines


def panels_of(report: dict[str, Any]) -> dict[str, Panel]:
    """By scenario, for those in which all-reduce was timed beside a peer."""
    processor = re.sub(r"\((R|TM)\)|, \d+ processors.*", "", report["machine"])
    found = {
        name: Panel(SCENARIOS[name].title, processor, _lines(summary))
        for name, summary in report["scenarios"].items()
        if name in SCENARIOS
    }
    return {name: panel for name, panel in found.items() if panel.lines}


def _read_panels(path: Path) -> dict[str, Panel]:
    """Refuses what would draw a wrong chart in silence."""
    report = json.loads(path.read_bytes())
    for summary in report["scenarios"].values():
        for row in summary["rows"]:
            for time in (time for times in row["rounds_us"] or [] for time in times):
                if not isinstance(time, int | float) or not 0 < time < math.inf:
                    raise ValueError(f"{row['name']!r} has the time {json.dumps(time)}")
    panels = panels_of(report)
    for name, panel in panels.items():
        if ORDINARY not in panel.lines and SHARED not in panel.lines:
            raise ValueError(f"scenario {name} has no times of {ORDINARY!r}")
    return panels


def stored_panels(paths: list[Path]) -> dict[str, Panel]:
    """A later file's scenario replaces an earlier one's."""
    panels: dict[str, Panel] = {}
    for path in paths:
        try:
            panels |= _read_panels(path)
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
            raise CompareError(f"{path} is no report of ./dev compare --json: {cause}") from error
    return panels


class Chart:
    """Making one checks that its file can be written."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._command = [str(compile_chart(folder)), str(path)]
        machine.output("the chart", self._command)

    def draw(self, panels: dict[str, Panel], scenarios: list[str] | None) -> None:
        chosen = [panels[name] for name in scenarios or SCENARIOS if name in panels]
        if not chosen:
            raise CompareError("a chart needs a scenario with all-reduce and a peer")
        names = list(dict.fromkeys(name for panel in chosen for name in panel.lines))
        words = [TITLE, *(word for name in names for word in ("line", name))]
        for index, panel in enumerate(chosen):
            words += ["panel", panel.title, panel.note]
            for name, line in panel.lines.items():
                for size, speed in line.items():
                    words += ["point", *map(str, (index, names.index(name), size, speed))]
        machine.output("the chart", [*self._command, *words])
