"""Times PyTorch on allfold against Gloo, interleaved: an all-reduce, and steps of training."""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--store", help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=15, help="turns of each (default: 15)")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], help="only this (default: cpu, and cuda if present)"
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds takes 1 or more")
    if options.store:
        importlib.import_module("torch_timings").measure(options)
        return 0
    # As under torchrun, a rank computes in one thread and is not bound.
    os.environ.update(ALLFOLD_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(options.build / "torch-cache"))
    launch = [str(options.build / "bin/allfold"), "run", "-n2", "--no-bind", "--", sys.executable]
    with tempfile.TemporaryDirectory() as folder:
        command = [*launch, *sys.argv, f"--store={folder}/store"]
        return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
