"""Builds the contenders' programs, and says how each is started in a scenario."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import intel
from machine import CompareError, output
from peers import Mpi, compiler_environment
from scenarios import BARE_WAYS, CANONICAL, COLLECTIVES, ORDINARY, REPRODUCIBLE, SHARED, Scenario

PROJECT = Path(__file__).resolve().parents[2]
SOURCES = Path(__file__).resolve().with_name("programs")
FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O3", "-march=native", "-Wall", "-Wextra"]


@dataclass(frozen=True)
class Contender:
    name: str
    role: str  # peer, allfold or floor
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    collectives: tuple[str, ...] = COLLECTIVES
    optional: bool = False  # it is skipped on a machine where it does not start


@dataclass(frozen=True)
class Variant:
    """allfold once more, with other settings."""

    name: str
    shared: bool
    environment: dict[str, str]

    @property
    def variables(self) -> dict[str, str]:
        return self.environment | {"COMPARE_SHARED": str(int(self.shared))}


def _compile(names: list[str], program: Path, extra: Sequence[str], wrapper: Path | None) -> Path:
    compiler = [str(wrapper)] if wrapper else shlex.split(os.environ.get("CC", "cc"))
    command = [*compiler, *FLAGS, *(str(SOURCES / n) for n in names), "-o", str(program), *extra]
    if subprocess.run(command, env=compiler_environment(), check=False).returncode != 0:
        raise CompareError(f"cannot build the program {program.name}")
    return program


def compile_contender(
    kind: str, program: Path, extra: Sequence[str] = (), wrapper: Path | None = None
) -> None:
    _compile(["loop.c", "work.c", f"contender_{kind}.c"], program, extra, wrapper)


def _compile_ccl(program: Path, flags: list[str]) -> None:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    includes = [f"-isystem{flag[2:]}" for flag in flags if flag.startswith("-I")]
    source = [str(SOURCES / "contender_ccl.cpp"), "-c", "-o", f"{program}.o"]
    output("the C++ compiler", [*compiler, "-std=gnu++17", *FLAGS[1:], *includes, *source])
    _compile(["loop.c", "work.c"], program, [f"{program}.o", *flags, "-lstdc++", "-lm"], None)


def _with_allfold(build: Path) -> list[str]:
    include = f"-I{PROJECT / 'include'}"
    return [include, f"-L{build}/lib", f"-Wl,-rpath,{build}/lib", "-lallfold"]


def compile_allfold(build: Path, folder: Path) -> None:
    if not (build / "bin/allfold").exists():
        raise CompareError(f"{build} holds no build of allfold")
    compile_contender("allfold", folder / "allfold", _with_allfold(build))


def compile_start_up(build: Path, folder: Path) -> Path:
    return _compile(["start_up.c"], folder / "start_up", _with_allfold(build), None)


def compile_chart(folder: Path) -> Path:
    shared = ["cli/plot.c", "cli/svg.c", "cli/draft.c", "base/quote.c"]
    extra = [*(f"{PROJECT}/src/{name}" for name in shared), f"-I{PROJECT}/src", "-O0", "-lm"]
    return _compile(["chart.c"], folder / "chart", extra, None)


def _openmpi_settings(scenario: Scenario, crowded: bool) -> dict[str, str]:
    settings = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_mpi_yield_when_idle": str(int(crowded)),
        "OMPI_MCA_btl_tcp_if_include": "lo",
    }
    if scenario.tcp:
        settings |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "tcp,self", "UCC_TLS": "ucp"}
    return settings


def _mpich_settings(mpi: Mpi, scenario: Scenario, crowded: bool) -> dict[str, str]:
    settings: dict[str, str] = {}
    if crowded:
        # The first serves the ch3 device. ch4 never yields, but can sleep when it is idle.
        settings |= {
            "MPIR_CVAR_POLLS_BEFORE_YIELD": "1",
            "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
            "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "1",
        }
    if scenario.tcp:
        settings |= {"MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
        if mpi.has_libfabric:  # up to three times faster over TCP than UCX, the default
            settings["MPIR_CVAR_CH4_NETMOD"] = "ofi"
    return settings


class Lineup:
    """All programs of a comparison, built into `folder`."""

    def __init__(self, build: Path, folder: Path, mpis: list[Mpi], variants: list[Variant]) -> None:
        self._launcher = build / "bin/allfold"
        self._folder = folder
        self._mpis = mpis
        self._intel: intel.Intel | None = None
        self._has_ccl = False
        self._variants = [Variant(ORDINARY, False, {}), Variant(SHARED, True, {}), *variants]
        compile_allfold(build, folder)
        compile_contender("bare", folder / "bare")
        for mpi in mpis:
            search = f"-Wl,-rpath,{mpi.compiler.parent.parent / 'lib'}"
            compile_contender("mpi", folder / mpi.family, [search], mpi.compiler)

    def add_intel_mpi(self, found: intel.Intel) -> None:
        compile_contender("mpi", self._folder / "intel", found.mpi_flags)
        self._intel = found

    def add_ccl(self, found: intel.Intel) -> None:
        _compile_ccl(self._folder / "ccl", found.ccl_flags)
        self._has_ccl = True

    def _intel_peers(self, scenario: Scenario, cpus: list[int]) -> list[Contender]:
        if not self._intel:
            return []
        start, settings = (
            self._intel.launcher(scenario.ranks),
            self._intel.mpi_settings(scenario, cpus),
        )
        name, program = f"Intel MPI {self._intel.version}", str(self._folder / "intel")
        peer = partial(Contender, role="peer", environment=settings, optional=True)
        found = [peer(name, command=[*start, program])]
        if not scenario.tcp and not scenario.memory:
            command = [*start, *self._intel.heap_settings(), program]
            found.append(peer(f"{name}, shared heap", command=command))
        if self._has_ccl:
            found.append(
                peer(
                    f"oneCCL {self._intel.ccl_version()}",
                    command=[*start, str(self._folder / "ccl")],
                    environment=settings | self._intel.ccl_settings(len(cpus) < scenario.ranks),
                    collectives=intel.ccl_collectives(scenario.ranks),
                )
            )
        return found

    def _peers(self, mpi: Mpi, scenario: Scenario, crowded: bool) -> list[Contender]:
        start = [str(mpi.launcher), "-n", str(scenario.ranks)]
        program = str(self._folder / mpi.family)
        ucx = {"UCX_NET_DEVICES": "lo"} | ({"UCX_TLS": "tcp,self"} if scenario.tcp else {})
        if mpi.family == "mpich":
            command = [*start, "-hosts", "127.0.0.1", "-iface", "lo", "-bind-to", "none", program]
            settings = ucx | _mpich_settings(mpi, scenario, crowded)
            return [Contender(f"MPICH {mpi.version}", "peer", command, settings)]
        command = [*start, "--oversubscribe", "--bind-to", "none", program]
        settings = ucx | _openmpi_settings(scenario, crowded)
        found = [Contender(f"Open MPI {mpi.version}", "peer", command, settings)]
        if mpi.has_ucc:
            ucc = {"OMPI_MCA_coll_ucc_enable": "1", "OMPI_MCA_coll_ucc_priority": "100"}
            found.append(Contender(f"Open MPI {mpi.version}, UCC", "peer", command, settings | ucc))
        return found

    def contenders(self, scenario: Scenario, cpus: list[int]) -> list[Contender]:
        crowded = len(cpus) < scenario.ranks
        found = [peer for mpi in self._mpis for peer in self._peers(mpi, scenario, crowded)]
        found += self._intel_peers(scenario, cpus)
        start = [str(self._launcher), "run", "-n", str(scenario.ranks), "--no-bind"]
        transports = {"ALLFOLD_TRANSPORTS": "tcp,uring"} if scenario.tcp else {}
        command = [*start, str(self._folder / "allfold")]
        for variant in self._variants:
            if scenario.tcp and variant.name == SHARED:
                continue
            settings = transports | variant.variables
            found.append(Contender(variant.name, "allfold", command, settings))
        if not scenario.tcp and not scenario.memory:
            settings = {"ALLFOLD_REPRODUCIBLE": "1"}
            if not crowded:
                found.append(Contender(REPRODUCIBLE, "allfold", command, settings, CANONICAL))
            bare = [*start, str(self._folder / "bare")]
            for way, name in enumerate(BARE_WAYS[:1] if crowded else BARE_WAYS):
                settings = {"COMPARE_WAY": str(way)}
                found.append(Contender(name, "floor", bare, settings, ("allreduce",)))
        return found
