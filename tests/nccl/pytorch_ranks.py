"""A rank of `allfold run --nccl -n 2 -- python pytorch_ranks.py NEW_FILE`, on GPU 0.

NVIDIA's NCCL refuses two ranks on one GPU, so whatever passes here was served by allfold.
"""

import copy
import faulthandler
import os
import sys
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
from torch.testing import assert_close

RANK, SIZE = int(os.environ["ALLFOLD_RANK"]), int(os.environ["ALLFOLD_SIZE"])
PEER = 1 - RANK
GPU = torch.device("cuda", 0)


def values(rank, count=1000, dtype=torch.float32):
    return (torch.arange(count) % 13 + 3 * rank).to(dtype)


def own(**options):
    return values(RANK, **options).to(GPU)


def expect(got, wanted):
    assert_close(got.cpu(), wanted, rtol=0, atol=0)


def collectives():
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        data = own(dtype=dtype)
        dist.all_reduce(data, async_op=True).wait()
        expect(data, values(0, dtype=dtype) + values(1, dtype=dtype))
    data = own(count=1 << 22)
    dist.all_reduce(data, dist.ReduceOp.AVG)
    expect(data, values(0.5, 1 << 22))
    data = own()
    dist.broadcast(data, 1)
    expect(data, values(1))
    data = own()
    dist.reduce(data, 0, dist.ReduceOp.MAX)
    expect(data, values(1))  # the root's result, and the other's input
    both, half = torch.empty(2000, device=GPU), torch.empty(500, device=GPU)
    dist.all_gather_into_tensor(both, own())
    expect(both, torch.cat([values(0), values(1)]))
    dist.reduce_scatter_tensor(half, own())
    expect(half, (values(0) + values(1)).chunk(2)[RANK])
    dist.all_to_all_single(data, own())
    expect(data, torch.cat([values(rank).chunk(2)[RANK] for rank in range(2)]))
    names = [None, None]
    dist.all_gather_object(names, f"rank {RANK}")
    assert names == ["rank 0", "rank 1"]
    dist.barrier()


def messages():
    data = torch.empty(1000, device=GPU)
    exchange = [dist.P2POp(dist.isend, own(), PEER), dist.P2POp(dist.irecv, data, PEER)]
    for work in dist.batch_isend_irecv(exchange):
        work.wait()
    expect(data, values(PEER))
    dist.scatter(data, [values(5).to(GPU), values(6).to(GPU)] if RANK == 0 else None, 0)
    expect(data, values(5 + RANK))


def premultiplied_sums():
    for factor in (RANK + 2.0, torch.tensor([RANK + 2.0]).to(GPU)):
        half = torch.empty(500, device=GPU)
        dist.reduce_scatter_tensor(half, own(), dist._make_nccl_premul_sum(factor))
        expect(half, (2 * values(0) + 3 * values(1)).chunk(2)[RANK])


def subgroup():
    group = dist.new_group([0, 1])
    data = own()
    dist.all_reduce(data, group=group)
    expect(data, values(0) + values(1))


def training():
    torch.manual_seed(0)
    alone = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone).to(GPU))
    for batch in torch.randn(4, SIZE, 16, 32):
        for model, data in ((alone, batch), (shared, batch[RANK].to(GPU))):
            model.zero_grad()
            model(data).square().mean().backward()
            for weight in model.parameters():
                weight.data -= 0.1 * weight.grad
    for got, wanted in zip(shared.parameters(), alone.parameters(), strict=True):
        assert_close(got.cpu(), wanted, rtol=1e-4, atol=1e-5)


def graph():
    data, replay = own(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(replay):
        dist.all_reduce(data)
    replay.replay()
    replay.replay()
    expect(data, 2 * (values(0) + values(1)))


def main():
    faulthandler.dump_traceback_later(int(os.environ.get("TEST_DEADLINE", "120")), exit=True)
    torch.cuda.set_device(GPU)
    dist.init_process_group(
        "nccl", f"file://{sys.argv[1]}", rank=RANK, world_size=SIZE, device_id=GPU
    )
    assert "liballfold.so" in Path("/proc/self/maps").read_text()
    failed = False
    for scene in (collectives, messages, premultiplied_sums, subgroup, training, graph):
        start = time.monotonic()
        try:
            scene()
            print(f"rank {RANK}: {scene.__name__} ({time.monotonic() - start:.1f} s)", flush=True)
        except (AssertionError, RuntimeError):
            failed = True
            traceback.print_exc()
    dist.destroy_process_group()
    if failed:
        sys.exit(1)
    print(f"rank {RANK}: all is right")


if __name__ == "__main__":
    main()
