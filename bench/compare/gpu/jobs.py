"""The contenders on a shared GPU. A turn yields the seconds of one f32 sum at each size."""

import json
import math
import os
import select
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from machine import CompareError

TURN_SECONDS = 0.15
FEWEST_CALLS = 2
# A peer's values grow with every call, and must stay within an f32.
MOST_DOUBLINGS = 100


@dataclass(frozen=True)
class Setting:
    ranks: int
    sizes: list[int]
    memory: str  # cuda or host
    folder: Path


def _environment() -> dict[str, str]:
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return {**os.environ, "CUDA_VISIBLE_DEVICES": first_gpu}


class Allfold:
    is_peer = False

    def __init__(self, setting: Setting, command: Path, buffers: str | None) -> None:
        self.name = f"allfold, {buffers}" if buffers else "allfold"
        self.version = ""
        self._command = [str(command), "bench", "--json", "-n", str(setting.ranks)]
        self._command += ["--memory", setting.memory, "--sizes", ",".join(map(str, setting.sizes))]
        self._command += ["--buffers", buffers] if buffers else []

    def await_start(self, deadline: float) -> None:
        """Each turn is a job of its own."""

    def turn(self, deadline: float) -> list[float]:
        try:
            done = subprocess.run(
                self._command,
                env=_environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=max(deadline - time.monotonic(), 0),
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise CompareError("gave no answer in time") from error
        if done.returncode != 0:
            raise CompareError(f"ended with status {done.returncode}\n{done.stderr[-600:]}")
        report = json.loads(done.stdout)
        self.version = report["version"]
        return [row["time_us"] / 1e6 for row in report["results"]]

    def close(self) -> None:
        """Nothing outlives a turn."""


class Peer:
    is_peer = True

    def __init__(self, setting: Setting, name: str) -> None:
        self.name = name
        self.version = ""
        self._setting = setting
        self._log = setting.folder / f"{name}-{setting.ranks}.log"
        self._paces: dict[int, float] = {}
        self._ranks = [self._start(rank) for rank in range(setting.ranks)]

    def _start(self, rank: int) -> tuple["subprocess.Popen[bytes]", int]:
        device = "cuda" if self._setting.memory == "cuda" else "cpu"
        answers, theirs = os.pipe()
        store = self._log.with_suffix(".store")
        words = [self.name.lower(), device, store, rank, self._setting.ranks, theirs]
        # NCCL refuses two ranks on a GPU unless it takes them for different hosts.
        settings = {
            "NCCL_HOSTID": f"host-{rank}",
            "NCCL_SOCKET_IFNAME": "lo",
            "NCCL_IB_DISABLE": "1",
            "NCCL_RAS_ENABLE": "0",
            "NCCL_DEBUG": "WARN",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        with self._log.open("a") as log:
            process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("rank.py"), *map(str, words)],
                env=_environment() | settings,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs],
            )
        os.close(theirs)
        return process, answers

    def _failure(self, what: str) -> CompareError:
        return CompareError(f"{what}\n{self._log.read_text(errors='replace')[-600:]}")

    def _answers(self, deadline: float) -> list[str]:
        lines = {answers: b"" for _, answers in self._ranks}
        while silent := [source for source, line in lines.items() if not line.endswith(b"\n")]:
            ready = select.select(silent, [], [], max(deadline - time.monotonic(), 0))[0]
            if not ready:
                raise self._failure("gave no answer in time")
            part = os.read(ready[0], 4096)
            if not part:
                time.sleep(0.2)  # its traceback follows the closing of the pipe
                raise self._failure("lost a rank")
            lines[ready[0]] += part
        return [line.decode().strip() for line in lines.values()]

    def await_start(self, deadline: float) -> None:
        self.version = self._answers(deadline)[0]

    def _time(self, size: int, deadline: float) -> float:
        most = int(MOST_DOUBLINGS / math.log2(self._setting.ranks))
        calls = min(max(int(TURN_SECONDS / self._paces.get(size, math.inf)), FEWEST_CALLS), most)
        try:
            for process, _ in self._ranks:
                assert process.stdin
                process.stdin.write(f"{size} {calls}\n".encode())
        except OSError as error:
            raise self._failure("lost a rank") from error
        answers = [line.split() for line in self._answers(deadline)]
        if wrong := sum(int(count) for _, count in answers):
            raise CompareError(f"gave {wrong} wrong elements at {size} bytes")
        self._paces[size] = max(float(seconds) for seconds, _ in answers)
        return self._paces[size]

    def turn(self, deadline: float) -> list[float]:
        for size in self._setting.sizes:
            if size not in self._paces and size < 16 << 20:
                self._time(size, deadline)  # finds how many calls fill a turn
        return [self._time(size, deadline) for size in self._setting.sizes]

    def close(self) -> None:
        for process, answers in self._ranks:
            process.kill()
            os.close(answers)
        for process, _ in self._ranks:
            process.communicate()
        self._ranks = []
