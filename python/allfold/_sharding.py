"""Calls on whole arrays and on lists of them, in which ranks tell each other the shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from allfold import _arrays
from allfold._calls import Counts, Op, Options
from allfold._errors import ArgumentError, MismatchError
from allfold._objects import ObjectCalls
from allfold._requests import group, is_deferring

if TYPE_CHECKING:
    from typing_extensions import Unpack

A = TypeVar("A")

# Above this, an array's own call costs less than copying it twice.
_MOST_PACKED_BYTES = 64 * 1024


class _Outline(NamedTuple):
    """What a rank tells the others of its array. With a problem, all ranks raise it."""

    problem: str = ""
    family: str = ""
    description: Any = None
    dtype: str = ""
    axis: int = 0
    length: int = 0
    rest: tuple[int, ...] = ()


def _outline(x: Any, axis: int) -> _Outline:
    library = _arrays.library_of(x)
    if not library.name:
        return _Outline(f"a {type(x).__name__} is no array of NumPy, PyTorch, CuPy or JAX")
    shape = tuple(x.shape)
    if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
        return _Outline(f"an array of the shape {shape} has no axis {axis}")
    axis %= len(shape)
    dtype = str(x.dtype).removeprefix("torch.")
    rest = shape[:axis] + shape[axis + 1 :]
    return _Outline("", _arrays.family_of(x), library.describe(x), dtype, axis, shape[axis], rest)


def _move(x: Any, source: int, destination: int) -> Any:
    library = _arrays.library_of(x)
    if source == destination:
        return x
    return library.compact(library.module.moveaxis(x, source, destination))


class ArrayCalls(ObjectCalls):
    def scatter_array(
        self, x: A | None, axis: int = 0, *, root: int = 0, counts: Counts = None
    ) -> A:
        """This rank's part of the root's x, as `numpy.array_split` cuts it, or of `counts`.

        Only the root's x, axis and counts matter. All get arrays of the root's library.
        """
        told = (_outline(x, axis), counts) if self.rank == root else None
        outline, counts = self.broadcast_object(told, root=root)
        if counts is None:
            share, extra = divmod(outline.length, self.size)
            counts = [share + (rank < extra) for rank in range(self.size)]
        problem = outline.problem
        if len(counts) != self.size or min(counts) < 0 or sum(counts) != outline.length:
            problem = problem or f"{counts} does not cut {outline.length} into {self.size} parts"
        if problem:
            raise ArgumentError(f"scatter_array on rank {root}: {problem}")
        if self.rank == root:
            whole = _move(x, outline.axis, 0)
        else:
            whole = _arrays.LIBRARIES[outline.family].make(outline.description, (0, *outline.rest))
        part: A = _move(self.scatter(whole, root=root, counts=counts), 0, outline.axis)
        return part

    def _agree(self, name: str, part: Any, axis: int) -> tuple[int, list[int]]:
        outlines = self.allgather_object(_outline(part, axis)._replace(description=None))
        first = outlines[0]
        for rank, each in enumerate(outlines):
            if each.problem:
                raise ArgumentError(f"{name} on rank {rank}: {each.problem}")
            if (each.dtype, each.axis, each.rest) != (first.dtype, first.axis, first.rest):
                raise MismatchError(
                    f"{name}: rank {rank} passed {each.dtype} with {each.rest} beside axis "
                    f"{each.axis}, and rank 0 {first.dtype} with {first.rest} beside axis "
                    f"{first.axis}"
                )
        return first.axis, [each.length for each in outlines]

    def allgather_array(self, part: A, axis: int = 0) -> A:
        """All ranks' parts, joined along an axis in which they may differ."""
        axis, counts = self._agree("allgather_array", part, axis)
        whole: A = _move(self.allgather(_move(part, axis, 0), counts=counts), 0, axis)
        return whole

    def gather_array(self, part: A, axis: int = 0, *, root: int = 0) -> A | None:
        """As `allgather_array` on the root, and None on the others."""
        axis, counts = self._agree("gather_array", part, axis)
        whole = self.gather(_move(part, axis, 0), root=root, counts=counts)
        return None if whole is None else _move(whole, 0, axis)

    def allreduce_many(
        self,
        arrays: Sequence[A],
        out: Sequence[A] | None = None,
        *,
        op: Op = "sum",
        **options: Unpack[Options],
    ) -> list[A]:
        """`allreduce` of each array, as one group. With `out=arrays` it is in place.

        A blocking call packs the small arrays of each type into one message.
        """
        try:
            results: list[Any] = [None] * len(arrays) if out is None else list(out)
            if len(results) != len(arrays):
                raise ValueError(f"there are {len(arrays)} arrays, and {len(results)} in out")
            blocks = not is_deferring() and options.get("stream") is None
            bundles = _bundle(arrays, results) if blocks else []
            flats = [_pack([arrays[index] for index in bundle]) for bundle in bundles]
        except Exception as error:
            raise self._refuse("allreduce_many", error) from error
        packed = {index for bundle in bundles for index in bundle}
        with group():
            for flat in flats:
                self.allreduce(flat, flat, op=op, **options)
            for index, x in enumerate(arrays):
                if index not in packed:
                    results[index] = self.allreduce(x, results[index], op=op, **options)
        for bundle, flat in zip(bundles, flats, strict=True):
            _unpack(flat, bundle, arrays, results)
        return results


def _plain(x: Any) -> Any:
    return x.detach() if hasattr(x, "detach") else x


def _bundle(arrays: Sequence[Any], results: list[Any]) -> list[list[int]]:
    """The indices of arrays to pack together. One whose out is wrong is left to be refused."""
    bundles: dict[object, list[int]] = {}
    for index, (x, out) in enumerate(zip(arrays, results, strict=True)):
        library = _arrays.library_of(x)
        if not library.name or not library.is_mutable or x.nbytes > _MOST_PACKED_BYTES:
            continue
        if getattr(x.dtype, "kind", "f") not in "biufc" or not getattr(x.dtype, "isnative", True):
            continue
        if (
            out is None
            or out is x
            or (type(out), out.dtype, out.shape) == (type(x), x.dtype, x.shape)
        ):
            key = library.name, x.dtype, str(getattr(x, "device", ""))
            bundles.setdefault(key, []).append(index)
    return [bundle for bundle in bundles.values() if len(bundle) > 1]


def _pack(arrays: list[Any]) -> Any:
    return _arrays.library_of(arrays[0]).module.concatenate([_plain(x).ravel() for x in arrays])


def _unpack(flat: Any, bundle: list[int], arrays: Sequence[Any], results: list[Any]) -> None:
    start = 0
    for index in bundle:
        shape = arrays[index].shape
        end = start + math.prod(shape)
        piece, start = flat[start:end].reshape(shape), end
        if results[index] is None:
            results[index] = piece
        else:
            _plain(results[index])[...] = piece
