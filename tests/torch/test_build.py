"""The autoload hook, and the cache of compiled backends. A script stands in for the compiler."""

import importlib.util
import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import harness
from allfold.torch import build

COMPILER = """#!/bin/sh
while [ "$1" != -o ]; do shift; done
echo $$ >> {folder}/runs
printf half > "$2"
while [ -e {folder}/hold ]; do sleep 0.02; done
[ -e {folder}/fail ] && echo "no such header" >&2 && exit 1
printf whole > "$2"
"""


class Build(harness.Case):
    def setUp(self):
        if not importlib.util.find_spec("torch"):
            self.skipTest("PyTorch is not installed")
        self.root = self.folder()
        compiler = self.root / "compiler"
        compiler.write_text(COMPILER.format(folder=self.root))
        compiler.chmod(0o755)
        patch = mock.patch.dict(os.environ, CXX=str(compiler), TORCH_EXTENSIONS_DIR=str(self.root))
        patch.start()
        self.addCleanup(patch.stop)
        self.target = build.cached_path()

    def runs(self):
        runs = self.root / "runs"
        return [int(pid) for pid in runs.read_text().split()] if runs.exists() else []

    def start_builder(self):
        builder = multiprocessing.get_context("fork").Process(target=build.build)
        builder.start()
        self.addCleanup(builder.kill)
        return builder

    def test_ranks_that_start_together_compile_once(self):
        (self.root / "hold").touch()
        builders = [self.start_builder() for _ in range(4)]
        self.eventually(self.runs, "the compiler ran")
        self.assertFalse(self.target.exists())
        (self.root / "hold").unlink()
        for builder in builders:
            builder.join()
            self.assertEqual(builder.exitcode, 0)
        self.assertEqual(build.build().read_text(), "whole")
        self.assertEqual(len(self.runs()), 1)

    def test_a_killed_build_leaves_no_lock_and_no_half_file(self):
        (self.root / "hold").touch()
        builder = self.start_builder()
        self.eventually(self.runs, "the compiler ran")
        builder.kill()
        os.kill(self.runs()[0], signal.SIGKILL)
        builder.join()
        (self.root / "hold").unlink()
        self.assertEqual(build.build().read_text(), "whole")
        self.assertEqual({file.suffix for file in self.target.parent.iterdir()}, {".so", ".lock"})

    def test_another_torch_or_source_has_another_entry(self):
        import torch

        with mock.patch.object(build, "SOURCE", shutil.copytree(build.SOURCE, self.root / "copy")):
            self.assertEqual(build.cached_path(), self.target)
            with (build.SOURCE / "call.h").open("a") as header:
                header.write("\n")
            self.assertNotEqual(build.cached_path(), self.target)
        for owner, name, value in [
            (torch, "__version__", "9.9.9"),
            (torch.version, "git_version", "0" * 40),
            (torch, "compiled_with_cxx11_abi", lambda: False),
        ]:
            with mock.patch.object(owner, name, value):
                self.assertNotEqual(build.cached_path(), self.target, name)

    def test_what_cannot_be_built_or_loaded_says_why(self):
        (self.root / "fail").touch()
        self.assertRaisesRegex(build.BuildError, "no such header", build.build)
        self.assertFalse(self.target.exists())
        (self.root / "fail").unlink()
        with mock.patch.dict(os.environ, CXX="no-such-compiler"):
            self.assertRaisesRegex(build.BuildError, r"no C\+\+ compiler.*set CXX", build.build)
        with mock.patch.dict(os.environ, TORCH_EXTENSIONS_DIR=str(self.root / "compiler")):
            self.assertRaisesRegex(build.BuildError, "TORCH_EXTENSIONS_DIR", build.build)
        self.assertRaisesRegex(build.BuildError, "delete it", build.load)
        with mock.patch.dict(os.environ, CXX="no-such-compiler"):
            self.assertEqual(build.build(), self.target)

    def test_importing_torch_registers_the_name_and_loads_nothing(self):
        program = (
            "import sys, torch; print(torch.distributed.Backend.ALLFOLD, 'allfold' in sys.modules)"
        )
        self.assertEqual(self.execute(sys.executable, "-c", program).stdout, "allfold False\n")

    def test_a_hook_that_fails_only_warns(self):
        import torch

        import _allfold_torch

        with (
            mock.patch.object(torch.distributed.Backend, "register_backend", None),
            self.assertWarnsRegex(UserWarning, "cannot register"),
        ):
            _allfold_torch.register()

    def test_segments_follow_any_maps_and_unmaps(self):
        source, program = Path(__file__).with_name("segments.cpp"), self.root / "segments"
        headers = [f"-I{build.SOURCE}", f"-I{harness.SOURCE}/include"]
        self.execute("c++", "-std=c++17", *headers, source, "-o", program)
        self.execute(program)


harness.main()
