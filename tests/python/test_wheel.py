"""Installs with pip from a git URL, and from the wheel that this builds, outside the checkout."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import harness
from checkout import commit_copy

OUTSIDE = {"PYTHONPATH": "", "LD_LIBRARY_PATH": ""}
PROGRAM = """
import allfold
with allfold.Comm() as comm:
    numbers = bytearray([comm.rank + 1])
    assert comm.allreduce(numbers, numbers)[0] == 3
    if comm.rank == 0:
        print(allfold.__version__, allfold.paths.PREFIX)
"""


class Wheel(harness.Case):
    """The library is compiled once for all these tests, without kernels, and at -O0 for time."""

    wheel = None

    def environment(self, name):
        self.execute(sys.executable, "-m", "venv", "--without-pip", WORK / name)
        return WORK / name

    def pip_install(self, environment, *arguments):
        pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python", "install"]
        flags = "-DALLFOLD_CUDA=OFF -DALLFOLD_WERROR=ON -DCMAKE_C_FLAGS_RELEASE=-O0"
        options = {"CMAKE_ARGS": flags, "CFLAGS": "-DREDUCE_SHARE_LOOPS"}
        self.execute(*pip, *arguments, env=OUTSIDE | options, cwd=WORK)

    def setUp(self):
        if Wheel.wheel:
            return
        source = WORK / "source"
        commit = commit_copy(self, source)
        # pip keeps the wheel that it builds from a commit.
        url, cache = f"git+file://localhost{source}@{commit}", WORK / "cache"
        self.pip_install(self.environment("from_git"), "--cache-dir", cache, url)
        shutil.rmtree(source)
        [Wheel.wheel] = cache.rglob("allfold-*.whl")

    def assert_works(self, environment):
        command, python = environment / "bin/allfold", environment / "bin/python"
        job = [command, "run", "-n2", "--", python, "-c", PROGRAM]
        version, prefix = self.execute(*job, env=OUTSIDE, cwd=WORK).stdout.split()
        self.assertTrue(Path(prefix).is_relative_to(environment))
        self.assertTrue(self.wheel.name.startswith(f"allfold-{version}-"))
        self.assertIn(
            "right", self.execute(command, "bench", "-n2", "--sizes=8", env=OUTSIDE).stdout
        )
        self.execute(command, "nonsense", env=OUTSIDE, status=2)
        return Path(prefix)

    def test_an_installation_from_git_works(self):
        prefix = self.assert_works(WORK / "from_git")
        for name in ("py.typed", "_core.pyi", "include/allfold.h", "lib/allfold/nccl/libnccl.so.2"):
            self.assertTrue((prefix / name).exists(), name)
        self.assertTrue(any(prefix.glob("share/allfold/torch/*.cpp")))
        for module in (harness.SOURCE / "python").glob("*.py"):
            self.assertTrue((prefix.parent / module.name).exists(), module)

    def test_an_installation_from_the_wheel_works_and_serves_c_programs(self):
        environment = self.environment("from_wheel")
        self.pip_install(environment, "--no-index", self.wheel)
        prefix = self.assert_works(environment)
        program, source = WORK / "allreduce", harness.SOURCE / "examples/allreduce.c"
        flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lallfold"]
        self.execute(os.environ.get("TEST_CC", "cc"), source, "-o", program, *flags)
        self.assertIn("2 ranks", self.execute(prefix / "bin/allfold", "run", "-n2", program).stdout)

    def test_a_missing_system_library_is_named_with_its_package(self):
        environment = self.environment("without_hwloc")
        self.pip_install(environment, "--no-index", self.wheel)
        [library] = environment.glob("lib/*/site-packages/allfold/lib/liballfold.so.0")
        library.write_bytes(library.read_bytes().replace(b"libhwloc.so", b"libhwloX.so"))
        done = self.execute(environment / "bin/allfold", "--help", env=OUTSIDE, status=1)
        self.assertRegex(done.stderr, "ImportError: .*libhwloX.* install libhwloc15")


if __name__ == "__main__":
    if not shutil.which("git"):
        print("skipped: git is not installed")
        sys.exit(harness.SKIPPED)
    harness.DEADLINE = 800
    with tempfile.TemporaryDirectory() as folder:
        WORK = Path(folder).resolve()
        harness.main()
