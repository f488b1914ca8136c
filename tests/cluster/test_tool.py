"""The test cluster itself. Times are held only to lower bounds, which load cannot break."""

import os
import select
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import harness
from cluster import ClusterError

UDP_SEGMENT = 103  # such a socket's datagrams are queued as large packets, as TCP's are
TOOL = [sys.executable, "-BS", harness.SOURCE / "tools/cluster"]
PROBE = [sys.executable, "-BS", Path(__file__).with_name("probe.py")]


class Network(harness.Case):
    def bound(self, cluster, host, kind=socket.SOCK_DGRAM, rail=0):
        address = cluster.address(host, rail)
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.execute(*cluster.command(host, [*PROBE, int(family), int(kind)]), stdin=theirs)
            made = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        self.addCleanup(made.close)
        made.bind((address, 0))
        made.settimeout(60)
        return made

    def connected(self, cluster, host, other, rail=0):
        near, listener = (self.bound(cluster, h, socket.SOCK_STREAM, rail) for h in (host, other))
        listener.listen()
        near.connect(listener.getsockname())
        far = listener.accept()[0]
        self.addCleanup(far.close)
        return near, far

    def seconds(self, size, *flows):
        start = time.monotonic()
        for source, _ in flows:
            threading.Thread(target=source.sendall, args=(bytes(size),), daemon=True).start()
        for _, sink in flows:
            with sink.makefile("rb") as reader:
                self.assertEqual(len(reader.read(size)), size)
        return time.monotonic() - start

    def arrivals(self, cluster, source, sink, count, cure):
        """Of `count` datagrams. One more, sent after the request `cure`, marks their end."""
        for _ in range(count):
            source.sendto(b"data", sink.getsockname())
        cluster.ask(cure)
        source.sendto(b"end", sink.getsockname())
        return len(list(iter(lambda: sink.recv(8), b"end")))

    def test_a_rate_holds_both_into_a_host_and_out_of_it(self):
        cluster = self.cluster("rate 8Mbit", "rate none 1,2", hosts=3)
        flows = [self.connected(cluster, 0, other) for other in (1, 2)]
        self.assertGreater(self.seconds(100_000, *flows), 0.19)
        self.assertGreater(self.seconds(100_000, *(flow[::-1] for flow in flows)), 0.19)

    def test_a_link_goes_on_when_its_rate_falls_under_queued_packets(self):
        cluster = self.cluster("rate 40Mbit", hosts=2)
        bulk, source, drain, sink = (self.bound(cluster, host) for host in (0, 0, 1, 1))
        bulk.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 1000)
        for _ in range(30):
            bulk.sendto(bytes(12_000), drain.getsockname())
        cluster.ask("rate 8Mbit")
        deadline = time.monotonic() + 20
        while not select.select([sink], [], [], 0.02)[0]:
            self.assertLess(time.monotonic(), deadline, "nothing passes any more")
            source.sendto(b"data", sink.getsockname())

    def test_a_slow_pair_rail_or_host_slows_nothing_else(self):
        """At 10 kbit/s, each of the large transfers would take a quarter of an hour."""
        cluster = self.cluster("rate 10kbit", "rate 1Gbit 0-2 rail 0", hosts=4, rails=2)
        pair, other = self.connected(cluster, 0, 1), self.connected(cluster, 0, 2)
        cluster.ask("slow 10kbit 0 1")
        self.seconds(1 << 20, other)
        cluster.ask("slow 4Mbit 0 1")
        self.assertGreater(self.seconds(200_000, pair[::-1]), 0.25)
        cluster.ask("rate 2Gbit 0 rail 0")
        self.assertGreater(self.seconds(200_000, pair), 0.25)
        cluster.ask("slow 10kbit 0 1")
        cluster.ask("slow none")
        self.seconds(1 << 20, pair)

    def test_delay_holds_each_way_keeps_order_and_can_be_lifted(self):
        cluster = self.cluster("delay 50ms", "delay 10s 2", hosts=3, ip="6")
        ends = self.bound(cluster, 0), self.bound(cluster, 1)
        for source, sink in (ends, ends[::-1]):
            start = time.monotonic()
            for number in range(50):
                source.sendto(bytes([number]), sink.getsockname())
            self.assertEqual(b"".join(sink.recv(1) for _ in range(50)), bytes(range(50)))
            self.assertGreater(time.monotonic() - start, 0.05)
        cluster.ask("delay 10s")
        ends[0].sendto(b"held", ends[1].getsockname())
        self.assertEqual(self.arrivals(cluster, *ends, 0, "delay 0"), 0)

    def test_loss_takes_its_share(self):
        cluster = self.cluster("loss 75%")
        ends = self.bound(cluster, 0), self.bound(cluster, 1)
        # 100 are expected, and the bounds are six standard deviations away.
        self.assertIn(self.arrivals(cluster, *ends, 400, "loss 0"), range(48, 153))
        self.assertEqual(self.arrivals(cluster, *ends, 100, "loss 0"), 100)

    def test_a_cut_silences_what_it_names_until_it_is_mended(self):
        cluster = self.cluster(hosts=3, rails=2)
        ends = {nic: self.bound(cluster, nic.host, rail=nic.rail) for nic in cluster.layout.nics}
        links = [(0, 1, 0), (1, 0, 0), (2, 0, 0), (1, 2, 0), (0, 1, 1)]
        for cut, open_links in [
            ("0", [0, 0, 0, 1, 0]),
            ("0,1", [1, 1, 0, 0, 1]),
            ("0 1 rail 0", [0, 0, 1, 1, 1]),
            ("rail 1", [1, 1, 1, 1, 0]),
        ]:
            found = []
            for host, other, rail in links:
                cluster.ask(f"cut {cut}")
                found.append(self.arrivals(cluster, ends[host, rail], ends[other, rail], 1, "mend"))
            self.assertEqual(found, open_links, cut)

    def test_a_reset_ends_the_connections_that_it_names(self):
        for ip in "46":
            cluster = self.cluster(hosts=3, ip=ip)
            doomed, spared = self.connected(cluster, 1, 0), self.connected(cluster, 0, 2)
            self.assertEqual(cluster.ask("reset 0 1"), "1")
            for end in doomed:
                self.assertRaises(ConnectionError, end.recv, 1)
            self.seconds(1, spared)

    def test_counters_tell_hosts_rails_and_directions_apart(self):
        cluster = self.cluster(hosts=3, rails=2)
        source, sink = self.bound(cluster, 0, rail=1), self.bound(cluster, 2, rail=1)
        source.sendto(bytes(1000), sink.getsockname())
        sink.recv(1000)
        frame = 14 + 20 + 8 + 1000
        found = [cluster.traffic(scope) for scope in ("0", "2 rail 1", "1", "rail 0", "")]
        self.assertEqual(found, [(frame, 0), (0, frame), (0, 0), (0, 0), (frame, frame)])

    def test_on_one_subnet_a_nic_reaches_the_other_rails(self):
        cluster = self.cluster(rails=2, one_subnet=True)
        self.seconds(1000, self.connected(cluster, 0, 1, rail=1))
        self.assertEqual(cluster.traffic("rail 1").sent, 0)
        self.assertGreater(cluster.traffic("1 rail 1").received, 1000)

    def test_connections_use_the_chosen_congestion_control(self):
        for end in self.connected(self.cluster(congestion="reno", ip="both"), 0, 1):
            name = end.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16)
            self.assertEqual(name.rstrip(b"\0"), b"reno")

    def test_requests_take_any_case_and_spacing_and_bad_ones_are_named(self):
        cluster = self.cluster(" RATE  200 MBit/s Host0, host1  Rail 0\r\n", "Loss 0.5 %")
        for request, cause in [
            ("", "not a request"),
            ("rate 200", "not a rate"),
            ("rate 1M 0 1", "write: rate VALUE"),
            ("delay", "write: delay VALUE"),
            ("loss 101%", "not a share"),
            ("cut 2", "hosts from 0 to 1"),
            ("cut 0;ls", "hosts from 0 to 1"),
            ("cut rail 1", "rails from 0 to 0"),
            ("cut 0 1 1", "at most two"),
            ("cut " + "0," * 3000, "at most 4096"),
        ]:
            self.assertRaisesRegex(ClusterError, cause, cluster.ask, request)


def processes_with(marker):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            found += [entry.name] * (marker.encode() in (entry / "environ").read_bytes())
        except OSError:
            continue
    return found


class Command(harness.Case):
    def setUp(self):
        self.cluster(hosts=1)

    def test_ranks_run_on_their_hosts_and_the_first_failure_is_the_status(self):
        script = 'echo $ALLFOLD_RANK/$ALLFOLD_SIZE $(hostname) "$PWD"; exit $((ALLFOLD_RANK == 2))'
        folder = self.folder()
        words = ["--ranks-per-host", "2", "--", "sh", "-c", script]
        done = self.execute(*TOOL, *words, status=1, cwd=folder)
        expected = [f"{rank}/4 host{rank // 2} {folder}" for rank in range(4)]
        self.assertEqual(sorted(done.stdout.splitlines()), expected)

    def test_the_last_of_64_hosts_is_reached_by_name_and_has_no_way_out(self):
        there = "hostname; ls /sys/class/net; getent hosts host7-eth1; ip route | cut -d' ' -f1"
        words = ["--hosts", "64", "--rate", "1G,2G", "--on", "0", "--", "ssh", "-x", "-o", "A=b"]
        done = self.execute(*TOOL, *words, "host63", there)
        expected = "host63 eth0 eth1 lo 10.9.1.8 host7-eth1 10.9.0.0/24 10.9.1.0/24"
        self.assertEqual(done.stdout.split(), expected.split())

    def test_requests_come_on_a_schedule_and_from_inside(self):
        script = "until tc qdisc | grep -q 3Mbit; do sleep 0.02; done; cluster rate 5M; tc qdisc"
        done = self.execute(*TOOL, "--at", "10ms", "rate 3M", "--on", "1", "--", "sh", "-c", script)
        self.assertIn("5Mbit", done.stdout)
        done = self.execute(*TOOL, "--at", "0", "cot 1", "--", "sleep", "100", status=2)
        self.assertIn('"cot" is not a request', done.stderr)

    def test_without_the_tun_device_delay_is_unavailable_and_no_failure(self):
        self.cluster("delay 1ms")
        hide = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c"]
        hide += ['mount -t tmpfs none /dev/net && exec "$@"', "sh"]
        done = self.execute(*hide, *TOOL, "--delay", "1ms", "--", "true", status=harness.SKIPPED)
        self.assertIn("delay needs /dev/net/tun", done.stderr)

    def test_sigkill_leaves_nothing_not_even_a_daemon(self):
        marker = f"MARK_{os.getpid()}_"
        outside = ["cat", "/proc/self/mounts", "/etc/hosts", "/proc/sys/kernel/hostname"]
        before = self.execute(*outside).stdout, socket.if_nameindex()
        script = f"touch /dev/shm/{marker}; setsid -f sleep 200; echo up; sleep 200"
        words = [*TOOL, "--delay", "1ms", "--", "sh", "-c", script]
        env = harness.environment({marker: "1", "PATH": f"{os.environ['PATH']}:/{marker}"})
        with subprocess.Popen(words, stdout=subprocess.PIPE, env=env) as tool:
            lines = [tool.stdout.readline(), tool.stdout.readline()]
            running = processes_with(marker)
            tool.kill()
        self.assertEqual(lines, [b"up\n"] * 2)
        self.assertGreaterEqual(len(running), 7)
        self.eventually(lambda: not processes_with(marker), "all its processes ended")
        self.assertEqual((self.execute(*outside).stdout, socket.if_nameindex()), before)
        self.assertFalse(Path("/dev/shm", marker).exists() or Path("/run/cluster").exists())

    def in_user_namespace(self, *words, **options):
        if subprocess.run(["unshare", "-Urn", "true"], check=False).returncode != 0:
            self.skipTest("this machine allows no user namespaces")
        return self.execute("unshare", "--user", *words, **options)

    def test_a_user_without_privilege_gets_a_cluster(self):
        words = ["--rate", "1G", "--loss", "1%", "--on", "0", "--", "ssh", "host1", "hostname"]
        done = self.in_user_namespace("--map-user=1000", "--map-group=1000", *TOOL, *words)
        self.assertEqual(done.stdout, "host1\n")

    def test_it_says_why_there_can_be_no_cluster(self):
        """A user without a mapping may make no namespace."""
        done = self.in_user_namespace(*TOOL, "--", "true", status=harness.SKIPPED)
        self.assertIn("cannot make a test cluster: in a user namespace, unshare:", done.stderr)
        folder = self.folder()
        done = self.execute(*TOOL, "--", "true", status=harness.SKIPPED, env={"PATH": str(folder)})
        self.assertIn("install util-linux", done.stderr)

    def test_bad_options_are_named(self):
        for words, cause in [
            ("--hosts 251", "from 1 to 250"),
            ("--rails 3 --rate 1G,2G", "2 rates for 3 rails"),
            ("--on 2", "no host 2"),
        ]:
            self.assertIn(cause, self.execute(*TOOL, *words.split(), "--", "true", status=2).stderr)


if __name__ == "__main__":
    harness.main()
