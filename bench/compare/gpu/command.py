"""Compares allfold's all-reduce with NCCL's and Gloo's, between processes that share one GPU.

The peers come from the PyTorch of the Python that runs this.
"""

import argparse
import contextlib
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import typed
from gpu.jobs import Allfold, Peer, Setting
from machine import CompareError, say

CAVEAT = """\
NCCL refuses ranks that share a GPU. Its figures here are those of the work-around, a different
NCCL_HOSTID for each rank, which sends all data through sockets on loopback. They are no claim
about NCCL over NVLink or between separate GPUs."""
START_SECONDS = 40
TURN_SECONDS = 15


@dataclass
class Entry:
    ranks: int
    job: Allfold | Peer
    rounds: list[list[float]] = field(default_factory=list)  # the seconds at each size
    error: str | None = None

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except CompareError as error:
            self.error = str(error).strip()
            self.job.close()
            say(f"{self.job.name} with {self.ranks} ranks {self.error}")


def _ranks(text: str) -> list[int]:
    counts = sorted({typed.positive(item) for item in typed.items(text) or [text]})
    if not 2 <= counts[0] <= counts[-1] <= 16:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of numbers from 2 to 16")
    return counts


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev compare --gpu", description=__doc__)
    add = parser.add_argument
    add("--ranks", type=_ranks, default="2,4", metavar="LIST", help="(default: 2,4)")
    add(
        "--sizes",
        type=typed.sizes,
        default="1K,1M,256M",
        metavar="LIST",
        help="(default: 1K,1M,256M)",
    )
    add("--rounds", type=typed.positive, default=3, metavar="N", help="at most (default: 3)")
    add(
        "--budget",
        type=typed.positive,
        default=65,
        metavar="SECONDS",
        help="start no second or later round that would end after this (default: 65)",
    )
    add(
        "--memory",
        type=str.lower,
        choices=["cuda", "host"],
        default="cuda",
        help="host needs no GPU, and leaves out NCCL",
    )
    add("--json", action="store_true", help="report as JSON, with every round's time")
    add("--gpu", action="store_true", help=argparse.SUPPRESS)
    add("--build", type=Path, required=True, help=argparse.SUPPRESS)
    add("--cache", help=argparse.SUPPRESS)
    return parser.parse_args()


def _jobs(setting: Setting, command: Path) -> Iterator[Allfold | Peer]:
    if setting.memory == "cuda":
        yield Allfold(setting, command, "registered")
        yield Peer(setting, "NCCL")
        yield Allfold(setting, command, "unregistered")
    else:
        yield Allfold(setting, command, None)
    yield Peer(setting, "Gloo")


def _measure(entries: list[Entry], options: argparse.Namespace, began: float) -> None:
    for entry in entries:
        with entry.guarded():
            entry.job.await_start(began + START_SECONDS)
    say(f"starting took {time.monotonic() - began:.0f} s")
    for number in range(options.rounds):
        start = time.monotonic()
        for entry in entries[:: -1 if number % 2 else 1]:
            if not entry.error:
                with entry.guarded():
                    entry.rounds.append(entry.job.turn(time.monotonic() + TURN_SECONDS))
        now = time.monotonic()
        say(f"round {number + 1} took {now - start:.0f} s")
        if now + (now - start) > began + options.budget:
            return


def ratios(ours: list[list[float]], theirs: list[list[float]]) -> list[float]:
    """At each size, the median over the rounds of their time divided by ours in the same round."""
    by_round = [
        [slow / quick for quick, slow in zip(mine, other, strict=True)]
        for mine, other in zip(ours, theirs, strict=False)
    ]
    return _medians(by_round)


def _medians(rounds: list[list[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def _label(size: int) -> str:
    unit = next((shift for shift in (30, 20, 10) if size % (1 << shift) == 0), 0)
    return f"{size >> unit} {('B', 'KiB', 'MiB', 'GiB')[unit // 10]}"


def _table(entries: list[Entry], sizes: list[int]) -> str:
    rows = [[f"{entries[0].ranks} ranks", *map(_label, sizes)], ["---", *["---:"] * len(sizes)]]
    good = [entry for entry in entries if not entry.error]
    for entry in entries:
        times = [f"{seconds * 1e6:.1f} us" for seconds in _medians(entry.rounds)]
        name = f"{entry.job.name} ({entry.job.version})" if entry.job.version else entry.job.name
        rows.append([name, *(["failed"] * len(sizes) if entry.error else times)])
    for peer in (entry for entry in good if entry.job.is_peer):
        for ours in (entry for entry in good if not entry.job.is_peer):
            cells = [f"{ratio:.1f}x" for ratio in ratios(ours.rounds, peer.rounds)]
            rows.append([f"{peer.job.name} / {ours.job.name}", *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _report(entries: list[Entry], options: argparse.Namespace) -> None:
    caveat = CAVEAT if options.memory == "cuda" else None
    if options.json:
        rows = [
            {"name": e.job.name, "version": e.job.version, "ranks": e.ranks}
            | {"seconds": e.rounds, "error": e.error}
            for e in entries
        ]
        print(json.dumps({"sizes": options.sizes, "caveat": caveat, "contenders": rows}))
        return
    place = "processes that share one GPU" if caveat else "host memory"
    print(f"# All-reduce of f32, {place}\n")
    print(f"Checked calls back to back; rounds: {max(len(e.rounds) for e in entries)}.")
    for ranks in options.ranks:
        print(f"\n{_table([e for e in entries if e.ranks == ranks], options.sizes)}")
    if caveat:
        print(f"\n{caveat}")


def compare() -> bool:
    options = _parse_options()
    began = time.monotonic()
    entries = []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="compare-")))
        for ranks in options.ranks:
            setting = Setting(ranks, options.sizes, options.memory, folder)
            for job in _jobs(setting, options.build.resolve() / "bin/allfold"):
                stack.callback(job.close)
                entries.append(Entry(ranks, job))
        _measure(entries, options, began)
    _report(entries, options)
    return not any(entry.error for entry in entries)
