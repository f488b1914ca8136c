"""Loads the C library. Calls that neither wait for a rank nor need speed go through ctypes."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any, ClassVar

from allfold import _errors, paths

try:
    _c = ctypes.CDLL(str(paths.LIBRARY))
except OSError as error:
    raise ImportError(
        f"allfold cannot load its library: {error}. It needs the system's hwloc 2 and libcrypto; "
        "on Debian and Ubuntu, install libhwloc15 and openssl"
    ) from None


def function(name: str, result: Any, *parameters: Any) -> Any:
    found = _c[f"allfold_{name}"]
    found.restype, found.argtypes = result, parameters
    return found


_status_name = function("status_name", c_char_p, c_int)
_last_error = function("last_error", c_char_p)


def error_for(status: int, message: bytes) -> _errors.Error:
    kind = _errors.BY_STATUS.get(_status_name(status).decode(), _errors.Error)
    return kind(message.decode(errors="replace"))


def _check(status: int, *_: object) -> None:
    if status:
        raise error_for(status, _last_error())


def checked(name: str, *parameters: Any) -> Any:
    """A function that returns a status, which is raised."""
    found = function(name, c_int, *parameters)
    found.errcheck = _check
    return found


def names(function_name: str) -> dict[str, int]:
    """The values of one of the library's enumerations, by name."""
    name_of = function(function_name, c_char_p, c_int)
    found: dict[str, int] = {}
    while name := name_of(len(found)):
        found[name.decode()] = len(found)
    return found


def version() -> str:
    return str(function("version", c_char_p)().decode())


class Sized(ctypes.Structure):
    """A struct that starts with its own size."""

    _fields_: ClassVar[Any] = (("struct_size", c_size_t),)

    def __init__(self, **fields: object) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)


class Config(Sized):
    _fields_ = (
        ("rank", c_int),
        ("size", c_int),
        ("addr", c_char_p),
        ("token", c_char_p),
        ("unique_id", c_char_p),
        ("settings", ctypes.POINTER(c_char_p)),
        ("memory", c_int),
    )


class CallOptions(Sized):
    _fields_ = (
        ("stream", c_void_p),
        ("on_stream", c_int),
        ("memory", c_int),
        ("request", c_void_p),
        ("timeout_ms", ctypes.c_int64),
        ("algorithm", c_char_p),
        ("scale", c_void_p),
    )


DTYPES = names("dtype_name")
OPS = names("op_name")
COLLECTIVES = names("collective_name")
