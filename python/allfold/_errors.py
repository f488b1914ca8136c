"""One exception for each status of the library."""

from typing import ClassVar


class Error(Exception):
    """A failure of allfold. `status` is the C library's name for it, such as "PEER_LOST"."""

    status: ClassVar[str] = "UNKNOWN"


class ArgumentError(Error, ValueError):
    """A bad argument or setting."""

    status = "ARGUMENT"


class UnsupportedError(Error):
    """A valid request that this build or machine cannot serve."""

    status = "UNSUPPORTED"


class MismatchError(Error):
    """Ranks made different calls, or have incompatible settings."""

    status = "MISMATCH"


class TimedOutError(Error, TimeoutError):
    """A rank is stopped, or never made the call."""

    status = "TIMEOUT"


class PeerLostError(Error):
    """A rank died or left."""

    status = "PEER_LOST"


class NoQuorumError(Error):
    """Too few ranks are left to go on."""

    status = "NO_QUORUM"


class AbortedError(Error):
    """A rank aborted the communicator, or was interrupted while it waited."""

    status = "ABORTED"


class NoMemoryError(Error, MemoryError):
    """Host or device memory ran out."""

    status = "NO_MEMORY"


class OperatingSystemError(Error, OSError):
    """The operating system refused something."""

    status = "SYSTEM"


class CudaError(Error):
    """The CUDA driver refused something."""

    status = "CUDA"


class DeniedError(Error):
    """The job's secret is wrong."""

    status = "DENIED"


BY_STATUS = {kind.status: kind for kind in Error.__subclasses__()}
for _kind in (Error, *BY_STATUS.values()):
    _kind.__module__ = "allfold"
