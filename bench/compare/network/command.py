"""Compares allfold with Open MPI, Gloo and plain TCP on test clusters."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path

import machine
import measure
import network.goals
import network.scale
import peers
import report
import typed
from contenders import Lineup, Variant, compile_start_up
from job import Job
from machine import CompareError, say
from network.goals import Goal, Line
from network.jobs import Entrants, Entry, Setting
from scenarios import MIB, ORDINARY, SCENARIOS, SIZES

ROWS = ("4", "8", "rails", "unequal", "ranks", "delay", "slowed", "loopback", "scale")
SMALL_CALLS = 15  # a turn; one of a large message is a single call

Plan = tuple[str, list[Entry], list[Goal]]
Outcome = network.goals.Result | network.scale.Result | report.Summary


def make_parser(flag: str, purpose: str | None, rows: Sequence[str]) -> argparse.ArgumentParser:
    """With the options of every comparison on clusters."""
    parser = argparse.ArgumentParser(f"./dev compare {flag}", None, purpose, allow_abbrev=False)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"of {', '.join(rows)} (default: all)")
    add("--rounds", type=typed.positive, default=5, metavar="N", help="turns each (default: 5)")
    add("--size", type=typed.size, default=16 * MIB, help="of a large message (default: 16M)")
    add(
        "--mbit", type=typed.positive, default=200, metavar="N", help="a link's rate (default: 200)"
    )
    usual = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    add("--congestion", type=str.lower, default=usual, metavar="NAME", help=f"(default: {usual})")
    add(
        "--variant",
        type=typed.variant,
        action="append",
        default=[],
        metavar="SETTINGS",
        help="allfold once more with these variables, as in ALLFOLD_TRANSPORTS=shm,uring; "
        "may be repeated",
    )
    add("--json", action="store_true", help="report as JSON, with every round's time")
    add(flag, action="store_true", help=argparse.SUPPRESS)
    add("--build", type=Path, required=True, help=argparse.SUPPRESS)
    add("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    return parser


def parse(parser: argparse.ArgumentParser, rows: Sequence[str]) -> argparse.Namespace:
    options = parser.parse_intermixed_args()
    options.rows = list(dict.fromkeys(typed.items(",".join(options.rows)))) or list(rows)
    if not set(options.rows) <= set(rows):
        parser.error(f"the rows are {', '.join(rows)}")
    return options


def _parse_options() -> argparse.Namespace:
    parser = make_parser("--network", __doc__, ROWS)
    add = parser.add_argument
    sources = ["auto", "conda", "system", "none"]
    add("--peers", type=str.lower, choices=sources, default="auto", help="as in ./dev compare")
    add("--torch", metavar="PYTHON", help="with PyTorch, for Gloo (default: that of ./dev layers)")
    return parse(parser, ROWS)


def _find_torch(options: argparse.Namespace) -> str | None:
    if options.peers == "none" and not options.torch:
        return None
    own = options.build.absolute().parent / "python/bin/python"
    probe = "import importlib.util as u; raise SystemExit(not u.find_spec('torch'))"
    for python in (
        [options.torch] if options.torch else [str(own)] * own.exists() + [sys.executable]
    ):
        if subprocess.run([python, "-c", probe], check=False).returncode == 0:
            return str(python)
    if options.torch:
        raise CompareError(f"{options.torch} has no PyTorch")
    say("leaving out Gloo: run ./dev layers once, or name a Python with PyTorch by --torch")
    return None


def _plan(row: str, entrants: Entrants, options: argparse.Namespace) -> Plan:
    base = Setting(8 if row in ("8", "delay") else 4, options.size, mbit=options.mbit)
    base = replace(base, congestion=options.congestion)
    links = f"at {base.mbit} Mbit/s, {report.size_name(base.size)}"

    def ours(setting: Setting, label: str = "") -> list[Entry]:
        return entrants.allfold(setting, options.variant, label)

    def open_mpi(setting: Setting, *tunings: str) -> list[Entry]:
        return entrants.open_mpi(setting, len(machine.processors()) < setting.ranks, *tunings)

    if row == "rails":
        two = replace(base, rails=2)
        entries = [*ours(base, " on one rail"), *ours(two), entrants.streams(two)]
        goal = Goal(ORDINARY, f"{ORDINARY} on one rail", 1.8, "1.8x one rail")
        return f"Two rails {links}", [*entries, *open_mpi(two, "ring"), *entrants.gloo(two)], [goal]
    if row == "unequal":
        two, summed = replace(base, rails=2, slowdown=4), replace(base, mbit=base.mbit * 5 // 4)
        label = " on one rail of their sum"
        entries = [*ours(summed, label), *ours(two), *open_mpi(two, "ring"), *entrants.gloo(two)]
        goal = Goal(ORDINARY, ORDINARY + label, 0.9, "90% of one rail of their sum")
        return f"A rail {links}, and one at a quarter of that", entries, [goal]
    if row == "ranks":
        entries, goals = [], []
        for dtype in ("f32", "bf16"):
            one, four = f" with 1 rank, {dtype}", f" with 4 ranks, {dtype}"
            entries += ours(replace(base, dtype=dtype), one)
            entries += ours(replace(base, dtype=dtype, per_host=4), four)
            words = f"{dtype} within 10% of 1 rank a host"
            goals.append(Goal(ORDINARY + four, ORDINARY + one, 1 / 1.1, words))
        entries += open_mpi(replace(base, per_host=4), "ring", "han")
        return f"4 hosts of 4 ranks {links}", entries, goals
    if row == "slowed":
        # A quarter of the size, since a call over the slow link takes ten times as long.
        healthy = replace(base, hosts=8, size=base.size // 4)
        slowed = replace(healthy, pair_slowdown=10)
        optimised = entrants.optimised(slowed)
        goals = [
            Goal(
                name, f"{ORDINARY} healthy", 0.8, f"{name.split(', ')[1]}: 80% of the healthy rate"
            )
            for name in (entry.contender.name for entry in optimised)
        ]
        entries = entrants.allfold(healthy, [], " healthy") + entrants.allfold(
            slowed, [], " slowed"
        )
        title = f"8 hosts at {base.mbit} Mbit/s and one pair at a tenth of that, "
        return title + report.size_name(healthy.size), entries + optimised, goals
    if row == "delay":
        far = replace(base, size=8, delay_ms=1)
        entries = [*entrants.exchanges(far), *ours(far), *open_mpi(far, "basic_linear")]
        goals = [
            Goal(ORDINARY, "bare exchange", 1 / 1.2, "within 20% of a bare exchange"),
            Goal(ORDINARY, "Open MPI", 1, "ahead of Open MPI"),
        ]
        return "8 hosts with 1 ms of delay, 8 B", [*entries, *entrants.gloo(far)], goals
    entries = [entrants.streams(base), *ours(base), *open_mpi(base, "ring"), *entrants.gloo(base)]
    goals = [Goal(ORDINARY, "TCP streams", 0.95, "95% of TCP streams in a ring")]
    goals += [Goal(ORDINARY, peer, 1, f"not behind {peer}") for peer in ("Open MPI", "Gloo")]
    return f"{base.hosts} hosts {links}", entries, goals


def _take_turn(entry: Entry, job: Job, line: Line, first: bool) -> None:
    small = entry.setting.delay_ms > 0
    try:
        if first:
            job.gather()
            job.start_library()
        turn = job.turn(entry.collective, entry.size, int(small), SMALL_CALLS if small else 1)
        line.rounds_us += [] if first else [round(turn.median * 1e6, 1)]
    except CompareError as error:
        say(str(error))
        line.error, line.rounds_us = str(error).splitlines()[0], []


def interleave(
    entries: list[Entry], rounds: int, is_beaten: Callable[[Line, list[Line]], bool] | None = None
) -> list[Line]:
    """A first round, in which libraries connect, is not counted. A job that is beaten after two
    more is ended, since even an idle one takes some of the cores."""
    lines = [Line(e.contender.name, e.contender.role, e.setting) for e in entries]
    order, cpus = random.Random(0), machine.processors()
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(closing(Job(e.contender, e.setting.ranks, cpus, e.size)))
            for e in entries
        ]
        left = list(range(len(entries)))
        for done in range(rounds + 1):
            for i in order.sample(left, len(left)):
                if not lines[i].error:
                    _take_turn(entries[i], jobs[i], lines[i], first=done == 0)
            if is_beaten and done == 2:
                for i in [i for i in left if is_beaten(lines[i], lines)]:
                    jobs[i].close()
                    left.remove(i)
    return lines


def _on_clusters(row: str, entrants: Entrants, options: argparse.Namespace) -> network.goals.Result:
    title, entries, goals = _plan(row, entrants, options)
    lines = interleave(entries, options.rounds)
    variants = tuple(variant.name for variant in options.variant)
    for line in lines:
        is_even = line.setting.slowdown == line.setting.pair_slowdown == 1
        is_simulated = is_even and not line.name.startswith(variants)
        if line.role == "allfold" and is_simulated and not line.error:
            line.algorithm, seconds = entrants.predict(line.setting)
            line.predicted_us = seconds * 1e6
    verdicts = [network.goals.judge(title, lines, goal) for goal in goals]
    verdicts.append(network.goals.judge_simulator(title, lines))
    return network.goals.Result(title, lines, verdicts)


def _loopback(lineup: Lineup, options: argparse.Namespace) -> report.Summary:
    scenario, cpus = SCENARIOS["tcp"], machine.processors()[:2]
    method = measure.Method({"allreduce": SIZES}, 2 * options.rounds + 1, 0.02)
    results = measure.times(scenario, lineup.contenders(scenario, cpus), cpus, method)
    return report.summarise(scenario, "allreduce", SIZES, results["allreduce"])


def _compare(options: argparse.Namespace, folder: Path) -> bool:
    build = options.build.resolve()
    mpis = [m for m in peers.find(options.peers, options.cache.resolve()) if m.family == "openmpi"]
    lineup = Lineup(build, folder, mpis, options.variant)
    entrants = Entrants(build, folder, mpis, _find_torch(options))
    obstacle = network.scale.obstacle(options.congestion)
    outcomes: dict[str, Outcome] = {}
    described = f"{machine.describe()}, TCP with {options.congestion} on clusters"
    texts, failed = [f"# allfold on a network\n\n{described}.\n"], False
    for row in options.rows:
        if obstacle and row != "loopback":
            say(f"skipping the row '{row}': {obstacle}")
            continue
        start = time.monotonic()
        if row == "loopback":
            outcomes[row] = summary = _loopback(lineup, options)
            texts.append(report.markdown(summary))
            failed |= any(line.error for line in summary.rows)
        elif row == "scale":
            variants = {
                v.name: v.environment for v in [Variant(ORDINARY, False, {}), *options.variant]
            }
            program = compile_start_up(build, folder)
            outcomes[row] = scale = network.scale.measure(program, options.congestion, variants)
            texts.append(network.scale.markdown(scale))
        else:
            outcomes[row] = result = _on_clusters(row, entrants, options)
            texts.append(network.goals.markdown(result))
            failed |= any(line.error for line in result.lines)
        say(f"the row '{row}' took {time.monotonic() - start:.0f} s")
        while texts and not options.json:
            print(texts.pop(0), flush=True)
    if options.json:
        rows = {row: asdict(outcome) for row, outcome in outcomes.items()}
        print(json.dumps({"machine": described, "skipped": obstacle, "rows": rows}))
    elif outcomes:
        print(report.markdown_verdicts([v for o in outcomes.values() for v in o.verdicts]))
    return not failed


def compare() -> bool:
    options = _parse_options()
    with tempfile.TemporaryDirectory(prefix="compare-", dir=options.build.resolve()) as folder:
        return _compare(options, Path(folder))
