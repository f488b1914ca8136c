"""PyTorch's, CuPy's and JAX's arrays on a real GPU, all in one job, since starting one is slow."""

import os
import re
import time
import traceback

from ranks import all_data, allfold, data, in_children, need, np, ranks, same

import harness

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

COUNT = 100_000
CYCLES = 100_000_000  # of torch.cuda._sleep: long enough for a call that did not wait to be wrong


def torch_types(comm):
    inputs = all_data(comm, (4, 5))
    for name in ("float32", "bfloat16", "float8_e4m3fn", "int64", "complex64"):
        x = torch.tensor(inputs[comm.rank]).to(getattr(torch, name)).cuda()
        same(comm.allreduce(x).cpu().tolist(), inputs.sum(0).tolist())
    x = torch.tensor(inputs[comm.rank]).cuda()
    same(comm.allreduce(x.T).cpu().numpy(), inputs.sum(0).T)
    pinned = torch.tensor(inputs[comm.rank]).pin_memory()
    same(comm.allreduce(pinned, pinned).numpy(), inputs.sum(0))


def torch_streams(comm):
    """The input is written late, on the call's own stream or on another."""
    writer, other = torch.cuda.Stream(), torch.cuda.Stream()
    for stream in (writer, other, None):
        with torch.cuda.stream(writer):
            x = torch.zeros(COUNT, device="cuda")
            torch.cuda._sleep(CYCLES)
            x.fill_(comm.rank + 1)
            comm.allreduce(x, x, stream=stream)
        with torch.cuda.stream(stream):
            same(x.cpu().numpy(), np.full(COUNT, 3, "f"))
    comm.sync()


def torch_graph(comm):
    x, graph = torch.ones(COUNT, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = comm.allreduce(x, stream=torch.cuda.current_stream())
    for value in (2, 5):
        x.fill_(value)
        graph.replay()
        same(total.cpu().numpy(), np.full(COUNT, 2 * value, "f"))


def torch_memory(comm):
    own = torch.ones(COUNT, device="cuda")
    owned = allfold.empty_like(own).fill_(1)
    with allfold.register(own):
        comm.allreduce_many([own, owned], [own, owned])
    same(torch.stack([own, owned]).cpu().numpy(), np.full((2, COUNT), 2, "f"))
    part = comm.scatter_array(own.reshape(10, -1) if comm.rank == 0 else None, 1)
    assert part.is_cuda
    same(comm.allgather_array(part, 1).cpu().numpy(), np.full((10, COUNT // 10), 2, "f"))


def cupy_arrays(comm):
    """Nothing here makes CuPy compile a kernel."""
    inputs = all_data(comm, COUNT)
    x = cupy.asarray(inputs[comm.rank])
    same(comm.allgather(x).get(), inputs.ravel())
    with cupy.cuda.Stream(non_blocking=True) as stream:
        owned = allfold.empty_like(x)
        assert comm.allreduce(x, owned, stream=stream) is owned
        same(owned.get(), inputs.sum(0))
        with allfold.group():
            comm.send(x, 1 - comm.rank, stream=stream)
            comm.recv(owned, 1 - comm.rank, stream=stream)
        same(owned.get(), inputs[1 - comm.rank])
    comm.sync()


def jax_arrays(comm):
    x = jax.device_put(data(comm.rank, COUNT))
    assert x.device.platform == "gpu", f"JAX uses {x.device}"
    total, largest = comm.allreduce(x), comm.allreduce(x, op="max")
    assert total.device == x.device
    same(np.asarray(total), all_data(comm, COUNT).sum(0))
    same(np.asarray(largest), all_data(comm, COUNT).max(0))
    same(np.asarray(x), data(comm.rank, COUNT))


def guide(comm):
    page = (harness.SOURCE / "docs/python.md").read_text()
    [example] = re.findall(r"```python\n(import torch.*?)```", page, re.DOTALL)
    names = {"comm": comm, "allfold": allfold}
    exec(example, names)
    same(names["x"].cpu().numpy(), np.full(1 << 20, 2, "f"))


CHECKS = [torch_types, torch_streams, torch_memory, guide, torch_graph, cupy_arrays, jax_arrays]


class Gpu(harness.Case):
    @ranks(2, timeout="15s")
    def test_three_libraries_share_one_communicator(self, comm):
        failed = []
        for check in CHECKS:
            start = time.monotonic()
            try:
                check(comm)
            except Exception:
                failed.append(check.__name__)
                traceback.print_exc()
            print(
                f"rank {comm.rank}: {check.__name__}: {time.monotonic() - start:.1f} s", flush=True
            )
        self.assertEqual(failed, [])


if __name__ == "__main__":
    # In a child, since the ranks are forked from a process that has not started CUDA.
    if in_children(1, lambda _: os._exit(not allfold.devices())) != [0]:
        print("skipped: there is no GPU")
        raise SystemExit(harness.SKIPPED)
    torch, cupy, jax = need("torch"), need("cupy"), need("jax")
    harness.main()
