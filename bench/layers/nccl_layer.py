"""Times the NCCL layer against allfold's own calls. It needs a GPU, and says so without one."""

import argparse
import subprocess
import sys
from pathlib import Path

SKIPPED = 77


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a build tree with tests")
    build = parser.parse_args().build
    command = ["cmake", "--build", build, "--target", "bench_nccl_layer"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    status = subprocess.run([build / "bin/bench_nccl_layer"], check=False).returncode
    return 0 if status == SKIPPED else status


if __name__ == "__main__":
    sys.exit(main())
