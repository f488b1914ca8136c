"""One rank: trains in every style, and compares its losses with those of a single process."""

import faulthandler
import time
import warnings
from datetime import timedelta

import torch
import torch._dynamo  # Optimizers import it, which is better done before the fork.
import torch.distributed as dist
from styles import STYLES, whole_batch
from torch_model import batch, optimizer_of, transformer

STEPS = 4


def train(module, backward, device):
    optimizer = optimizer_of(module, rate=0.3)
    losses = []
    for step in range(STEPS):
        losses.append(backward(*batch(step, rows=8, length=16, device=device)))
        optimizer.step()
        optimizer.zero_grad()
        if device.type == "cuda" and step % 2 == 0:
            torch.cuda.empty_cache()  # Registered segments go, and their addresses come back.
    return [loss.item() for loss in losses]


def assert_same(losses, expected):
    """Only the order of sums differs."""
    pairs = zip(losses, expected, strict=True)
    assert all(abs(a - b) < 1e-4 for a, b in pairs), f"{losses}, expected {expected}"


def allfold_calls():
    """How many collectives allfold has made. Nothing else may be there to carry any."""
    calls = 0
    for group in dist.distributed_c10d._world.pg_map:
        backends = [group._get_backend(device) for device in group._device_types]
        assert {backend.name() for backend in backends} == {"allfold"}, backends
        calls += backends[0]._get_sequence_number_for_group()
    return calls


def run(backend, rank, store, options):
    """Returns the losses of each style."""
    warnings.simplefilter("ignore", FutureWarning)
    faulthandler.enable()
    torch.set_num_threads(1)
    device = torch.device("cpu")
    if options.device == "cuda":
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)

    def model():
        return transformer(width=32, depth=4, device=device)

    expected = train(*whole_batch(model()), device)
    assert expected[-1] < expected[0] - 0.5, f"the model does not learn: {expected}"
    timeout = timedelta(seconds=options.timeout)
    dist.init_process_group(backend, f"file://{store}", timeout, options.ranks, rank)
    results = {}
    for style in STYLES:
        name, start = style.__name__, time.monotonic()
        if not any(part in name for part in options.styles or [""]):
            continue
        faulthandler.dump_traceback_later(1.5 * options.timeout, exit=True)
        trainer = style(model(), device)
        before = allfold_calls() if backend == "allfold" else 0
        results[name] = train(*trainer, device)
        assert_same(results[name], expected)
        report = f"loss {results[name][0]:.5f} to {results[name][-1]:.5f}"
        if backend == "allfold":
            calls = allfold_calls() - before
            assert calls >= STEPS, f"allfold made only {calls} collectives"
            report += f", {calls} collectives"
        if rank == 0:
            print(f"ok   {name} on {backend}: {report} ({time.monotonic() - start:.1f} s)")
    assert results, "no style has such a name"
    dist.barrier()
    dist.destroy_process_group()
    return results
