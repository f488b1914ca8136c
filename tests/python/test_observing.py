"""The record of recent calls, and the counters."""

import itertools
import json
import os
import re
import signal
import time
from pathlib import Path

from ranks import allfold, in_children, np

import harness


def sample(version):
    return Path(__file__).with_name(f"trace_version_{version}.json")


def job(size, body, **settings):
    meeting = allfold.unique_id()

    def run(rank):
        body(allfold.Comm(rank, size, unique_id=meeting, timeout="60s", **settings))

    return in_children(size, run)


def calls_of(trace):
    return [event for event in trace["traceEvents"] if event["ph"] == "X"]


def states_of(trace):
    return [call["args"]["state"] for call in calls_of(trace)]


def fields(value, path=()):
    """Where each value lies, with its type. Events are told apart by phase and name."""
    if isinstance(value, list):
        return set().union(*(fields(each, (*path, each["ph"], each["name"])) for each in value))
    if isinstance(value, dict):
        return set().union(*(fields(each, (*path, key)) for key, each in value.items()))
    return {(*path, type(value))}


class Record(harness.Case):
    def read(self, file):
        trace = json.loads(file.read_text(encoding="utf-8"))
        for earlier, later in itertools.pairwise(calls_of(trace)):
            self.assertGreaterEqual(earlier["dur"], 0)
            self.assertLessEqual(earlier["ts"] + earlier["dur"], later["ts"])
            self.assertEqual(earlier["args"]["sequence"] + 1, later["args"]["sequence"])
        return trace

    def test_every_version_of_the_format_has_a_stored_sample(self):
        file = self.folder() / "t.json"
        with allfold.Comm() as comm:
            comm.write_trace(file)
        for version in range(1, self.read(file)["otherData"]["version"] + 1):
            kept = self.read(sample(version))
            about = kept["otherData"]
            self.assertEqual((about["format"], about["version"]), ("allfold-trace", version))
            self.assertTrue(calls_of(kept))

    def test_a_rank_that_exits_at_once_has_its_trace_in_the_format_of_version_1(self):
        folder, notes, began = self.folder(), self.folder(), time.time()

        def is_waiting(comm):
            comm.write_trace(notes / "now")
            return calls_of(self.read(notes / "now"))[-1]["args"].get("waiting_for") == 1

        def body(comm):
            comm.allreduce(np.ones(3, "int32"), op="max")
            comm.broadcast(np.ones(1 << 17, "float32"), root=1)
            self.assertRaises(allfold.ArgumentError, comm.allreduce, np.ones(1), op="band")
            comm.barrier()
            if comm.rank == 1:
                self.eventually((notes / "waits").exists, "rank 0 waited")
                os.kill(os.getpid(), signal.SIGKILL)
            request = allfold.start(comm.allreduce, np.ones(2))
            self.eventually(lambda: is_waiting(comm), "the call waited")
            (notes / "waits").touch()
            self.assertRaises(allfold.PeerLostError, request.wait)
            os._exit(0)

        self.assertEqual(job(2, body, trace_file=f"{folder}/%r.json"), [0, -signal.SIGKILL])
        self.assertEqual(os.listdir(folder), ["0.json"])
        trace, kept = self.read(folder / "0.json"), self.read(sample(1))
        self.assertLessEqual(fields(kept), fields(trace))
        for call, old in zip(calls_of(trace), calls_of(kept), strict=True):
            for key in old["args"].keys() - {"start", "end"}:
                self.assertEqual(call["args"][key], old["args"][key])
            self.assertTrue(began < call["ts"] / 1e6 < time.time())
        self.assertEqual(states_of(trace), ["done", "done", "refused", "done", "unfinished"])
        small, large, *_, last = (call["args"] for call in calls_of(trace))
        self.assertEqual((small["count"], small["type"], small["operation"]), (3, "i32", "max"))
        self.assertEqual((large["root"], large["start"], large["end"]), (1, "measured", "measured"))
        self.assertEqual((small["start"], last["waiting_for"]), ("estimated", 1))
        about = trace["otherData"]
        self.assertEqual((about["version"], about["rank"], about["size"]), (1, 0, 2))
        self.assertEqual(about["failure"]["status"], "PEER_LOST")
        self.assertIn("rank 1", about["failure"]["message"])

    def test_ranks_and_communicators_that_share_a_name_keep_their_own_files(self):
        folder = self.folder()
        (folder / "t.json").write_text("older")

        def body(comm):
            both = (comm.dup(), comm)
            (folder / f"{comm.rank}.ready").touch()
            self.eventually(lambda: len(list(folder.glob("*.ready"))) == 2, "both were ready")
            for each in both:
                each.abort()
                each.abort()

        self.assertEqual(job(2, body, trace_file=f"{folder}/t.json"), [0, 0])
        self.assertEqual((folder / "t.json").read_text(), "older")
        traces = [self.read(file) for file in folder.glob("t.*.json")]
        self.assertEqual(sorted(trace["otherData"]["rank"] for trace in traces), [0, 0, 1, 1])
        events = [event for trace in traces for event in trace["traceEvents"]]
        self.assertEqual([len({event[key] for event in events}) for key in ("pid", "tid")], [2, 4])

    def test_it_is_bounded_and_stays_as_it_was_at_the_failure(self):
        file = self.folder() / "t.json"
        with allfold.Comm() as comm:
            for _ in range(5000):
                comm.barrier()
            comm.write_trace(file)
            self.assertIsNone(self.read(file)["otherData"]["failure"])
            comm.abort()
            self.assertRaises(allfold.AbortedError, comm.barrier)
            comm.write_trace(file)
        trace = self.read(file)
        self.assertEqual(states_of(trace), ["done"] * 1024)
        self.assertEqual(calls_of(trace)[-1]["args"]["sequence"], 5000)
        self.assertEqual(trace["otherData"]["failure"]["status"], "ABORTED")

    def test_requests_are_unfinished_until_they_end(self):
        folder = self.folder()

        def body(comm):
            if comm.rank == 1:
                self.eventually((folder / "early").exists, "rank 0 wrote its trace")
            requests = [allfold.start(comm.allreduce, np.ones(2)) for _ in range(3)]
            if comm.rank == 0:
                comm.write_trace(folder / "early")
            for request in requests:
                request.wait()
            comm.write_trace(folder / "late%R")
            comm.close()

        self.assertEqual(job(2, body), [0, 0])
        self.assertEqual(states_of(self.read(folder / "early")), ["unfinished"] * 3)
        self.assertEqual(states_of(self.read(folder / "late0")), ["done"] * 3)

    def test_a_file_that_cannot_be_written_is_a_warning_or_on_demand_an_error(self):
        folder = self.folder()
        with allfold.Comm(trace_file=folder / "no/t", log_file=folder / "log") as comm:
            self.assertRaisesRegex(allfold.OperatingSystemError, "No such file", comm.write_trace)
            for name, cause in ((folder, "not a regular"), ("x" * 999, "long"), ("a\0", "null")):
                self.assertRaisesRegex(allfold.ArgumentError, cause, comm.write_trace, name)
            comm.abort()
            self.assertIsInstance(comm.status(), allfold.AbortedError)
        self.assertRegex((folder / "log").read_text(), "warning: ALLFOLD_TRACE_FILE: .*No such")

    def test_without_the_setting_nothing_is_written(self):
        folder = self.folder()

        def body(comm):
            os.chdir(folder)
            comm.abort()
            self.assertRaisesRegex(allfold.ArgumentError, "ALLFOLD_TRACE_FILE", comm.write_trace)

        self.assertEqual(job(1, body), [0])
        self.assertEqual(os.listdir(folder), [])


def counts():
    """Those that are not 0, by the middle of their names and their labels."""
    return {
        (
            each.name.removeprefix("allfold_").removesuffix("_total"),
            *each.labels.values(),
        ): each.value
        for each in allfold.counters()
        if each.value
    }


class Counters(harness.Case):
    def test_calls_count_with_their_larger_buffer(self):
        def body(comm):
            x, first = np.ones(3, "int32"), comm.rank == 0
            for _ in range(2):
                comm.allreduce(x)
            self.assertRaises(allfold.ArgumentError, comm.allreduce, np.ones(1), op="band")
            comm.gather(x, root=0)
            comm.reduce_scatter(x, counts=[1, 2])
            comm.gather(x[: 1 + comm.rank], root=0, counts=[1, 2])
            comm.send(x, 1) if first else comm.recv(x, 0)
            comm.close()
            sizes = {"allreduce": 24, "gather": 24 if first else 12, "reduce_scatterv": 12}
            sizes |= {"gatherv": 12 if first else 8, "send" if first else "recv": 12}
            wanted = {("calls", name): 1 + (name == "allreduce") for name in sizes}
            self.assertEqual(counts(), wanted | {("call_bytes", k): v for k, v in sizes.items()})

        self.assertEqual(job(2, body), [0, 0])

    def test_bytes_over_the_network_and_failures_count(self):
        def body(comm):
            x = np.ones(1_000_001, "uint8")
            comm.send(x, 1) if comm.rank == 0 else comm.recv(x, 0)
            way = "network_received_bytes" if comm.rank else "network_sent_bytes"
            self.assertTrue(x.size <= counts()[(way,)] < x.size + 1000, counts())
            if comm.rank == 1:
                comm.abort()
            self.eventually(comm.status, "it failed")
            comm.abort()
            self.assertEqual(counts()[("failures",)], 1)

        self.assertEqual(job(2, body, transports="tcp"), [0, 0])

    def test_the_text_is_the_table_in_the_exposition_format_and_the_manual_has_it(self):
        manual, lines = (harness.SOURCE / "docs/observing.md").read_text(), []
        for name, family in itertools.groupby(allfold.counters(), lambda each: each.name):
            first, *_ = values = list(family)
            self.assertRegex(name, r"^allfold_[a-z_]+_total$")
            self.assertIsNone(re.search(r"[\\\n]", first.help))
            self.assertIn(f"| `{name}` |", manual)
            lines += [f"# HELP {name} {first.help}\n", f"# TYPE {name} {first.kind}\n"]
            for each in values:
                labels = ",".join(f'{key}="{value}"' for key, value in each.labels.items())
                lines.append(f"{name}{labels and '{' + labels + '}'} {each.value}\n")
        self.assertEqual(allfold.counters_text(), "".join(lines))
        self.assertEqual(len(set(lines)), len(lines))


if __name__ == "__main__":
    harness.main()
