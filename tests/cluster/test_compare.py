"""./dev compare --network and --aggregate: verdicts, and small runs without peers."""

import json
import sys
from contextlib import closing

import harness

COMPARE = harness.SOURCE / "bench/compare"
sys.path.insert(0, str(COMPARE))
from aggregate.site import Service, Site  # noqa: E402
from machine import CompareError  # noqa: E402
from network.goals import Goal, Line, judge, judge_simulator  # noqa: E402
from network.jobs import Setting  # noqa: E402


def line(name, *rounds, predicted=None):
    return Line(name, "", Setting(4, 8), list(rounds), predicted_us=predicted)


class Verdicts(harness.Case):
    def passed(self, *rivals):
        goal = Goal("allfold", "Open MPI", 0.95, "")
        return judge("", [line("allfold", 100, 100), line("Gloo", 1, 1), *rivals], goal).passed

    def test_a_goal_is_judged_against_the_fastest_configuration_of_its_rival(self):
        self.assertIs(self.passed(line("Open MPI", 200, 200), line("Open MPI, ring", 96, 96)), True)
        self.assertIs(
            self.passed(line("Open MPI", 200, 200), line("Open MPI, ring", 94, 94)), False
        )

    def test_a_rival_that_is_missing_or_failed_gives_no_pass(self):
        self.assertIsNone(self.passed())
        self.assertIsNone(self.passed(line("Open MPI", 200, 200), line("Open MPI, ring")))

    def test_the_simulator_is_judged_by_its_worst_miss(self):
        for worst, passed in [(86, True), (84, False), (116, False)]:
            lines = [line("a", 100, predicted=100), line("b", 100, predicted=worst)]
            self.assertIs(judge_simulator("", lines).passed, passed)


class Runs(harness.Case):
    def compare(self, *options, **keywords):
        self.cluster("delay 1ms")
        places = ["--build", harness.BUILD, "--cache", self.folder()]
        quick = ["--peers", "none", "--size", "256K", "--rounds", "1", "--json"]
        words = [COMPARE / "main.py", "--network", *places, *quick, *options]
        return json.loads(self.execute(sys.executable, "-B", *words, **keywords).stdout)["rows"]

    def test_limits_and_allfold_are_measured_and_a_wrong_result_fails(self):
        variant = f"LD_PRELOAD='{harness.spoiled()['LD_PRELOAD']}'"
        rows = self.compare("Rails,delay", "--variant", variant, status=1)
        for row in rows.values():
            for found in row["lines"]:
                if "LD_PRELOAD" not in found["name"]:
                    self.assertEqual(len(found["rounds_us"]), 1, found)
                    self.assertEqual(found["predicted_us"] is None, found["role"] != "allfold")
        self.assertEqual(rows["delay"]["lines"][2]["algorithm"], "mesh_one_shot")
        self.assertIn("gave 1 wrong elements", rows["rails"]["lines"][1]["error"])
        self.assertGreater(min(found["rounds_us"][0] for found in rows["delay"]["lines"]), 1000)


class Aggregation(harness.Case):
    def test_jobs_are_measured_on_the_service_whatever_the_caller_has_set(self):
        self.cluster("delay 1ms")
        places = ["--build", harness.BUILD, "--cache", self.folder()]
        words = [COMPARE / "main.py", "--aggregate", *places, "Memory", "--size", "64K", "--json"]
        done = self.execute(sys.executable, "-B", *words, env={"ALLFOLD_ALGO": "ring"})
        lines = json.loads(done.stdout)["rows"]["memory"]["lines"]
        self.assertEqual([found["size"] for found in lines], [64 << 10, 640 << 10])
        for found in lines:
            self.assertGreater(found["peak"], found["idle"])

    def test_calls_that_the_service_has_not_had_are_an_error(self):
        self.cluster("rate 1Gbit")
        with (
            closing(Site(harness.BUILD, harness.BUILD, Setting(1, 8), Service(1, 1))) as site,
            self.assertRaisesRegex(CompareError, "went without the service"),
        ):
            site.check_carried(8)


if __name__ == "__main__":
    harness.main()
