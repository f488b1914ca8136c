"""Follows the README and the first page of the manual as a new user would."""

import importlib.util
import os
import re
import shlex
import shutil
import sys

import manual

import harness

GETTING_STARTED = manual.DOCS / "getting-started.md"
# These build the project, for which this build stands in.
BUILDING = re.compile(r"^(\./dev|cmake -S|cmake --build|pip install) .*\n", re.MULTILINE)


def lines(output):
    """Ranks print in any order, and each run has its own hosts and processes."""
    return sorted(re.sub(r"\(\S+, pid \d+\)", "(host, pid)", output).splitlines())


class Walkthrough(harness.Case):
    def setUp(self):
        if not shutil.which("pkg-config") or not importlib.util.find_spec("numpy"):
            self.skipTest("the pages need pkg-config and NumPy")
        if not importlib.util.find_spec("allfold"):
            self.skipTest("the Python package was not built")
        self.home = self.folder()
        for folder in ("build", "tools"):
            (self.home / folder).mkdir()
        (self.home / "build/own").symlink_to(harness.BUILD.resolve())
        tools = {"python": sys.executable, "cmake": os.environ.get("TEST_CMAKE", "cmake")}
        for name, tool in tools.items():
            script = self.home / "tools" / name
            script.write_text(f'#!/bin/sh\nexec {shlex.quote(shutil.which(tool))} "$@"\n')
            script.chmod(0o755)
        self.exports = "export PATH=~/tools:$PATH\n"

    def type_in(self, commands):
        script = self.exports + BUILDING.sub("", commands)
        self.exports += "".join(re.findall(r"^export .*\n", commands, re.MULTILINE))
        env = {"HOME": str(self.home)}
        return self.execute("bash", "-ec", script, cwd=self.home, env=env).stdout

    def follow(self, page):
        """Saves programs under the first file name that they give, runs commands, and compares
        what the page says that they print. Returns the last output."""
        output = ""
        for language, text in manual.blocks(page):
            if language == "sh":
                output = self.type_in(text)
            elif language == "text":
                self.assertEqual(lines(output), lines(text))
            else:
                name = re.search(r"\b\w+\.(c|py)\b", text.partition("\n")[0])[0]
                (self.home / name).write_text(text)
        return output

    def test_the_programs_and_commands_do_what_the_pages_say(self):
        self.assertIn("All results are right", self.follow(GETTING_STARTED))
        expected = [f"rank {rank}: 4 ranks, whose numbers add up to 6" for rank in range(4)]
        self.assertEqual(lines(self.follow(manual.README)), expected)

    def test_the_commands_that_build_exist(self):
        usage = self.execute(harness.SOURCE / "dev", "help").stdout
        text = manual.README.read_text() + GETTING_STARTED.read_text()
        commands = set(re.findall(r"\./dev (\w+)", text))
        self.assertIn("demo", commands)
        self.assertEqual(commands - set(re.findall(r"^  (\w+) ", usage, re.MULTILINE)), set())


if __name__ == "__main__":
    harness.main()
