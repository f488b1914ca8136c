"""What each of the two ranks of torch_layer.py does."""

import argparse
import functools
import math
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # Registers "fake", whose calls move nothing.
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel
from torch_model import batch, loss_of, optimizer_of, split_tensors, transformer

# A size's bytes, its target, and the calls in a turn of allfold and of Gloo.
SIZES = {
    "1 KiB": (1 << 10, 50, 2000, 50),
    "64 KiB": (1 << 16, 20, 500, 50),
    "16 MiB": (1 << 24, 5, 8, 4),
}
# Width, depth, rows and length of a rank's batch.
SHAPES = {"cpu": (128, 4, 4, 32), "cuda": (512, 4, 8, 128)}
STEPS = 3  # in a turn
Turn = Callable[[], float]  # returns the seconds of one call or step


def _say(*lines: str) -> None:
    if dist.get_rank() == 0:
        print(*lines, sep="\n", flush=True)


def _interleave(turns: dict[str, Turn], rounds: int) -> dict[str, float]:
    """The median time of each, on the slower rank. The first round warms up."""
    times: dict[str, list[float]] = {name: [] for name in turns}
    order = random.Random(1)  # A turn inherits the caches and processors of the one before it.
    for _ in range(rounds + 1):
        for name in order.sample(list(turns), len(turns)):
            seconds = torch.tensor(turns[name]())
            dist.all_reduce(seconds, dist.ReduceOp.MAX)
            times[name].append(seconds.item())
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def _verdict(ratio: float, target: int) -> str:
    return f"{ratio:.2f}x | {target}x: {'met' if ratio >= target else 'MISSED'}"


def _allreduce_turn(group: Any, count: int, calls: int) -> float:
    # Sums in place double each time. Zeros last through any number of calls, and cost the same.
    values = torch.zeros(count)
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(values, group=group)
    seconds = time.perf_counter() - start
    pattern = torch.arange(count, dtype=torch.float32)
    dist.all_reduce(values.add_(pattern, alpha=dist.get_rank() + 1), group=group)
    if not torch.equal(values, 3 * pattern):
        sys.exit(f"an all-reduce on {dist.get_backend(group)} is wrong")
    return seconds / calls


def _bound(turn: Turn) -> float:
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [allowed[dist.get_rank() % len(allowed)]])
    seconds = turn()
    os.sched_setaffinity(0, allowed)
    return seconds


def _allreduces(groups: dict[str, Any], rounds: int) -> None:
    _say(
        "# PyTorch against Gloo: all-reduce of CPU tensors, 2 ranks\n",
        "Free ranks, as torchrun leaves them, may come to share a processor. Bound ones have one",
        "each. Gloo's are free in both rows, since its calls pass through several threads.\n",
        "| size | ranks | allfold us | Gloo us | ratio | target |\n|---|---|---:|---:|---:|---|",
    )
    for label, (size, target, our_calls, gloo_calls) in SIZES.items():
        ours = functools.partial(_allreduce_turn, groups["allfold"], size // 4, our_calls)
        gloos = functools.partial(_allreduce_turn, groups["gloo"], size // 4, gloo_calls)
        took = _interleave(
            {"free": ours, "bound": functools.partial(_bound, ours), "gloo": gloos}, rounds
        )
        for name in ("free", "bound"):
            times = f"{took[name] * 1e6:.1f} | {took['gloo'] * 1e6:.1f}"
            _say(f"| {label} | {name} | {times} | {_verdict(took['gloo'] / took[name], target)} |")


class Trainer:
    def __init__(self, style: str, backend: str, group: Any, device: str) -> None:
        width, depth, rows, length = SHAPES[device]
        self.model = transformer(width, depth, device)
        if style == "DDP":
            self.model = DistributedDataParallel(self.model, process_group=group, init_sync=False)
            if backend == "fake":  # Its futures hold no result, which DDP needs.
                self.model.register_comm_hook(None, noop_hook)
        else:
            # DTensor's caches would take meshes of the same ranks and names for one.
            mesh = DeviceMesh.from_group(group, device, mesh_dim_names=(backend,))
            split_tensors(self.model, mesh, src_data_rank=None)
        self.optimizer = optimizer_of(self.model, rate=0.002)
        seed = dist.get_rank() if style == "DDP" else 0
        self.words, self.targets = batch(seed, rows, length, device)
        self.synchronize = torch.get_device_module(device).synchronize
        self.losses: list[float] = []

    def turn(self) -> float:
        dist.barrier()
        start = time.perf_counter()
        for _ in range(STEPS):
            self.optimizer.zero_grad()
            loss = loss_of(self.model(self.words), self.targets)
            loss.backward()
            self.optimizer.step()
        self.synchronize()
        seconds = time.perf_counter() - start
        self.losses.append(loss.item())
        return seconds / STEPS


def _steps(groups: dict[str, Any], style: str, device: str, rounds: int) -> None:
    trainers = {name: Trainer(style, name, group, device) for name, group in groups.items()}
    took = _interleave({name: each.turn for name, each in trainers.items()}, rounds)
    for ours, gloos in zip(trainers["allfold"].losses, trainers["gloo"].losses, strict=True):
        if not math.isclose(ours, gloos, rel_tol=1e-4):
            sys.exit(f"{style} on {device}: a loss is {ours} on allfold and {gloos} on Gloo")
    cells = [f"{took[name] * 1e3:.2f}" for name in ("fake", "allfold", "gloo")]
    cells += [f"{1 - took['fake'] / took[name]:.0%}" for name in ("allfold", "gloo")]
    cells += [_verdict(took["gloo"] / took["allfold"], 1)]
    _say(f"| {device} | {style} | {' | '.join(cells)} |")


def measure(options: argparse.Namespace) -> None:
    rank = int(os.environ["ALLFOLD_RANK"])
    dist.init_process_group("allfold", f"file://{options.store}", rank=rank, world_size=2)
    groups = {name: dist.new_group(backend=name) for name in ("allfold", "gloo", "fake")}
    present = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    devices = [options.device] if options.device else present
    if "cpu" in devices:
        _allreduces(groups, options.rounds)
    _say(
        "\n# PyTorch against Gloo: a step of training a transformer, 2 ranks\n",
        'On cuda both ranks share one GPU. "Silent" is the same step on a backend whose calls move',
        "nothing. A share is the part of a step that this saves: waiting counts, overlap does not.",
        "\n| device | style | silent ms | allfold ms | Gloo ms | allfold's share | Gloo's share "
        "| ratio | target |\n|---|---|---:|---:|---:|---:|---:|---:|---|",
    )
    for device in devices:
        if device == "cuda":
            torch.cuda.set_device(0)
        for style in ("DDP", "tensor-parallel"):
            _steps(groups, style, device, options.rounds)
    dist.destroy_process_group()
