"""Runs the examples of docs/python.md that need only NumPy, and the benchmark."""

import re
import sys

import ranks  # noqa: F401 (it skips this file where the package is missing)

import harness


class Guide(harness.Case):
    def test_the_examples_run_as_one_program(self):
        page = (harness.SOURCE / "docs/python.md").read_text()
        examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
        program = self.folder() / "example.py"
        program.write_text("\n".join(each for each in examples if "torch" not in each))
        done = self.allfold("run", "-n", "4", "--", sys.executable, program)
        self.assertEqual(done.stdout.count("[6. 6. 6.]"), 4)

    def test_the_benchmark_checks_and_reports(self):
        script = harness.SOURCE / "bench/layers/python_layer.py"
        options = ["--build", harness.BUILD, "--rounds=1", "--calls=5", "--without-torch"]
        report = self.execute(sys.executable, script, *options).stdout
        self.assertEqual(len(re.findall(r"\| NumPy \|.*under 2 us", report)), 3)


if __name__ == "__main__":
    harness.main()
