"""allfold bench --memory cuda, on the emulator's GPUs and on real ones if there are any."""

import os

import harness

QUICK = ["--memory", "cuda", "--iters", "1", "--warmup", "0"]
VARIANTS = [("allocated", False), ("registered", False), ("unregistered", False)]


def emulated(gpus, **settings):
    folder = harness.BUILD / "emulator"
    settings |= {"LD_LIBRARY_PATH": str(folder), "EMULATOR_GPUS": str(gpus)}
    return settings | {"ALLFOLD_TIMEOUT": "30s"}


def paths(report):
    return [gpu["paths"] for gpu in report["gpus"]]


class Bench(harness.Case):
    def bench(self, *words, env, status=0):
        return self.allfold_json("bench", *words, *QUICK, env=env, status=status)

    def assert_right(self, *words, env):
        report = self.bench(*words, env=env)
        self.assertEqual({row.get("wrong", 0) for row in report["results"]}, {0})
        return report

    def test_one_command_checks_every_call_between_all_gpus(self):
        count, size = (2, "1K") if harness.SANITIZE else (3, "100K")
        report = self.assert_right("all", "--sizes", size, env=emulated(count))
        self.assertEqual(len({gpu["uuid"] for gpu in report["gpus"]}), count)
        for rank, row in enumerate(paths(report)):
            self.assertEqual(row, ["self" if peer == rank else "pcie_p2p" for peer in range(count)])
        calls = [(row["collective"], row["buffers"], row["graph"]) for row in report["results"]]
        self.assertEqual(len(set(calls)), 18 * 4)
        self.assertEqual([call[1:] for call in calls[:4]], [*VARIANTS, ("allocated", True)])
        self.assertEqual({row["algorithm"] for row in report["results"]}, {None})

    def test_the_ranks_may_be_streams_of_one_process(self):
        words = ["all", "--streams", "--graph", "--buffers", "unregistered", "--sizes", "8"]
        report = self.assert_right(*words, env=emulated(1))
        self.assertEqual(paths(report), [["self", "same_gpu"], ["same_gpu", "self"]])
        self.assertEqual((report["streams"], len(report["results"])), (True, 18))

    def test_ranks_go_round_the_gpus_and_the_table_shows_their_paths(self):
        words = ["bench", "alltoall", "-n", "3", "--sizes", "12K", *QUICK]
        output = self.allfold(*words, env=emulated(2, EMULATOR_PEERS="none")).stdout
        self.assertRegex(output, r"# rank 0 on .*: same_gpu to rank 2; host_staged to rank 1\n")
        self.assertRegex(output, r"# rank 1 on .*: host_staged to ranks 0,2\n")
        self.assertNotIn("algorithm", output)
        self.assertIn("All results are right", output)

    def test_named_algorithms_each_get_their_graph(self):
        words = ["-n", "2", "--graph", "--in-place", "--algo", "ring,tree", "--sizes", "8,4K"]
        report = self.assert_right(*words, env=emulated(2))
        self.assertEqual([row["asked"] for row in report["results"]], ["ring", "tree"] * 2)

    def test_one_unwritten_element_on_a_gpu_is_found(self):
        env = emulated(2) | harness.spoiled()
        report = self.bench("-n", "2", "--sizes", "8,64K", env=env, status=1)
        self.assertEqual([row["wrong"] for row in report["results"]], [0, 2])

    def test_a_machine_without_gpus_is_told_so(self):
        for words in (["all"], ["-n", "2"], ["--streams"]):
            done = self.allfold("bench", *words, *QUICK, env=emulated(0), status=1)
            self.assertIn("CUDA driver", done.stderr)

    def test_real_gpus_give_right_results(self):
        if not os.path.exists("/dev/nvidiactl"):
            self.skipTest("there is no GPU")
        self.assert_right("all", "--sizes", "8,4M", env=None)
        self.assert_right("all", "--streams", "--sizes", "8,4M", env=None)


class Targets(harness.Case):
    """bench_gpu."""

    def rows(self, *patterns, status=0, **settings):
        words = [harness.BUILD / "bin/bench_gpu", "--size", "64K", "--patience", "1m", *patterns]
        output = self.execute(*words, env=emulated(1, **settings), status=status).stdout
        return [line for line in output.splitlines() if line[0].isdigit()]

    def test_chosen_rows_are_measured_beside_their_limit(self):
        rows = self.rows("2 streams,alltoall,^unreg", "2 procs,host_staged", "2 procs,memory,^with")
        self.assertEqual(len(rows), 3)
        self.assertRegex(rows[0], r"^2 streams alltoall 64K .* us .*% +80% (ok|MISSED)$")
        self.assertRegex(rows[2], r"^2 procs memory .* MiB +64 ok$")

    def test_the_run_outlives_rows_that_fail(self):
        rows = self.rows("2 procs allreduce 64K bf16", status=1, ALLFOLD_GPU_BLOCKS="none")
        self.assertEqual(len(rows), 2)
        for row in rows:
            self.assertRegex(row, "FAILED making a communicator: .*GPU_BLOCKS")


if __name__ == "__main__":
    harness.main()
