"""allfold doctor on this machine, under bad settings and limits, on a cluster and emulated GPUs."""

import json
import os
import resource
import socket

import harness

CHECKS = "settings limits memory interfaces secret uring gpus peers rdma shm tcp"

# Otherwise each rank that ends with a thread still running sleeps for a second.
os.environ["TSAN_OPTIONS"] = os.environ.get("TSAN_OPTIONS", "") + ":atexit_sleep_ms=0"


def lowered(*limits):
    def lower():
        for which, value in limits:
            resource.setrlimit(which, (value, value))

    return lower


def emulated(gpus, **settings):
    path = ":".join(str(harness.BUILD / folder) for folder in ("emulator", "mock"))
    return settings | {"LD_LIBRARY_PATH": path, "EMULATOR_GPUS": str(gpus), "MOCK_NVML": "ring"}


class Doctor(harness.Case):
    def read(self, output):
        """The findings as lines of "level check: message | remedy"."""
        report = json.loads(output)
        levels = [each["level"] for each in report["findings"]]
        self.assertEqual(report["warnings"], levels.count("warning"))
        self.assertEqual(report["failures"], levels.count("failure"))
        for each in report["findings"]:
            self.assertEqual(each["level"] != "ok", bool(each["remedy"]), each)
        line = "{level} {check}: {message} | {remedy}\n"
        return "".join(line.format(**each) for each in report["findings"])

    def doctor(self, *words, **options):
        done = self.allfold("doctor", *words, "--json", **options)
        self.assertEqual(done.stderr, "")
        return self.read(done.stdout)

    def assert_finds(self, findings, *patterns):
        for pattern in patterns:
            self.assertRegex(findings, "(?m)^" + pattern)

    def test_a_sound_machine_passes_every_check_and_is_left_as_it_was(self):
        home = self.folder()
        env = emulated(0) | {"HOME": str(home), "ALLFOLD_LOG_FILE": str(home / "log")}
        env |= {"ALLFOLD_LOG_LEVEL": "debug", "allfold_rank": "5", "ALLFOLD_SIZE": "8"}
        found = self.doctor(env=env | {"ALLFOLD_TRANSPORTS": "^rdma"}, cwd=home)
        names = dict.fromkeys(line.split()[1][:-1] for line in found.splitlines())
        self.assertEqual(" ".join(names), CHECKS)
        self.assert_finds(found, "ok shm: two", "ok tcp: two", "ok gpus: there is no GPU")
        self.assert_finds(found, "ok secret: .*does not exist", "ok peers: there is no pair")
        self.assertEqual(list(home.iterdir()), [])
        for name in names:
            self.assertIn(f"`{name}`", (harness.SOURCE / "docs/commands.md").read_text())

    def test_every_bad_variable_is_named_and_the_other_checks_go_on(self):
        env = {"ALLFOLD_TIMEOUT": "so\non", "allfold_transports": "udp", "ALLFOLD_IFNAM": "x"}
        self.assert_finds(
            self.doctor("Settings", "SHM", env=env | {"ALLFOLD_ALGO": "rung"}, status=1),
            'failure settings: ALLFOLD_TIMEOUT is "so on"',
            'failure settings: ALLFOLD_TRANSPORTS is "udp"',
            "failure settings: .*rung",
            "warning settings: .*did you mean ALLFOLD_IFNAME",
            "ok shm: two",
        )

    def test_a_warning_has_a_remedy_and_the_status_0(self):
        shown = self.allfold("doctor", "settings", env={"ALLFOLD_ALGORITHM": "ring"}).stdout
        self.assertRegex(
            shown, r"^warning +settings .*\n +fix: rename.*\n\n0 failures, 1 warning\n$"
        )

    def test_a_wrong_call_is_status_2(self):
        self.assertIn("gpus, peers", self.allfold("doctor", "disk", status=2).stderr)
        self.assertIn("500ms", self.allfold("doctor", "--timeout", "0", status=2).stderr)

    def test_low_limits_are_named_with_what_they_break(self):
        limits = [(resource.RLIMIT_NOFILE, 100), (resource.RLIMIT_FSIZE, 1 << 20)]
        self.assert_finds(
            self.doctor("limits", "memory", "shm", status=1, preexec_fn=lowered(*limits)),
            "warning limits: descriptors: 100, .*hard limit.*ulimit -n 1024",
            "warning limits: file size: 1 MiB",
            "failure memory: .*ulimit -f",
            "failure shm: two processes fell back to tcp",
        )
        few = lowered((resource.RLIMIT_NOFILE, 6), (resource.RLIMIT_NPROC, 500))
        self.assert_finds(
            self.doctor("limits", "tcp", status=1, preexec_fn=few),
            "warning limits: processes: 500",
            "failure tcp: .*Too many open files",
        )

    def test_locked_memory_matters_only_with_rdma_and_one_core_always(self):
        def confine():
            lowered((resource.RLIMIT_MEMLOCK, 4096))()
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

        found = self.doctor("limits", env={"ALLFOLD_TRANSPORTS": "^rdma"}, preexec_fn=confine)
        self.assert_finds(found, "ok limits: locked memory: 4096", "warning limits: cores: 1 by")
        if "LIBFABRIC_INCLUDE_DIR-NOTFOUND" not in (harness.BUILD / "CMakeCache.txt").read_text():
            found = self.doctor("limits", env={"ALLFOLD_RDMA_PROVIDER": "tcp"}, preexec_fn=confine)
            self.assert_finds(found, "warning limits: locked memory: 4096")

    def test_a_secret_is_judged_and_never_shown(self):
        home = self.folder()
        env, file = {"HOME": str(home)}, home / ".allfold/secret"
        file.parent.mkdir()
        file.write_text("swordfish\n")
        file.chmod(0o644)
        found = self.doctor("secret", env=env, status=1)
        file.chmod(0o600)
        found += self.doctor("secret", env=env)
        found += self.doctor("secret", "settings", env={"ALLFOLD_TOKEN": "swordfish"})
        found += self.doctor("secret", env={"ALLFOLD_TOKEN_FILE": str(home / "none")}, status=1)
        found += self.doctor("secret", env={"HOME": str(home / "none")})
        self.assertNotIn("swordfish", found)
        self.assert_finds(
            found,
            "failure secret: .*open to other users",
            "ok secret: ~/.allfold/secret holds",
            "ok secret: ALLFOLD_TOKEN is set",
            "failure secret: ALLFOLD_TOKEN_FILE: cannot read",
            "warning secret: .*cannot be made in .*/none",
        )

    def test_a_filter_or_a_range_of_ports_that_leaves_too_little(self):
        with socket.create_server(("127.0.0.1", 0)) as holder:
            env = {"ALLFOLD_PORT_RANGE": "{0}-{0}".format(holder.getsockname()[1])}
            found = self.doctor("interfaces", env=env | {"ALLFOLD_IFNAME": "nope"}, status=1)
        self.assert_finds(
            found + self.doctor("interfaces", env=env | {"ALLFOLD_IFNAME": "=lo"}),
            "failure interfaces: .*no such interface",
            "failure interfaces: no port of",
            "warning interfaces: .*only loopback",
            "warning interfaces: ALLFOLD_PORT_RANGE has 1 port,",
        )

    def test_nics_on_one_subnet_need_their_sysctls_and_the_name_its_address(self):
        cluster = self.cluster(hosts=1, rails=2, one_subnet=True)

        def run(change):
            script = f'{change} && exec "$0" doctor interfaces --json'
            words = cluster.command(0, ["sh", "-c", script, str(harness.ALLFOLD)])
            return self.read(self.execute(*words).stdout)

        found = run("true")
        self.assertNotIn("warning", found)
        self.assert_finds(found, r"ok .*by eth0 \(10.9.*eth1", "ok .*eth0, eth1 share a subnet")
        self.assert_finds(
            run(
                "cd /proc/sys/net/ipv4/conf && echo 0 >all/arp_ignore && echo 0 >eth1/arp_ignore "
                "&& echo 1 >eth1/rp_filter && ip -4 address flush dev eth0 "
                "&& ip address add 10.9.0.77/16 dev eth0"
            ),
            "warning .*sysctl net.ipv4.conf.all.arp_ignore=1",
            "warning .*sysctl net.ipv4.conf.all.rp_filter=2",
            "warning .*host0 is 10.9.0.1 in /etc/hosts, which is no address",
        )

    def test_a_missing_library_matters_only_where_it_is_asked_for(self):
        folder = self.folder()
        (folder / "libfabric.so.1").touch()
        (folder / "liburing.so.2").touch()
        env = {"LD_LIBRARY_PATH": str(folder), "ALLFOLD_RDMA_PROVIDER": "tcp"}
        for transports, status, *patterns in [
            ("tcp", 0, "ok uring: .*not needed", "ok rdma: .*leaves out"),
            ("uring,rdma", 0, "warning uring: .*liburing", "warning rdma: .*libfabric"),
            ("shm,rdma", 1, "failure rdma: .*libfabric"),
        ]:
            env["ALLFOLD_TRANSPORTS"] = transports
            self.assert_finds(self.doctor("uring", "rdma", env=env, status=status), *patterns)

    def test_a_named_provider_is_opened(self):
        found = self.doctor("rdma", env={"ALLFOLD_RDMA_PROVIDER": " TCP "})
        if "built without" in found or "cannot be loaded" in found:
            self.skipTest("there is no libfabric")
        self.assert_finds(found, "ok rdma: rdma uses the provider tcp")

    def test_a_wrong_result_is_a_failure(self):
        found = self.doctor("shm", "tcp", env=harness.spoiled(), status=1)
        self.assert_finds(found, "failure shm: a wrong result on rank 1", "failure tcp: a wrong")
        self.assertNotIn("got the right", found)

    def test_a_driver_that_hangs_costs_only_its_checks(self):
        folder = self.folder()
        os.mkfifo(folder / "libcuda.so.1")
        words = ["gpus", "peers", "--timeout", "50 ms"]
        found = self.doctor(*words, env={"LD_LIBRARY_PATH": str(folder)}, status=1)
        self.assert_finds(found, "failure gpus: .*within 0.05 s", "failure peers: .*within 0.05 s")

    def test_a_driver_that_lacks_functions_is_a_failure(self):
        folder = self.folder()
        (folder / "libcuda.so.1").symlink_to(harness.BUILD / "mock/libnvidia-ml.so.1")
        found = self.doctor("gpus", env={"LD_LIBRARY_PATH": str(folder)}, status=1)
        self.assert_finds(found, "failure gpus: .*lacks cuInit")

    def test_sound_gpus_and_their_pairs(self):
        found = self.doctor("gpus", "peers", env=emulated(3))
        self.assertNotIn("warning", found)
        self.assert_finds(found, "ok gpus: GPU 2 .*kernels", "ok peers: .* joins all 3 GPUs")
        self.assert_finds(self.doctor("peers", env=emulated(1)), "ok peers: 2 processes on 1 GPU ")

    def test_pairs_without_sound_peer_access_are_a_warning(self):
        for peers, cause in [("none", ""), ("corrupt", ".*the log says.*fall back")]:
            found = self.doctor("peers", env=emulated(2, EMULATOR_PEERS=peers))
            self.assert_finds(found, "warning peers: no peer access: host_staged joins" + cause)

    def test_ranks_that_all_fail_are_one_finding(self):
        found = self.doctor("peers", env=emulated(2, EMULATOR_MEMORY_MIB="0"), status=1)
        self.assertRegex(found, r"\Afailure peers: cannot allocate.*\n\Z")

    def test_a_build_without_kernels_is_a_failure_where_there_is_a_gpu(self):
        if "ALLFOLD_KERNEL_IMAGE" in (harness.BUILD / "compile_commands.json").read_text():
            self.skipTest("allfold was built with its kernels")
        found = self.doctor("gpus", env=emulated(1, EMULATOR_EMPTY_IMAGE="0"), status=1)
        self.assert_finds(found, "failure gpus: GPU 0 .*built without its GPU kernels")

    def test_compute_modes_and_nvml(self):
        env = emulated(1, EMULATOR_COMPUTE_MODE="3") | {"MOCK_NVML": "broken"}
        found = self.doctor("gpus", "peers", env=env)
        found += self.doctor("gpus", env=emulated(1, EMULATOR_COMPUTE_MODE="2"), status=1)
        self.assert_finds(
            found,
            "warning gpus: .*NVML does not start",
            "warning gpus: .*EXCLUSIVE_PROCESS",
            "ok peers: there is no pair",
            "failure gpus: .*PROHIBITED.*nvidia-smi -i GPU-",
        )


if __name__ == "__main__":
    harness.main()
