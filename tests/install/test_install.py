"""Installs the build, moves it, and uses it as an outside program would."""

import os
import re
import shlex
import shutil

import harness

EXAMPLES = harness.SOURCE / "examples"
CMAKE = os.environ.get("TEST_CMAKE", "cmake")
CC = os.environ.get("TEST_CC", "cc")
FLAGS = ["-O2", "-Wall", "-Wextra", "-Werror"]
FLAGS += [f"-fsanitize={harness.SANITIZE}"] if harness.SANITIZE else []


class Installed(harness.Case):
    def setUp(self):
        self.work = self.folder()
        self.execute(CMAKE, "--install", harness.BUILD, "--prefix", self.work / "first")
        self.prefix = (self.work / "first").rename(self.work / "moved")
        self.command = self.prefix / "bin/allfold"

    def launch(self, ranks, name, env=None):
        done = self.execute(self.command, "run", "-n", str(ranks), "--", self.work / name, env=env)
        return done.stdout

    def assert_allreduce_works(self):
        expected = [f"rank {rank}: 4 ranks, whose numbers add up to 6" for rank in range(4)]
        self.assertEqual(sorted(self.launch(4, "allreduce").splitlines()), expected)

    def assert_training_agrees(self, ranks, env=None):
        alone = self.execute(self.work / "train").stdout
        losses = [float(loss) for loss in re.findall(r"loss (\S+)", alone)]
        self.assertLess(losses[-1], losses[0] / 100)
        [reference] = re.findall("predicts (.*)", alone)
        models = re.findall("predicts (.*)", self.launch(ranks, "train", env))
        self.assertEqual(models, models[:1] * ranks)
        for got, wanted in zip(models[0].split(), reference.split(), strict=True):
            self.assertAlmostEqual(float(got), float(wanted), 9)

    def test_the_command_finds_the_library_beside_it(self):
        found = self.execute(self.command, env={"LD_TRACE_LOADED_OBJECTS": "1"}).stdout
        self.assertIn(f"=> {self.prefix}/", re.search("liballfold.*", found)[0])
        self.assertIn("right", self.execute(self.command, "bench", "-n2", "--sizes=1K").stdout)

    def test_examples_build_with_pkg_config(self):
        if not shutil.which("pkg-config"):
            self.skipTest("pkg-config is not installed")
        search = {"PKG_CONFIG_PATH": str(self.prefix / "lib/pkgconfig")}
        flags = self.execute("pkg-config", "--cflags", "--libs", "allfold", env=search).stdout
        for name in ("allreduce", "train"):
            source, program = EXAMPLES / f"{name}.c", self.work / name
            self.execute(CC, "-std=c99", *FLAGS, source, "-o", program, *shlex.split(flags), "-lm")
        self.assert_allreduce_works()
        self.assert_training_agrees(2)

    def test_examples_build_with_the_cmake_package(self):
        options = [f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DCMAKE_C_FLAGS={' '.join(FLAGS)}"]
        options += ["-GNinja"] if shutil.which("ninja") else []
        self.execute(CMAKE, "-S", EXAMPLES, "-B", self.work, *options, env={"CC": CC})
        self.execute(CMAKE, "--build", self.work)
        self.assert_allreduce_works()
        self.assert_training_agrees(5)
        self.assert_training_agrees(3, env={"ALLFOLD_TRANSPORTS": "tcp"})

    def test_exactly_the_public_functions_are_exported_with_versions(self):
        table = self.execute("nm", "-D", "--defined-only", self.prefix / "lib/liballfold.so").stdout
        symbols = [line.split()[2] for line in table.splitlines() if line.split()[1] != "A"]
        symbols = [
            s for s in symbols if not re.fullmatch(r"allfold_private_\w+@@ALLFOLD_PRIVATE", s)
        ]
        version = re.findall(r"\d+", self.execute(self.command, "--version").stdout)
        for symbol in symbols:
            self.assertRegex(symbol, r"^allfold_\w+@@?ALLFOLD_\d+\.\d+$")
            node = symbol.rpartition("_")[2].split(".")
            self.assertLessEqual([*map(int, node)], [*map(int, version)], f"{symbol} is too new")
        headers = "".join(path.read_text() for path in self.prefix.glob("include/*.h"))
        declared = re.findall(r"^(?!typedef)\w[\w *]*\b(allfold_\w+)\(", headers, re.MULTILINE)
        self.assertEqual({symbol.partition("@")[0] for symbol in symbols}, set(declared))


if __name__ == "__main__":
    harness.main()
