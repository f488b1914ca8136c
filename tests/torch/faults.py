"""A job whose groups fail, and whose last rank kills itself at the end.

Start each rank with RANK, WORLD_SIZE and TEST_STORE, the name of a new file: faults.py cpu|cuda
"""

import contextlib
import os
import signal
import threading
import time
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist

from job import DEVICE, RANK, SIZE, STORE, TIMEOUT, data, raises, same, stacked, start

LAST = SIZE - 1
BRIEF = timedelta(seconds=0.5)


def check_sum(group=None, device=DEVICE):
    dist.all_reduce(tensor := data(RANK, 9).to(device), group=group)
    same(tensor, stacked(9).sum(0))


@contextlib.contextmanager
def fails(pattern):
    """A CUDA call returns first. Its failure must then reach a program that makes no more calls."""
    with raises(dist.DistBackendError, pattern):
        yield
        if DEVICE.type == "cuda":
            for _ in range(1000):
                time.sleep(0.01)


@contextlib.contextmanager
def working_group(timeout=TIMEOUT):
    group = dist.new_group()
    check_sum(group)
    group.set_timeout(timeout)
    dist.barrier()
    yield group
    dist.barrier()
    dist.destroy_process_group(group)


def one_store_serves_group_after_group():
    STORE.add("default_pg/0//cpu//allfold/tickets", 1)  # As a rank that was killed leaves it.
    for backend in ("cpu:gloo", "cpu:allfold,cuda:allfold", "cpu:gloo,cuda:allfold", "allfold"):
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            # Gloo would take the addresses of its last group.
            start(backend, dist.PrefixStore(backend, STORE) if "gloo" in backend else STORE)
            assert dist.group.WORLD.name() != "undefined", backend
            check_sum(device=DEVICE if "allfold" in backend else "cpu")
            check_sum(dist.new_group(backend="allfold"))
            dist.destroy_process_group()


def a_mismatch_names_the_rank_and_stands():
    with working_group() as group:
        tensor = data(RANK, 8, dtype=torch.int32 if RANK == LAST else torch.float32)
        with fails(rf"MISMATCH.*rank {LAST} .*passed 8 x i32"):
            dist.all_reduce(tensor, group=group)
        with raises(dist.DistBackendError, "MISMATCH"):
            dist.barrier(group)


def a_call_refused_on_one_rank_is_not_replaced_by_its_next():
    with working_group() as group:
        output, own = data(RANK, SIZE * 2), data(RANK, 2)
        if RANK == LAST:
            with raises(ValueError, "3 elements"):
                dist.all_gather_into_tensor(output, data(RANK, 3), group)
        with fails(rf"MISMATCH.*rank {LAST} .*refused"):
            dist.all_gather_into_tensor(output, own, group)


def a_message_of_another_size_is_a_mismatch():
    with working_group() as group:
        if RANK == 0:
            with raises(dist.DistBackendError, "MISMATCH"):
                dist.send(data(RANK, 4), LAST, group)
                dist.recv(torch.zeros(1), LAST, group)
        elif RANK == LAST:
            with fails("MISMATCH.*5 x f32.*rank 0.*4 x f32"):
                dist.recv(data(RANK, 5), 0, group)


def a_time_out_names_the_missing_rank_in_a_future():
    with working_group(BRIEF) as group:
        if RANK != LAST:
            with fails(rf"TIMEOUT.*rank {LAST} .*never made the call"):
                dist.all_reduce(data(RANK, 8), group=group, async_op=True).get_future().wait()


def a_monitored_barrier_names_the_missing_rank():
    with working_group() as group:
        if RANK != LAST:
            with raises(dist.DistBackendError, rf"TIMEOUT.*rank {LAST} "):
                group.monitored_barrier(BRIEF)


def an_abort_ends_the_calls_of_all_ranks():
    with working_group() as group:
        tensor = data(RANK, 8)
        if RANK == LAST:
            threading.Timer(0.1, group.abort).start()
            with raises(dist.DistBackendError, "ABORTED"):
                dist.recv(tensor.cpu(), 0, group)
        else:
            with fails(rf"ABORTED.*rank {LAST} "):
                dist.all_reduce(tensor, group=group, async_op=True).wait()


def an_open_receive_does_not_hold_up_the_end():
    with working_group() as group:
        work = dist.irecv(torch.zeros(1), (RANK + 1) % SIZE, group)
    with raises(dist.DistBackendError, "ABORTED"):
        work.wait()
    with raises(dist.DistBackendError, "has been destroyed"):
        group.allreduce([torch.zeros(1)])


def a_dead_rank_is_named():
    check_sum()
    tensor = data(RANK, 8)
    dist.barrier()
    if RANK == LAST:
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
    with fails(rf"PEER_LOST.*rank {LAST} .*died"):
        dist.all_reduce(tensor)


def run(*bodies):
    for body in bodies:
        began = time.monotonic()
        body()
        if RANK == 0:
            print(f"ok   {body.__name__} ({time.monotonic() - began:.2f} s)", flush=True)


run(one_store_serves_group_after_group)
start("allfold")
run(
    a_mismatch_names_the_rank_and_stands,
    a_call_refused_on_one_rank_is_not_replaced_by_its_next,
    a_message_of_another_size_is_a_mismatch,
    a_time_out_names_the_missing_rank_in_a_future,
    a_monitored_barrier_names_the_missing_rank,
    an_abort_ends_the_calls_of_all_ranks,
    an_open_receive_does_not_hold_up_the_end,
    a_dead_rank_is_named,
)
