"""Collective communications on NumPy, PyTorch, CuPy and JAX arrays, in host and CUDA memory."""

from allfold import paths
from allfold._calls import Op, Options
from allfold._comm import Choice, Comm, unique_id
from allfold._devices import Device, devices
from allfold._errors import (
    AbortedError,
    ArgumentError,
    CudaError,
    DeniedError,
    Error,
    MismatchError,
    NoMemoryError,
    NoQuorumError,
    OperatingSystemError,
    PeerLostError,
    TimedOutError,
    UnsupportedError,
)
from allfold._library import version as _version
from allfold._memory import Array, Registration, empty, empty_like, register
from allfold._requests import Request, group, start
from allfold._topology import Part, Path, Topology

__version__ = _version()
__all__ = [
    "AbortedError",
    "ArgumentError",
    "Array",
    "Choice",
    "Comm",
    "CudaError",
    "DeniedError",
    "Device",
    "Error",
    "MismatchError",
    "NoMemoryError",
    "NoQuorumError",
    "Op",
    "OperatingSystemError",
    "Options",
    "Part",
    "Path",
    "PeerLostError",
    "Registration",
    "Request",
    "TimedOutError",
    "Topology",
    "UnsupportedError",
    "devices",
    "empty",
    "empty_like",
    "group",
    "paths",
    "register",
    "start",
    "unique_id",
]
