"""A test cluster with an aggregation service on its last hosts, and the jobs that use it."""

import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import machine
from contenders import Contender, Variant
from job import Job
from machine import CompareError
from network.jobs import MTU, TOOLS, Entrants, Entry, Setting, make_entry

sys.path.append(str(TOOLS))

from cluster import Cluster, Layout
from cluster.client import Traffic

PORT = 29500
ADOPTION_SECONDS = 20


@dataclass(frozen=True)
class Service:
    """So many aggregators, each with a link as fast as those of so many hosts."""

    aggregators: int
    links: int
    is_tree: bool = False  # the first is the others' parent; otherwise each is a tree


def _span(hosts: range) -> str:
    return f"{hosts[0]}-{hosts[-1]}"


class Site:
    """`folder` holds the program of allfold's ranks. Closing it ends all that runs on it."""

    def __init__(self, build: Path, folder: Path, setting: Setting, service: Service) -> None:
        self.setting = setting
        self.members = range(setting.hosts)
        self.servers = range(setting.hosts, setting.hosts + service.aggregators)
        self._command, self._program = build / "bin/allfold", folder / "allfold"
        self._secret = {"ALLFOLD_AGG_TOKEN": secrets.token_hex(16)}
        self._tree_secret = secrets.token_hex(16)
        self._roots = self.servers[:1] if service.is_tree else self.servers
        self._ports = count(PORT + 1)
        self._processes: list[subprocess.Popen[str]] = []
        requests = [f"rate {setting.mbit}Mbit {_span(self.members)}"]
        requests += [f"rate {setting.mbit * service.links}Mbit {_span(self.servers)}"]
        requests += [f"delay {setting.delay_ms}ms"] * (setting.delay_ms > 0)
        layout = Layout(self.servers.stop, mtu=MTU, congestion=setting.congestion)
        self.cluster = Cluster(layout, *requests)
        try:
            self._pids = [self._serve(host, service.is_tree) for host in self.servers]
            if service.is_tree:
                self._await_children()
        except BaseException:
            self.close()
            raise

    def _addresses(self, hosts: range) -> str:
        return ",".join(f"{self.cluster.address(host)}:{PORT}" for host in hosts)

    def _serve(self, host: int, is_tree: bool) -> int:
        """Gives the aggregator's process id within the cluster."""
        words = [str(self._command), "agg", "--listen", self._addresses(range(host, host + 1))]
        if host not in self._roots:
            words += ["--parent", self._addresses(self._roots)]
        env = dict(self._secret)
        if is_tree:
            env["ALLFOLD_AGG_FAN_IN"] = str(len(self.members) // (len(self.servers) - 1))
            env["ALLFOLD_AGG_TREE_TOKEN"] = self._tree_secret
        command = self.cluster.command(host, [*words, "--json"], env)
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self._processes.append(process)
        assert process.stdout
        greeting = ""
        for line in process.stdout:
            greeting += line
            if line.rstrip().endswith("}"):
                return int(json.loads(greeting)["pid"])
        raise CompareError("an aggregator did not start")

    def _await_children(self) -> None:
        deadline = time.monotonic() + ADOPTION_SECONDS
        while len(self.status()[0]["children"]) < len(self.servers) - 1:
            if time.monotonic() > deadline:
                raise CompareError("the aggregators did not form a tree")
            time.sleep(0.05)

    def status(self) -> list[dict[str, Any]]:
        words = [str(self._command), "status", "--agg", self._addresses(self.servers)]
        command = self.cluster.command(self.servers[0], [*words, "--timeout", "20s", "--json"])
        found = machine.output("allfold status", command, self._secret)
        return list(json.loads(found)["aggregators"])

    def check_carried(self, size: int, operations: int = 1) -> None:
        """The service must have had `size` bytes of each host, and every aggregator a part."""
        totals = [aggregator["total"] for aggregator in self.status()]
        received = sum(total["received_bytes"] for total in totals[len(self._roots) :] or totals)
        least = min(total["operations"] for total in totals)
        due = size * len(self.members)
        for had, wanted, what in ((received, due, "bytes"), (least, operations, "operations")):
            if had < wanted:
                raise CompareError(
                    f"calls went without the service: it had {had} of {wanted} {what}"
                )

    def traffic(self, hosts: range) -> Traffic:
        return self.cluster.traffic(_span(hosts))

    def peak_memory(self) -> int:
        """Resident bytes of the first aggregator."""
        status = Path(f"{self.cluster.root}/proc/{self._pids[0]}/status")
        return machine.sum_of_field(status, "VmHWM")

    def kill(self) -> float:
        """Kills the first aggregator, and gives a time that is just before that."""
        process = os.open(f"{self.cluster.root}/proc/{self._pids[0]}", os.O_DIRECTORY)
        try:
            now = time.monotonic()
            signal.pidfd_send_signal(process, signal.SIGKILL)
        finally:
            os.close(process)
        return now

    def entry(
        self, name: str, env: dict[str, str], hosts: range | None = None, per_host: int = 0
    ) -> Entry:
        """A job with the service's address and secret, by default on all other hosts."""
        hosts = hosts or self.members
        setting = replace(self.setting, hosts=len(hosts))
        setting = replace(setting, per_host=per_host or setting.per_host)
        starts = []
        for rank in range(setting.ranks):
            host, own = hosts[rank // setting.per_host], {"ALLFOLD_RANK": str(rank)}
            starts.append(shlex.join(self.cluster.command(host, [self._program], own)))
        script = "".join(f'{start} "$@" & all="$all $!"\n' for start in starts)
        script += "for rank in $all; do wait $rank || exit; done"
        env = env | self._secret | {"ALLFOLD_AGG": self._addresses(self._roots)}
        env["ALLFOLD_SIZE"] = str(setting.ranks)
        env["ALLFOLD_ADDR"] = f"host{hosts[0]}:{next(self._ports)}"
        env["ALLFOLD_TOKEN"] = secrets.token_hex(16)
        return make_entry(name, "allfold", setting, ["sh", "-c", script, "ranks"], env)

    def close(self) -> None:
        self.cluster.close()
        for process in self._processes:
            process.communicate()


def _unhurried(contender: Contender) -> Contender:
    """Its calls follow one another, and do not wait for an agreed instant."""
    return replace(contender, environment=contender.environment | {"COMPARE_NOTICE_US": "0"})


@contextmanager
def running(entries: Sequence[Entry]) -> Iterator[list[Job]]:
    cpus = machine.processors()
    with ExitStack() as stack:
        jobs = []
        for entry in entries:
            job = Job(_unhurried(entry.contender), entry.setting.ranks, cpus, entry.size)
            jobs.append(stack.enter_context(closing(job)))
            job.gather()
            job.start_library()
        yield jobs


@dataclass(frozen=True)
class Bench:
    """What every row is given."""

    build: Path
    folder: Path
    base: Setting
    rounds: int
    entrants: Entrants
    variants: list[Variant]

    def site(self, setting: Setting, service: Service) -> closing[Site]:
        return closing(Site(self.build, self.folder, setting, service))
