"""The GPUs that this process can use."""

from ctypes import byref, c_char, c_int, c_size_t, c_void_p
from typing import NamedTuple

from allfold._library import Sized, checked, function


class Device(NamedTuple):
    name: str
    uuid: str
    bus_id: str
    memory: int
    capability: tuple[int, int]


class _Device(Sized):
    _fields_ = (
        ("name", c_char * 128),
        ("uuid", c_char * 48),
        ("bus_id", c_char * 16),
        ("memory", c_size_t),
        ("major", c_int),
        ("minor", c_int),
    )


_count = function("device_count", c_int)
_describe = checked("device_describe", c_int, c_void_p)


def _device(index: int) -> Device:
    found = _Device()
    _describe(index, byref(found))
    name, uuid, bus_id = (text.decode() for text in (found.name, found.uuid, found.bus_id))
    return Device(name, uuid, bus_id, found.memory, (found.major, found.minor))


def devices() -> list[Device]:
    """In CUDA's order; none without a driver, or in a build without kernels. It starts CUDA."""
    return [_device(index) for index in range(_count())]
