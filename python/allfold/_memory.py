"""Memory that neighbouring ranks reach without staging."""

from __future__ import annotations

import ctypes
import math
import operator
import weakref
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any, Literal, TypeVar, cast

from allfold import _arrays, _core, _dtypes
from allfold._errors import ArgumentError
from allfold._library import checked, function

A = TypeVar("A")
Memory = Literal["host", "cuda"]

_KINDS = {"host": 1, "cuda": 2}  # in allfold_memory, and in DLPack
_DEVICE_ORDINAL = 9  # a CUpointer_attribute
_alloc = checked("alloc", c_size_t, c_int, c_void_p)
_free = function("free", None, c_void_p)
_register = checked("register", c_void_p, c_size_t)
_deregister = checked("deregister", c_void_p)


def _device_at(address: int) -> int:
    device = c_int()
    answers = (c_void_p * 1)(ctypes.addressof(device))
    ask = ctypes.CDLL("libcuda.so.1").cuPointerGetAttributes
    ask(1, byref(c_int(_DEVICE_ORDINAL)), answers, c_void_p(address))
    return device.value


class Array:
    """A contiguous array in the memory of allfold_alloc, as `empty` makes it.

    It has no arithmetic. `numpy.asarray` and any library's `from_dlpack` give a view of it, and
    the memory lives as long as any view does.
    """

    def __init__(self, shape: int | Sequence[int], dtype: Any, memory: Memory) -> None:
        self.shape = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        self.dtype = _dtypes.name_of(dtype)
        self.memory = memory
        self.nbytes = math.prod(self.shape) * _dtypes.TABLE[self.dtype].bits // 8
        if memory not in _KINDS:
            raise ArgumentError(f'memory is "host" or "cuda", not {memory!r}')
        if not all(0 <= number < 2**63 for number in (*self.shape, self.nbytes)):
            raise ArgumentError(f"no array can have the shape {self.shape}")
        address = c_void_p()
        _alloc(max(self.nbytes, 1), _KINDS[memory], byref(address))
        self.address = address.value or 0
        weakref.finalize(self, _free, self.address).atexit = False
        self._device = _KINDS[memory], _device_at(self.address) if memory == "cuda" else 0

    def __repr__(self) -> str:
        return f"allfold.Array({self.shape}, {self.dtype!r}, {self.memory!r})"

    def __reduce__(self) -> Any:
        raise TypeError("an allfold.Array cannot be copied or pickled; copy a view of it")

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The array has no stream of its own, so the program orders its uses."""
        if copy or dl_device not in (None, self._device):
            raise BufferError("an allfold.Array is only lent where it lies, and never copied")
        _, code, bits = _dtypes.TABLE[self.dtype]
        is_versioned = max_version is not None and max_version[0] >= 1
        return _core.export(
            self, self.address, self.shape, (code, bits), self._device, is_versioned
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self.memory != "host":
            raise TypeError("NumPy cannot view CUDA memory; use CuPy's or PyTorch's from_dlpack")
        numpy = _arrays.LIBRARIES["numpy"].module
        raw: Any = (ctypes.c_char * self.nbytes).from_address(self.address)
        raw.owner = self
        view = numpy.ndarray(self.shape, self.dtype, raw)
        return view.astype(dtype or view.dtype, copy=bool(copy))


class _Own(_arrays.Library):
    def empty(self, like: Array, shape: Sequence[int]) -> Array:
        return Array(shape, like.dtype, like.memory)

    def adopt(self, array: Array) -> Array:
        return array


_arrays.LIBRARIES["allfold"] = _Own()


def empty(shape: int | Sequence[int], dtype: Any = "float32", memory: Memory = "host") -> Array:
    """An array whose calls need no staging. CUDA memory comes from the current device."""
    return Array(shape, dtype, memory)


def empty_like(x: A) -> A:
    """As `empty`, with the shape, type, kind of memory and library of x."""
    like: Any = x
    library = _arrays.library_of(x)
    if not library.is_mutable or not hasattr(x, "__dlpack_device__"):
        raise ArgumentError("empty_like takes an array of NumPy, PyTorch or CuPy")
    kind, device = like.__dlpack_device__()
    array = Array(like.shape, like.dtype, "cuda" if kind in _arrays.CUDA_DEVICES else "host")
    if array.memory == "cuda" and array.__dlpack_device__()[1] != device:
        raise ArgumentError(f"x is on GPU {device}, which must be the current device")
    return cast(A, library.adopt(array))


def _end_registration(address: int, _array: object) -> None:
    _deregister(address)


class Registration:
    """Keeps an array alive and registered, until it is closed or collected."""

    def __init__(self, x: object) -> None:
        try:
            address, size = _core.locate(x)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"the array cannot be registered: {error}") from error
        address = address if size else 0
        _register(address, size)
        self._end = weakref.finalize(self, _end_registration, address, x)
        self._end.atexit = False

    def close(self) -> None:
        """Calls on the array must have ended."""
        self._end()

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def register(x: object) -> Registration:
    """Lets neighbouring ranks reach a CUDA array of another library without staging."""
    return Registration(x)
