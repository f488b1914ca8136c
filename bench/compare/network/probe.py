"""One of two hosts that measure a test cluster for the simulator, with plain sockets.

They bounce one byte, and then a byte on each of many connections at once. Host 0 prints the
microseconds that one takes one way, and those that each further one adds."""

import os
import socket
import time
from statistics import median

PORT = 7001
BURST = 32
BOUNCES = 31
ATTEMPTS = 3000


def _dial() -> socket.socket:
    for _ in range(ATTEMPTS):
        try:
            return socket.create_connection(("host0", PORT))
        except ConnectionRefusedError:
            time.sleep(0.01)
    raise SystemExit("host0 does not listen")


def _connect(leads: bool) -> list[socket.socket]:
    if leads:
        with socket.create_server(("", PORT), backlog=BURST) as listener:
            lines = [listener.accept()[0] for _ in range(BURST)]
    else:
        lines = [_dial() for _ in range(BURST)]
    for line in lines:
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return lines


def _bounce(lines: list[socket.socket], leads: bool) -> float:
    start = time.perf_counter()
    for sends in (leads, not leads):
        for line in lines:
            if not (line.send(b".") if sends else line.recv(1)):
                raise SystemExit("the other host has gone")
    return (time.perf_counter() - start) / 2 * 1e6


def main() -> None:
    leads = os.environ["ALLFOLD_RANK"] == "0"
    lines = _connect(leads)
    one, many = (median(_bounce(lines[:n], leads) for _ in range(BOUNCES)) for n in (1, BURST))
    if leads:
        print(one, max(many - one, 0) / (BURST - 1))


if __name__ == "__main__":
    main()
