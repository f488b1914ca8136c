"""One rank of Gloo on a test cluster, through PyTorch. It takes the turns that loop.c does."""

import importlib
import os
import socket
import sys
import time

torch = importlib.import_module("torch")
dist = importlib.import_module("torch.distributed")

RANK, SIZE = int(os.environ["ALLFOLD_RANK"]), int(os.environ["ALLFOLD_SIZE"])
NOTICE_NS = 1000 * int(os.environ["COMPARE_NOTICE_US"])
VALUES = 1024
REST_SECONDS = 0.002


def start_together() -> int:
    latest = torch.tensor([time.monotonic_ns()])
    dist.all_reduce(latest, dist.ReduceOp.MAX)
    start = int(latest) + NOTICE_NS
    while time.monotonic_ns() < start:
        os.sched_yield()
    return start


def take_turn(size: int, warm_up: int, calls: int) -> list[int]:
    """Gloo sums in place, which spares it a copy."""
    times, began = [], time.monotonic_ns()
    for stamp in range(warm_up + calls):
        base = ((torch.arange(size // 4) + stamp) % VALUES).float()
        values = base + RANK * VALUES
        start = start_together()
        dist.all_reduce(values)
        times.append(time.monotonic_ns() - start)
        time.sleep(REST_SECONDS)
        dist.barrier()
    wrong = int((values != base * SIZE + SIZE * (SIZE - 1) // 2 * VALUES).sum())
    return [wrong, time.monotonic_ns() - began, *times[warm_up:]]


def main() -> None:
    path, _, cpus, _ = sys.argv[1:]
    os.sched_setaffinity(0, map(int, cpus.split(",")))
    torch.set_num_threads(1)
    driver = socket.socket(socket.AF_UNIX)
    driver.connect(path)
    orders, replies = driver.makefile("r"), driver.makefile("w")
    print(RANK, os.getpid(), file=replies, flush=True)
    orders.readline()
    dist.init_process_group("gloo", "file:///run/gloo", world_size=SIZE, rank=RANK)
    print("ready", file=replies, flush=True)
    for order in orders:
        print(*take_turn(*map(int, order.split()[1:])), file=replies, flush=True)
    # Its own shutdown can wait for ranks that have gone.
    os._exit(0)


if __name__ == "__main__":
    main()
