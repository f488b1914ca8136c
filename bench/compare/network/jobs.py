"""The contenders on a test cluster. Each has a cluster of its own, made from the same setting."""

import json
import sys
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from contenders import PROJECT, Contender, Variant, compile_contender
from machine import output
from peers import Mpi
from scenarios import ORDINARY

TOOLS = PROJECT / "tools"
HERE = Path(__file__).resolve().parent
MTU = 1500
STACK_US = 10  # through the kernel, from one namespace's socket to another's


@dataclass(frozen=True)
class Setting:
    hosts: int
    size: int
    per_host: int = 1
    rails: int = 1
    mbit: int = 200
    slowdown: int = 1  # of every rail but the first
    delay_ms: int = 0
    dtype: str = "f32"
    congestion: str = ""
    pair_slowdown: int = 1  # between hosts 2 and 3, which are neighbours on the usual ring

    @property
    def ranks(self) -> int:
        return self.hosts * self.per_host

    @property
    def bus_bytes(self) -> int:
        """What each host must send at the least."""
        return self.size // 4 * 2 * (self.hosts - 1) // self.hosts * 4

    @property
    def devices(self) -> str:
        return ",".join(f"eth{rail}" for rail in range(self.rails))

    def command(self, *options: str) -> list[str]:
        words = f"--hosts {self.hosts} --ranks-per-host {self.per_host} --rails {self.rails}"
        rates = [self.mbit * 1000] + [self.mbit * 1000 // self.slowdown] * (self.rails - 1)
        words += f" --mtu {MTU} --rate " + ",".join(f"{rate}kbit" for rate in rates)
        words += f" --delay {self.delay_ms}ms" * (self.delay_ms > 0)
        options = ("--congestion", self.congestion, *options)
        if self.pair_slowdown > 1:
            options += ("--set", f"slow {self.mbit * 1000 // self.pair_slowdown}kbit 2 3")
        return [sys.executable, "-BS", str(TOOLS / "cluster"), *words.split(), *options, "--"]

    def notice(self, hops: int) -> dict[str, str]:
        """How far ahead ranks set their start, if agreeing on it takes so many hops."""
        return {"COMPARE_NOTICE_US": str(3000 + hops * (500 + 1500 * self.delay_ms))}


@dataclass(frozen=True)
class Entry:
    contender: Contender
    setting: Setting
    collective: str
    size: int


def make_entry(
    name: str, role: str, setting: Setting, command: list[str], env: dict[str, str]
) -> Entry:
    collective = "allreduce_bf16" if setting.dtype == "bf16" else "allreduce"
    env = setting.notice(setting.ranks.bit_length()) | env
    return Entry(Contender(name, role, command, env), setting, collective, setting.size)


class Entrants:
    """All programs of a comparison on clusters, built into `folder`."""

    def __init__(self, build: Path, folder: Path, mpis: list[Mpi], torch: str | None) -> None:
        self._build, self._folder, self._mpis, self._torch = build, folder, mpis, torch
        compile_contender("sockets", folder / "sockets")

    def allfold(self, setting: Setting, variants: list[Variant], label: str = "") -> list[Entry]:
        command = [*setting.command(), str(self._folder / "allfold")]
        told = {"COMPARE_CHOICE": str(self._choice_file(setting))}
        return [
            make_entry(v.name + label, "allfold", setting, command, v.variables)
            for v in [Variant(ORDINARY, False, told), *variants]
        ]

    def optimised(self, setting: Setting) -> list[Entry]:
        command = [*setting.command(), str(self._folder / "allfold")]
        ways = {"asked once": "COMPARE_OPTIMISE", "switched on": "ALLFOLD_OPTIMISE"}
        return [
            make_entry(
                f"{ORDINARY} slowed, optimiser {way}", "allfold", setting, command, {name: "1"}
            )
            for way, name in ways.items()
        ]

    def streams(self, setting: Setting) -> Entry:
        command = [*setting.command(), str(self._folder / "sockets")]
        env = setting.notice(1) | {"COMPARE_RAILS": str(setting.rails), "COMPARE_SLEEP": "1"}
        contender = Contender("TCP streams in a ring", "floor", command, env)
        return Entry(contender, setting, "sendrecv", setting.bus_bytes)

    def exchanges(
        self, setting: Setting, name: str = "bare exchange", env: dict[str, str] | None = None
    ) -> list[Entry]:
        command, env = [*setting.command(), str(self._folder / "sockets")], env or {}
        return [
            make_entry(f"{name}, {way}", "floor", setting, command, env | {"COMPARE_SLEEP": sleep})
            for way, sleep in (("polling", "0"), ("sleeping", "1"))
        ]

    def stars(self, name: str, setting: Setting) -> list[Entry]:
        """Each host sends to one more, which answers once it has heard all."""
        setting = replace(setting, hosts=setting.hosts + 1)
        return self.exchanges(setting, name, {"COMPARE_STAR": "1"})

    def open_mpi(self, setting: Setting, crowded: bool, *tunings: str) -> list[Entry]:
        """As it comes, and with each tuning: han, or an algorithm of its component `tuned`."""
        hosts = ",".join(f"host{host}:{setting.per_host}" for host in range(setting.hosts))
        common = {
            "TMPDIR": "/run",  # clusters have the same names and process ids, and would clash
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_mpi_yield_when_idle": str(int(crowded)),
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "tcp,vader,self",
            "OMPI_MCA_btl_tcp_if_include": setting.devices,
        }
        entries = []
        for mpi in self._mpis:
            command = [*setting.command("--on", "0"), str(mpi.launcher), "--host", hosts]
            command += ["-n", str(setting.ranks), "--bind-to", "none", "-x", "COMPARE_NOTICE_US"]
            command.append(str(self._folder / mpi.family))
            for tuning in ("", *tunings):
                name = f"Open MPI {mpi.version}, {tuning}".removesuffix(", ")
                hops = 2 * setting.hosts if tuning == "ring" else setting.ranks.bit_length()
                env = common | _tuned(tuning) | setting.notice(hops)
                entries.append(make_entry(name, "peer", setting, command, env))
        return entries

    def gloo(self, setting: Setting) -> list[Entry]:
        if not self._torch:
            return []
        command = [*setting.command(), self._torch, str(HERE / "gloo_rank.py")]
        env = {"GLOO_SOCKET_IFNAME": setting.devices} | setting.notice(4 * setting.ranks)
        return [make_entry("Gloo", "peer", setting, command, env)]

    def _choice_file(self, setting: Setting) -> Path:
        return self._folder / "-".join(map(str, ("choice", *astuple(setting))))

    def predict(self, setting: Setting) -> tuple[str, float]:
        """The algorithm that an ended job has used, and the simulator's seconds for it."""
        algorithm = self._choice_file(setting).read_text()
        latency_us, switching_us = _probe(setting) if setting.delay_ms else (STACK_US, 0)
        cluster = f"hosts={setting.hosts} per_host={setting.per_host} rails={setting.rails} "
        cluster += f"mtu={MTU} net={setting.mbit}Mbit@{latency_us:.0f}us"
        command = [str(self._build / "bin/allfold"), "sim", "--json", "--cluster", cluster]
        command += ["--machine", f"switching={switching_us:.1f}us", "--algo", algorithm]
        command += ["--sizes", str(setting.size), "--dtype", setting.dtype]
        [result] = json.loads(output("the simulator", command))["results"]
        return algorithm, float(result["candidates"][0]["time_us"]) / 1e6


def _probe(setting: Setting) -> tuple[float, float]:
    """A thread delays a cluster's packets, one after another. In microseconds: a link's latency,
    and what a message costs that thread."""
    command = replace(setting, hosts=2, per_host=1).command()
    command += [sys.executable, "-BS", str(HERE / "probe.py")]
    one, further = map(float, output("the probe", command).split())
    return max(one - further, 1000 * setting.delay_ms), further


def _tuned(tuning: str) -> dict[str, str]:
    if tuning == "han":
        return {"OMPI_MCA_coll_han_priority": "100", "OMPI_MCA_coll_han_use_simple_allreduce": "1"}
    if not tuning:
        return {}
    return {
        "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
        "OMPI_MCA_coll_tuned_allreduce_algorithm": tuning,
    }
