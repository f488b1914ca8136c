"""The row of many hosts: how long a whole job takes, and how a rank's descriptors grow with it."""

import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from machine import CompareError, processors
from network.jobs import TOOLS
from report import Verdict, table

sys.path.append(str(TOOLS))

from cluster import Cluster, ClusterError, Layout, UnavailableError

HOSTS = (16, 64)
PER_HOST = 4
SECONDS_LIMIT = 20
GROWTH_LIMIT = 2  # for four times the ranks
PATIENCE_SECONDS = 120


@dataclass
class Run:
    name: str
    ranks: int
    seconds: float
    descriptors: list[int]  # the most of any rank: after start-up, 8 B and 1 MiB


@dataclass
class Result:
    title: str
    runs: list[Run]
    verdicts: list[Verdict]


def obstacle(congestion: str) -> str | None:
    """Why there can be no test cluster."""
    try:
        Cluster(Layout(congestion=congestion), "rate 1Gbit", "delay 1ms").close()
    except UnavailableError as error:
        return str(error)
    except ClusterError as error:
        raise CompareError(str(error)) from None
    return None


def _run(name: str, layout: Layout, command: list[str]) -> Run:
    with Cluster(layout) as cluster, tempfile.TemporaryFile("a+") as output:
        start = time.monotonic()
        ranks = cluster.start(command, PER_HOST, stdout=output, stdin=subprocess.DEVNULL)
        try:
            codes = [rank.wait(start + PATIENCE_SECONDS - time.monotonic()) for rank in ranks]
        except subprocess.TimeoutExpired:
            raise CompareError(f"{len(ranks)} ranks took over {PATIENCE_SECONDS} s") from None
        seconds = time.monotonic() - start
        if any(codes):
            raise CompareError(f"{sum(map(bool, codes))} of {len(ranks)} ranks failed")
        output.seek(0)
        counts = zip(*(map(int, line.split()) for line in output), strict=True)
        return Run(name, len(ranks), seconds, [max(of_ranks) for of_ranks in counts])


def measure(program: Path, congestion: str, variants: dict[str, dict[str, str]]) -> Result:
    """The first of `variants` is judged."""
    pinned = ["taskset", "-c", ",".join(map(str, processors()[:2])), str(program)]
    runs = [
        _run(
            name,
            Layout(hosts, congestion=congestion),
            [*(f"{k}={v}" for k, v in env.items()), *pinned],
        )
        for name, env in variants.items()
        for hosts in HOSTS
    ]
    few, many = runs[:2]
    title = f"{many.ranks} ranks on {HOSTS[1]} hosts and two cores"
    before, after = max(few.descriptors), max(many.descriptors)
    speed = f"start, all-reduce and close in {SECONDS_LIMIT} s"
    growth = f"descriptors under {GROWTH_LIMIT}x those at {few.ranks} ranks"
    verdicts = [
        Verdict(title, speed, f"{many.seconds:.1f} s", many.seconds <= SECONDS_LIMIT),
        Verdict(title, growth, f"{after} against {before}", after < GROWTH_LIMIT * before),
    ]
    return Result(title, runs, verdicts)


def markdown(result: Result) -> str:
    cells = [["", "ranks", "seconds", "most descriptors at start", "after 8 B", "after 1 MiB"]]
    for run in result.runs:
        cells.append([run.name, str(run.ranks), f"{run.seconds:.1f}", *map(str, run.descriptors)])
    return f"## {result.title}\n\n{table(cells)}\n"
