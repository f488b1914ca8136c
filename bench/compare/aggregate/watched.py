"""The rows that watch a service during calls: jobs' shares of it, its memory, and its death."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from statistics import median

from aggregate.result import Result
from aggregate.site import Bench, Service, Site, running
from machine import CompareError
from report import Verdict, size_name, time_text
from scenarios import KIB, MIB

LEAST_SHARE = 0.4
SAME_MEMORY = 1.1
RECOVERY_SECONDS = 1
FLOWING_BYTES = 128 * KIB  # for each host: more than heartbeats and a vote could be
GLANCE_SECONDS = 0.01

# The second job's ranks a host and priority. The first has 1 rank a host and priority 0.
PAIRS = {"alike": (1, 0), "1 rank a host against 4": (4, 0), "priority 0 against 3": (1, 3)}


@dataclass
class Shares:
    name: str
    shares: list[float]
    link_used: float  # of the aggregator's rate


def _share(bench: Bench, name: str, per_host: int, priority: int) -> Shares:
    """Counts the bytes that reach each job's hosts, until one job is in its last call."""
    setting, calls = bench.base, bench.rounds + 1
    hosts = setting.hosts // 2
    with bench.site(setting, Service(1, hosts)) as site, ThreadPoolExecutor() as threads:
        halves = [site.members[:hosts], site.members[hosts:]]
        wish = {"ALLFOLD_AGG_PRIORITY": str(priority)} if priority else {}
        entries = [site.entry("the first job", {}, halves[0])]
        entries += [site.entry("the second job", wish, halves[1], per_host)]
        with running(entries) as jobs:
            start, before = time.monotonic(), [site.traffic(half).received for half in halves]
            turns = [threads.submit(job.turn, "allreduce", setting.size, 0, calls) for job in jobs]
            got, seconds = [0, 0], 0.0
            while max(got) < (calls - 0.5) * setting.size * hosts:
                if any(turn.done() for turn in turns) and max(got) > 0:
                    break
                time.sleep(5 * GLANCE_SECONDS)
                got = [site.traffic(h).received - b for h, b in zip(halves, before, strict=True)]
                seconds = time.monotonic() - start
            for turn in turns:
                turn.result()
        site.check_carried(calls * setting.size)
    used = sum(got) * 8 / seconds / (hosts * setting.mbit * 1e6)
    return Shares(name, [part / sum(got) for part in got], used)


def shares(bench: Bench) -> Result:
    mbit, hosts = bench.base.mbit, bench.base.hosts // 2
    title = f"Two jobs of {hosts} hosts at {mbit} Mbit/s, an aggregator at {hosts * mbit}"
    lines = [_share(bench, name, *second) for name, second in PAIRS.items()]
    cells = [["", "first job", "second job", "use of the aggregator's link"]]
    verdicts = []
    for line in lines:
        texts = [f"{share:.1%}" for share in line.shares]
        cells.append([line.name, *texts, f"{line.link_used:.0%}"])
        weight = PAIRS[line.name][1] + 1
        goal, passed = f"each {LEAST_SHARE:.0%} or more", min(line.shares) >= LEAST_SHARE
        if weight > 1:
            goal = f"none; by weight the first gets {1 / (1 + weight):.0%}"
        judged = passed if weight == 1 else None
        verdicts.append(Verdict(title, f"{line.name}: {goal}", " and ".join(texts), judged))
    return Result(title, cells, lines, verdicts)


@dataclass
class Memory:
    size: int
    idle: int  # bytes that are resident before any job
    peak: int
    granted: int  # to the job, under its quotas
    quota: int  # for all jobs


def _memory(bench: Bench, size: int, calls: int) -> Memory:
    """All hosts but one get fast links, so they fill their windows: the service's worst case."""
    setting = replace(bench.base, size=size)
    with bench.site(setting, Service(1, setting.hosts)) as site:
        site.cluster.ask(f"rate none 1-{site.servers[-1]}")
        idle = site.peak_memory()
        with running([site.entry("the job", {})]) as [job], ThreadPoolExecutor() as threads:
            turn, granted = threads.submit(job.turn, "allreduce", size, 0, calls), 0
            while not granted or not turn.done():
                time.sleep(20 * GLANCE_SECONDS)
                memory = site.status()[0]["memory_bytes"]
                granted = max(granted, memory["used"], 1)
            turn.result()
        site.check_carried(calls * size)
        return Memory(size, idle, site.peak_memory(), granted, memory["most"])


def memory(bench: Bench) -> Result:
    small, large = lines = [_memory(bench, n * bench.base.size, 10 // n) for n in (1, 10)]
    title = "An aggregator's memory, with 7 of 8 hosts ahead"
    cells = [["MiB at", "resident when idle", "at the peak", "granted", "ALLFOLD_AGG_MEMORY"]]
    for line in lines:
        figures = (line.idle, line.peak, line.granted, line.quota)
        cells.append([size_name(line.size), *(f"{figure / MIB:.1f}" for figure in figures)])
    used = max((line.peak - line.idle) / min(line.granted, line.quota) for line in lines)
    growth = large.peak / small.peak
    same = f"the same at ten times the size: under {SAME_MEMORY}x"
    verdicts = [
        Verdict(title, "grows by no more than its quotas grant", f"{used:.3f}x", used <= 1),
        Verdict(title, same, f"{growth:.3f}x", growth < SAME_MEMORY),
    ]
    return Result(title, cells, lines, verdicts)


@dataclass
class Trial:
    killed_at: float  # the share of the call's results that had come
    flowing_us: float  # from the kill
    before_us: float
    call_us: float
    next_us: float


def _between_ranks(site: Site) -> int:
    """In this order, a packet from the service that is on its way only makes it less."""
    received = site.traffic(site.members).received
    return received - site.traffic(site.servers).sent


def _trial(bench: Bench, share: float) -> Trial:
    size, hosts = bench.base.size, bench.base.hosts
    with (
        bench.site(bench.base, Service(1, hosts)) as site,
        ThreadPoolExecutor() as threads,
        running([site.entry("the job", {})]) as [job],
    ):
        first = _between_ranks(site)
        before = job.turn("allreduce", size, 1, 1)
        site.check_carried(2 * size)
        sent, quiet = site.traffic(site.servers).sent, _between_ranks(site)
        # What the counters drift apart by in two healthy calls is no sign of another route.
        enough = quiet + abs(quiet - first) + hosts * min(FLOWING_BYTES, size // 8)
        turn = threads.submit(job.turn, "allreduce", size, 0, 1)
        while (done := (site.traffic(site.servers).sent - sent) / size / hosts) < share:
            if turn.done():
                break
            time.sleep(GLANCE_SECONDS)
        killed = site.kill()
        while True:
            has_ended = turn.done()
            if _between_ranks(site) >= enough:
                break
            if has_ended:
                turn.result()
                raise CompareError("the call did not need another route; raise --size")
            time.sleep(GLANCE_SECONDS)
        flowing = time.monotonic() - killed
        turns = [before, turn.result(), job.turn("allreduce", size, 0, 1)]
    return Trial(done, flowing * 1e6, *(turn.median * 1e6 for turn in turns))


def kill(bench: Bench) -> Result:
    title = f"SIGKILL of the aggregator in a call of {size_name(bench.base.size)} on 8 hosts"
    lines = [_trial(bench, 0.7 * (n + 0.5) / bench.rounds) for n in range(bench.rounds)]
    cells = [["killed at", "ranks' bytes flow after", "the call before", "that call", "the next"]]
    for line in lines:
        times = (line.flowing_us, line.before_us, line.call_us, line.next_us)
        cells.append([f"{line.killed_at:.0%}", *map(time_text, times)])
    seconds = [line.flowing_us / 1e6 for line in lines]
    measured = f"median {median(seconds):.3f} s, worst {max(seconds):.3f} s"
    goal = f"goes on by another route in {RECOVERY_SECONDS} s"
    verdict = Verdict(title, goal, measured, max(seconds) <= RECOVERY_SECONDS)
    return Result(title, cells, lines, [verdict])
