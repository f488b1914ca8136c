"""What differs between array libraries. One is imported only once its arrays turn up."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

from allfold import _dtypes
from allfold._library import DTYPES

CUDA_DEVICES = (2, 13)  # DLPack's numbers for device and managed memory
_MOVED_ONLY = -1


class Library:
    """Arrays of which only the two protocols are known: DLPack, and Python's buffers."""

    name = ""
    is_mutable = True

    @functools.cached_property
    def module(self) -> Any:
        if not self.name:
            raise TypeError("this takes an array of NumPy, PyTorch, CuPy or JAX")
        return importlib.import_module(self.name)

    def empty(self, like: Any, shape: Sequence[int]) -> Any:
        raise TypeError(f"no new {type(like).__name__} can be made for the result; pass out")

    def empty_like(self, x: Any) -> Any:
        return self.empty(x, shape_of(x))

    def describe(self, x: Any) -> Any:
        """What `make` needs, in another process, to make arrays like x."""
        return x.dtype

    def make(self, description: Any, shape: Sequence[int]) -> Any:
        return self.module.empty(shape, dtype=description)

    def compact(self, x: Any) -> Any:
        """x, or a contiguous copy."""
        return x

    def adopt(self, array: Any) -> Any:
        return self.module.from_dlpack(array)

    def lend(self, x: Any, stream: int, is_written: bool) -> tuple[Any, ...]:
        if not hasattr(x, "__dlpack__"):
            try:
                buffer = memoryview(x)
            except TypeError:
                raise TypeError(
                    f"a {type(x).__name__} is no array; convert it, or use a call on objects"
                ) from None
            if not is_written and not buffer.c_contiguous:
                buffer = memoryview(buffer.tobytes()).cast(buffer.format)  # type: ignore[call-overload]
            return (buffer,)
        wanted = {"stream": stream} if x.__dlpack_device__()[0] in CUDA_DEVICES else {}
        try:
            return (x.__dlpack__(max_version=(1, 1), **wanted),)
        except TypeError:  # It is older than DLPack 1.
            return (x.__dlpack__(**wanted),)


class _NumPy(Library):
    name = "numpy"

    def empty(self, like: Any, shape: Sequence[int]) -> Any:
        return self.module.empty(shape, like.dtype)

    def empty_like(self, x: Any) -> Any:
        return self.empty(x, x.shape)

    def compact(self, x: Any) -> Any:
        return self.module.asarray(x, order="C")

    def adopt(self, array: Any) -> Any:
        return self.module.asarray(array)

    def lend(self, x: Any, stream: int, is_written: bool) -> tuple[Any, ...]:
        dtype = x.dtype
        if dtype.hasobject:
            raise TypeError("it holds Python objects; use a call on objects")
        if is_written and not x.flags.c_contiguous:
            raise ValueError("it is not contiguous")
        if is_written and not getattr(x.flags, "writeable", True):
            raise ValueError("it is read-only")
        x = self.compact(x)
        if dtype.isnative and dtype.char in "?bBhHiIlLqQefdFD":
            return self._lend_plain(x, stream)
        (carrier,) = self._lend_plain(x.reshape(-1).view("u1"), stream)
        return carrier, DTYPES.get(_element_of(dtype), _MOVED_ONLY), dtype.itemsize

    def _lend_plain(self, x: Any, stream: int) -> tuple[Any, ...]:
        return (x,)


def _element_of(dtype: Any) -> str:
    """The library's name for a type of ml_dtypes, or for an aligned pair of value and index."""
    if not dtype.isnative:
        return ""
    if not dtype.names:
        return _dtypes.TABLE[dtype.name].element if dtype.name in _dtypes.TABLE else ""
    if len(dtype.names) != 2:
        return ""
    (value, start, *_), (index, offset, *_) = (dtype.fields[name] for name in dtype.names)
    half = max(value.itemsize, 4)
    is_pair = (index.name, start, offset, dtype.itemsize) == ("int32", 0, half, 2 * half)
    return f"{value.kind}{8 * value.itemsize}_index" if is_pair else ""


class _CuPy(_NumPy):
    name = "cupy"

    def empty(self, like: Any, shape: Sequence[int]) -> Any:
        with like.device:
            return self.module.empty(shape, like.dtype)

    def adopt(self, array: Any) -> Any:
        return self.module.from_dlpack(array)

    def _lend_plain(self, x: Any, stream: int) -> tuple[Any, ...]:
        with x.device:
            return Library.lend(self, x, stream, False)


class _Torch(Library):
    name = "torch"

    def empty(self, like: Any, shape: Sequence[int]) -> Any:
        return like.new_empty(shape)

    def empty_like(self, x: Any) -> Any:
        return self.module.empty_like(x) if x.is_contiguous() else x.new_empty(x.shape)

    def describe(self, x: Any) -> Any:
        return x.dtype, x.device.type

    def make(self, description: Any, shape: Sequence[int]) -> Any:
        return self.module.empty(shape, dtype=description[0], device=description[1])

    def compact(self, x: Any) -> Any:
        return x.detach().resolve_conj().resolve_neg().contiguous()

    def lend(self, x: Any, stream: int, is_written: bool) -> tuple[Any, ...]:
        if is_written and (x.is_conj() or x.is_neg()):
            raise ValueError("it is a conjugated or negated view")
        x = x.detach() if is_written else self.compact(x)
        with self.module.cuda.device_of(x):
            return super().lend(x, stream, is_written)


class _Jax(Library):
    name = "jax.numpy"
    is_mutable = False

    def empty(self, like: Any, shape: Sequence[int]) -> Any:
        (device,) = like.devices()
        return self.module.empty(shape, like.dtype, device=device)

    def lend(self, x: Any, stream: int, is_written: bool) -> tuple[Any, ...]:
        if is_written:  # Its capsules do not say so.
            raise ValueError("JAX arrays are immutable; leave out out, and take the result")
        return super().lend(x, stream, is_written)


class Unborn:
    """Lets a call fill a new immutable array, which nobody has seen yet."""

    def __init__(self, array: Any) -> None:
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


LIBRARIES: dict[str, Library] = {
    "numpy": _NumPy(),
    "cupy": _CuPy(),
    "torch": _Torch(),
    "jax": _Jax(),
}
LIBRARIES["jaxlib"] = LIBRARIES["jax"]
_OTHER = Library()


_known: dict[type, Library] = {}


def family_of(x: object) -> str:
    homes = (base.__module__.partition(".")[0] for base in type(x).__mro__)
    return next((home for home in homes if home in LIBRARIES), "")


def library_of(x: object) -> Library:
    known = _known.get(type(x))
    if not known and (known := LIBRARIES.get(family_of(x))):
        _known[type(x)] = known
    return known or _OTHER


def shape_of(x: Any) -> tuple[int, ...]:
    if hasattr(x, "shape"):
        return tuple(x.shape)
    try:
        return memoryview(x).shape or ()
    except TypeError:
        raise TypeError(
            f"a {type(x).__name__} is no array; convert it, or use a call on objects"
        ) from None


def lend(x: Any, stream: int, is_written: bool) -> tuple[Any, ...]:
    """Serves the extension with the arrays that it cannot borrow by itself."""
    return library_of(x).lend(x, stream, is_written)
