"""Calls on Python objects, which travel as pickles."""

import itertools
import pickle
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from allfold._calls import Calls
from allfold._errors import ArgumentError
from allfold._requests import require_blocking

T = TypeVar("T")


def _cut(data: bytearray, sizes: Iterable[int]) -> list[Any]:
    view = memoryview(data)
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [pickle.loads(view[start:end]) for start, end in ends]


class ObjectCalls(Calls):
    """Unpickling can run any code, so these trust every rank of the job. They always block."""

    def _pickle(self, name: str, objects: Iterable[object], count: int = 1) -> list[bytes]:
        try:
            require_blocking("it")
            pickles = [pickle.dumps(each, pickle.HIGHEST_PROTOCOL) for each in objects]
            if len(pickles) != count:
                raise ValueError(f"there are {len(pickles)} objects for {count} ranks")
        except Exception as error:
            if name.startswith("send"):
                raise ArgumentError(f"{name} on rank {self.rank}: {error}") from error
            raise self._refuse(name, error) from error
        return pickles

    def _sizes(self) -> "array[int]":
        return array("q", [0]) * self.size

    def broadcast_object(self, obj: T | None = None, *, root: int = 0) -> T:
        """The root's object. The root gets the object itself, and the others a copy."""
        (data,) = self._pickle("broadcast_object", [obj if self.rank == root else None])
        size = array("q", [len(data)])
        self.broadcast(size, size, root=root)
        received = self.broadcast(memoryview(data), memoryview(bytearray(size[0])), root=root)
        result: T = obj if self.rank == root else pickle.loads(received)  # type: ignore[assignment]
        return result

    def allgather_object(self, obj: T) -> list[T]:
        """Every rank's object."""
        (data,) = self._pickle("allgather_object", [obj])
        sizes = self.allgather(array("q", [len(data)]), self._sizes())
        received = bytearray(sum(sizes))
        self.allgather(memoryview(data), memoryview(received), counts=sizes)
        return _cut(received, sizes)

    def gather_object(self, obj: T, *, root: int = 0) -> list[T] | None:
        """Every rank's object on the root, and None on the others."""
        (data,) = self._pickle("gather_object", [obj])
        sizes = self._sizes()
        self.gather(array("q", [len(data)]), sizes, root=root)
        received = bytearray(sum(sizes))
        self.gather(memoryview(data), memoryview(received), root=root, counts=sizes)
        return _cut(received, sizes) if self.rank == root else None

    def scatter_object(self, objects: Sequence[T] | None = None, *, root: int = 0) -> T:
        """This rank's item of the root's list."""
        given = (objects or ()) if self.rank == root else [None] * self.size
        pickles = self._pickle("scatter_object", given, self.size)
        sizes = array("q", map(len, pickles))
        received = bytearray(self.scatter(sizes, array("q", [0]), root=root)[0])
        self.scatter(memoryview(b"".join(pickles)), memoryview(received), root=root, counts=sizes)
        result: T = pickle.loads(received)
        return result

    def alltoall_object(self, objects: Sequence[T]) -> list[T]:
        """This rank's item of every rank's list."""
        pickles = self._pickle("alltoall_object", objects, self.size)
        sent = array("q", map(len, pickles))
        sizes = self.alltoall(sent, self._sizes())
        received = bytearray(sum(sizes))
        data = memoryview(b"".join(pickles))
        self.alltoall(data, memoryview(received), counts=sent, out_counts=sizes)
        return _cut(received, sizes)

    def send_object(self, obj: object, dest: int, tag: int = 0) -> None:
        """A large object waits for its receiver."""
        (data,) = self._pickle("send_object", [obj])
        self.send(array("q", [len(data)]), dest, tag)
        self.send(data, dest, tag)

    def recv_object(self, source: int, tag: int = 0) -> Any:
        require_blocking("recv_object")
        (size,) = self.recv(array("q", [0]), source, tag)
        return pickle.loads(self.recv(bytearray(size), source, tag))
