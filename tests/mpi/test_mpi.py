"""Unchanged MPI programs on the layer, under the MPI that TEST_MPI names."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import harness

FAMILY = os.environ["TEST_MPI"]
OTHER = {"openmpi": "mpich", "mpich": "openmpi"}[FAMILY]
MPICC = os.environ.get("TEST_MPICC", "")
HERE = Path(__file__).parent
LAYER = harness.BUILD / f"lib/liballfold_mpi_{FAMILY}.so"
WRONG_LAYER = harness.BUILD / f"lib/liballfold_mpi_{OTHER}.so"
PROGRAM = harness.BUILD / f"bin/mpi_program_{FAMILY}"
COPIES = ["broadcast", "gather", "scatter", "allgather", "alltoall"]
COPIES += [name + "v" for name in COPIES[1:]]

# Traffic stays on this machine, and a long message moves only while both its ends are in MPI.
SETTINGS = {
    "ALLFOLD_IFNAME": "lo",
    "ALLFOLD_LOG_LEVEL": "info",
    "MPIEXEC_TIMEOUT": "120",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "UCX_TLS": "posix,self",
}


def tool(name):
    wrapper = Path(MPICC)
    return str(wrapper.with_name(wrapper.name.replace("mpicc", name)))


def tallies(log):
    """What each rank served, and what it left to MPI."""
    lines = re.findall(r"allfold\[(\d+)\] info: served (.*); left to MPI (.*)", log)
    return {
        int(rank): tuple({n: int(c) for c, n in re.findall(r"(\d+) (\w+)", part)} for part in parts)
        for rank, *parts in lines
    }


class Layer(harness.Case):
    def setUp(self):
        if not MPICC:
            self.skipTest(f"no mpicc of {FAMILY} was found")

    def launch(self, ranks, *command, layer=LAYER, env=None, status=0):
        launcher = [tool("mpiexec"), "-n", str(ranks), "env", f"LD_PRELOAD={layer}"]
        return self.execute(*launcher, *command, env=SETTINGS | (env or {}), status=status)

    def launch_to_fail(self, *command, layer=LAYER):
        done = subprocess.run(
            [tool("mpiexec"), "-n", "2", "env", f"LD_PRELOAD={layer}", *command],
            env=harness.environment(SETTINGS),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertNotEqual(done.returncode, 0, done.stderr)
        return done

    def play(self, ranks, *scenes, **options):
        log = self.launch(ranks, PROGRAM, *scenes, **options).stderr
        self.assertEqual(set(tallies(log)), set(range(ranks)), log)
        return tallies(log)[0]

    def need_mpi4py(self):
        if not importlib.util.find_spec("mpi4py"):
            self.skipTest("mpi4py is not installed")
        # The wheel asks for MPICH by a name that Debian does not give it.
        folder = self.folder()
        for path in re.findall(r"/\S*libmpich\.so\.12", self.execute("ldd", LAYER).stdout):
            (folder / "libmpi.so.12").symlink_to(path)
        search = [str(folder), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        return {"MPI4PY_MPIABI": FAMILY, "LD_LIBRARY_PATH": ":".join(search)}

    def test_copies_equal_the_librarys_whatever_types_the_ranks_pass(self):
        # MPICH's own calls spin without yielding, and crawl when ranks outnumber cores.
        ranks = 3 if FAMILY == "openmpi" or len(os.sched_getaffinity(0)) > 2 else 2
        self.assertEqual(self.play(ranks, "copies"), (dict.fromkeys(COPIES, 20), {}))

    def test_reductions_equal_the_librarys_for_every_type_and_operation(self):
        served, passed = self.play(3, "operations", "pairs", "reductions")
        others = ["reduce", "scan", "exscan", "reduce_scatter", "reduce_scatterv"]
        self.assertEqual((served, passed), ({"allreduce": 264} | dict.fromkeys(others, 6), {}))

    if FAMILY == "mpich":

        def test_large_count_forms_are_served(self):
            names = ["allreduce", "allgatherv", "scatterv", "reduce_scatterv"]
            self.assertEqual(self.play(2, "large_counts"), (dict.fromkeys(names, 1), {}))

    def test_pending_messages_move_while_a_rank_waits(self):
        for transport in ("shm", "tcp"):
            tally = self.play(2, "progress", env={"ALLFOLD_TRANSPORTS": transport})
            self.assertEqual(tally, ({"barrier": 3}, {}))

    def test_communicators_serve_threads_and_last_into_finalize(self):
        served, _ = self.play(3, "threads", "communicators", "barrier_in_finalize")
        self.assertEqual(served, {"allreduce": 200, "broadcast": 2, "barrier": 1})

    def test_communicators_beyond_the_limit_are_left_to_mpi_until_others_are_freed(self):
        tally = self.play(2, "many_communicators")
        self.assertEqual(tally, ({"allreduce": 552}, {"allreduce": 8}))

    def test_what_is_not_served_or_not_valid_goes_to_mpi(self):
        passed = {"scan": 1, "allreduce": 1, "barrier": 1, "broadcast": 3}
        self.assertEqual(self.play(2, "left_to_mpi"), ({"allreduce": 1}, passed))

    def test_the_layer_starts_late_if_it_missed_mpi_init(self):
        self.assertEqual(self.play(2, "unseen_start")[0], {"barrier": 1, "allreduce": 1})

    def test_errors_reach_the_handler_with_allfolds_sentence(self):
        self.assertEqual(self.play(3, "errors"), ({"allreduce": 2, "allgather": 1}, {}))
        done = self.launch_to_fail(PROGRAM, "fatal_error")
        self.assertNotIn("went on", done.stdout)

    def test_all_fall_back_with_one_line_if_one_rank_cannot_start(self):
        for culprit in (0, 1):
            spoil = f'[ "$OMPI_COMM_WORLD_RANK$PMI_RANK" = {culprit} ] && export ALLFOLD_TIMEOUT=x'
            log = self.launch(3, "sh", "-c", f"{spoil}; exec {PROGRAM} one_sum").stderr
            self.assertEqual(list(tallies(log).values()), [({}, {"allreduce": 1})] * 3)
            [line] = re.findall("(?:warning|error): .*", log)
            self.assertRegex(line, f"MPI runs all .* rank {culprit} failed: .*ALLFOLD_TIMEOUT")

    def test_cuda_memory_is_right_in_every_mixture(self):
        emulator = {"LD_LIBRARY_PATH": str(harness.BUILD / "emulator")}
        log = self.launch(2, PROGRAM, "device", env=emulator).stderr
        served = dict.fromkeys([*COPIES, "allreduce", "reduce_scatter"], 4)
        self.assertEqual(tallies(log)[0], (served, {}))
        self.assertIn("runs calls on its GPUs", log)

    def test_the_other_familys_layer_is_refused_in_words(self):
        if not WRONG_LAYER.exists():
            self.skipTest(f"no mpicc of {OTHER} was found")
        done = self.launch_to_fail(PROGRAM, "one_sum", layer=WRONG_LAYER)
        self.assertRegex(done.stderr, "this MPI layer is built for .*, and the program uses /")

    def test_the_layer_exports_the_calls_that_it_serves_and_nothing_else(self):
        counted = [name.replace("broadcast", "bcast") for name in COPIES]
        counted += ["allreduce", "reduce", "scan", "exscan"]
        counted += ["reduce_scatter", "reduce_scatter_block"]
        names = [*counted, "barrier", "init", "init_thread"]
        names += [f"{name}_c" for name in counted if FAMILY == "mpich"]
        table = self.execute("nm", "-D", "--defined-only", LAYER).stdout.splitlines()
        exported = {line.split()[-1] for line in table}
        self.assertEqual(exported, {f"MPI_{name.capitalize()}" for name in names})

    def test_mpi4py_is_served(self):
        command = [sys.executable, "-m", "mpi4py", HERE / "program.py"]
        done = self.launch(2, *command, env=self.need_mpi4py())
        served, passed = tallies(done.stderr)[0]
        reductions = {"allreduce", "reduce", "scan", "exscan", "reduce_scatter", "barrier"}
        self.assertEqual(set(served), reductions | set(COPIES) - {"gatherv", "scatterv"})
        self.assertEqual(passed, {})
        self.assertRegex(done.stdout, "allfold: allreduce #1: .* passed 2 x f64")

    def test_fortran_is_served_as_the_guide_says(self):
        if not shutil.which(tool("mpif90")) or not shutil.which("gfortran"):
            self.skipTest("there is no Fortran compiler")
        program = self.folder() / "sums"
        served = {"mpi": {"allreduce": 1, "barrier": 1}, "mpi_f08": {"allreduce": 1}}
        for binding, calls in served.items():
            source = HERE / "program.f90"
            self.execute(tool("mpif90"), "-cpp", f"-DBINDING={binding}", "-o", program, source)
            got = tallies(self.launch(2, program).stderr).get(0)
            self.assertEqual(got, (calls, {}) if FAMILY == "mpich" else None)

    def test_the_guides_commands_work_on_an_installed_tree(self):
        folder, cmake = self.folder(), os.environ["TEST_CMAKE"]
        self.execute(cmake, "--install", harness.BUILD, "--prefix", folder / "prefix")
        shutil.copy(HERE / "guide/program.c", folder)
        names = f'mpicc() {{ command {MPICC} "$@"; }}\n'
        names += f'mpiexec() {{ command {tool("mpiexec")} "$@"; }}\n'
        env = SETTINGS | {"P": str(folder / "prefix"), "FAMILY": FAMILY}
        guide = (harness.SOURCE / "docs/from-mpi.md").read_text()
        blocks = re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)
        self.assertEqual(len(blocks), 3)
        self.execute(MPICC, "-o", "program", "program.c", cwd=folder)
        for block in blocks:
            done = self.execute("sh", "-ec", names + block, env=env, cwd=folder)
            self.assertIn("pi is about 3.14159", done.stdout)
            self.assertIn(re.search(r"allfold\[0\] info: .*", guide)[0], done.stderr)

    if os.environ.get("TEST_MPI_HUGE"):

        def test_one_element_may_have_more_bytes_than_an_int_counts(self):
            self.assertEqual(self.play(2, "huge"), ({"broadcast": 1}, {}))


if __name__ == "__main__":
    harness.main()
