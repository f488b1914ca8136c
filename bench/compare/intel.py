"""Installs Intel MPI and oneCCL from Intel's wheels, and says how each is set up for its best."""

import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from machine import CompareError, output, say
from scenarios import Scenario

INSTALL_SECONDS = 900
# The wheels unpack to over 1 GiB, mostly for GPUs. Of each, only these files are kept.
WHEELS = {
    "impi-rt==2021.19.*": r"bin/(mpiexec\.hydra|hydra_\w+_proxy)|opt/mpi/etc/.*\.(dat|conf)"
    r"|lib/libmpi(\.so\.12|_shm_heap_proxy\.so)",
    "impi-devel==2021.19.*": r"include/mpio?\.h",
    "modified-libfabric==2.6.*": r"lib/libfabric(\.so\.1|/lib(tcp|rxm|shm)-fi\.so)",
    "oneccl-devel==2022.2.*": r"include/oneapi/.*|lib/ccl/cpu/lib/libccl\.a",
    "intel-cmplr-lib-rt==2026.*": r"lib/libintlc\.so\.5",
}
CCL_COLLECTIVES = (
    *("barrier", "allreduce", "broadcast", "reduce", "allgather", "allgatherv"),
    *("reduce_scatter", "alltoall", "alltoallv", "gather", "scatter"),
)


def ccl_collectives(ranks: int) -> tuple[str, ...]:
    """With 16 ranks its alltoallv has spun without end, for a reason that is not known."""
    return tuple(name for name in CCL_COLLECTIVES if name != "alltoallv" or ranks < 16)


@dataclass(frozen=True)
class Intel:
    prefix: Path
    version: str

    @property
    def mpi_flags(self) -> list[str]:
        libraries = self.prefix / "lib"
        return [f"-I{self.prefix}/include", f"{libraries}/libmpi.so.12", f"-Wl,-rpath,{libraries}"]

    @property
    def ccl_flags(self) -> list[str]:
        """The build for processors alone, which needs no SYCL runtime, comes only as an archive."""
        own = [f"{self.prefix}/lib/{name}" for name in ("ccl/cpu/lib/libccl.a", "libintlc.so.5")]
        return [*own, *self.mpi_flags, "-lhwloc", "-pthread", "-ldl"]

    def ccl_version(self) -> str:
        config = (self.prefix / "include/oneapi/ccl/config.h").read_text()
        return ".".join(re.findall(r"#define CCL_(?:MAJOR|MINOR)_VERSION\s+(\d+)", config))

    def launcher(self, ranks: int) -> list[str]:
        local = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
        return [str(self.prefix / "bin/mpiexec.hydra"), *local, "-n", str(ranks)]

    def mpi_settings(self, scenario: Scenario, cpus: list[int]) -> dict[str, str]:
        # Under the root it finds its tuning for this processor.
        settings = {"I_MPI_ROOT": str(self.prefix), "I_MPI_FABRICS": "shm"}
        if len(cpus) < scenario.ranks:
            settings |= {"I_MPI_PIN": "0", "I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"}
        else:  # where the loop will pin the ranks: its collectives follow the launcher's placement
            settings["I_MPI_PIN_PROCESSOR_LIST"] = ",".join(map(str, cpus))
        if scenario.tcp:
            settings |= {"I_MPI_FABRICS": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
            settings["FI_PROVIDER_PATH"] = str(self.prefix / "lib/libfabric")
            # Or its collectives would still go through shared memory.
            settings |= {"I_MPI_SHM": "off", "I_MPI_COLL_INTRANODE": "pt2pt"}
        return settings

    def heap_settings(self) -> list[str]:
        """Options of the launcher that make malloc return memory which all ranks map."""
        proxy = str(self.prefix / "lib/libmpi_shm_heap_proxy.so")
        return ["-env", "I_MPI_SHM_HEAP", "1", "-env", "LD_PRELOAD", proxy]

    def ccl_settings(self, crowded: bool) -> dict[str, str]:
        settings = {
            "CCL_ROOT": str(self.prefix),
            "CCL_ATL_TRANSPORT": "mpi",
            "CCL_MPI_LIBRARY_PATH": str(self.prefix / "lib/libmpi.so.12"),
            "CCL_KVS_IFACE": "lo",
            # A rank has one core, which a worker thread would have to share with it.
            "CCL_WORKER_OFFLOAD": "0",
        }
        if crowded:  # without a worker it never yields, but MPI's blocking calls do
            names = {*CCL_COLLECTIVES, "bcast"} - {"scatter"}  # which has no such algorithm
            settings |= {f"CCL_{name.upper()}": "direct" for name in names}
            settings["CCL_ATL_SYNC_COLL"] = "1"
        return settings


def _unpack(wheel: Path, wanted: str, prefix: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            name = member.filename.partition(".data/data/")[2]
            if re.fullmatch(wanted, name) and ".." not in name and not member.is_dir():
                path = prefix / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.read(member))
                path.chmod(0o755 if name.startswith("bin/") else 0o644)


def _install(prefix: Path) -> None:
    say(f"installing Intel MPI and oneCCL from PyPI into {prefix}")
    shutil.rmtree(prefix, ignore_errors=True)
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
    for requirement, wanted in WHEELS.items():
        with tempfile.TemporaryDirectory() as folder:
            command = [*download, "--retries=1", "-d", folder, requirement]
            try:
                subprocess.run(command, check=True, timeout=INSTALL_SECONDS, capture_output=True)
            except subprocess.SubprocessError as error:
                raise CompareError(f"pip could not download {requirement}") from error
            _unpack(next(Path(folder).glob("*.whl")), wanted, prefix)


def find(cache: Path) -> Intel:
    if platform.machine() != "x86_64":
        raise CompareError("Intel builds them only for x86-64")
    prefix = cache / "intel"
    complete = prefix / ".installed"
    if not complete.exists():
        _install(prefix)
        complete.touch()
    banner = output("its launcher", [str(prefix / "bin/mpiexec.hydra"), "--version"])
    version = re.search(r"Version (\d+\.\d+)", banner)
    if not version:
        raise CompareError("its launcher tells no version")
    return Intel(prefix, version[1])
