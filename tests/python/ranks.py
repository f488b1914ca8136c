"""Runs a test's body in each rank of a job. Ranks are forked, so that they share the imports."""

import functools
import importlib
import multiprocessing
import os
import sys
import time

import harness

DEADLINE = 120


def need(name):
    """Imports a module, or skips the whole file."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        print(f"skipped: {error}")
        sys.exit(harness.SKIPPED)


for _name in set(os.environ) - set(harness.environment()):
    del os.environ[_name]
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
np = need("numpy")
if not any((harness.BUILD / "python/allfold").glob("_core*.so")):
    print("skipped: the extension was not built, for want of Python's headers")
    sys.exit(harness.SKIPPED)
allfold = importlib.import_module("allfold")
forking = multiprocessing.get_context("fork")


def in_children(count, body):
    """The exit statuses of body(0) to body(count - 1)."""
    children = [forking.Process(target=body, args=(index,)) for index in range(count)]
    try:
        for child in children:
            child.start()
        deadline = time.monotonic() + DEADLINE
        for child in children:
            child.join(max(deadline - time.monotonic(), 0))
        return [child.exitcode for child in children]
    finally:
        for child in children:
            if child.is_alive():
                child.kill()


def ranks(size, statuses=None, **settings):
    """Makes test(self, comm) a test in which each rank must end with its status, by default 0."""

    def decorate(test):
        @functools.wraps(test)
        def run(self):
            meeting = allfold.unique_id()

            def body(rank):
                given = {"timeout": "60s"} | settings
                with allfold.Comm(rank, size, unique_id=meeting, **given) as comm:
                    test(self, comm)

            self.assertEqual(in_children(size, body), statuses or [0] * size)

        return run

    return decorate


def data(rank, shape, dtype="float32"):
    """Small whole numbers, whose sums are exact in any type and order."""
    return np.random.default_rng(rank).integers(0, 5, shape).astype(dtype)


def all_data(comm, shape, dtype="float32"):
    return np.stack([data(rank, shape, dtype) for rank in range(comm.size)])


def same(got, wanted):
    np.testing.assert_array_equal(got, wanted, strict=isinstance(wanted, np.ndarray))
