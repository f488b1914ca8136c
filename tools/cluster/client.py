"""A cluster from outside: starts its keeper, runs programs on its hosts, and sends it requests."""

import dataclasses
import itertools
import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cluster.layout import FOLDER, ClusterError, Layout, Nic, UnavailableError

FIRST_PORT = 29400
Words = Sequence[str | os.PathLike[str]]


class Traffic(NamedTuple):
    sent: int
    received: int


def ask(root: str, request: str) -> str:
    """`root` is the cluster's root folder as the caller sees it: empty, inside."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect(f"{root}{FOLDER}/control")
        line.send(request.encode(errors="replace") + b"\n")
        status, _, text = line.recv(1 << 16).decode().partition(" ")
    if status == "unavailable":
        raise UnavailableError(text)
    if status != "ok":
        raise ClusterError(text or "the cluster has ended")
    return text


def _start_keeper(layout: Layout, as_user: bool) -> subprocess.Popen[str]:
    command = ["unshare", *(["--user", "--map-root-user"] if as_user else [])]
    command += ["--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command += [sys.executable, "-BSm", "cluster.keeper", json.dumps(dataclasses.asdict(layout))]
    tools = Path(__file__).resolve().parents[1]
    pipe = subprocess.PIPE
    try:
        keeper = subprocess.Popen(
            command,
            cwd=tools,
            env={"PATH": os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"},
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise UnavailableError("there is no unshare command; install util-linux") from None
    assert keeper.stdout
    first = keeper.stdout.readline()
    if first == "ready\n":
        return keeper
    reason = first + keeper.communicate()[0]
    if "Traceback" in reason:
        raise ClusterError(reason)
    raise UnavailableError(" ".join(reason.split()))


class Cluster:
    """Lasts until it is closed, or until this process ends in any way."""

    def __init__(self, layout: Layout, *requests: str) -> None:
        self.layout = layout
        self._ports = itertools.count(FIRST_PORT)
        self._keeper, self._as_user = self._start()
        self.root = f"/proc/{self._keeper.pid}/root"
        try:
            for request in requests:
                self.ask(request)
        except BaseException:
            self.close()
            raise

    def _start(self) -> tuple[subprocess.Popen[str], bool]:
        reasons = []
        for as_user in [False, True] if os.geteuid() == 0 else [True]:
            try:
                return _start_keeper(self.layout, as_user), as_user
            except UnavailableError as error:
                reasons.append(f"{'in a user namespace' if as_user else 'as root'}, {error}")
        raise UnavailableError(f"cannot make a test cluster: {'; '.join(reasons)}")

    def close(self) -> None:
        if self._keeper.returncode is None:
            self._keeper.communicate()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, request: str) -> str:
        """Such as "cut 0,1" or "rate 200Mbit rail 1". It has taken effect on return."""
        return ask(self.root, request)

    def traffic(self, scope: str = "") -> Traffic:
        """Bytes so far, summed over a scope such as "2" or "0-3 rail 1"."""
        return Traffic(*map(int, self.ask(f"counters {scope}").split()))

    def address(self, host: int, rail: int = 0) -> str:
        return Nic(host, rail).address(self.layout.versions[0])

    def command(self, host: int, words: Words, env: Mapping[str, str] | None = None) -> list[str]:
        """The command line that runs `words` on a host, with `env` added to its variables."""
        if not 0 <= host < self.layout.hosts:
            raise ClusterError(
                f"there is no host {host}; they go from 0 to {self.layout.hosts - 1}"
            )
        keeper = f"{self.root}/proc/1"
        net, uts, mount = Path(f"{self.root}{FOLDER}/host{host}").read_text().split()
        enter = ["nsenter", f"--net={keeper}/fd/{net}", f"--uts={keeper}/fd/{uts}"]
        enter += [f"--mount={keeper}/fd/{mount}", f"--pid={keeper}/ns/pid"]
        if self._as_user:
            enter += [f"--user={keeper}/ns/user", "--preserve-credentials"]
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        script = f'PATH={FOLDER}/bin:$PATH; cd "$0" && exec env "$@"'
        return [*enter, "sh", "-c", script, os.getcwd(), *variables, *map(str, words)]

    def job(self, words: Words, ranks_per_host: int = 1) -> list[list[str]]:
        """The command line of each rank of a new job, which has a port and a secret of its own."""
        size = self.layout.hosts * ranks_per_host
        job = {
            "ALLFOLD_SIZE": str(size),
            "ALLFOLD_ADDR": f"host0:{next(self._ports)}",
            "ALLFOLD_TOKEN": secrets.token_hex(16),
        }
        return [
            self.command(rank // ranks_per_host, words, job | {"ALLFOLD_RANK": str(rank)})
            for rank in range(size)
        ]

    def start(
        self, words: Words, ranks_per_host: int = 1, **options: Any
    ) -> list[subprocess.Popen[Any]]:
        """Starts a job, with Popen's options. os.killpg with a process's id signals that rank."""
        # Not sessions: the kernel schedules each as a group, and no rank could yield to another.
        return [
            subprocess.Popen(command, preexec_fn=os.setpgrp, **options)  # noqa: PLW1509
            for command in self.job(words, ranks_per_host)
        ]
