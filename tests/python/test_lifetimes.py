"""Signals, faults, forks and the interpreter's exit."""

import os
import pickle
import re
import signal
import sys
import threading
import weakref

from ranks import allfold, in_children, np, ranks, same

import harness


def interrupt_soon():
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()


def interrupt_once_blocked(handler=signal.default_int_handler):
    """Runs Ctrl-C's or another handler when two signals in a row find the thread at one place."""
    places = [None]

    def look(number, frame):
        places.append((frame.f_code, frame.f_lasti))
        if places[-1] == places[-2]:
            handler(number, frame)
        else:
            signal.setitimer(signal.ITIMER_REAL, 0.02)

    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, 0.02)


def in_a_group(comm):
    with allfold.group():
        comm.barrier()


def by_sync(comm):
    allfold.start(comm.barrier)
    comm.sync()


def by_close(comm):
    allfold.start(comm.barrier)
    comm.close()


class Lifetimes(harness.Case):
    @ranks(2, timeout="never")
    def test_ctrl_c_ends_every_kind_of_wait_and_tells_the_peers(self, comm):
        waits = [
            lambda copy: copy.allreduce(np.ones(1)),
            lambda copy: copy.recv(np.ones(1), 1),
            lambda copy: allfold.start(copy.barrier).wait(),
            allfold.Comm.dup,
            in_a_group,
            by_sync,
            by_close,
        ]
        for wait in waits:
            with comm.dup() as copy:
                if comm.rank == 0:
                    with self.assertRaises(KeyboardInterrupt):
                        interrupt_once_blocked()
                        wait(copy)
                else:
                    self.eventually(copy.status, "the interruption arrived")
                    self.assertIsInstance(copy.status(), allfold.AbortedError)
                comm.barrier()

    def test_ctrl_c_ends_the_wait_for_the_other_ranks_to_start(self):
        def alone(rank):
            with self.assertRaises(KeyboardInterrupt):
                interrupt_soon()
                allfold.Comm(rank, 2, unique_id=allfold.unique_id(), timeout="never")

        self.assertEqual(in_children(2, alone), [0, 0])

    @ranks(2)
    def test_a_handler_that_returns_runs_during_a_wait_and_leaves_it_alone(self, comm):
        side = comm.dup()
        if comm.rank == 0:
            signal.signal(signal.SIGINT, lambda *_: side.barrier())
            interrupt_soon()
        else:
            side.barrier()
        same(comm.allreduce(np.ones(1)), np.full(1, 2.0))

    @ranks(2)
    def test_a_handler_cannot_close_the_communicator_whose_request_it_interrupts(self, comm):
        def shut_down(*_):
            copy.abort()
            copy.close()

        with comm.dup() as copy:
            if comm.rank == 0:
                request = allfold.start(copy.barrier)
                interrupt_once_blocked(shut_down)
                self.assertRaisesRegex(allfold.ArgumentError, "cannot be closed", request.wait)
            comm.barrier()

    @ranks(2)
    def test_a_handlers_group_leaves_the_arrays_of_the_one_that_it_interrupts(self, comm):
        def meanwhile(*_):
            in_a_group(allfold.Comm())
            self.assertIsNotNone(watch())
            side.barrier()

        side, x = comm.dup(), np.ones(4)
        if comm.rank == 1:
            side.barrier()
        with allfold.group():
            total, watch = comm.allreduce(x), weakref.ref(x)
            del x
            if comm.rank == 0:
                interrupt_once_blocked(meanwhile)
        same(total, np.full(4, 2.0))

    @ranks(2)
    def test_ctrl_c_at_the_start_of_a_group_leaves_none_open(self, comm):
        def interrupt(_, event, function):
            if event == "c_return" and function is allfold._core.group_start:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        self.assertRaises(KeyboardInterrupt, in_a_group, comm)
        same(comm.allreduce(np.ones(4), np.zeros(4)), np.full(4, 2.0))

    @ranks(2, statuses=[0, -signal.SIGKILL])
    def test_a_dead_rank_is_named(self, comm):
        if comm.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        self.assertRaisesRegex(allfold.PeerLostError, "rank 1", comm.barrier)

    @ranks(2)
    def test_a_time_out_is_a_timeout_error(self, comm):
        copy = comm.dup()
        if comm.rank == 0:
            self.assertRaisesRegex(TimeoutError, "never made", copy.barrier, timeout=0.05)
        comm.barrier()

    def test_every_status_of_the_header_has_an_exception(self):
        header = (allfold.paths.INCLUDE / "allfold.h").read_text()
        kinds = allfold.Error.__subclasses__()
        statuses = re.findall(r"ALLFOLD_ERR_(\w+) = ", header)
        self.assertEqual([kind.status for kind in kinds], statuses)
        for kind in kinds:
            copy = pickle.loads(pickle.dumps(kind("why")))
            self.assertEqual((type(copy), str(copy)), (getattr(allfold, kind.__name__), "why"))

    @ranks(2)
    def test_a_forked_child_harms_nothing(self, comm):
        held = [allfold.empty(4)]
        x = np.asarray(held[0])
        x[:] = 7
        request = allfold.start(comm.recv, np.zeros(1), 1 - comm.rank)
        held.append(x)
        del x

        def child(_):
            with comm:
                self.assertRaisesRegex(allfold.ArgumentError, "forked", comm.barrier)
                self.assertRaisesRegex(allfold.ArgumentError, "forked", request.wait)
            held.clear()
            same(allfold.Comm().allreduce(np.ones(1)), np.ones(1))

        self.assertEqual(in_children(1, child), [0])
        comm.barrier()
        comm.send(np.ones(1), 1 - comm.rank)
        same(request.wait(), np.ones(1))
        same(comm.allreduce(held[1]), np.full(4, 14, "f"))

    def test_the_interpreter_exits_with_calls_pending_and_a_thread_waiting(self):
        program = """if True:
            import allfold, contextlib, threading
            comm = allfold.Comm(timeout="never")
            copy, peer = comm.dup(), 1 - comm.rank
            def wait():
                with contextlib.suppress(allfold.PeerLostError):
                    copy.recv(bytearray(1), peer)
            threading.Thread(target=wait, daemon=True).start()
            never = allfold.start(comm.recv, allfold.empty(9), peer, 1)
            x = bytearray(1 << 25)
            with contextlib.suppress(allfold.PeerLostError):  # The other may be gone by now.
                comm.barrier()
                allfold.start(comm.allreduce, x, x)
        """
        done = self.allfold("run", "-n2", "--", sys.executable, "-Xdev", "-c", program)
        self.assertEqual(re.sub(r"allfold\[\d\] .*\n", "", done.stderr), "")

    def test_importing_loads_no_array_library_and_no_cuda(self):
        program = """if True:
            import sys, allfold
            allfold.Comm().allgather_object(1)
            print({"numpy", "torch", "cupy", "jax"} & set(sys.modules))
            print("libcuda" in open("/proc/self/maps").read())
        """
        emulator = {"LD_LIBRARY_PATH": str(harness.BUILD / "emulator")}
        done = self.execute(sys.executable, "-c", program, env=emulator)
        self.assertEqual(done.stdout.split(), ["set()", "False"])


if __name__ == "__main__":
    harness.main()
