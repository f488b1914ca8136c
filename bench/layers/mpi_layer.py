"""Times the MPI layer against allfold's own calls, and against each MPI's own."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def measure(build: Path, family: str, wrapper: Path, ranks: int) -> int:
    program = f"bench_mpi_layer_{family}"
    command = ["cmake", "--build", str(build), "--target", program]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    print(f"The MPI layer on {family}, {ranks} ranks; microseconds a call", flush=True)
    launcher = wrapper.with_name(wrapper.name.replace("mpicc", "mpiexec"))
    binding = ["--bind-to", "hwthread"] + ["--use-hwthread-cpus"] * (family == "openmpi")
    command = [str(launcher), "-n", str(ranks), *binding, str(build / "bin" / program)]
    environment = {"ALLFOLD_IFNAME": "lo", **AS_ROOT, **os.environ}
    return subprocess.run(command, env=environment, check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a build tree with tests")
    parser.add_argument("-n", "--ranks", type=int, default=2, help="at most one a core")
    options = parser.parse_args()
    found = sorted(options.build.glob("bench/*.mpicc"))
    if not found:
        print("The MPI layer is not measured: no mpicc was found")
    statuses = [measure(options.build, f.stem, Path(f.read_text()), options.ranks) for f in found]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
