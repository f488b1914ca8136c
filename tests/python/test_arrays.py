"""What counts as an array, and how a wrong one is refused."""

import array
import ctypes
import gc
import weakref

from ranks import all_data, allfold, np, ranks, same

import harness


class Versioned:
    """Offers DLPack and nothing else."""

    def __init__(self, x):
        self.x, self.shape, self.__dlpack_device__ = x, x.shape, x.__dlpack_device__

    def __dlpack__(self, **options):
        return self.x.__dlpack__(**options)


class Legacy(Versioned):
    def __dlpack__(self, stream=None):
        return self.x.__dlpack__()


def frozen(x):
    x.flags.writeable = False
    return x


class Arrays(harness.Case):
    @ranks(2)
    def test_any_buffer_or_dlpack_exporter_is_used_where_it_lies(self, comm):
        for x in (array.array("i", [1, 2]), bytearray([1, 2]), (ctypes.c_double * 2)(1, 2)):
            self.assertEqual(list(comm.allreduce(x, x)), [2, 4])
        for wrap in (Versioned, Legacy):
            x = np.arange(6.0).reshape(2, 3)
            comm.allreduce(wrap(x[1:]), wrap(x[:1]))
            same(x.tolist(), [[6, 8, 10], [3, 4, 5]])

    @ranks(2)
    def test_strided_and_read_only_inputs_work(self, comm):
        inputs = all_data(comm, (4, 6))
        for cut in (np.transpose, np.flip, frozen, np.asfortranarray, lambda x: x[::2, 1::2]):
            same(comm.allreduce(cut(inputs[comm.rank])), cut(inputs.sum(0)))
        same(comm.allreduce(np.broadcast_to(2.0, (2, 2))), np.full((2, 2), 4.0))
        self.assertEqual(comm.allgather(memoryview(b"abcd")[::2], bytearray(4)), b"acac")

    @ranks(2)
    def test_an_array_at_an_odd_address_works(self, comm):
        x = np.frombuffer(bytearray(8 * 999 + 1), "d", offset=1)
        x[:] = np.arange(999)
        same(comm.allreduce(x, x), np.arange(999.0) * 2)

    @ranks(2)
    def test_other_types_are_moved_but_not_reduced(self, comm):
        for dtype in (">i4", "U3", "M8[s]", "i1,f8", "g"):
            x = np.arange(4).astype(dtype)
            same(comm.allgather(x[: 1 + comm.rank], counts=[1, 2]), x[[0, 0, 1]])
            with self.assertRaisesRegex(allfold.ArgumentError, "moved, but not reduced"):
                comm.allreduce(x)

    @ranks(2)
    def test_wrong_arguments_are_named_and_leave_the_communicator_whole(self, comm):
        x = np.ones(4)
        wrong = {
            "out cannot be used: it is not contiguous": [
                lambda: comm.allreduce(x, np.ones(8)[::2]),
                lambda: comm.allreduce(x, Versioned(np.ones((2, 2)).T)),
            ],
            "out cannot be used: it is read-only": [
                lambda: comm.allreduce(x, frozen(np.ones(4))),
                lambda: comm.allreduce(x, Versioned(frozen(np.ones(4)))),
                lambda: comm.recv(b"1234", 0),
            ],
            "x holds f64 and out f32": [lambda: comm.allreduce(x, np.ones(4, "f"))],
            "out has 3 items, and the result has 4": [lambda: comm.allreduce(x, np.ones(3))],
            "out has 4 items, and the result has 8": [lambda: comm.allgather(x, np.ones(4))],
            "do not divide among 2 ranks": [
                lambda: comm.reduce_scatter(x[:3]),
                lambda: comm.alltoall(x[:3], np.ones(3)),
            ],
            "one number for each": [
                lambda: comm.allgather(x, counts=[4]),
                lambda: comm.allgather(x, np.ones(8), offsets=[0, 4]),
                lambda: comm.alltoall(x, np.ones(4), counts=[2, 2]),
            ],
            "its counts cover 8": [lambda: comm.allgather(x, np.ones(9), counts=[4, 4])],
            "this rank's count covers 3": [lambda: comm.allgather(x, counts=[3, 3])],
            "does not lie within out": [
                lambda: comm.allgather(x, np.ones(8), counts=[4, 4], offsets=[0, 5]),
                lambda: comm.allgather(x, np.ones(8), counts=[4, 2**70]),
            ],
            "negative": [lambda: comm.allgather(x, counts=[9, -1])],
            "is no array": [lambda: comm.allreduce([1.0]), lambda: comm.send(1.0, 0)],
            "holds Python objects": [lambda: comm.allgather(np.array([None]))],
            "pass out": [lambda: comm.allreduce(b"12")],
            "both None": [lambda: comm.broadcast(None)],
            "op is 'add', not one of sum": [lambda: comm.allreduce(x, op="add")],
            "no option time_out": [lambda: comm.barrier(time_out=1)],
            "more than 0 seconds": [lambda: comm.barrier(timeout=0)],
            "too big": [lambda: comm.broadcast(x, root=2**32)],
            "the root is 2": [lambda: comm.broadcast(x, root=2)],
            "overlap": [lambda: comm.allreduce(x[:3], x[1:])],
        }
        for cause, calls in wrong.items():
            for call in calls:
                with self.assertRaisesRegex(allfold.ArgumentError, f"rank {comm.rank}: .*{cause}"):
                    call()
        same(comm.allreduce(x), 2 * x)

    @ranks(2)
    def test_a_call_that_one_rank_refuses_never_meets_its_next(self, comm):
        if comm.rank == 0:
            with self.assertRaises(allfold.ArgumentError):
                comm.allreduce(np.ones(2), frozen(np.ones(2)))
        with self.assertRaises(allfold.MismatchError):
            comm.allreduce(np.ones(2))

    @ranks(2)
    def test_arrays_in_the_librarys_memory_are_viewed_and_reduced(self, comm):
        inputs = all_data(comm, (300, 200))
        owned = allfold.empty((300, 200), np.float32)
        x = np.asarray(owned)
        self.assertEqual(x.ctypes.data, owned.address)
        x[:] = inputs[comm.rank]
        comm.allreduce(owned, owned)
        same(np.from_dlpack(owned), inputs.sum(0))
        same(np.asarray(comm.allreduce(owned)), 2 * inputs.sum(0))
        like = allfold.empty_like(inputs)
        same(comm.allgather(inputs[comm.rank], like), inputs)

    def test_the_librarys_memory_lives_as_long_as_any_view(self):
        for view_of in (np.asarray, np.from_dlpack, lambda x: np.from_dlpack(Legacy(x))):
            owned = allfold.empty(3, "int16")
            watch, view = weakref.ref(owned), view_of(owned)[1:]
            owned.__dlpack__()
            del owned
            gc.collect()
            self.assertEqual(watch().address + 2, view.ctypes.data)
            del view
            gc.collect()
            self.assertIsNone(watch())

    def test_impossible_allocations_are_refused(self):
        for arguments in ((-1,), (2, "U3"), (2, "int8", "disk"), ((2**40, 2**40),)):
            self.assertRaises(allfold.ArgumentError, allfold.empty, *arguments)
        self.assertRaises(MemoryError, allfold.empty, 2**60, "int8")
        self.assertEqual(np.asarray(allfold.empty((0, 3))).shape, (0, 3))


if __name__ == "__main__":
    harness.main()
