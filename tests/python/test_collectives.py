"""Every collective and message on NumPy arrays, against NumPy's own arithmetic."""

import math

from ranks import all_data, allfold, data, np, ranks, same

import harness

COUNTS = [2, 0, 3]
STARTS = [0, 2, 2]


class Collectives(harness.Case):
    @ranks(3)
    def test_allreduce_takes_every_type_and_operation(self, comm):
        numbers = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
        bits = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
        truths = {"land": np.logical_and, "lor": np.logical_or, "lxor": np.logical_xor}
        for dtype in "bBhHiIlLqQefd?":
            ops = truths if dtype == "?" else numbers if dtype in "efd" else numbers | bits
            inputs = all_data(comm, (5, 7), dtype)
            for op, function in ops.items():
                same(comm.allreduce(inputs[comm.rank], op=op), function.reduce(inputs, dtype=dtype))

    @ranks(2)
    def test_out_is_filled_and_returned_and_x_is_left_alone(self, comm):
        for count in (0, 1, 300_001):
            inputs = all_data(comm, count)
            x, out = inputs[comm.rank].copy(), np.empty(count, "f")
            self.assertIs(comm.allreduce(x, out), out)
            same(x, inputs[comm.rank])
            self.assertIs(comm.allreduce(x, x), x)
            same(x, inputs.sum(0))
            same(out, x)

    @ranks(2)
    def test_options_reach_the_library(self, comm):
        x = np.full(4, comm.rank + 1.0)
        same(comm.allreduce(x, op="avg"), np.full(4, 1.5))
        same(comm.allreduce(x, scale=0.25, algorithm="ring", timeout=math.inf), np.full(4, 0.75))
        with self.assertRaisesRegex(allfold.ArgumentError, "wring"):
            comm.allreduce(x, algorithm="wring")

    @ranks(3)
    def test_complex_numbers_are_summed_and_moved(self, comm):
        for dtype in "FD":
            inputs = all_data(comm, 5, dtype) * (1 - 2j)
            same(comm.allreduce(inputs[comm.rank]), inputs.sum(0))
            got = comm.allgather(inputs[comm.rank, : COUNTS[comm.rank]], counts=COUNTS)
            same(got, np.concatenate([row[:n] for row, n in zip(inputs, COUNTS, strict=True)]))
        with self.assertRaisesRegex(allfold.ArgumentError, "only sum and avg"):
            comm.allreduce(inputs[0], op="prod")

    @ranks(3)
    def test_minloc_takes_pairs_of_value_and_index(self, comm):
        for value in "hilfd":
            values = all_data(comm, 9, value)
            pairs = np.zeros(9, np.dtype([("value", value), ("index", "i4")], align=True))
            pairs["value"], pairs["index"] = values[comm.rank], comm.rank
            least = comm.allreduce(pairs, op="minloc")
            same(least["value"], values.min(0))
            same(least["index"].tolist(), values.argmin(0).tolist())

    @ranks(3)
    def test_rooted_calls_serve_every_root(self, comm):
        inputs = all_data(comm, (6, 2))
        x = inputs[comm.rank]
        for root in range(3):
            is_root = comm.rank == root
            same(comm.broadcast(x, root=root), inputs[root])
            same(comm.broadcast(x if is_root else None, np.empty_like(x), root=root), inputs[root])
            same(comm.reduce(x, root=root), inputs.sum(0) if is_root else None)
            same(comm.gather(x, root=root), inputs.reshape(18, 2) if is_root else None)
            block = np.split(inputs[root], 3)[comm.rank]
            same(comm.scatter(x, root=root), block)
            same(comm.scatter(x if is_root else None, np.empty_like(block), root=root), block)

    @ranks(3)
    def test_blocks_lie_along_the_first_axis(self, comm):
        inputs = all_data(comm, (6, 2))
        x, mine = inputs[comm.rank], slice(2 * comm.rank, 2 * comm.rank + 2)
        same(comm.allgather(x), inputs.reshape(18, 2))
        same(comm.allgather(np.int64(comm.rank)), np.arange(3))
        same(comm.reduce_scatter(x), inputs.sum(0)[mine])
        same(comm.alltoall(x), inputs[:, mine].reshape(6, 2))
        whole = np.zeros_like(inputs)
        whole[comm.rank] = x
        same(comm.allgather(whole[comm.rank], whole), inputs)

    @ranks(3)
    def test_scans_combine_the_lower_ranks(self, comm):
        inputs = all_data(comm, 4)
        same(comm.scan(inputs[comm.rank]), inputs.cumsum(0)[comm.rank])
        same(comm.exscan(inputs[comm.rank]), inputs[: comm.rank].sum(0) if comm.rank else None)

    @ranks(3)
    def test_counts_may_vary(self, comm):
        inputs = all_data(comm, (5, 2))
        mine = slice(STARTS[comm.rank], STARTS[comm.rank] + COUNTS[comm.rank])
        part = inputs[0, mine]
        same(comm.allgather(part, counts=np.array(COUNTS)), inputs[0])
        same(comm.gather(part, root=1, counts=COUNTS), inputs[0] if comm.rank == 1 else None)
        same(comm.scatter(inputs[comm.rank], root=2, counts=COUNTS), inputs[2, mine])
        same(comm.reduce_scatter(inputs[comm.rank], counts=COUNTS), inputs.sum(0)[mine])
        got = comm.alltoall(inputs[comm.rank], counts=COUNTS, out_counts=[len(part)] * 3)
        same(got, inputs[:, mine].reshape(-1, 2))

    @ranks(3)
    def test_offsets_place_the_blocks_and_leave_the_gaps(self, comm):
        out = np.full((7, 2), -1)
        comm.allgather(np.full((1, 2), comm.rank), out, counts=[1] * 3, offsets=[5, 3, 0])
        same(out[:, 1].tolist(), [2, -1, -1, 1, -1, 0, -1])
        same(comm.scatter(out, counts=[1] * 3, offsets=[5, 3, 0]), np.full((1, 2), comm.rank))

    @ranks(2)
    def test_messages_match_by_tag(self, comm):
        if comm.rank == 0:
            comm.send(data(1, 3), 1, tag=1)
            comm.send(data(2, 3), 1, tag=2)
            comm.send(data(3, 100_000), 1)
        else:
            same(comm.recv(np.empty(3, "f"), 0, tag=2), data(2, 3))
            same(comm.recv(np.empty(3, "f"), 0, tag=1), data(1, 3))
            same(comm.recv(np.empty(100_000, "f"), 0), data(3, 100_000))

    @ranks(3, transports="tcp")
    def test_an_array_is_split_along_any_axis_and_gathered_back(self, comm):
        whole = data(0, (2, 7, 3))
        for axis in (0, 1, -1):
            part = comm.scatter_array(whole if comm.rank == 1 else None, axis, root=1)
            same(part, np.array_split(whole, 3, axis)[comm.rank])
            self.assertTrue(part.flags.c_contiguous)
            same(comm.allgather_array(part, axis), whole)
            same(comm.gather_array(part, axis, root=2), whole if comm.rank == 2 else None)
        part = comm.scatter_array(whole, 1, counts=[1, 0, 6])
        same(part, np.split(whole, [1, 1], 1)[comm.rank])

    @ranks(2)
    def test_all_ranks_hear_of_an_array_that_cannot_be_split_or_joined(self, comm):
        with self.assertRaisesRegex(allfold.ArgumentError, "rank 0: .* has no axis 2"):
            comm.scatter_array(np.ones(4) if comm.rank == 0 else None, 2)
        with self.assertRaisesRegex(allfold.ArgumentError, "does not cut 4"):
            comm.scatter_array(np.ones(4), counts=[1, 1])
        with self.assertRaisesRegex(allfold.MismatchError, r"rank 1 passed float64 with \(3, 2\)"):
            comm.allgather_array(np.ones((1, 3, 2) if comm.rank else (1, 2, 3)))
        comm.barrier()

    @ranks(2)
    def test_a_list_of_arrays_is_reduced_together(self, comm):
        kinds = [((2, 3), "f"), (5, "i"), (50_000, "f"), ((), "f"), (0, "f"), (4, "i"), (3, "d")]
        inputs = [all_data(comm, shape, dtype) for shape, dtype in kinds]
        arrays = [np.array(each[comm.rank]) for each in inputs]
        fresh = comm.allreduce_many(arrays, op="max")
        started = allfold.start(comm.allreduce_many, arrays).wait()
        returned = comm.allreduce_many(arrays, arrays)
        for index, each in enumerate(inputs):
            same(fresh[index], np.array(each.max(0)))
            same(started[index], np.array(each.sum(0, each.dtype)))
            same(arrays[index], started[index])
            self.assertIs(returned[index], arrays[index])
        self.assertEqual(comm.allreduce_many([]), [])


if __name__ == "__main__":
    harness.main()
