"""Calls that outlast their function: in groups, as requests, and on streams."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Generic, ParamSpec, TypeVar

from allfold import _core
from allfold._errors import ArgumentError, Error
from allfold._library import error_for

P = ParamSpec("P")
T = TypeVar("T")
Pending = list[tuple[_core.Handle, _core.Call]]


class Scope:
    """What a thread has open."""

    def __init__(self) -> None:
        self.depth = 0  # of groups
        self.grouped: Pending = []
        self.refusal: Error | None = None  # the group's first
        self.started: Pending | None = None  # within `start`

    def run(self, handle: _core.Handle, call: _core.Call) -> None:
        if self.depth:
            self.grouped.append((handle, call))
        if not call.run(self.started is not None, self.depth > 0):
            return
        if self.started is None:
            keep(handle, call)
        else:
            self.started.append((handle, call))


# By thread. It is mostly empty, which is quicker to see than a thread-local is to read.
scopes: dict[int, Scope] = {}

# Pending calls that nobody will wait for, oldest first. They hold their arrays.
_kept: dict[tuple[_core.Handle, bool], deque[_core.Call]] = {}
_arrivals: deque[tuple[tuple[_core.Handle, bool], _core.Call]] = deque()
_sweeping = threading.Lock()


def sweep() -> None:
    """Lets go of the arrays of calls that have ended."""
    if not _sweeping.acquire(blocking=False):
        return
    try:
        while _arrivals:
            key, call = _arrivals.popleft()
            _kept.setdefault(key, deque()).append(call)
        for key, calls in list(_kept.items()):
            while calls and calls[0].advance(False):
                calls.popleft()
            if not calls:
                del _kept[key]
    finally:
        _sweeping.release()


def keep(handle: _core.Handle, call: _core.Call) -> None:
    """For a call on a stream. Those of one communicator end in order."""
    _arrivals.append(((handle, True), call))
    sweep()


def _forget_in_child() -> None:
    global _sweeping  # noqa: PLW0603
    _sweeping = threading.Lock()
    scopes.clear()


os.register_at_fork(after_in_child=_forget_in_child)


@contextlib.contextmanager
def _scope() -> Iterator[Scope]:
    thread = get_ident()
    if thread in scopes:
        yield scopes[thread]
        return
    try:
        yield scopes.setdefault(thread, Scope())
    finally:
        scopes.pop(thread, None)


def is_deferring() -> bool:
    return get_ident() in scopes


def require_blocking(what: str) -> None:
    if is_deferring():
        raise ArgumentError(f"{what} waits for other ranks, so it cannot be in a group or request")


@contextlib.contextmanager
def group() -> Iterator[None]:
    """This thread's calls return at once, and the end of the block advances them together.

    So their order cannot deadlock. Their results are filled in when the block ends.
    """
    # A signal handler may raise on entry to a function and after any call. So that the library's
    # group ends even then, it starts within the `try`, and no call comes before its end.
    with _scope() as scope:
        has_raised = True
        try:
            scope.depth += 1
            _core.group_start()
            yield
            has_raised = False
        finally:
            scope.depth -= 1
            grouped: Pending = []
            refusal = scope.refusal
            if not scope.depth:  # A handler may make a group of its own while this one ends.
                grouped, scope.grouped, scope.refusal = scope.grouped, [], None
            try:
                _core.group_end()
            except Error:
                if not has_raised:
                    if refusal:
                        raise refusal from None
                    raise
            finally:
                for handle, _ in grouped:
                    handle.leave_group()


class Request(Generic[T]):
    """Calls that run in the background, as `start` makes them. Any thread may wait for them."""

    _result: T

    def __init__(self) -> None:
        self._calls: Pending = []

    def done(self) -> bool:
        """Whether the calls have ended, well or not. It does not wait."""
        return all(call.advance(False) for _, call in self._calls)

    def wait(self) -> T:
        """Returns the result once all the calls have ended, or raises their first failure."""
        for _, call in self._calls:
            while not call.advance(True):  # Another thread is waiting for it.
                time.sleep(1e-4)
        if failures := [failure for _, call in self._calls if (failure := call.failure())]:
            raise error_for(*failures[0])
        self._calls = []
        return self._result

    def __del__(self, arrivals: deque[object] = _arrivals) -> None:  # type: ignore[assignment]
        arrivals.extend(((handle, False), call) for handle, call in self._calls)


def start(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Request[T]:
    """Calls `function`, such as `comm.allreduce`, without waiting for the calls that it makes."""
    if _arrivals or _kept:
        sweep()
    request: Request[T] = Request()
    thread = get_ident()
    outer = scopes.get(thread)
    scope = outer or Scope()
    previous, scope.started = scope.started, request._calls
    try:
        scopes[thread] = scope
        request._result = function(*args, **kwargs)
    finally:
        scope.started = previous
        if previous is not None:
            previous.extend(request._calls)
        if not outer:
            scopes.pop(thread, None)
    return request
