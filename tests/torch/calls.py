"""A job that checks every call of torch.distributed against expected values.

Start each rank with RANK, WORLD_SIZE and TEST_STORE, the name of a new file:
calls.py cpu|cuda [PART_OF_A_NAME...]

With cuda, the ranks take the GPUs in turn, and the checks of streams.py run too.
"""

import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

from job import DEVICE, RANK, SIZE, check, data, empty, raises, run_checks, same, stacked

RANKS = range(SIZE)
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
LAST = SIZE - 1
SHAPES = [(), (0,), (5, 3), (70_001,)]


def both_ways(call, *arguments, **options):
    """Makes a call that blocks, or one with a work."""
    if both_ways.is_async:
        call(*arguments, async_op=True, **options).wait()
    else:
        assert call(*arguments, **options) is None


def check_both_ways(body):
    def both():
        for both_ways.is_async in (False, True):
            body()

    both.__name__ = body.__name__
    return check(both)


@check_both_ways
def all_reduce_serves_every_shape():
    for shape in [*SHAPES, (1 << 21,)]:
        tensor = data(RANK, *shape)
        both_ways(dist.all_reduce, tensor)
        same(tensor, stacked(*shape).sum(0))


@check
def all_reduce_serves_every_type():
    narrow = [torch.float8_e4m3fn, torch.float8_e5m2, torch.uint16, torch.uint32, torch.uint64]
    floats = [torch.float16, torch.bfloat16, torch.float64]
    for dtype in [*narrow, *floats, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]:
        tensor = data(RANK, 33, dtype=dtype)
        dist.all_reduce(tensor)
        same(tensor.cpu().float(), stacked(33).cpu().sum(0).to(dtype).float())
    tensor = data(RANK, 33) < 1
    dist.all_reduce(tensor)
    same(tensor, (stacked(33) < 1).any(0))
    tensor = data(RANK, 7, dtype=torch.complex64)
    dist.all_reduce(tensor)
    same(tensor, stacked(7, dtype=torch.complex64).sum(0))


@check
def all_reduce_serves_every_operation():
    floats, integers = stacked(40).cpu(), stacked(40, dtype=torch.int32).cpu()
    factor = torch.tensor([0.5], device=DEVICE)
    cases = [
        (ReduceOp.PRODUCT, floats, floats.prod(0)),
        (ReduceOp.MIN, floats, floats.amin(0)),
        (ReduceOp.MAX, floats, floats.amax(0)),
        (ReduceOp.AVG, floats * SIZE, floats.sum(0)),
        (dist._make_nccl_premul_sum(0.25), floats, floats.sum(0) / 4),
        (dist._make_nccl_premul_sum(factor), floats, floats.sum(0) / 2),
    ]
    for op, combine in [
        (ReduceOp.BAND, torch.bitwise_and),
        (ReduceOp.BOR, torch.bitwise_or),
        (ReduceOp.BXOR, torch.bitwise_xor),
    ]:
        expected = integers[0]
        for row in integers[1:]:
            expected = combine(expected, row)
        cases.append((op, integers, expected))
    for op, inputs, expected in cases:
        tensor = inputs[RANK].to(DEVICE, copy=True)
        dist.all_reduce(tensor, op)
        same(tensor, expected)
        output = tensor.new_empty(40)
        dist.reduce_scatter_tensor(output, inputs[RANK].repeat(SIZE).to(DEVICE), op)
        same(output, expected)


@check_both_ways
def strided_tensors_are_taken_in_their_logical_order():
    whole = data(RANK, 6, 8)
    both_ways(dist.all_reduce, whole[:, ::2])
    same(whole[:, ::2], stacked(6, 8).sum(0)[:, ::2])
    same(whole[:, 1::2], data(RANK, 6, 8)[:, 1::2])
    tensor = data(RANK, 6, 8)
    tensor = tensor.t().contiguous().t() if RANK == 0 else tensor
    both_ways(dist.all_reduce, tensor.requires_grad_())
    same(tensor.detach(), stacked(6, 8).sum(0))
    output = empty(8, SIZE * 6).t()
    both_ways(dist.all_gather_into_tensor, output, data(RANK, 8).expand(6, 8))
    same(output, stacked(8).repeat_interleave(6, 0))
    with torch.inference_mode():
        tensor = data(RANK, 6, 8).t()
        both_ways(dist.broadcast, tensor, LAST)
    same(tensor, data(LAST, 6, 8).t())


@check_both_ways
def sparse_tensors_are_summed():
    def sparse(rank):
        rows = torch.arange(rank * 2, device=DEVICE).unsqueeze(0) % 3
        return torch.sparse_coo_tensor(rows, data(rank, rank * 2, 4), (9, 4), check_invariants=True)

    tensor = sparse(RANK)
    both_ways(dist.all_reduce, tensor)
    same(tensor.to_dense(), sum(sparse(r).to_dense() for r in RANKS))


@check_both_ways
def rooted_calls_serve_every_shape():
    for index, shape in enumerate(SHAPES):
        root = index % SIZE
        tensor = data(RANK, *shape)
        both_ways(dist.broadcast, tensor, root)
        same(tensor, data(root, *shape))
        tensor = data(RANK, *shape)
        both_ways(dist.reduce, tensor, root)
        same(tensor, stacked(*shape).sum(0) if root == RANK else data(RANK, *shape))
        blocks = [empty(*shape) for _ in RANKS] if root == RANK else None
        both_ways(dist.gather, data(RANK, *shape), blocks, root)
        if blocks:
            same(torch.stack(blocks), stacked(*shape))
        tensor = empty(*shape)
        both_ways(dist.scatter, tensor, blocks, root)
        same(tensor, data(RANK, *shape))


@check_both_ways
def gather_fills_one_tensor():
    if hasattr(dist, "gather_single"):
        output = empty(SIZE, 4) if RANK == LAST else None
        both_ways(dist.gather_single, data(RANK, 4), output, LAST)
        if RANK == LAST:
            same(output, stacked(4))


@check_both_ways
def all_gather_takes_tensors_lists_and_uneven_blocks():
    for count in (0, 3, 70_001):
        output = empty(SIZE * count)
        both_ways(dist.all_gather_into_tensor, output, data(RANK, count))
        same(output, stacked(count).flatten())
    for blocks in ([empty(5) for _ in RANKS], list(empty(SIZE, 5))):
        both_ways(dist.all_gather, blocks, data(RANK, 5))
        same(torch.stack(blocks), stacked(5))
    blocks = [empty(r, 2) for r in RANKS]
    both_ways(dist.all_gather, blocks, data(RANK, RANK, 2))
    same(torch.cat(blocks), torch.cat([data(r, r, 2) for r in RANKS]))
    foreign = [data(r, 6, dtype=torch.uint8).view(torch.float8_e4m3fnuz) for r in RANKS]
    output = empty(SIZE * 6, dtype=torch.uint8)
    both_ways(dist.all_gather_into_tensor, output.view(foreign[0].dtype), foreign[RANK])
    same(output, stacked(6, dtype=torch.uint8).flatten())


@check_both_ways
def reduce_scatter_takes_tensors_lists_and_uneven_blocks():
    for count in (0, 3, 70_001):
        output = empty(count)
        both_ways(dist.reduce_scatter_tensor, output, data(RANK, SIZE * count))
        same(output, stacked(SIZE * count).sum(0).view(SIZE, count)[RANK])
    for counts in ([4] * SIZE, list(RANKS)):
        output = empty(counts[RANK])
        both_ways(dist.reduce_scatter, output, [data(RANK, count) for count in counts])
        same(output, stacked(counts[RANK]).sum(0))


@check_both_ways
def inputs_may_overlap_outputs():
    for place in (RANK, NEXT):
        whole = empty(SIZE, 4)
        whole[place] = data(RANK, 4)
        both_ways(dist.all_gather_into_tensor, whole.view(-1), whole[place])
        same(whole, stacked(4))
        whole = data(RANK, SIZE, 4)
        both_ways(dist.reduce_scatter_tensor, whole[place], whole.view(-1))
        same(whole[place], stacked(SIZE, 4).sum(0)[RANK])
    for sizes in (None, [1] * SIZE):
        whole = data(RANK, SIZE, 4)
        both_ways(dist.all_to_all_single, whole, whole, sizes, sizes)
        same(whole, stacked(SIZE, 4)[:, RANK])


@check_both_ways
def all_to_all_takes_even_and_uneven_blocks():
    output = empty(SIZE, 1000)
    both_ways(dist.all_to_all_single, output, data(RANK, SIZE, 1000))
    same(output, stacked(SIZE, 1000)[:, RANK])

    def block(source, target):
        return data(source * SIZE + target, source * (target + 1), 3)

    inputs, expected = [block(RANK, r) for r in RANKS], [block(r, RANK) for r in RANKS]
    output = empty(*torch.cat(expected).shape)
    rows = [len(each) for each in expected], [len(each) for each in inputs]
    both_ways(dist.all_to_all_single, output, torch.cat(inputs), *rows)
    same(output, torch.cat(expected))
    outputs = [empty(*each.shape) for each in expected]
    both_ways(dist.all_to_all, outputs, inputs)
    same(torch.cat(outputs), torch.cat(expected))


@check_both_ways
def calls_coalesce():
    counts = [3, 0, 900]
    tensors = [data(RANK, count) for count in counts]
    both_ways(dist.all_reduce_coalesced, tensors)
    same(torch.cat(tensors), torch.cat([stacked(count).sum(0) for count in counts]))
    lists = [[empty(count) for count in counts] for _ in RANKS]
    both_ways(dist.all_gather_coalesced, lists, [data(RANK, count) for count in counts])
    same(torch.stack([row[2] for row in lists]), stacked(900))
    for device in (None, DEVICE):
        wholes, parts = [empty(SIZE * n) for n in counts], [empty(n) for n in counts]
        with dist._coalescing_manager(device=device, async_ops=both_ways.is_async) as manager:
            for whole, count in zip(wholes, counts, strict=True):
                dist.all_gather_into_tensor(whole, data(RANK, count))
        manager.wait()
        with dist._coalescing_manager(device=device, async_ops=both_ways.is_async) as manager:
            for part, whole in zip(parts, wholes, strict=True):
                dist.reduce_scatter_tensor(part, whole)
        manager.wait()
        same(torch.cat(parts), torch.cat([data(RANK, count) * SIZE for count in counts]))


@check
def a_batch_of_several_calls_has_one_future():
    tensors = [data(RANK, 5), data(RANK, 6)]
    with dist._coalescing_manager(device=DEVICE, async_ops=True) as manager:
        dist.broadcast(tensors[0], 0, async_op=True)
        dist.broadcast(tensors[1], LAST, async_op=True)
    (work,) = manager.works
    same(torch.cat(work.get_future().wait()), torch.cat([data(0, 5), data(LAST, 6)]))


@check
def messages_pass_along_a_chain():
    for tag, shape in enumerate(SHAPES):
        if RANK > 0:
            tensor = empty(*shape)
            assert dist.recv(tensor, RANK - 1, tag=tag) == RANK - 1
            same(tensor, data(RANK - 1, *shape))
        if RANK < LAST:
            dist.send(data(RANK, *shape), RANK + 1, tag=tag)


@check
def batched_messages_pass_round_a_ring():
    strided, large = empty(4, 3).t(), empty(1 << 20)
    works = dist.batch_isend_irecv(
        [
            dist.P2POp(dist.irecv, strided, PREVIOUS),
            dist.P2POp(dist.irecv, large, PREVIOUS),
            dist.P2POp(dist.isend, data(RANK, 3, 4), NEXT),
            dist.P2POp(dist.isend, data(RANK, 1 << 20), NEXT),
        ]
    )
    assert len(works) == (1 if DEVICE.type == "cuda" else 4)
    for work in works:
        work.wait()
    same(strided, data(PREVIOUS, 3, 4))
    same(large, data(PREVIOUS, 1 << 20))


@check
def host_messages_match_by_tag_and_hold_up_nothing():
    late, early = torch.zeros(50_000), torch.zeros(3)
    receives = [dist.irecv(late, PREVIOUS, tag=1), dist.irecv(early, PREVIOUS, tag=2)]
    futures = [work.get_future() for work in receives]
    dist.send(data(RANK, 3).cpu(), NEXT, tag=2)
    same(futures[1].wait()[0], data(PREVIOUS, 3))
    assert not receives[0].is_completed()
    with raises(dist.DistBackendError, f"rank {RANK} waited 20 ms"):
        receives[0].wait(timedelta(milliseconds=20))
    dist.barrier()
    dist.isend(data(RANK, 50_000).cpu(), NEXT, tag=1)  # Its work and its tensor are dropped.
    same(futures[0].wait()[0], data(PREVIOUS, 50_000))


@check
def objects_travel():
    objects = [None] * SIZE
    dist.all_gather_object(objects, {"rank": "x" * RANK})
    assert objects == [{"rank": "x" * r} for r in RANKS]
    box = [RANK, str(RANK)]
    dist.broadcast_object_list(box, LAST, device=DEVICE)
    assert box == [LAST, str(LAST)]
    dist.gather_object(RANK, objects if RANK == 0 else None, 0)
    assert RANK > 0 or objects == list(RANKS)
    dist.scatter_object_list(box, [(r,) for r in RANKS], 0)
    assert box[0] == (RANK,)
    if RANK == 0:
        dist.send_object_list(["a", 1.5], LAST)
    elif RANK == LAST:
        dist.recv_object_list(box, 0)
        assert box == ["a", 1.5]


@check
def futures_complete_unasked_and_callbacks_may_call():
    ended = threading.Event()

    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    future = dist.all_reduce(data(RANK, 3000), async_op=True).get_future().then(again)
    future.add_done_callback(lambda _: ended.set())
    assert ended.wait(60)
    same(future.wait(), stacked(3000).sum(0) * SIZE)


@check
def a_future_is_complete_once_its_work_has_been_waited_for():
    for _ in range(300):
        work = dist.all_reduce(torch.ones(1), async_op=True)
        future = work.get_future()
        time.sleep(0.0002 * (RANK > 0))
        work.wait()
        assert future.value()[0].item() == SIZE


@check
def callbacks_may_wait_across_groups():
    tensor, other, ended = torch.ones(1), dist.new_group(), threading.Event()

    def reduce(group, *later):
        time.sleep(0.03 * (RANK > 0))  # So that rank 0 adds its callback before the call ends.
        future = dist.all_reduce(tensor, group=group, async_op=True).get_future()
        return future.then(lambda _: reduce(*later).wait()) if later else future

    reduce(None, other, None).add_done_callback(lambda _: ended.set())
    assert ended.wait(60)
    assert tensor.item() == SIZE**3
    dist.destroy_process_group(other)


@check
def many_works_may_be_open_or_dropped():
    tensors = [data(RANK, 10 + i) for i in range(150)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    for work in reversed(works):
        work.wait()
    same(torch.cat(tensors), torch.cat([stacked(10 + i).sum(0) for i in range(150)]))
    strided = data(RANK, 4, 5).t()
    dist.all_reduce(data(RANK, 1 << 18), async_op=True)
    dist.all_reduce(strided, async_op=True)
    dist.barrier()
    same(strided, stacked(4, 5).sum(0).t())
    dist.barrier(async_op=True).wait()
    dist.group.WORLD.monitored_barrier(timedelta(seconds=60))


@check
def threads_share_a_group():
    tensors = [torch.ones(64, device=DEVICE) for _ in range(60)]

    def reduce(part):
        for index, tensor in enumerate(part):
            if work := dist.all_reduce(tensor, async_op=index % 2 == 1):
                work.wait()

    threads = [threading.Thread(target=reduce, args=(tensors[i::3],)) for i in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    same(torch.stack(tensors), torch.full((60, 64), float(SIZE)))


@check
def a_thread_may_send_while_another_is_in_a_collective():
    blocked = threading.Thread(target=dist.all_reduce, args=(torch.ones(1),))
    tensor = torch.full((1,), float(RANK))
    if RANK == 0:
        blocked.start()
        blocked.join(0.05)
        dist.send(tensor, LAST)
    else:
        if RANK == LAST:
            dist.recv(tensor, 0)
            same(tensor, torch.zeros(1))
        blocked.start()
    blocked.join()


@check
def functional_collectives_work():
    """By their operators, since the wrappers import the compiler, which takes seconds."""
    ops, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
    pair, ones = data(RANK, SIZE, 2), [1] * SIZE
    for result, expected in [
        (ops.all_reduce(pair, "max", name), stacked(SIZE, 2).amax(0)),
        (ops.all_gather_into_tensor(pair, SIZE, name), stacked(SIZE, 2).flatten(0, 1)),
        (ops.reduce_scatter_tensor(pair, "sum", SIZE, name), stacked(SIZE, 2).sum(0)[RANK, None]),
        (ops.all_to_all_single(pair, ones, ones, name), stacked(SIZE, 2)[:, RANK]),
    ]:
        same(ops.wait_tensor(result), expected)


@check
def subgroups_and_meshes_have_their_own_ranks():
    def check_group(group, ranks):
        tensor = data(RANK, 8)
        dist.all_reduce(tensor, group=group)
        same(tensor, stacked(8)[ranks].sum(0))
        dist.broadcast(tensor := data(RANK, 8), ranks[-1], group=group)
        same(tensor, data(ranks[-1], 8))

    # With a device_id PyTorch takes other ways, and 2.11 splits no group without one.
    world, halves = dist.group.WORLD, [list(RANKS[::2]), list(RANKS[1::2])]
    bound, world.bound_device_id = world.bound_device_id, torch.device("cuda", DEVICE.index or 0)
    half, ends = dist.split_group(split_ranks=halves), dist.new_group([0, LAST])
    world.bound_device_id = bound
    check_group(half, halves[RANK % 2])
    if RANK in (0, LAST):
        check_group(ends, [0, LAST])
        dist.destroy_process_group(ends)
    width = 2 if SIZE % 2 == 0 else 1
    mesh = dist.init_device_mesh(DEVICE.type, (SIZE // width, width))
    check_group(mesh.get_group(0), list(RANKS[RANK % width :: width]))
    check_group(mesh.get_group(1), [r for r in RANKS if r // width == RANK // width])


@check
def bad_calls_are_refused_and_lose_nothing():
    with raises(dist.DistBackendError, f"rank {RANK}: bxor is not defined on f32"):
        dist.all_reduce(data(RANK, 3), ReduceOp.BXOR)
    with raises(TypeError, "cannot reduce"):
        dist.all_reduce(empty(3, dtype=torch.uint8).view(torch.float8_e4m3fnuz))
    with raises(ValueError, f"rank {RANK} passed 3 elements for a block of 2"):
        dist.all_gather_into_tensor(empty(SIZE * 2), data(RANK, 3), async_op=True)
    with raises(ValueError, "a list of"):
        dist.all_gather([empty(3)] * (SIZE + 1), data(RANK, 3))
    with raises(ValueError, "do not divide"):
        dist.all_to_all_single(empty(SIZE), empty(SIZE), [2] * SIZE, [1] * SIZE)
    with raises(NotImplementedError, "must name its source"):
        dist.recv(empty(3))
    with raises(dist.DistBackendError, "negative"):
        dist.isend(empty(3), NEXT, tag=-1)
    dist.all_reduce(tensor := data(RANK, 3))
    same(tensor, stacked(3).sum(0))


if __name__ == "__main__":
    if DEVICE.type == "cuda":
        import streams  # noqa: F401
    run_checks()
