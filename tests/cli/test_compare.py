"""./dev compare: its arithmetic, and a run without peers."""

import importlib.util
import json
import os
import sys
from xml.etree import ElementTree

import harness

COMPARE = harness.SOURCE / "bench/compare"
sys.path.insert(0, str(COMPARE))
import report  # noqa: E402
from contenders import Contender  # noqa: E402
from gpu import command as gpu  # noqa: E402
from host import chart, floors  # noqa: E402
from machine import CompareError  # noqa: E402
from measure import Figures  # noqa: E402
from scenarios import (  # noqa: E402
    BARE_WAYS,
    COLLECTIVES,
    ORDINARY,
    REPRODUCIBLE,
    SCENARIOS,
    SHARED,
    SIZES,
)


def figures(name, role, times):
    return Figures(Contender(name, role, []), dict(zip(SIZES, times, strict=False)))


class Arithmetic(harness.Case):
    def summary(self, *peers, collective="allreduce"):
        ours = [figures(name, "allfold", [[1]] * len(peers[0])) for name in (ORDINARY, SHARED)]
        theirs = [figures("mpi", "peer", [[time] for time in times]) for times in peers]
        return report.summarise(SCENARIOS["2"], collective, SIZES[: len(peers[0])], theirs + ours)

    def passed(self, *peers, **keywords):
        return [verdict.passed for verdict in self.summary(*peers, **keywords).verdicts]

    def test_the_peer_is_the_fastest_at_each_size(self):
        summary = self.summary([2, 9, 2, 9, 2, 9], [9, 8, 9, 8, 9, 8])
        self.assertEqual(summary.rows[-1].ratio, [2, 8, 2, 8, 2, 8])
        self.assertIn("mean 4.00x", summary.verdicts[0].measured)

    def test_each_target_is_judged_on_its_own_sizes(self):
        self.assertEqual(self.passed([1, 1, 4, 4, 4, 4]), [True, True, True])
        self.assertEqual(self.passed([0.9, 9, 4, 4, 4, 4]), [False, True, True])
        self.assertEqual(self.passed([9, 9, 2, 2, 2, 2]), [True, False, True])
        self.assertEqual(self.passed([1, 1, 3.9, 3.9, 3.9, 3.9]), [False, True, True])
        self.assertEqual(self.passed([9, 9, 9]), [None, None, None])

    def test_collectives_that_copy_and_those_that_reduce_have_their_own_targets(self):
        self.assertEqual(self.passed([1.4] * 5, collective="gather"), [True])
        self.assertEqual(self.passed([1.4] * 5, collective="reduce"), [False])
        self.assertEqual(self.passed([0.89, 9, 9, 9, 9], collective="gather"), [False])

    def test_reproducible_mode_is_held_to_the_default(self):
        for time, passed in [(1.04, True), (1.06, False)]:
            ours = [figures(ORDINARY, "allfold", [[1]] * 5)]
            ours.append(figures(REPRODUCIBLE, "allfold", [[time]] * 5))
            summary = report.summarise(SCENARIOS["2"], "reduce", SIZES[:5], ours)
            self.assertEqual(summary.verdicts[-1].passed, passed)

    def test_a_change_of_speed_within_a_round_does_not_skew_the_ratio(self):
        peer = figures("mpi", "peer", [[2, 2, 10, 10, 10]])
        ours = [figures(name, "allfold", [[1, 1, 1, 5, 5]]) for name in (ORDINARY, SHARED)]
        summary = report.summarise(SCENARIOS["2"], "allreduce", [8], [peer, *ours])
        self.assertEqual(summary.rows[1].ratio, [2])

    def beside_floors(self, ours, *bare):
        rows = [figures(name, "allfold", [[t / 1e9] for t in ours]) for name in (ORDINARY, SHARED)]
        for name, times in zip(BARE_WAYS, bare, strict=False):
            rows.append(figures(name, "floor", [[t / 1e9] for t in times]))
        return report.summarise(SCENARIOS["8"], "allreduce", SIZES[: len(ours)], rows)

    def test_rows_are_ranked_against_the_fastest_floor_at_each_size(self):
        summary = self.beside_floors([100, 100, 100], [80, 20, 99], [90, 70, 50])
        found = [one for one in floors.distances([summary]) if one.contender == ORDINARY]
        self.assertEqual(
            [(one.bytes, one.floor, round(one.above_floor_ns)) for one in found],
            [(SIZES[1], BARE_WAYS[0], 80), (SIZES[2], BARE_WAYS[1], 50), (8, BARE_WAYS[0], 20)],
        )

    def test_the_floor_is_judged_at_8_bytes_and_at_each_large_size(self):
        for bare, passed in [
            ([150, 1, 1, 181, 181, 181], [True, True]),
            ([149, 1, 1, 300, 300, 179], [False, False]),
            ([150, 1, 1, 181], [None, True]),
        ]:
            summary = self.beside_floors([200] * len(bare), bare)
            self.assertEqual([verdict.passed for verdict in summary.verdicts[-2:]], passed)

    def test_only_the_rows_behind_a_peer_are_listed_as_lost(self):
        text = floors.markdown_losses([self.summary([2, 0.5, 1])])
        self.assertEqual((text.count("1 KiB"), text.count("x |")), (2, 2))


class Runs(harness.Case):
    def compare(self, *options, **keywords):
        if harness.SANITIZE or len(os.sched_getaffinity(0)) < 2:
            self.skipTest("it needs 2 processors and a build without sanitizers")
        places = ["--build", harness.BUILD, "--cache", self.folder()]
        quick = ["--peers", "none", "--sizes", "8, 64k", "--rounds", "2", "--turn-ms", "1"]
        main = COMPARE / "main.py"
        return self.execute(sys.executable, "-B", main, *places, *quick, *options, **keywords)

    def test_every_contender_is_measured(self):
        variant = "shared ALLFOLD_ALGO=allreduce=ring"
        done = self.compare("--scenarios", "2,Memory", "--variant", variant, "--json")
        scenarios = json.loads(done.stdout)["scenarios"]
        timed, memory = scenarios["2"], scenarios.pop("memory")
        self.assertEqual(tuple(s["collective"] for s in scenarios.values()), COLLECTIVES)
        self.assertTrue(all(row["time_us"] for s in scenarios.values() for row in s["rows"]))
        names = [ORDINARY, SHARED, f"allfold, {variant}", REPRODUCIBLE, *BARE_WAYS]
        self.assertEqual([row["name"] for row in timed["rows"]], names)
        for row in timed["rows"]:
            self.assertEqual([len(rounds) for rounds in row["rounds_us"]], [2, 2])
        self.assertEqual([len(row["growth_mib"]) for row in memory["rows"]], [2, 2, 2])

    def test_a_peer_that_does_not_run_is_skipped_with_the_reason(self):
        cache = self.folder()
        (cache / "intel/bin").mkdir(parents=True)
        (cache / "intel/.installed").touch()
        (cache / "intel/bin/mpiexec.hydra").write_text("#!/bin/sh\necho broken >&2; exit 1\n")
        (cache / "intel/bin/mpiexec.hydra").chmod(0o755)
        chosen = ["--scenarios", "2", "--collectives", "allreduce", "--sizes", "8,1K"]
        done = self.compare(*chosen, "--peers", "Intel", "--cache", cache)
        self.assertRegex(done.stdout, "Skipped Intel MPI and oneCCL: .*(broken|x86-64)")
        self.assertIn("Distance from the floor", done.stdout)

    def test_a_wrong_result_fails_the_comparison(self):
        variant = f"LD_PRELOAD='{harness.spoiled()['LD_PRELOAD']}'"
        chosen = ["--scenarios", "tcp", "--collectives", "All-Reduce, gather,scan"]
        done = self.compare(*chosen, "--variant", variant, "--json", status=1)
        spoilt = [summary["rows"][-1] for summary in json.loads(done.stdout)["scenarios"].values()]
        for row in spoilt[:2]:
            self.assertIn("gave 1 wrong elements at 65536 bytes", row["error"])
        self.assertEqual(len(spoilt[2]["time_us"]), 2)


class Chart(harness.Case):
    def stored(self, scenario, processor="Xeon(R)"):
        times = {ORDINARY: [1, 8], "MPI 4.1": [2, 8], "MPI 4.1, tuned": [8, 4], "Other 1": [4, 4]}
        rows = [
            {"name": name, "role": "peer", "rounds_us": [[time] for time in by_size]}
            for name, by_size in times.items()
        ]
        rows[0]["role"] = "allfold"
        file = self.folder() / "run.json"
        scenarios = {scenario: {"sizes": [8, 1024], "rows": rows}}
        file.write_text(json.dumps({"machine": processor, "scenarios": scenarios}))
        return file

    def draw(self, file, *options, **keywords):
        words = ["--build", self.folder(), "--cache", self.folder(), "--plot", file, *options]
        return self.execute(sys.executable, "-B", COMPARE / "main.py", *words, **keywords)

    def test_a_peer_is_drawn_at_its_best_and_a_loss_is_shown(self):
        self.assertEqual(
            chart.stored_panels([self.stored("2")])["2"].lines,
            {ORDINARY: {8: 2, 1024: 0.5}, "MPI": {8: 1, 1024: 1}, "Other": {8: 0.5, 1024: 1}},
        )

    def test_stored_runs_make_one_chart_in_which_text_stays_text(self):
        file = self.folder() / "chart.svg"
        self.draw(file, "--from", self.stored("16", "<a>&\x01\udcff"), self.stored("2"))
        labels = [each.text for each in ElementTree.parse(file).findall("{*}text")]
        self.assertLess(labels.index("2 ranks"), labels.index("16 ranks"))
        self.assertLessEqual({"Xeon", "<a>&\ufffd\ufffd", "Other", "1/2\u00d7"}, set(labels))

    def test_a_spoiled_report_is_refused_with_its_cause(self):
        file = self.stored("2")
        sound = file.read_text()
        for old, new, cause in (
            ("]}}}", "],}}}", "line 1 column"),
            ('"machine"', '"host"', "the field 'machine' is missing"),
            ("[[2]", "[[NaN]", "'MPI 4.1' has the time NaN"),
            ("[[2]", '[["2"]', "'MPI 4.1' has the time \"2\""),
            (f'"{ORDINARY}"', '"ours"', "scenario 2 has no times of"),
        ):
            file.write_text(sound.replace(old, new))
            self.assertRaisesRegex(CompareError, cause, chart.stored_panels, [file])

    def test_a_file_that_is_no_report_leaves_the_old_chart(self):
        file = self.folder() / "chart.svg"
        other = file.with_name("run.json")
        for each in (file, other):
            each.write_text("[]")
        self.assertIn("is no report", self.draw(file, "--from", other, status=1).stderr)
        self.assertIn("overwrite", self.draw(file, "--from", file, status=1).stderr)
        self.assertEqual(file.read_text(), "[]")


class Gpu(harness.Case):
    """--memory host takes the same course as a GPU would."""

    def compare(self, **keywords):
        if harness.SANITIZE:
            self.skipTest("it needs a build without sanitizers")
        words = ["--gpu", "--build", harness.BUILD, "--memory", "host", "--ranks", "2", "--json"]
        words += ["--sizes", "64K", "--rounds", "2"]
        done = self.execute(sys.executable, "-B", COMPARE / "main.py", *words, **keywords)
        return json.loads(done.stdout)["contenders"]

    def test_a_ratio_is_taken_within_each_round(self):
        ours, theirs = [[1, 1], [1, 1], [5, 1]], [[2, 3], [10, 4], [10, 9]]
        self.assertEqual(gpu.ratios(ours, theirs), [2, 4])

    def test_a_peer_that_fails_leaves_the_others_measured(self):
        folder = self.folder()
        (folder / "torch.py").write_text("raise ImportError('broken on purpose')")
        ours, peer = self.compare(env={"PYTHONPATH": str(folder)}, status=1)
        self.assertEqual((len(ours["seconds"]), ours["error"]), (2, None))
        self.assertIn("broken on purpose", peer["error"])

    def test_gloo_takes_its_turns(self):
        if not importlib.util.find_spec("torch"):
            self.skipTest("it needs PyTorch")
        self.assertEqual([len(entry["seconds"]) for entry in self.compare()], [2, 2])


if __name__ == "__main__":
    harness.main()
