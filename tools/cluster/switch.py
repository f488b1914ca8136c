"""The state of the network: rates, delays, losses and cuts, and the requests that change them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cluster import kernel
from cluster.delay import DelayLine
from cluster.layout import (
    ClusterError,
    Layout,
    Nic,
    parse_delay,
    parse_loss,
    parse_numbers,
    parse_rate,
)

Link = tuple[Nic, Nic]  # from, to
Value = TypeVar("Value")

BURST_SECONDS = 0.003  # a timer that is this late costs no throughput
QUEUE_SECONDS = 0.1
UNLIMITED = 10**11


@dataclass(frozen=True)
class Scope:
    """The traffic between two sets of hosts, in both directions, with an end on one of `rails`."""

    layout: Layout
    these: set[int]
    those: set[int]
    rails: set[int]

    @property
    def nics(self) -> list[Nic]:
        return [Nic(host, rail) for host in self.these for rail in self.rails]

    @property
    def links(self) -> set[Link]:
        ahead = {
            (nic, other)
            for nic in self.layout.nics
            if nic.host in self.these
            for other in self.layout.neighbours(nic)
            if other.host in self.those and self.rails & {nic.rail, other.rail}
        }
        return ahead | {(other, nic) for nic, other in ahead}


def parse_scope(layout: Layout, words: list[str]) -> Scope:
    """[HOSTS [HOSTS]] [rail RAILS]"""
    rails, everyone = set(range(layout.rails)), set(range(layout.hosts))
    if words[-2:-1] == ["rail"]:
        rails, words = parse_numbers(words[-1], layout.rails, "rail"), words[:-2]
    sides = [parse_numbers(word, layout.hosts, "host") for word in words]
    if len(sides) > 2:
        raise ClusterError("name at most two sets of hosts, such as 0,1 2-3")
    these = sides[0] if sides else everyone
    others = everyone - these or everyone
    return Scope(layout, these, sides[1] if len(sides) == 2 else others, rails)


def _assigned(values: dict[Link, Value], links: set[Link], value: Value) -> dict[Link, Value]:
    return {link: v for link, v in (values | dict.fromkeys(links, value)).items() if v}


def _drop_rule(links: set[Link], condition: str) -> str:
    pairs = ", ".join(f"{sender.mac} . {to.mac}" for sender, to in links)
    return f"add rule bridge faults pass ether saddr . ether daddr {{ {pairs} }} {condition} drop"


class Switch:
    def __init__(self, layout: Layout, networks: list[int]) -> None:
        self._layout = layout
        self._networks = networks
        self._rates: dict[Nic, int] = {}
        self._slow: dict[Link, int] = {}
        self._losses: dict[Link, int] = {}
        self._delays: dict[Link, float] = {}
        self._cuts: set[Link] = set()
        self._line: DelayLine | None = None

    def obey(self, request: str) -> str:
        """Carries out one request, and returns the answer, which is mostly empty."""
        tidy = re.sub(r"\s*,\s*", ",", request.lower())
        verb, *words = re.sub(r"(?<=\d)\s+(?=%|[kmg]bit|[um]?s\b)", "", tidy).split() or [""]
        plain = {"cut": self._cut, "mend": self._mend, "reset": self._reset}
        valued: dict[str, Callable[[str, Scope], None]] = {
            "rate": self._rate,
            "slow": self._slow_down,
            "delay": self._delay,
            "loss": self._lose,
        }
        if verb == "counters":
            return self._counters(parse_scope(self._layout, words))
        if verb in plain:
            return plain[verb](parse_scope(self._layout, words))
        if verb not in valued:
            verbs = ", ".join([*valued, *plain])
            raise ClusterError(f'"{verb}" is not a request; there are {verbs} and counters')
        if not words or (verb == "rate" and len(words) - 2 * ("rail" in words) > 2):
            raise ClusterError(
                f"write: {verb} VALUE [HOSTS{' [HOSTS]' * (verb != 'rate')}] [rail R]"
            )
        valued[verb](words[0], parse_scope(self._layout, words[1:]))
        return ""

    def _bucket(self, device: str, rate: int) -> str:
        rate = rate or UNLIMITED
        burst = max(int(rate / 8 * BURST_SECONDS), 2 * self._layout.mtu + 100)
        limit = min(max(int(rate / 8 * QUEUE_SECONDS), 4 * burst, 1 << 17), 1 << 26)
        return (
            f"qdisc replace dev {device} root handle 1: tbf rate {rate} burst {burst} limit {limit}"
        )

    def _on_hosts(self, command: str, lines: dict[Nic, list[str]]) -> str:
        output = ""
        for host in {nic.host for nic in lines}:
            own = (
                line
                for rail in range(self._layout.rails)
                for line in lines.get(Nic(host, rail), [])
            )
            with kernel.network(self._networks[host]):
                output += kernel.run(command, own)
        return output

    def _rate(self, value: str, scope: Scope) -> None:
        """Buckets are made anew: a queued packet larger than the burst would block one for good."""
        rate = parse_rate(value)
        nics = [nic for nic in scope.nics if self._rates.get(nic, 0) != rate]

        def renew(device: str) -> list[str]:
            return [f"qdisc replace dev {device} root handle 9: pfifo", self._bucket(device, rate)]

        kernel.run("tc -batch -", (line for nic in nics for line in renew(nic.port)))
        self._on_hosts("tc -batch -", {n: [*renew(n.device), *self._classes(n)] for n in nics})
        self._rates |= dict.fromkeys(nics, rate)

    def _classes(self, nic: Nic) -> list[str]:
        """Inside the sender's bucket, each slowed link has a class; the rest passes directly."""
        dev = f"dev {nic.device}"
        links = [(to, rate) for (sender, to), rate in self._slow.items() if sender == nic]
        lines = [f"qdisc replace {dev} parent 1:1 handle 2: htb direct_qlen 10000"] if links else []
        for number, (to, rate) in enumerate(links, 1):
            burst = max(int(rate / 8 * BURST_SECONDS), 2 * self._layout.mtu)
            lines += [
                f"class add {dev} parent 2: classid 2:{number:x} htb rate {rate} "
                f"burst {burst} cburst {burst} quantum 65536",
                f"filter add {dev} parent 2: protocol all prio 1 u32 match ether dst {to.mac} "
                f"flowid 2:{number:x}",
            ]
        return lines

    def _slow_down(self, value: str, scope: Scope) -> None:
        before, self._slow = self._slow, _assigned(self._slow, scope.links, parse_rate(value))
        lines: dict[Nic, list[str]] = {}
        for nic in {sender for sender, _ in scope.links}:
            own = lines[nic] = [self._bucket(nic.device, self._rates.get(nic, 0))]
            if any(sender == nic for sender, _ in before):
                own.append(f"qdisc replace dev {nic.device} parent 1:1 handle 3: pfifo limit 10000")
            own += self._classes(nic)
        self._on_hosts("tc -batch -", lines)

    def _delay(self, value: str, scope: Scope) -> None:
        self._delays = _assigned(self._delays, scope.links, parse_delay(value))
        self._line = self._line or DelayLine(self._layout)
        self._line.set(self._delays)

    def _filter(self) -> str:
        """Replaces all rules in one transaction, so that no frame passes between old and new."""
        lines = [
            "add table bridge faults",
            "delete table bridge faults",
            "add table bridge faults",
            "add chain bridge faults pass { type filter hook forward priority 0; }",
        ]
        if self._cuts:
            lines.append(_drop_rule(self._cuts, ""))
        for parts in set(self._losses.values()):
            links = {link for link, value in self._losses.items() if value == parts}
            lines.append(_drop_rule(links, f"numgen random mod 1000000 <= {parts - 1}"))
        return kernel.run("nft -f -", lines)

    def _lose(self, value: str, scope: Scope) -> None:
        self._losses = _assigned(self._losses, scope.links, parse_loss(value))
        self._filter()

    def _cut(self, scope: Scope) -> str:
        self._cuts |= scope.links
        return self._filter()

    def _mend(self, scope: Scope) -> str:
        self._cuts -= scope.links
        return self._filter()

    def _reset(self, scope: Scope) -> str:
        """Aborts one end of each connection, which sends the other a reset. Answers how many."""
        ends: dict[int, list[str]] = {}
        for nic, other in scope.links:
            if nic.host < other.host:
                ends.setdefault(nic.host, []).extend(
                    f"( src [{nic.address(v)}] and dst [{other.address(v)}] )"
                    for v in self._layout.versions
                )
        filters = {Nic(host, 0): [" or ".join(terms)] for host, terms in ends.items()}
        return str(len(self._on_hosts("ss -HKnt -F -", filters).splitlines()))

    def _counters(self, scope: Scope) -> str:
        """What a port of the switch received, its host sent."""
        rows = (line.split(":") for line in Path("/proc/net/dev").read_text().splitlines()[2:])
        ports = {name.strip(): numbers.split() for name, numbers in rows}
        return " ".join(str(sum(int(ports[nic.port][i]) for nic in scope.nics)) for i in (0, 8))
