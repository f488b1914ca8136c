"""The checks of calls.py that only CUDA tensors have: streams, lifetimes, graphs, the allocator."""

import ctypes
from datetime import timedelta

import torch
import torch.distributed as dist

from allfold import paths
from job import DEVICE, RANK, SIZE, check, data, empty, same, stacked


def stall():
    """Keeps the current stream busy for about 30 ms."""
    torch.cuda._sleep(50_000_000)


@check
def calls_keep_the_order_of_their_stream():
    tensor, source = empty(1 << 16), data(RANK, 1 << 16)
    for is_async in (False, True):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            stall()
            tensor.copy_(source)
            if work := dist.all_reduce(tensor, async_op=is_async):
                work.wait()
            same(tensor.clone(), stacked(1 << 16).sum(0))
    work = dist.all_reduce(tensor, async_op=True)
    assert work.wait(timedelta(seconds=30)) and work.is_completed()


@check
def a_dropped_input_is_not_reused_too_early():
    output, source = empty(SIZE, 1 << 16), data(RANK, 1 << 16)
    torch.cuda.synchronize()
    if RANK == 0:
        stall()
    dist.all_reduce(source.clone(), async_op=True)  # It holds up the next until rank 0 comes.
    dist.all_gather_into_tensor(output.view(-1), source.clone(), async_op=True)
    spoilers = [empty(1 << 16) for _ in range(8)]
    dist.barrier()
    same(output, stacked(1 << 16))
    same(torch.stack(spoilers), empty(8, 1 << 16))


@check
def a_future_orders_its_callback_and_its_waiter():
    tensor = data(RANK, 1 << 16)
    stall()
    future = dist.all_reduce(tensor, async_op=True).get_future()
    same(future.then(lambda ended: ended.value()[0] * 2).wait(), stacked(1 << 16).sum(0) * 2)


@check
def the_autograd_thread_may_call():
    weight = data(RANK, 100).requires_grad_()
    weight.register_post_accumulate_grad_hook(lambda p: dist.all_reduce(p.grad))
    (weight * weight).sum().backward()
    same(weight.grad, stacked(100).sum(0) * 2)


@check
def calls_replay_in_a_graph():
    tensor, whole, passed = empty(5000), empty(SIZE * 5000), empty(5000)

    def step():
        dist.all_reduce(tensor)
        dist.all_gather_into_tensor(whole, tensor + RANK, async_op=True).wait()
        send = dist.P2POp(dist.isend, tensor + RANK, (RANK + 1) % SIZE)
        receive = dist.P2POp(dist.irecv, passed, (RANK - 1) % SIZE)
        dist.batch_isend_irecv([send, receive])[0].wait()

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    for turn in range(1, 4):
        tensor.copy_(data(RANK, 5000) * turn)
        graph.replay()
        total = stacked(5000).sum(0) * turn
        same(whole, torch.cat([total + r for r in range(SIZE)]))
        same(passed, total + (RANK - 1) % SIZE)


def is_registered(address, size):
    library, start = ctypes.CDLL(str(paths.LIBRARY)), ctypes.c_void_p(address)
    if library.allfold_deregister(start) != 0:
        return False
    return library.allfold_register(start, ctypes.c_size_t(size)) == 0


@check
def segments_are_registered_while_they_exist():
    dist.all_reduce(empty(1))
    large = torch.ones(1 << 24, device=DEVICE)
    dist.barrier()
    before = {(s["address"], s["total_size"]) for s in torch.cuda.memory_snapshot()}
    assert all(is_registered(*segment) for segment in before), "a segment is not registered"
    del large
    torch.cuda.empty_cache()
    freed = before - {(s["address"], s["total_size"]) for s in torch.cuda.memory_snapshot()}
    assert freed and not any(is_registered(*segment) for segment in freed), "one is still there"


@check
def the_cache_may_be_emptied_between_calls():
    for is_expandable in (True, False):
        torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{is_expandable}")
        for turn in range(1, 4):
            tensor = torch.full((turn * 7_000_000,), float(RANK + turn), device=DEVICE)
            dist.all_reduce(tensor)
            assert (tensor == sum(range(turn, SIZE + turn))).all(), f"{is_expandable=} {turn=}"
            del tensor
            torch.cuda.empty_cache()
