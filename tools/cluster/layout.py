"""What a cluster is made of, the names and addresses that follow, and how values are written."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MOST_HOSTS = 250
MOST_RAILS = 8
FOLDER = "/run/cluster"  # seen only inside


class ClusterError(Exception):
    """A request that makes no sense, or that the kernel refused."""


class UnavailableError(ClusterError):
    """This machine or this user cannot make a cluster; tests skip with the message."""


def _quantity(text: str, units: dict[str, float], low: float, high: float, takes: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(\S*)", text.strip().lower())
    if found and found[2] in units and low <= float(found[1]) * units[found[2]] <= high:
        return float(found[1]) * units[found[2]]
    raise ClusterError(f'"{text}" is not {takes}')


def parse_rate(text: str) -> int:
    """In bits a second; 0 is no limit."""
    if text.strip().lower() == "none":
        return 0
    scales = {"k": 1e3, "m": 1e6, "g": 1e9}
    units = {k + end: v for k, v in scales.items() for end in ("", "bit", "bit/s")}
    return round(_quantity(text, units, 1e4, 1e11, "a rate from 10kbit to 100Gbit, or none"))


def parse_delay(text: str, most: int = 10) -> float:
    """In seconds."""
    units = {"us": 1e-6, "ms": 1e-3, "s": 1.0}
    takes = f"a time such as 1ms, up to {most}s"
    return 0.0 if text.strip() == "0" else _quantity(text, units, 0, most, takes)


def parse_loss(text: str) -> int:
    """In parts a million."""
    takes = "a share such as 0.5%"
    return 0 if text.strip() == "0" else round(_quantity(text, {"%": 1e4}, 0, 1e6, takes))


def parse_numbers(text: str, count: int, what: str) -> set[int]:
    """Such as 0,2-3 or host1."""
    numbers: set[int] = set()
    for part in text.lower().replace(what, "").split(","):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part.strip())
        if not found or not int(found[1]) <= int(found[2] or found[1]) < count:
            raise ClusterError(f'"{text}" does not name {what}s from 0 to {count - 1}')
        numbers.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return numbers


class Nic(NamedTuple):
    host: int
    rail: int

    @property
    def device(self) -> str:
        return f"eth{self.rail}"

    @property
    def port(self) -> str:
        """The other end of its cable, in the switch."""
        return f"h{self.host}r{self.rail}"

    @property
    def mac(self) -> str:
        return f"02:09:00:00:{self.rail:02x}:{self.host:02x}"

    def address(self, version: int) -> str:
        if version == 4:
            return f"10.9.{self.rail}.{self.host + 1}"
        return f"fd09:0:0:{self.rail}::{self.host + 1}"


@dataclass(frozen=True)
class Layout:
    hosts: int = 2
    rails: int = 1
    ip: str = "4"  # or "6" or "both"
    one_subnet: bool = False
    mtu: int = 1500
    congestion: str = ""  # TCP's algorithm; empty for the machine's own

    def __post_init__(self) -> None:
        limits = {"hosts": (1, MOST_HOSTS), "rails": (1, MOST_RAILS), "mtu": (1280, 65535)}
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise ClusterError(f"{name} goes from {low} to {high}, not {getattr(self, name)}")
        if self.ip not in ("4", "6", "both"):
            raise ClusterError(f'ip is 4, 6 or both, not "{self.ip}"')
        available = Path("/proc/sys/net/ipv4/tcp_available_congestion_control")
        if self.congestion and self.congestion not in (names := available.read_text().split()):
            raise ClusterError(f'congestion is one of {", ".join(names)}, not "{self.congestion}"')

    @property
    def versions(self) -> list[int]:
        return [4, 6] if self.ip == "both" else [int(self.ip)]

    @property
    def nics(self) -> list[Nic]:
        return [Nic(host, rail) for host in range(self.hosts) for rail in range(self.rails)]

    def subnet(self, nic: Nic) -> int:
        return 0 if self.one_subnet else nic.rail

    def prefix(self, version: int) -> int:
        return {4: (24, 16), 6: (64, 48)}[version][self.one_subnet]

    def neighbours(self, nic: Nic) -> list[Nic]:
        rails = range(self.rails) if self.one_subnet else [nic.rail]
        return [Nic(host, rail) for host in range(self.hosts) if host != nic.host for rail in rails]

    def hosts_file(self) -> str:
        lines = ["127.0.0.1 localhost", "::1 localhost"]
        for nic in self.nics:
            names = f"host{nic.host} " * (nic.rail == 0) + f"host{nic.host}-{nic.device}"
            lines += [f"{nic.address(version)} {names}" for version in self.versions]
        return "\n".join(lines) + "\n"
