"""allfold bench: what it reports, and that its check can be trusted."""

import json
from xml.etree import ElementTree

import harness

SVG = "{http://www.w3.org/2000/svg}"
QUICK = ["--iters", "2"]
INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
FLOATS = ["f16", "bf16", "f32", "f64", "f8e4m3", "f8e5m2"]
PAIRS = ["i16_index", "i32_index", "i64_index", "f32_index", "f64_index"]
WHOLE = ["broadcast", "reduce", "scan", "exscan"]
BLOCKS = ["allgather", "reduce_scatter", "alltoall", "gather", "scatter"]
MESSAGES = ["sendrecv", "pingpong"]
ROOTED = ["broadcast", "reduce", "gather", "scatter"]


class Bench(harness.Case):
    def assert_right(self, ranks, *options, sizes="16,40000", env=None):
        words = ["bench", "-n", str(ranks), "--sizes", sizes, *QUICK, *options]
        report = self.allfold_json(*words, env=env)
        self.assertEqual([row["wrong"] for row in report["results"]], [0] * (sizes.count(",") + 1))
        return report

    def test_bandwidths_follow_the_definitions_of_nccl_tests(self):
        report = self.assert_right(3, sizes="0, 8,1 kib,1M")
        self.assertEqual((report["collective"], report["ranks"]), ("allreduce", 3))
        self.assertEqual([row["bytes"] for row in report["results"]], [0, 8, 1024, 1 << 20])
        for row in report["results"][1:]:
            self.assertEqual((row["count"] * 4, row["iterations"]), (row["bytes"], 2))
            self.assertAlmostEqual(row["algbw_gbs"] * row["time_us"] * 1e3 / row["bytes"], 1, 3)
            self.assertAlmostEqual(row["busbw_gbs"] / row["algbw_gbs"], 4 / 3, 3)

    def test_the_table_has_a_row_for_each_size(self):
        output = self.allfold("bench", "AllReduce", "-n", "2", "--sizes", "8,64K").stdout
        rows = [line.split() for line in output.splitlines() if not line.startswith("#")]
        self.assertEqual(
            [row[:4] + row[7:8] for row in rows],
            [["8", "2", "f32", "sum", "0"], ["65536", "16384", "f32", "sum", "0"]],
        )
        self.assertIn("All results are right", output)

    def test_every_collective_is_checked_and_has_its_bandwidths(self):
        for collective in WHOLE + BLOCKS + [name + "v" for name in BLOCKS] + MESSAGES:
            root = ["--root", "2"] if collective.rstrip("v") in ROOTED else []
            report = self.assert_right(3, collective, *root, sizes="4,60000")
            small, large = report["results"]
            blocks = 3 if collective.rstrip("v") in BLOCKS else 1
            self.assertEqual(
                (report["collective"], report.get("root")), (collective, 2 if root else None)
            )
            self.assertEqual((small["count"], small["bytes"]), (1, 4 * blocks))
            self.assertEqual((large["count"], large["bytes"]), (15000 // blocks, 60000))
            self.assertAlmostEqual(
                large["busbw_gbs"] / large["algbw_gbs"], 2 / 3 if blocks > 1 else 1, 3
            )
            if collective not in MESSAGES:
                self.assert_right(
                    4, collective, *root, "--in-place", "--memory", "shared", "--dtype", "i16"
                )

    def test_several_algorithms_take_turns(self):
        words = ["bench", "All-Gather", "-n", "3", "--sizes", "12,12K", "--iters", "7", "--algo"]
        rows = self.allfold_json(*words, "Ring, auto,")["results"]
        self.assertEqual(
            [(row["bytes"], row["asked"], row["iterations"]) for row in rows],
            [(size, name, 7) for size in (12, 12288) for name in ("Ring", "auto")],
        )
        self.assertEqual((rows[0]["algorithm"], rows[0]["transports"]), ("ring", "shm"))
        self.assertNotIn(rows[1]["algorithm"], ("auto", None))
        asked = {row["asked"] for row in self.allfold_json(*words, "ALL")["results"]}
        self.assertLessEqual({"auto", "ring", "circulant"}, asked)
        self.assertNotIn("double_tree", asked)

    def test_an_algorithm_without_all_reduce_may_be_set_for_the_job(self):
        report = self.assert_right(2, "alltoall", env={"ALLFOLD_ALGO": "pairwise"})
        self.assertEqual(report["results"][0]["algorithm"], "pairwise")

    def test_options_that_do_not_fit_the_collective_are_a_wrong_call(self):
        for words, cause in [
            (["allgather", "--op", "max"], "combines nothing"),
            (["allreduce", "--root", "1"], "has no root"),
            (["broadcast", "--root", "1"], "the last rank is 0"),
            (["pingpong"], "two ranks"),
            (["sendrecv", "--in-place"], "two buffers"),
            (["all", "--algo", "ring"], "one collective"),
            (["--graph"], "needs --memory cuda"),
            (["--memory", "cuda", "--buffers", "pinned"], "registered or unregistered"),
            (["--algo", " , "], "names no algorithm"),
        ]:
            self.assertIn(cause, self.allfold("bench", *words, status=2).stderr)

    def test_a_barrier_is_timed(self):
        [row] = self.allfold_json("bench", "barrier", "-n", "3", *QUICK)["results"]
        self.assertGreater(row["time_us"], 0)

    def test_without_n_it_is_one_rank_of_a_job(self):
        bench = ["bench", "--sizes", "1K", *QUICK]
        self.assertEqual(self.allfold_json(*bench)["ranks"], 1)
        self.assertEqual(self.allfold_json("run", "-n", "3", harness.ALLFOLD, *bench)["ranks"], 3)

    def test_memory_kinds_algorithms_and_in_place(self):
        for memory, algorithm in [("Host", "ring"), ("SHARED", "mesh"), ("shared", "tree")]:
            report = self.assert_right(3, "--memory", memory, "--algo", algorithm, "--in-place")
            self.assertEqual((report["memory"], report["in_place"]), (memory.lower(), True))

    def test_calls_can_be_timed_apart(self):
        self.assertTrue(self.assert_right(3, "broadcast", "--apart")["apart"])

    def test_every_type_is_checked(self):
        for dtype in INTEGERS + FLOATS + ["bool", *PAIRS]:
            op = "maxloc" if dtype in PAIRS else "sum"
            self.assertEqual(self.assert_right(3, "--dtype", dtype, "--op", op)["op"], op)

    def test_every_operation_is_checked(self):
        cases = [("i8", op) for op in ["prod", "min", "avg", "band", "bor", "bxor", "land", "lxor"]]
        cases += [("bfloat16", "avg"), ("half", "max"), ("f8e5m2", "prod"), ("f8e4m3", "avg")]
        cases += [("bool", "lor"), ("bool", "prod"), ("f32_index", "minloc")]
        for dtype, op in cases:
            self.assertEqual(self.assert_right(3, "--dtype", dtype, "--op", op)["op"], op)

    def test_narrow_types_are_checked_over_many_ranks_and_a_network(self):
        tcp = {"ALLFOLD_TRANSPORTS": "tcp"}
        self.assert_right(11, "--dtype", "f8e5m2", "--algo", "ring", env=tcp)
        self.assert_right(5, "--dtype", "bf16", "--op", "avg", "--algo", "ring", env=tcp)

    def test_one_wrong_bit_is_found(self):
        for options in (
            [],
            ["gather", "--dtype", "u8"],
            ["--in-place", "--dtype", "bf16"],
            ["--dtype", "u64", "--op", "max"],
        ):
            words = ["bench", "-n", "2", "--sizes", "8,1M", *QUICK, *options]
            report = self.allfold_json(*words, env=harness.spoiled(), status=1)
            self.assertEqual([row["wrong"] for row in report["results"]], [0, 1])

    def test_what_the_library_refuses_is_a_wrong_call(self):
        for options, cause in [(["--op", "band"], "band"), (["--algo", "spiral"], "spiral")]:
            done = self.allfold("bench", "-n", "2", "--sizes", "8", *options, status=2)
            self.assertIn(cause, done.stderr)

    def test_a_long_run_shows_progress(self):
        job = self.start("bench", "-n", "2", "--sizes", "64K", "--iters", "2000000000", "-w", "0")
        self.assertRegex(job.stderr.readline(), r"65536 bytes\): \d+ of 2000000000 timed calls")

    def test_all_runs_every_collective_and_finds_a_wrong_bit(self):
        words = ["bench", "ALL", "-n", "2", "--sizes", "8,64K", "--root", "1", *QUICK]
        rows = self.allfold_json(*words, env=harness.spoiled(), status=1)["results"]
        names = ["allreduce", *WHOLE, *BLOCKS, *(name + "v" for name in BLOCKS), *MESSAGES]
        self.assertCountEqual([row["collective"] for row in rows], ["barrier", *names, *names])
        self.assertEqual(
            [(row["collective"], row["bytes"]) for row in rows if row.get("wrong")],
            [("allreduce", 65536), ("gather", 65536)],
        )
        self.assertIn("All results are right", self.allfold(*words, "--in-place").stdout)


class Plot(harness.Case):
    def plot(self, file, *options, sizes="0,64K,8,1K", **keywords):
        words = ["bench", "-n", "2", "--sizes", sizes, *QUICK, "--plot", file, *options]
        return self.allfold(*words, **keywords)

    def test_each_algorithm_has_a_line_of_its_times_and_one_of_its_bandwidths(self):
        file = self.folder() / "plot.svg"
        rows = json.loads(self.plot(file, "--algo", "ring,tree", "--json").stdout)["results"]
        drawing = ElementTree.parse(file).getroot()
        labels = {each.text for each in drawing.iter(f"{SVG}text")}
        self.assertLessEqual({"ring", "tree", "8 B"}, labels)
        paths = [each.get("d") for each in drawing.iter(f"{SVG}path") if "L" in each.get("d")]
        lines = [[tuple(map(float, at.split())) for at in d[1:-2].split("L")] for d in paths]
        self.assertEqual([len(line) for line in lines], [3] * 4)
        for (first, _), (second, _), (third, _) in lines:
            self.assertAlmostEqual((second - first) / (third - first), 7 / 13, 2)
        ring = sorted((row["bytes"], row) for row in rows if row["asked"] == "ring")[1:]
        for line, field in [(lines[1], "time_us"), (lines[3], "algbw_gbs")]:
            values = [row[field] for _, row in ring]
            heights = [-y for _, (_, y) in sorted(zip(values, line, strict=True))]
            self.assertEqual(heights, sorted(heights))

    def test_a_file_that_cannot_be_written_is_refused_before_measuring(self):
        done = self.plot(self.folder() / "missing/plot.svg", status=1)
        self.assertEqual((done.stdout, done.stderr.count("cannot write")), ("", 1))

    def test_a_failure_leaves_the_old_file(self):
        file = self.folder() / "plot.svg"
        file.write_text("old")
        self.plot(file, "--algo", "spiral", status=2)
        self.plot(file, sizes="1M", env=harness.spoiled(), status=1)
        self.assertEqual([each.read_text() for each in file.parent.iterdir()], ["old"])

    def test_it_needs_one_collective_with_sizes(self):
        for name in ("all", "barrier"):
            done = self.allfold("bench", name, "--plot", self.folder() / "plot.svg", status=2)
            self.assertIn("--plot", done.stderr)


if __name__ == "__main__":
    harness.main()
