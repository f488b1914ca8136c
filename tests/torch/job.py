"""What the ranks of a test job share. The first argument is the kind of device."""

import contextlib
import faulthandler
import os
import re
import sys
import time
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = torch.device("cpu")
if sys.argv[1] == "cuda":
    DEVICE = torch.device("cuda", RANK % torch.cuda.device_count())
    torch.cuda.set_device(DEVICE)
TIMEOUT = timedelta(seconds=int(os.environ.get("TEST_TIMEOUT", "60")))
STORE = dist.FileStore(os.environ["TEST_STORE"])
CHECKS = []

warnings.simplefilter("ignore", FutureWarning)
warnings.filterwarnings("ignore", "Sparse invariant")
faulthandler.enable()


def data(rank, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in any order."""
    seeded = torch.Generator().manual_seed(rank)
    values = torch.randint(0, 5, shape, generator=seeded)
    return (values * (1 + 2j) if dtype.is_complex else values).to(dtype).to(DEVICE)


def stacked(*shape, **options):
    return torch.stack([data(r, *shape, **options) for r in range(SIZE)])


def empty(*shape, dtype=torch.float32):
    return torch.full(shape, 99, dtype=dtype, device=DEVICE)


def same(actual, expected):
    actual, expected = actual.cpu(), expected.cpu()
    assert torch.equal(actual, expected), f"got {actual}, expected {expected}"


@contextlib.contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), f"{pattern!r} is not in {error}"
    else:
        raise AssertionError(f"no {kind.__name__} with {pattern!r} was raised")


def start(backend, store=STORE, **options):
    dist.init_process_group(
        backend, store=store, rank=RANK, world_size=SIZE, timeout=TIMEOUT, **options
    )


def check(body):
    CHECKS.append(body)
    return body


def run_checks():
    """A check that fails is reported, and the rest go on in a new group."""
    device_id = DEVICE if DEVICE.type == "cuda" else None
    start("allfold", device_id=device_id)
    chosen = [c for c in CHECKS if any(part in c.__name__ for part in sys.argv[2:] or [""])]
    failures = 0
    for body in chosen:
        began = time.monotonic()
        faulthandler.dump_traceback_later(2 * TIMEOUT.total_seconds(), exit=True)
        try:
            body()
            dist.barrier()
        except Exception:
            failures += 1
            print(f"FAIL {body.__name__} on rank {RANK}", flush=True)
            sys.excepthook(*sys.exc_info())
            dist.distributed_c10d._abort_process_group()
            start("allfold", device_id=device_id)
        else:
            if RANK == 0:
                print(f"ok   {body.__name__} ({time.monotonic() - began:.2f} s)", flush=True)
    dist.destroy_process_group()
    if RANK == 0:
        print(f"{len(chosen) - failures} checks passed, {failures} failed", flush=True)
    sys.exit(1 if failures or not chosen else 0)
