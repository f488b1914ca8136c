"""Groups, requests and threads."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

from ranks import all_data, allfold, data, np, ranks, same

import harness

LARGE = 200_000


class Requests(harness.Case):
    @ranks(3)
    def test_a_group_exchanges_large_messages_and_holds_their_arrays(self, comm):
        before, after = (comm.rank - 1) % 3, (comm.rank + 1) % 3
        with allfold.group():
            sent = data(comm.rank, LARGE)
            watch = weakref.ref(sent)
            comm.send(sent, after)
            del sent
            with allfold.group():
                got = comm.recv(np.empty(LARGE, "f"), before)
                total = comm.allreduce(data(comm.rank, 9))
            self.assertIsNotNone(watch())
        self.assertIsNone(watch())
        same(got, data(before, LARGE))
        same(total, all_data(comm, 9).sum(0))

    @ranks(2)
    def test_a_refusal_that_was_caught_still_fails_its_group(self, comm):
        with self.assertRaisesRegex(allfold.ArgumentError, "is no array"), allfold.group():
            self.assertRaises(allfold.ArgumentError, comm.allreduce, "text")
            total = comm.allreduce(np.ones(1))
        same(total, np.full(1, 2.0))
        comm.barrier()

    @ranks(2)
    def test_requests_end_in_any_order_and_give_their_results(self, comm):
        other = comm.dup()
        order = (comm, other) if comm.rank else (other, comm)
        requests = [allfold.start(each.allreduce, data(comm.rank, LARGE)) for each in order]
        for request in requests:
            same(request.wait(), all_data(comm, LARGE).sum(0))
            self.assertTrue(request.done())
            self.assertIs(request.wait(), request.wait())

    @ranks(2)
    def test_a_request_is_not_done_before_its_peer_comes(self, comm):
        if comm.rank == 0:
            request = allfold.start(comm.recv, np.zeros(2), 1)
            self.assertFalse(request.done())
            comm.barrier()
            with ThreadPoolExecutor() as pool:
                for waited in [pool.submit(request.wait) for _ in range(3)]:
                    same(waited.result(), np.ones(2))
        else:
            comm.barrier()
            comm.send(np.ones(2), 0)

    @ranks(2)
    def test_a_dropped_request_holds_its_array_until_it_ends(self, comm):
        x = data(0, LARGE)
        watch = weakref.ref(x)
        if comm.rank == 0:
            allfold.start(comm.send, x, 1)
            del x
            self.assertIsNotNone(watch())
            comm.barrier()
            comm.sync()
            self.assertIsNone(watch())
        else:
            comm.barrier()
            same(comm.recv(np.empty_like(x), 0), x)

    @ranks(2)
    def test_a_failed_request_raises_at_every_wait(self, comm):
        request = allfold.start(comm.allreduce, np.ones(1 + comm.rank))
        self.eventually(request.done, "the request ended")
        for _ in range(2):
            self.assertRaises(allfold.MismatchError, request.wait)

    @ranks(2)
    def test_the_end_of_a_block_raises_a_failure_that_nobody_waited_for(self, comm):
        with self.assertRaises(allfold.MismatchError), comm.dup() as copy:
            allfold.start(copy.allreduce, np.ones(1 + comm.rank))
        self.assertTrue(copy.closed)

    @ranks(2)
    def test_an_exception_does_not_wait_for_a_message_that_will_never_come(self, comm):
        with self.assertRaises(KeyError), comm.dup() as copy:
            request = allfold.start(copy.recv, np.ones(1), 1 - comm.rank)
            comm.barrier()
            raise KeyError
        self.assertRaises(allfold.AbortedError, request.wait)

    def test_calls_release_the_gil(self):
        meeting = allfold.unique_id()

        def rank_main(rank):
            with allfold.Comm(rank, 2, unique_id=meeting, timeout="30s") as comm:
                return [comm.allreduce(np.full(3, rank + step))[0] for step in range(50)]

        with ThreadPoolExecutor(2) as pool:
            self.assertEqual(list(pool.map(rank_main, range(2))), [list(range(1, 100, 2))] * 2)

    @ranks(2)
    def test_a_second_thread_is_refused_but_may_abort(self, comm):
        copy = comm.dup()
        if comm.rank == 0:
            has_called = threading.Event()

            def wait_in_vain():
                with allfold.group():
                    copy.barrier()
                    has_called.set()

            with ThreadPoolExecutor(1) as pool:
                waiting = pool.submit(wait_in_vain)
                has_called.wait()
                self.assertRaisesRegex(allfold.ArgumentError, "another call", copy.barrier)
                self.assertRaisesRegex(allfold.ArgumentError, "cannot be closed", copy.close)
                self.assertIsNone(copy.status())
                copy.abort()
                self.assertRaises(allfold.AbortedError, waiting.result)
        self.eventually(copy.status, "the abort arrived")
        self.assertIsInstance(copy.status(), allfold.AbortedError)
        copy.close()
        comm.barrier()


if __name__ == "__main__":
    harness.main()
