"""PyTorch's and JAX's arrays in host memory."""

import os

from ranks import all_data, allfold, data, need, np, ranks, same

import harness

os.environ["JAX_PLATFORMS"] = "cpu"
torch, jnp, ml_dtypes = need("torch"), need("jax.numpy"), need("ml_dtypes")

SMALL_FLOATS = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


class Libraries(harness.Case):
    @ranks(2)
    def test_tensors_of_every_type_are_reduced_where_they_lie(self, comm):
        inputs = all_data(comm, (3, 4))
        for name in [*SMALL_FLOATS, "float32", "float64", "int8", "int64", "uint8", "complex64"]:
            x = torch.tensor(inputs[comm.rank]).to(getattr(torch, name))
            fresh, address = comm.allreduce(x), x.data_ptr()
            comm.allreduce(x, x)
            self.assertEqual((fresh.dtype, x.data_ptr()), (x.dtype, address))
            same([fresh.tolist(), x.tolist()], [inputs.sum(0).tolist()] * 2)
        same(comm.allreduce(torch.tensor([False, comm.rank == 1])).tolist(), [False, True])

    @ranks(2)
    def test_views_and_parameters_mean_what_pytorch_shows(self, comm):
        z = torch.tensor([[1 + 2j, 3 - 4j], [5j, 6]])
        parameter = torch.nn.Parameter(torch.ones(3))
        for x in (z.T, z[1], z.conj(), z.conj().imag, z[0, 0].conj().imag, parameter):
            self.assertTrue(torch.equal(comm.allreduce(x), 2 * x), x)
        comm.allreduce(parameter, parameter)
        same(parameter.tolist(), [2, 2, 2])
        for out, cause in ((z.T, "not contiguous"), (z.conj(), "conjugated")):
            self.assertRaisesRegex(allfold.ArgumentError, cause, comm.allreduce, z + 0, out)
        for x in (torch.ones(2).to_sparse(), torch.ones(2, device="meta")):
            self.assertRaises(allfold.ArgumentError, comm.allreduce, x, torch.ones(2))

    @ranks(2)
    def test_a_request_holds_a_tensors_memory(self, comm):
        x = torch.tensor(data(0, 500_000))
        if comm.rank == 0:
            request = allfold.start(comm.send, x, 1)
            del x
            torch.zeros(500_000)
            comm.barrier()
            request.wait()
        else:
            comm.barrier()
            same(comm.recv(np.empty(500_000, "f"), 0), x.numpy())

    @ranks(2)
    def test_array_operations_keep_the_library(self, comm):
        whole = data(0, (3, 5))
        for convert in (torch.tensor, jnp.asarray):
            part = comm.scatter_array(convert(whole) if comm.rank == 0 else None, 1)
            joined = comm.allgather_array(part, 1)
            totals = comm.allreduce_many([joined, joined[0]])
            for x in (part, joined, *totals):
                self.assertIs(type(x), type(convert(whole)))
            same(np.asarray(part), np.array_split(whole, 2, 1)[comm.rank])
            same(np.asarray(totals[0]), 2 * whole)
            same(np.asarray(totals[1]), 2 * whole[0])
        model = torch.nn.Linear(2, 2)
        parameters = [torch.nn.init.constant_(each, comm.rank) for each in model.parameters()]
        comm.allreduce_many(parameters, parameters, op="avg")
        same(model.bias.tolist(), [0.5, 0.5])

    @ranks(2)
    def test_tensors_lie_in_the_librarys_memory(self, comm):
        x = allfold.empty_like(torch.empty(2, 3, dtype=torch.bfloat16)).fill_(comm.rank + 1)
        self.assertTrue(torch.equal(comm.allreduce(x, x), torch.full_like(x, 3)))
        owned = allfold.empty(4, torch.int32)
        self.assertEqual(torch.from_dlpack(owned).data_ptr(), owned.address)

    @ranks(2)
    def test_jax_gets_new_arrays_and_its_own_never_change(self, comm):
        for name in ["float32", "int32", "complex64", *SMALL_FLOATS[:3]]:
            for shape in ((), (2, 3)):
                x = jnp.full(shape, 1 + comm.rank, name)
                total, largest = comm.allreduce(x), comm.broadcast(x)
                self.assertEqual((total.dtype, total.shape), (x.dtype, shape))
                for array, value in ((total, 3), (largest, 1), (x, 1 + comm.rank)):
                    same(np.asarray(array).astype("D"), np.full(shape, value, "D"))
                self.assertRaisesRegex(allfold.ArgumentError, "immutable", comm.allreduce, x, x)
        self.assertEqual(jnp.zeros((), "float32"), 0)
        pattern = jnp.zeros(2)
        with allfold.group():
            comm.send(jnp.ones(2), 1 - comm.rank)
            got = comm.recv(pattern, 1 - comm.rank)
        same([got.tolist(), pattern.tolist()], [[1, 1], [0, 0]])

    @ranks(2)
    def test_numpy_takes_the_small_floats_of_ml_dtypes(self, comm):
        inputs = all_data(comm, (2, 3))
        for name in SMALL_FLOATS[1:]:
            total = comm.allreduce(inputs[comm.rank].astype(getattr(ml_dtypes, name)).T)
            same(total.astype("f"), inputs.sum(0).T)


if __name__ == "__main__":
    harness.main()
