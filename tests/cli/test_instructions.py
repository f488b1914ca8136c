"""Holds the small-message path to a count of instructions, and prints them by function."""

import os
import shutil
from collections import Counter
from pathlib import Path

import harness

# About a tenth above the count. Lower it when the path gets shorter.
BUDGET = 730
BUDGETED_BUILD = "GNU 12 Release"
STEPPER = harness.BUILD / "bin/stepper"


class Instructions(harness.Case):
    def calls(self):
        """For each call, the file and the offset of each instruction outside the stepper."""
        turns = self.folder() / "turns"
        turns.write_bytes(bytes(64))
        lines = self.allfold("run", "-n", "2", STEPPER, turns).stdout.splitlines()
        calls = [[step.rsplit("+", 1) for step in line.strip().split("\t")] for line in lines]
        return [[step for step in steps if step[0] != str(STEPPER)] for steps in calls]

    def functions(self, steps):
        names = []
        for file in {file for file, _ in steps}:
            offsets = [offset for of_file, offset in steps if of_file == file]
            found = ["??"] * len(offsets)
            if os.path.isfile(file) and shutil.which("addr2line"):
                found = self.execute("addr2line", "-fe", file, *offsets).stdout.splitlines()[::2]
            names += [Path(file).name if name == "??" else name for name in found]
        return Counter(names)

    def test_an_allreduce_of_8_bytes_stays_within_its_budget(self):
        if harness.SANITIZE or not STEPPER.exists() or len(os.sched_getaffinity(0)) < 2:
            self.skipTest("it needs 2 x86-64 processors and a build without sanitizers")
        calls = sorted(self.calls(), key=len)
        # Now and then a call also does something that is due by the clock, or frees slots.
        steps = calls[len(calls) // 2]
        for name, count in self.functions(steps).most_common():
            print(f"{count:6} {name}")
        print(f"{len(steps):6} instructions ({len(calls[0])} to {len(calls[-1])}), of {BUDGET}")
        self.assertGreater(len(steps), 20, "the call was not stepped through")
        build = STEPPER.with_suffix(".build").read_text()
        if build != BUDGETED_BUILD:
            self.skipTest(f"the budget is for the build '{BUDGETED_BUILD}', and this is '{build}'")
        self.assertLessEqual(len(steps), BUDGET)


if __name__ == "__main__":
    harness.main()
