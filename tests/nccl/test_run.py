"""allfold run --nccl puts the layer in front of a program's own NCCL, and harms no other child."""

import os
import re
import sys

import harness

CC = os.environ.get("TEST_CC", "cc")
FOLDER = harness.BUILD / "lib/allfold/nccl"
RIVAL = "int ncclGetVersion(int *code) { *code = 1; return 0; }"
ASKER = """#include <stdio.h>
int ncclGetVersion(int *);
int main(void) { int code; ncclGetVersion(&code); printf("%d\\n", code); }"""


class Run(harness.Case):
    def compile(self, source, output, *options):
        self.execute(CC, "-xc", "-", "-xnone", "-o", output, *options, input=source)
        return output

    def rival(self):
        options = ["-shared", "-fPIC", "-Wl,-soname,libnccl.so.2"]
        return self.compile(RIVAL, self.folder() / "libnccl.so.2", *options)

    def test_it_wins_over_a_dt_rpath_with_and_without_ranks(self):
        rival = self.rival()
        rpath = f"-Wl,--disable-new-dtags,-rpath,{rival.parent}"
        program = self.compile(ASKER, rival.parent / "asker", rival, rpath)
        self.assertEqual(self.execute(program, env={"LD_LIBRARY_PATH": str(FOLDER)}).stdout, "1\n")
        self.assertEqual(self.allfold("run", "--nccl", "-n", "2", program).stdout, "22809\n" * 2)
        launcher = ["sh", "-c", f"{program}; echo ${{ALLFOLD_RANK-none}}"]
        done = self.allfold("run", "--nccl", "--", *launcher, env={"LD_PRELOAD": str(rival)})
        self.assertEqual(done.stdout, "22809\nnone\n")

    def test_it_wins_where_a_program_opens_nccl_by_name_or_preloads_it_by_path(self):
        script = f"""from ctypes import *
CDLL("{self.rival()}", RTLD_GLOBAL)
for name in None, "libnccl.so.2", "libnccl.so":
    code = c_int()
    CDLL(name).ncclGetVersion(byref(code))
    print(code.value)"""
        done = self.allfold("run", "--nccl", "--", sys.executable, "-c", script)
        self.assertEqual(done.stdout, "22809\n" * 3)

    def test_a_child_without_nccl_gets_no_other_library_and_keeps_its_own_preloads(self):
        def files(*options):
            command = ["run", *options, "--", "cat", "/proc/self/maps"]
            done = self.allfold(*command, env={"LD_PRELOAD": "libm.so.6"})
            self.assertEqual(done.stderr, "")
            return set(re.findall(r"/([^/\n]+)$", done.stdout, re.MULTILINE))

        self.assertEqual(files("--nccl") ^ files(), {"libnccl.so.2"})

    def test_the_guides_example_runs_from_an_installation(self):
        guide = (harness.SOURCE / "docs/from-nccl.md").read_text()
        source = re.search(r"```c\n(.*?)```", guide, re.DOTALL)[1]
        prefix = self.folder()
        self.execute(
            os.environ.get("TEST_CMAKE", "cmake"), "--install", harness.BUILD, "--prefix", prefix
        )
        options = [f"-I{prefix}/include/allfold/nccl", f"-L{prefix}/lib/allfold/nccl", "-lnccl"]
        program = self.compile(source, prefix / "example", *options, "-Wall", "-Werror")
        emulator = {"LD_LIBRARY_PATH": str(harness.BUILD / "emulator"), "NCCL_DEBUG": "VERSION"}
        done = self.execute(prefix / "bin/allfold", "run", "--nccl", program, env=emulator)
        self.assertRegex(
            done.stderr, "allreduce #2: rank 1 .* passed 512 x f32, rank 0 passed 1024"
        )
        self.assertRegex(done.stderr, "^allfold info: version .* serves the calls of NCCL")


if __name__ == "__main__":
    harness.main()
