"""One rank of NCCL or Gloo, through PyTorch. It sleeps between the turns that jobs.py gives it.

A turn is a line "BYTES CALLS" on standard input. The answer, "SECONDS WRONG", goes to a descriptor
of its own, since the libraries write to standard output.
"""

import importlib
import os
import sys
import time
from datetime import timedelta

torch = importlib.import_module("torch")
dist = importlib.import_module("torch.distributed")


class Rank:
    def __init__(self, backend: str, device: str, store: str, rank: int, size: int) -> None:
        self._rank, self._size, self._device = rank, size, device
        self._turns = 0
        if device == "cuda":
            torch.cuda.set_device(0)
        dist.init_process_group(
            backend, f"file://{store}", timeout=timedelta(minutes=2), world_size=size, rank=rank
        )
        self._token = torch.zeros(1, device=device)
        self._meet()

    def _finish(self) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()

    def _meet(self) -> None:
        self._finish()
        dist.all_reduce(self._token)
        self._finish()

    def turn(self, size: int, calls: int) -> tuple[float, int]:
        """Sums are in place, so each call after the first multiplies by the number of ranks."""
        self._turns += 1
        generator = torch.Generator(device=self._device).manual_seed(self._turns)
        expected = torch.zeros(size // 4, device=self._device)
        for rank in range(self._size):
            drawn = torch.empty_like(expected).random_(1, 1000, generator=generator)
            expected += drawn
            if rank == self._rank:
                values = drawn
        dist.all_reduce(values)
        wrong = int((values != expected).sum())
        self._meet()
        start = time.perf_counter()
        for _ in range(calls):
            dist.all_reduce(values)
        self._finish()
        seconds = (time.perf_counter() - start) / calls
        self._meet()
        expected *= float(self._size) ** calls
        return seconds, max(wrong, int((~torch.isclose(values, expected, rtol=1e-4)).sum()))


def _version(backend: str) -> str:
    nccl = ".".join(map(str, torch.cuda.nccl.version())) + " " if backend == "nccl" else ""
    return f"{nccl}in PyTorch {torch.__version__}"


def main() -> None:
    backend, device, store, rank, size, descriptor = sys.argv[1:]
    with open(int(descriptor), "w", buffering=1) as answers:
        worker = Rank(backend, device, store, int(rank), int(size))
        print(_version(backend), file=answers)
        for line in sys.stdin:
            print(*worker.turn(*map(int, line.split())), file=answers)
    # The libraries' own shutdown can wait for ranks that have gone.
    os._exit(0)


if __name__ == "__main__":
    main()
