"""How a machine's devices, or a communicator's ranks, are joined."""

from __future__ import annotations

import ctypes
import os
import weakref
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_void_p
from typing import Any, NamedTuple

from allfold._errors import ArgumentError
from allfold._library import Sized, checked, function

# In the order of the enumerations of allfold_topology.h.
_PARTS = (
    "cluster", "network_switch", "host", "socket", "numa_node", "host_bridge", "pcie_switch",
    "nvswitch", "gpu", "nic", "rank",
)  # fmt: skip
_PATHS = ("none", "self", "nvlink", "nvswitch", "pix", "pxb", "phb", "node", "sys", "network")
_SHAPES = ("mesh", "ring", "other")


class Part(NamedTuple):
    kind: str
    """Such as "host", "socket", "pcie_switch", "gpu", "nic" or "rank"."""
    number: int
    """Among its kind."""
    parent: int | None
    name: str
    description: str


class Path(NamedTuple):
    kind: str
    """Such as "nvlink", "pix", "sys" or "network"."""
    links: int
    """How many NVLinks are bonded."""
    bandwidth: float
    """Bytes a second in one direction: nominal, not measured."""
    transport: str | None
    via: int | None
    """An end through which the two are better joined."""


class _Part(ctypes.Structure):
    _fields_ = (
        ("kind", c_int),
        ("number", c_int),
        ("parent", c_int),
        ("name", c_char_p),
        ("description", c_char_p),
    )


class _Path(Sized):
    _fields_ = (
        ("kind", c_int),
        ("links", c_int),
        ("bandwidth", c_double),
        ("transport", c_char_p),
        ("via", c_int),
    )


_create = checked("topology_create", c_char_p, c_void_p)
_of_comm = checked("comm_topology", c_void_p, c_void_p)
_destroy = function("topology_destroy", None, c_void_p)
_count_parts = function("topology_parts", c_int, c_void_p)
_count_ends = function("topology_ends", c_int, c_void_p)
_count_rings = function("topology_rings", c_int, c_void_p)
_part = function("topology_part", POINTER(_Part), c_void_p, c_int)
_shape = function("topology_shape", c_int, c_void_p, c_int)
_path = checked("topology_path", c_void_p, c_int, c_int, c_void_p)
_ring = function("topology_ring", POINTER(c_int), c_void_p, c_int)
_tree = function("topology_tree", POINTER(c_int), c_void_p)


def _index(number: int) -> int | None:
    return None if number < 0 else number


def _read_part(part: _Part) -> Part:
    name, description = (text.decode(errors="replace") for text in (part.name, part.description))
    return Part(_PARTS[part.kind], part.number, _index(part.parent), name, description)


class Topology:
    """A tree of parts. The first `ends` are a machine's GPUs, or a communicator's ranks."""

    ends: int
    parts: list[Part]
    rings: list[list[int]]
    """The best orders in which to pass data round all ends, best first."""
    tree: list[int | None]
    """For each end, its neighbour on the way to end 0 in a spanning tree of the best links."""

    def __init__(self, file: str | os.PathLike[str] | None = None) -> None:
        """This machine, or the one in a file of hwloc XML or of `nvidia-smi topo -m` output."""
        self._load(_create, None if file is None else os.fsencode(file))

    @classmethod
    def _of(cls, comm: int) -> Topology:
        made = cls.__new__(cls)
        made._load(_of_comm, comm)
        return made

    def _load(self, create: Any, source: object) -> None:
        self._pointer = pointer = c_void_p()
        create(source, byref(pointer))
        weakref.finalize(self, _destroy, pointer).atexit = False
        self.ends = _count_ends(pointer)
        self.parts = [_read_part(_part(pointer, i)[0]) for i in range(_count_parts(pointer))]
        self.rings = [_ring(pointer, i)[: self.ends] for i in range(_count_rings(pointer))]
        self.tree = [_index(parent) for parent in _tree(pointer)[: self.ends]]

    def path(self, source: int, destination: int) -> Path:
        """The direct path between two GPUs, NICs, NUMA nodes or ranks, by index in `parts`."""
        found = _Path()
        _path(self._pointer, source, destination, byref(found))
        transport = found.transport.decode() if found.transport else None
        return Path(_PATHS[found.kind], found.links, found.bandwidth, transport, _index(found.via))

    def shape(self, level: str = "host") -> str:
        """How the ends within each part of that kind are joined: "mesh", "ring" or "other"."""
        if level not in _PARTS:
            raise ArgumentError(f"the level is {level!r}, not one of {', '.join(_PARTS)}")
        return _SHAPES[int(_shape(self._pointer, _PARTS.index(level)))]
