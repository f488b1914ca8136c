"""Measures the aggregation service against allfold without it, and against plain TCP."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import aggregate.calls
import aggregate.core
import aggregate.watched
import machine
import network.command
import network.scale
import report
from aggregate.result import Result, markdown
from aggregate.site import Bench
from contenders import compile_allfold
from machine import CompareError, say
from network.jobs import Entrants, Setting

ROWS: dict[str, Callable[[Bench], Result]] = {
    "f32": aggregate.calls.f32,
    "bf16": aggregate.calls.bf16,
    "delay": aggregate.calls.delay,
    "shares": aggregate.watched.shares,
    "core": aggregate.core.core,
    "memory": aggregate.watched.memory,
    "kill": aggregate.watched.kill,
}


def _measure(row: str, bench: Bench) -> Result:
    start = time.monotonic()
    try:
        result = ROWS[row](bench)
    except CompareError as error:
        say(str(error))
        verdict = report.Verdict(row, "", "not measured", None)
        result = Result(row, [], [], [verdict], [str(error).splitlines()[0]])
    say(f"the row '{row}' took {time.monotonic() - start:.0f} s")
    return result


def _compare(options: argparse.Namespace, folder: Path) -> bool:
    build = options.build.resolve()
    compile_allfold(build, folder)
    base = Setting(8, options.size, mbit=options.mbit, congestion=options.congestion)
    entrants = Entrants(build, folder, [], None)
    bench = Bench(build, folder, base, options.rounds, entrants, options.variant)
    obstacle = network.scale.obstacle(options.congestion)
    described = f"{machine.describe()}, TCP with {options.congestion} on clusters"
    if not options.json:
        print(f"# allfold with an aggregation service\n\n{described}.\n", flush=True)
    results: dict[str, Result] = {}
    for row in options.rows:
        if obstacle and row != "core":
            say(f"skipping the row '{row}': {obstacle}")
            continue
        results[row] = _measure(row, bench)
        if not options.json:
            print(markdown(results[row]), flush=True)
    if options.json:
        rows = {row: asdict(result) for row, result in results.items()}
        for found in rows.values():
            del found["cells"]
        print(json.dumps({"machine": described, "skipped": obstacle, "rows": rows}))
    elif results:
        print(report.markdown_verdicts([v for r in results.values() for v in r.verdicts]))
    return not any(result.errors for result in results.values())


def compare() -> bool:
    options = network.command.parse(
        network.command.make_parser("--aggregate", __doc__, list(ROWS)), list(ROWS)
    )
    for name in [name for name in os.environ if name.startswith("ALLFOLD_")]:
        say(f"ignoring {name}: the targets are for the defaults; see --variant")
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="compare-", dir=options.build.resolve()) as folder:
        return _compare(options, Path(folder))
