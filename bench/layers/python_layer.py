"""Times the Python call against the C call, interleaved, in an all-reduce of two ranks."""

import argparse
import ctypes
import functools
import importlib
import importlib.util
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import allfold

SIZES = {"8 B": 8, "1 KiB": 1024, "64 KiB": 65536}
TARGET_US = 2
Turn = Callable[[], Any]  # makes the calls, and returns the last result


def _in_c(build: Path, comm: allfold.Comm, x: Any, calls: int) -> Any:
    loop = ctypes.CDLL(str(build / "lib/libbench_python_loop.so")).python_loop
    loop.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t, ctypes.c_int]
    out = x * 0

    def turn() -> Any:
        with comm._pointer(issues=True) as pointer:
            loop(pointer, x.ctypes.data, out.ctypes.data, len(x), calls)
        return out

    return turn


def _in_python(comm: allfold.Comm, x: Any, out: Any, calls: int) -> Any:
    for _ in range(calls):
        result = comm.allreduce(x, out)
    return result


def _turns(
    options: argparse.Namespace, comm: allfold.Comm, count: int, calls: int
) -> dict[str, Turn]:
    turns = {}
    for label, name in (("NumPy", "numpy"), ("PyTorch", "torch")):
        if name == "numpy" or (not options.without_torch and importlib.util.find_spec(name)):
            library = importlib.import_module(name)
            x = library.full((count,), comm.rank + 1, dtype=library.float32)
            if name == "numpy":
                turns["C"] = _in_c(options.build, comm, x, calls)
            turns[label] = functools.partial(_in_python, comm, x, x * 0, calls)
            turns[f"{label}, new result"] = functools.partial(_in_python, comm, x, None, calls)
    return turns


def _time(comm: allfold.Comm, turn: Turn, calls: int) -> float:
    comm.barrier()
    start = time.perf_counter()
    result = turn()
    seconds = time.perf_counter() - start
    if set(result.tolist()) != {3}:
        sys.exit("a result is wrong")
    result[:] = 0
    return max(comm.allgather_object(seconds)) / calls * 1e6


def _measure(options: argparse.Namespace, comm: allfold.Comm) -> list[str]:
    lines = ["| size | call | us | more than C | target |", "|---|---|---:|---:|---|"]
    for label, size in SIZES.items():
        calls = options.calls if size <= 1024 else max(options.calls // 5, 1)
        turns = _turns(options, comm, size // 4, calls)
        rounds = [
            {name: _time(comm, turn, calls) for name, turn in turns.items()}
            for _ in range(options.rounds)
        ]
        for name in turns:
            took = statistics.median(each[name] for each in rounds)
            more = statistics.median(each[name] - each["C"] for each in rounds)
            verdict = f"under {TARGET_US} us: {'met' if more < TARGET_US else 'MISSED'}"
            has_target = name in ("NumPy", "PyTorch")  # The C call allocates nothing.
            lines += [f"| {label} | {name} | {took:.2f} | {more:.2f} | {verdict * has_target} |"]
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=101, help="turns of each call (default: 101)")
    parser.add_argument("--calls", type=int, default=1000, help="in a turn (default: 1000)")
    parser.add_argument("--without-torch", action="store_true", help="time only NumPy's arrays")
    options = parser.parse_args()
    if min(options.rounds, options.calls) < 1:
        parser.error("--rounds and --calls take 1 or more")
    if "ALLFOLD_RANK" not in os.environ:
        launch = [str(options.build / "bin/allfold"), "run", "-n2", "--", sys.executable]
        return subprocess.run([*launch, *sys.argv], check=False).returncode
    processors = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [processors[int(os.environ["ALLFOLD_RANK"]) % len(processors)]])
    with allfold.Comm() as comm:
        lines = _measure(options, comm)
        if comm.rank == 0:
            print("# The Python call against the C call: all-reduce, 2 ranks\n", *lines, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
