"""Delays frames without netem, which many kernels lack: they leave the switch by a tap device, and
a thread writes them back when they are due."""

import fcntl
import heapq
import itertools
import os
import select
import struct
import threading
import time
from contextlib import suppress

from cluster import kernel
from cluster.layout import Layout, Nic, UnavailableError

TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
TAP_WITH_OFFLOAD_HEADER = 0x0002 | 0x1000 | 0x4000
CHECKSUMS_AND_SEGMENTS = 0x0F  # so that one read takes up to 64 KiB of a stream
HEADER = 10
MOST_HELD = 16384  # frames; more are dropped, as by a full switch


def _open_tap(name: str) -> int:
    try:
        tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    except OSError as error:
        raise UnavailableError(f"delay needs /dev/net/tun: {error.strerror}") from None
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITH_OFFLOAD_HEADER))
    fcntl.ioctl(tap, TUNSETOFFLOAD, CHECKSUMS_AND_SEGMENTS)
    return tap


class DelayLine:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._seconds: dict[bytes, float] = {}
        self._diverted: set[Nic] = set()
        subnets = sorted({layout.subnet(nic) for nic in layout.nics})
        self._taps = [_open_tap(f"delay{n}") for n in subnets]
        options = f"up mtu {min(layout.mtu, 65521)} txqueuelen {MOST_HELD}"
        kernel.run(
            "ip -batch -", (f"link set delay{n} {options} master switch{n}" for n in subnets)
        )
        kernel.run("bridge -batch -", (f"link set dev delay{n} flood off" for n in subnets))
        threading.Thread(target=self._carry, daemon=True).start()

    def set(self, delays: dict[tuple[Nic, Nic], float]) -> None:
        self._seconds = {
            bytes.fromhex((to.mac + sender.mac).replace(":", "")): seconds
            for (sender, to), seconds in delays.items()
        }
        senders = {sender for sender, _ in delays}
        lines = [f"qdisc del dev {nic.port} ingress" for nic in self._diverted - senders]
        for nic in senders - self._diverted:
            # Frames to one NIC only: the tap would hand a broadcast back to its sender.
            lines += [
                f"qdisc add dev {nic.port} ingress",
                f"filter add dev {nic.port} ingress protocol all u32 "
                "match u16 0x0209 0xffff at -14 "
                f"action mirred egress redirect dev delay{self._layout.subnet(nic)}",
            ]
        kernel.run("tc -batch -", lines)
        self._diverted = senders

    def _carry(self) -> None:
        with suppress(PermissionError):  # ranks that spin would otherwise add to the delay
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        held: list[tuple[float, int, int, bytes]] = []
        order = itertools.count()
        while True:
            wait = max(held[0][0] - time.monotonic(), 0) if held else None
            for tap in select.select(self._taps, [], [], wait)[0]:
                frame = os.read(tap, 1 << 17)
                due = time.monotonic() + self._seconds.get(frame[HEADER : HEADER + 12], 0)
                if len(held) < MOST_HELD:
                    heapq.heappush(held, (due, next(order), tap, frame))
            while held and held[0][0] <= time.monotonic():
                _, _, tap, frame = heapq.heappop(held)
                with suppress(OSError):
                    os.write(tap, frame)
