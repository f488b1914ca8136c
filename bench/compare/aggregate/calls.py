"""The rows that time calls: through the service, without it, and over plain sockets."""

from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from aggregate.result import Result
from aggregate.site import Bench, Service, Site
from contenders import Variant
from machine import CompareError
from network.command import SMALL_CALLS, interleave
from network.goals import Goal, Line, judge
from network.jobs import Entrants, Entry, Setting
from report import ratio, size_name, time_text
from scenarios import ORDINARY

ONE, EIGHT, TREE = "one aggregator", "8 aggregators", "a root with two children"
ALONE = f"{ORDINARY} without it"
ROUND_TRIP, STAR = "bare round trip", "bare gather and answer"
BEATEN = 1.05

# Those that send no more than a ring; with 4 ranks a host, between the hosts.
ALGORITHMS = {
    1: ("ring", "ring_both", "halving_doubling", "mesh_two_shot"),
    4: ("mesh/ring", "mesh/halving_doubling", "mesh/mesh_two_shot"),
}


def _check(line: Line, site: Site, rounds: int) -> None:
    """Counts the first round too. The loop makes three more small calls around each timed one."""
    turns = rounds + 1
    try:
        if line.setting.delay_ms:
            site.check_carried(0, operations=1 + turns * (4 * (SMALL_CALLS + 1) + 1))
        else:
            site.check_carried(turns * line.setting.size)
    except CompareError as error:
        line.error, line.rounds_us = f"{line.name}: {error}", []


def _is_beaten(line: Line, lines: list[Line]) -> bool:
    """Whether a forced algorithm's best round is well behind the worst of another without it."""
    others = [max(o.rounds_us) for o in lines if o.name.startswith(ALONE) and o.rounds_us]
    is_forced = line.name.startswith(f"{ALONE},") and bool(line.rounds_us)
    return is_forced and min(line.rounds_us) > BEATEN * min(others)


def _race(
    bench: Bench, setting: Setting, services: dict[str, Service], rivals: list[Entry]
) -> list[Line]:
    unchanged: dict[str, str] = {}
    jobs = [(name, unchanged, service) for name, service in services.items()]
    jobs += [(f"{v.name}, {ONE}", v.variables, services[ONE]) for v in bench.variants]
    with ExitStack() as stack:
        sites = [stack.enter_context(bench.site(setting, service)) for _, _, service in jobs]
        entries = [site.entry(name, env) for site, (name, env, _) in zip(sites, jobs, strict=True)]
        lines = interleave(entries + rivals, bench.rounds, _is_beaten)
        for line, site in zip(lines, sites, strict=False):
            if not line.error:
                _check(line, site, bench.rounds)
    return lines


def _result(title: str, lines: list[Line], goals: list[Goal]) -> Result:
    rival = goals[0].rival
    best = [line.rounds_us for line in lines if line.name.startswith(rival) and line.rounds_us]
    cells = [["", "time in us", "spread", f"speed against the best {rival}"]]
    for line in (line for line in lines if line.rounds_us):
        time = median(line.rounds_us)
        spread = (max(line.rounds_us) - min(line.rounds_us)) / time
        speed = f"{ratio(line.rounds_us, best):.3f}x" if best else ""
        cells.append([line.name, time_text(time), f"{spread:.0%}", speed])
    verdicts = [judge(title, lines, goal) for goal in goals]
    return Result(title, cells, lines, verdicts, [line.error for line in lines if line.error])


def _alone(entrants: Entrants, setting: Setting, algorithms: tuple[str, ...]) -> list[Entry]:
    """Only the timed call is forced: the loop's barriers keep the library's choice."""
    rule = f"allreduce:{setting.size}-{2 * setting.size}"
    forced = [Variant(f"{ALONE}, {a}", False, {"ALLFOLD_ALGO": f"{rule}={a}"}) for a in algorithms]
    return entrants.allfold(setting, [], " without it") + entrants.allfold(setting, forced)[1:]


def _large(bench: Bench, setting: Setting, more: dict[str, Service]) -> Result:
    services = {ONE: Service(1, setting.hosts), EIGHT: Service(setting.hosts, 1)} | more
    rivals = _alone(bench.entrants, setting, ALGORITHMS[setting.per_host])
    goals = [Goal(ONE, ALONE, 1.6, f"{ONE}: 1.6x the best without it")]
    goals += [Goal(EIGHT, ALONE, 1.5, f"{EIGHT}: 1.5x the best without it")]
    ranks = f" of {setting.per_host} ranks" * (setting.per_host > 1)
    title = f"8 hosts{ranks} at {setting.mbit} Mbit/s, {size_name(setting.size)} of {setting.dtype}"
    return _result(title, _race(bench, setting, services, rivals), goals)


def f32(bench: Bench) -> Result:
    return _large(bench, bench.base, {TREE: Service(3, bench.base.hosts, is_tree=True)})


def bf16(bench: Bench) -> Result:
    return _large(bench, replace(bench.base, per_host=4, dtype="bf16"), {})


def delay(bench: Bench) -> Result:
    far = replace(bench.base, hosts=16, size=8, delay_ms=1)
    rivals = bench.entrants.stars(ROUND_TRIP, replace(far, hosts=1))
    rivals += bench.entrants.stars(STAR, far) + _alone(bench.entrants, far, ())
    lines = _race(bench, far, {ONE: Service(1, far.hosts)}, rivals)
    goal = Goal(ONE, ROUND_TRIP, 1 / 1.2, "within 20% of one round trip: 0.833x")
    result = _result("16 hosts with 1 ms of delay, 8 B", lines, [goal])
    beside = Goal(ONE, STAR, 0, f"none: beside a {STAR}")
    result.verdicts.append(replace(judge(result.title, lines, beside), passed=None))
    return result
