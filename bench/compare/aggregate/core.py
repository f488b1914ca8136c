"""The row of one core: an aggregator's thread against bare echoes, on loopback."""

import random
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from statistics import median

import machine
from aggregate.result import Result
from aggregate.site import Bench
from machine import CompareError
from report import Verdict, ratio, size_name
from scenarios import KIB

LEAST = 0.7
TURN_MS = 240
SERVICE, ECHO = "allfold agg --threads 1", "echo, reading"
BUFFERS = (64 * KIB, 256 * KIB, 1024 * KIB)


@dataclass
class Server:
    """Its figures are seconds for each 10^9 bytes that it took in, and so also sent."""

    name: str
    wall: list[float] = field(default_factory=list)
    processor: list[float] = field(default_factory=list)
    client: list[float] = field(default_factory=list)  # its processor time


def _pinned(cpu: int, *words: object) -> list[str]:
    return ["taskset", "-c", str(cpu), *map(str, words)]


@contextmanager
def _serving(command: list[str]) -> Iterator[tuple[int, int]]:
    """Gives its port and its process id."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (greeting := process.stdout.readline()):
                raise CompareError(f"{' '.join(command)} did not start")
            yield int(greeting.rpartition(":")[2]), process.pid
        finally:
            process.kill()


def _measure(bench: Bench, cpus: list[int]) -> list[Server]:
    programs = bench.build / "bin"
    commands: dict[str, list[object]] = {
        SERVICE: [programs / "allfold", "agg", "--listen", "127.0.0.1:0", "--threads", 1],
        **{f"{ECHO} {size_name(size)}": [programs / "bench_echo", size] for size in BUFFERS},
        "splice, which sees no byte": [programs / "bench_echo", "splice"],
    }
    servers, order = [Server(name) for name in commands], random.Random(0)
    with ExitStack() as stack:
        places = {
            n: stack.enter_context(_serving(_pinned(cpus[0], *c))) for n, c in commands.items()
        }
        for _ in range(2 * bench.rounds + 1):
            for server in order.sample(servers, len(servers)):
                kind = "service" if server.name == SERVICE else "echo"
                words = [kind, *places[server.name], bench.base.hosts, TURN_MS]
                load = _pinned(cpus[-1], programs / "bench_load", *words)
                moved, *seconds = map(float, machine.output(server.name, load).split())
                lists = (server.wall, server.processor, server.client)
                for figures, taken in zip(lists, seconds, strict=True):
                    figures.append(taken / moved * 1e9)
    return servers


def core(bench: Bench) -> Result:
    title = f"One core on loopback, {bench.base.hosts} connections"
    cpus = machine.processors()[:2]
    servers = _measure(bench, cpus)
    cells = [["", "GB/s each way", "GB a processor second", "server busy", "client busy"]]
    for server in servers:
        wall, processor = median(server.wall), median(server.processor)
        busy = [f"{used / wall:.0%}" for used in (processor, median(server.client))]
        cells.append([server.name, f"{1 / wall:.2f}", f"{1 / processor:.2f}", *busy])
    echoes = [server for server in servers if server.name.startswith(ECHO)]
    speeds = {
        "rate": ratio(servers[0].wall, [echo.wall for echo in echoes]),
        "bytes a processor second": ratio(servers[0].processor, [e.processor for e in echoes]),
    }
    verdicts = []
    for name, speed in speeds.items():
        passed = speed >= LEAST if len(cpus) == 2 else None
        verdicts.append(
            Verdict(title, f"{LEAST:.0%} of the best echo's {name}", f"{speed:.1%}", passed)
        )
    return Result(title, cells, servers, verdicts)
