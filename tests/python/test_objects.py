"""Calls on Python objects."""

from ranks import allfold, ranks

import harness


def thing(rank):
    return {"rank": rank, "text": "x" * (rank * 100_000), "set": {rank}}


class Objects(harness.Case):
    @ranks(3)
    def test_collectives_move_objects_of_any_size(self, comm):
        things = [thing(rank) for rank in range(3)]
        mine = things[comm.rank]
        self.assertEqual(comm.allgather_object(mine), things)
        for root in range(3):
            is_root = comm.rank == root
            self.assertEqual(comm.broadcast_object(mine, root=root), things[root])
            self.assertEqual(comm.gather_object(mine, root=root), things if is_root else None)
            self.assertEqual(comm.scatter_object(things if is_root else None, root=root), mine)
        got = comm.alltoall_object([(comm.rank, each) for each in things])
        self.assertEqual(got, [(rank, mine) for rank in range(3)])

    @ranks(2)
    def test_messages_move_objects(self, comm):
        for sent in (None, thing(2)):
            if comm.rank == 0:
                comm.send_object(sent, 1, tag=5)
            else:
                self.assertEqual(comm.recv_object(0, tag=5), sent)

    @ranks(2)
    def test_an_object_that_cannot_be_pickled_hangs_nobody(self, comm):
        if comm.rank == 1:
            with self.assertRaisesRegex(allfold.ArgumentError, "allgather_object on rank 1"):
                comm.allgather_object(lambda: 0)
        self.assertRaises(allfold.MismatchError, comm.allgather_object, 0)

    @ranks(2)
    def test_calls_on_objects_refuse_to_be_deferred_and_wrong_lists(self, comm):
        with self.assertRaisesRegex(allfold.ArgumentError, "cannot be in a group"), allfold.group():
            comm.allgather_object(1)
        self.assertRaises(allfold.ArgumentError, allfold.start, comm.recv_object, 0)
        with self.assertRaisesRegex(allfold.ArgumentError, "3 objects for 2 ranks"):
            comm.alltoall_object([1, 2, 3])
        self.assertEqual(comm.allgather_object(comm.rank), [0, 1])


if __name__ == "__main__":
    harness.main()
