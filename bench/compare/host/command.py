"""Compares allfold's collectives with MPI libraries on this machine."""

import argparse
import json
import re
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import intel
import machine
import measure
import peers
import report
import typed
from contenders import Contender, Lineup
from host import chart, floors
from machine import CompareError, say
from scenarios import COLLECTIVES, SCENARIOS, Scenario, sizes_of


def _scenarios(text: str) -> list[str]:
    names = typed.items(text.replace(" ", ","))
    if not names or not set(names) <= set(SCENARIOS):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of {', '.join(SCENARIOS)}")
    return list(dict.fromkeys(names))


def _collectives(text: str) -> list[str]:
    known = {name.replace("_", ""): [name] for name in COLLECTIVES} | {"all": list(COLLECTIVES)}
    words = typed.items(re.sub("[-_]", "", text).replace(" ", ","))
    if not words or not set(words) <= set(known):
        raise argparse.ArgumentTypeError(
            f"'{text}' is not all or a list of {', '.join(COLLECTIVES)}"
        )
    return list(dict.fromkeys(name for item in words for name in known[item]))


def _peers(text: str) -> list[str]:
    names = set(typed.items(text.replace(" ", ",")))
    sources = names - {"intel"}
    if not names or len(sources) > 1 or not sources <= {"auto", "conda", "system", "none"}:
        raise argparse.ArgumentTypeError(
            f"'{text}' is not auto, conda, system, none or intel, or one of them and intel"
        )
    return [*(sources or ["none"]), *(["intel"] if names & {"auto", "intel"} else [])]


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev compare", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "--scenarios",
        type=_scenarios,
        metavar="LIST",
        help=f"of {', '.join(SCENARIOS)} (default: all that the cores allow)",
    )
    add(
        "--collectives",
        type=_collectives,
        metavar="LIST",
        help=f"all, or of {', '.join(COLLECTIVES)} (default: all in 2 and 16, else allreduce)",
    )
    add("--sizes", type=typed.sizes, metavar="LIST", help="of the larger buffer, such as 8,64K,1M")
    add("--rounds", type=typed.positive, default=11, metavar="N", help="turns a size (default: 11)")
    add(
        "--turn-ms",
        type=typed.positive,
        metavar="N",
        help="a turn's length (default: 20, or 5 with several collectives)",
    )
    add(
        "--budget",
        type=typed.positive,
        metavar="SECONDS",
        help="fewer rounds, but 3 at least, if a scenario would take longer",
    )
    add(
        "--variant",
        type=typed.variant,
        action="append",
        default=[],
        metavar="SETTINGS",
        help="allfold once more with these variables, and on allfold_alloc buffers with the word "
        "shared, as in 'shared ALLFOLD_ALGO=ring'; may be repeated",
    )
    add(
        "--peers",
        type=_peers,
        default="auto",
        metavar="LIST",
        help="conda (conda-forge's MPI libraries) or system (the mpicc in PATH), and intel (Intel "
        "MPI and oneCCL); or none (default: auto, the first that works and intel)",
    )
    add("--gpu", action="store_true", help="against NCCL and Gloo instead; see --gpu --help")
    add("--network", action="store_true", help="on test clusters instead; see --network --help")
    add("--aggregate", action="store_true", help="`allfold agg` instead; see --aggregate --help")
    add("--layers", action="store_true", help="the drop-in layers instead: --layers [NAME]")
    add("--json", action="store_true", help="report as JSON, with every round's time")
    add("--plot", type=Path, metavar="FILE", help="also chart all-reduce against the peers, as SVG")
    add(
        "--from",
        dest="stored",
        type=Path,
        nargs="+",
        metavar="JSON",
        help="measure nothing, and let --plot draw these earlier reports",
    )
    add("--build", type=Path, required=True, help=argparse.SUPPRESS)
    add("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    return parser.parse_args()


def _choose_scenarios(asked: list[str] | None, processors: int) -> list[str]:
    chosen = []
    for name in asked or SCENARIOS:
        scenario = SCENARIOS[name]
        shortage = f"{scenario.cores} processors, and this machine offers {processors}"
        if scenario.cores <= processors:
            chosen.append(name)
        elif asked:
            raise CompareError(f"the scenario '{scenario.title}' needs {shortage}")
        else:
            say(f"leaving out '{scenario.title}', which needs {shortage}")
    return chosen


def _skip(skipped: dict[str, str], peer: str, reason: str) -> None:
    skipped[peer] = reason
    say(f"skipping {peer}: {reason}")


def _add_intel(lineup: Lineup, cache: Path, skipped: dict[str, str]) -> None:
    missing = "Intel MPI and oneCCL"
    try:
        found = intel.find(cache)
        lineup.add_intel_mpi(found)
        missing = "oneCCL"
        lineup.add_ccl(found)
    except (CompareError, OSError) as error:
        _skip(skipped, missing, str(error).splitlines()[0])


def _starts(one: Contender, scenario: Scenario, cpus: list[int], skipped: dict[str, str]) -> bool:
    reason = one.optional and measure.why_not_running(one, scenario.ranks, cpus)
    if reason:
        _skip(skipped, f"{one.name} in '{scenario.title}'", f"it {reason}")
    return not reason


def _run_scenario(
    name: str, lineup: Lineup, options: argparse.Namespace, skipped: dict[str, str]
) -> list[report.Summary]:
    scenario = SCENARIOS[name]
    sizes = {c: sizes_of(c, options.sizes) for c in options.collectives or scenario.collectives}
    turn_ms = options.turn_ms or (20 if len(sizes) == 1 else 5)
    method = measure.Method(sizes, options.rounds, turn_ms / 1000, options.budget)
    cpus = machine.processors()[: scenario.cores or scenario.ranks]
    contenders = lineup.contenders(scenario, cpus)
    contenders = [one for one in contenders if set(one.collectives) & set(sizes)]
    contenders = [one for one in contenders if _starts(one, scenario, cpus, skipped)]
    say(f"measuring '{scenario.title}' with {len(contenders)} contenders")
    start = time.monotonic()
    run = measure.memory if scenario.memory else measure.times
    results = run(scenario, contenders, cpus, method)
    say(f"that took {time.monotonic() - start:.0f} s")
    return [report.summarise(scenario, c, sizes[c], figures) for c, figures in results.items()]


def _as_json(summaries: dict[str, report.Summary], skipped: dict[str, str]) -> dict[str, Any]:
    return {
        "machine": machine.describe(),
        "scenarios": {name: asdict(summary) for name, summary in summaries.items()},
        "distances": [asdict(one) for one in floors.distances(list(summaries.values()))],
        "skipped": skipped,
    }


def _print_conclusions(summaries: list[report.Summary], skipped: dict[str, str]) -> None:
    parts = [
        floors.markdown_distances(floors.distances(summaries)),
        floors.markdown_losses(summaries),
        report.markdown_verdicts([v for summary in summaries for v in summary.verdicts]),
        *(f"\nSkipped {peer}: {reason}." for peer, reason in skipped.items()),
    ]
    print(*filter(None, parts), sep="\n")


def _measure(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    names = _choose_scenarios(options.scenarios, len(machine.processors()))
    mpis = peers.find(options.peers[0], options.cache.resolve())
    lineup = Lineup(options.build.resolve(), folder, mpis, options.variant)
    skipped: dict[str, str] = {}
    if "intel" in options.peers:
        _add_intel(lineup, options.cache.resolve(), skipped)
    if not options.json:
        print(f"# allfold against MPI, on f32\n\n{machine.describe()}.\n")
    summaries: dict[str, report.Summary] = {}
    for name in names:
        found = _run_scenario(name, lineup, options, skipped)
        summaries |= {f"{name}/{s.collective}".removesuffix("/allreduce"): s for s in found}
        if not options.json:
            overview = report.markdown_overview(SCENARIOS[name].title, found)
            print(*map(report.markdown, found), *filter(None, [overview]), sep="\n", flush=True)
    results = _as_json(summaries, skipped)
    if options.json:
        print(json.dumps(results))
    else:
        _print_conclusions(list(summaries.values()), skipped)
    return results


def compare() -> bool:
    options = _parse_options()
    if options.layers:
        raise CompareError("--layers must come first")
    if options.stored and not options.plot:
        raise CompareError("--from needs --plot")
    if options.plot and options.peers == ["none"] and not options.stored:
        raise CompareError("--plot needs a peer")
    if any(path.resolve() == options.plot.resolve() for path in options.stored or []):
        raise CompareError("--plot would overwrite a report")
    with tempfile.TemporaryDirectory(prefix="compare-", dir=options.build.resolve()) as folder:
        drawing = chart.Chart(options.plot, Path(folder)) if options.plot else None
        if drawing and options.stored:
            drawing.draw(chart.stored_panels(options.stored), options.scenarios)
            return True
        results = _measure(options, Path(folder))
        is_right = not any(row["error"] for s in results["scenarios"].values() for row in s["rows"])
        if drawing and is_right:
            drawing.draw(chart.panels_of(results), options.scenarios)
        return is_right
