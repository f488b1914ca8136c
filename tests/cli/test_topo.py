"""allfold topo: machines from pasted matrices, from hwloc XML, and from a stand-in for NVML."""

import itertools
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import harness

HEADER = "\tGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
ROWS = """\
GPU0\t X \tSYS\tNV4\tSYS\tPIX\t0-7,16-23\t0\t\tN/A
GPU1\tSYS\t X \tSYS\tPXB\tSYS\t8-15,24-31\t1\t\tN/A
GPU2\tNV4\tSYS\t X \tSYS\tNODE\t0-7,16-23\t0\t\tN/A
GPU3\tSYS\tPXB\tSYS\t X \tSYS\t8-15,24-31\t1\t\tN/A
NIC0\tPIX\tSYS\tNODE\tSYS\t X \t\t\t\t
"""
LEGEND = "\nLegend:\n\n  X    = Self\n  NV#  = Bonded links\n\nNIC Legend:\n\n  NIC0: mlx5_0\n\n"
PASTE = HEADER + ROWS + LEGEND


def matrix(size, cell):
    names = [f"GPU{gpu}" for gpu in range(size)]
    rows = [[names[a], *("X" if a == b else cell(a, b) for b in range(size))] for a in range(size)]
    return "".join("\t".join(row) + "\n" for row in [["", *names, "CPU Affinity"], *rows])


def sets(cpus, nodes):
    masks = {"cpuset": cpus, "nodeset": nodes}
    prefixes = ("", "complete_")
    return " ".join(f'{p}{name}="{mask:#010x}"' for name, mask in masks.items() for p in prefixes)


def pci(bus, kind, inside=""):
    return (
        f'<object type="PCIDev" gp_index="{1000 + bus}" pci_busid="0000:{bus:02x}:00.0" '
        f'pci_type="{kind} [0000:0000] 00" pci_link_speed="31.5">\n{inside}</object>\n'
    )


def bridge(bus, slot, inside):
    return (
        f'<object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[{bus + 1:02x}-'
        f'{bus | 15:02x}]" pci_busid="0000:{bus:02x}:{slot:02x}.0" '
        f'pci_type="0604 [1000:0001] [0000:0000] 00">\n{inside}</object>\n'
    )


def socket(number, named):
    """One CPU, a PCIe switch with two GPUs, and a NIC. GPUs are numbered against the buses."""
    bus, own = 0x10 * (number + 1), sets(1 << number, 1 << number)
    ports = ""
    for port in range(2):
        gpu = 2 * (1 - number) + port
        device = (
            f'<object type="OSDev" gp_index="{500 + gpu}" name="nvml{gpu}" osdev_type="5">\n'
            '<info name="GPUModel" value="R&amp;D &lt;b&gt; &quot;card&quot;"/>\n</object>\n'
        )
        ports += bridge(bus + 2, port, pci(bus + 3 + port, "0302 [10de:0001]", device * named))
    return (
        f'<object type="Package" os_index="{number}" {own}>\n'
        f'<object type="NUMANode" os_index="{number}" {own}/>\n'
        f'<object type="PU" os_index="{number}" {own}/>\n'
        f'<object type="Bridge" bridge_type="0-1" depth="0" '
        f'bridge_pci="0000:[{bus:x}-{bus | 15:x}]">\n'
        + bridge(bus, 0, bridge(bus + 1, 0, ports))
        + bridge(bus, 1, pci(bus + 8, "0207 [15b3:0001]"))
        + "</object>\n</object>\n"
    )


def xml(named=True, extra="", table=""):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "hwloc2.dtd">\n'
        f'<topology version="2.0">\n<object type="Machine" os_index="0" {sets(3, 3)}>\n'
        f"{socket(0, named)}{socket(1, named)}{extra}</object>\n{table}</topology>\n"
    )


def nvlinks(objects, rate):
    indexes = "".join(f"{name} " for name in objects)
    values = "".join(f"{rate(a, b)} " for a in range(len(objects)) for b in range(len(objects)))
    return (
        f'<distances2hetero nbobjs="{len(objects)}" kind="25" name="NVLinkBandwidth">\n'
        f'<indexes length="{len(indexes)}">{indexes}</indexes>\n'
        f'<u64values length="{len(values)}">{values}</u64values>\n</distances2hetero>\n'
    )


GPUS = [f"OSDev:{500 + gpu}" for gpu in range(4)]


def hops(report, ring=None):
    ring = ring or report["ring"]
    return [report["matrix"][a][b] for a, b in zip(ring, ring[1:] + ring[:1], strict=True)]


def pair(report, a, b):
    return next(p for p in report["pairs"] if (p["from"], p["to"]) == (f"GPU{a}", f"GPU{b}"))


class Topo(harness.Case):
    def save(self, contents):
        file = self.folder() / "machine"
        file.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return file

    def read(self, contents, **options):
        return self.allfold_json("topo", "--file", self.save(contents), **options)

    def refuse(self, contents, line, cause):
        done = self.allfold("topo", "--file", self.save(contents), status=1)
        self.assertRegex(done.stderr, f"machine, line {line}: .*{re.escape(cause)}")
        self.assertEqual(done.stdout, "")

    def mocked(self, scene):
        variables = {
            "LD_LIBRARY_PATH": str(harness.BUILD / "mock"),
            "MOCK_NVML": scene,
            "HWLOC_XMLFILE": str(self.save(xml(named=False))),
        }
        done = self.allfold("topo", "--json", env=variables)
        return json.loads(done.stdout), done.stderr

    def test_a_matrix_gives_parts_paths_and_transports(self):
        report = self.read(PASTE)
        parts = {part["name"]: part for part in report["parts"]}
        self.assertEqual(report["matrix"], [row.split()[1:6] for row in ROWS.splitlines()])
        self.assertEqual(parts["NIC0"]["description"], "mlx5_0")
        self.assertEqual(parts["NIC0"]["parent"], parts["GPU0"]["parent"])
        self.assertEqual(parts[parts["GPU2"]["parent"]]["description"], "CPUs 0-7,16-23")
        self.assertEqual(
            [(p["path"], p["pairs"]) for p in report["paths"]], [("NV4", 1), ("PXB", 1), ("SYS", 4)]
        )
        self.assertEqual(report["paths"][0]["bytes_per_second"], 100e9)
        self.assertEqual(
            [pair(report, *ends)["transport"] for ends in ((0, 2), (1, 3), (0, 1))],
            ["nvlink", "pcie_p2p", "host_staged"],
        )
        text = self.allfold("topo", "--file", "-", input=PASTE).stdout
        self.assertRegex(text, r"GPU1 +SYS +X +SYS +PXB +SYS\n")
        self.assertRegex(text, r"NV4 +1 +100\.0")
        self.assertRegex(text, r"Ring: +GPU0 -SYS- GPU. -PXB- GPU. -SYS- GPU2 -NV4- GPU0")

    def test_a_forbidden_transport_gives_way_to_the_next(self):
        for allowed, expected in ("^nvlink", "pcie_p2p"), ("host_staged",) * 2, ("tcp", "proxy"):
            linked = xml(table=nvlinks(GPUS, lambda a, b: 25000 * (a != b)))
            report = self.read(linked, env={"ALLFOLD_TRANSPORTS": allowed})
            self.assertEqual(pair(report, 0, 1)["transport"], expected)

    def test_a_cube_gets_a_ring_of_its_best_links_and_detours(self):
        best = [0, 2, 3, 7, 6, 4, 5, 1]
        doubled = {frozenset(hop) for hop in zip(best, best[1:] + best[:1], strict=True)}

        def cell(a, b):
            return "NV2" if {a, b} in doubled else "NV1" if a ^ b in (1, 2, 4) else "SYS"

        report = self.read(matrix(8, cell))
        self.assertEqual(hops(report), ["NV2"] * 8)
        self.assertEqual(report["shapes"]["host"], "other")
        self.assertEqual({cell(*edge) for edge in list(enumerate(report["tree"]))[1:]}, {"NV2"})
        self.assertEqual(pair(report, 0, 3)["via"], "GPU2")
        self.assertIsNone(pair(report, 0, 4)["via"])

    def test_a_ring_over_pcie_keeps_switches_and_sockets_together(self):
        report = self.read(
            matrix(16, lambda a, b: "SYS" if (a - b) % 2 else "NODE" if (a - b) % 8 else "PIX")
        )
        self.assertEqual(sorted(report["ring"]), list(range(16)))
        self.assertEqual(sorted(hops(report)), ["NODE"] * 6 + ["PIX"] * 8 + ["SYS"] * 2)
        self.assertEqual((report["counts"]["socket"], report["counts"]["pcie_switch"]), (2, 8))

    def test_meshes_rings_and_switches_are_told_apart(self):
        ring = self.read(matrix(5, lambda a, b: "NV2" if (a - b) % 5 in (2, 3) else "PHB"))
        self.assertEqual((ring["shapes"]["host"], ring["ring"]), ("ring", [0, 2, 4, 1, 3]))
        direct = self.read(matrix(5, lambda a, b: "NV1"))
        self.assertEqual((direct["shapes"]["host"], direct["counts"]["nvswitch"]), ("mesh", 0))
        orders = [ring["order"] * 2 for ring in direct["rings"]]
        self.assertEqual(len({frozenset(h) for o in orders for h in itertools.pairwise(o)}), 10)
        switched = self.read(matrix(8, lambda a, b: "NV18"))
        self.assertEqual((switched["shapes"]["host"], switched["counts"]["nvswitch"]), ("mesh", 1))
        self.assertEqual(self.read(matrix(1, None))["ring"], [0])

    def test_a_matrix_reads_the_same_however_it_was_pasted(self):
        peers = "\tGPU0\tGPU1\n GPU0\tX\tOK\n GPU1\tOK\tX\n"
        table = re.sub(r"(?m)^(.*\t.*)$", r"|\1|", HEADER + "---\t---\n" + ROWS).replace("\t", "|")
        variants = [
            PASTE.expandtabs(),
            re.sub("[ \t]+", " ", PASTE).strip(),
            PASTE.replace("\t", "\u00a0"),
            PASTE.replace("\n", "\r\n"),
            PASTE.replace("\n", "\r"),
            PASTE.replace("\n", "\n\n"),
            PASTE.replace("\t", ";"),
            PASTE.lower(),
            PASTE.replace("SYS", "SOC"),
            PASTE.replace("NIC0", "mlx5_0"),
            PASTE.encode("utf-8-sig"),
            PASTE.encode("utf-16"),
            PASTE.encode("utf-16-be"),
            f"Why are GPU0 GPU1 so slow?\n```\nme@box:~$ nvidia-smi topo -m\n{PASTE}```\nGPU0 too",
            peers + PASTE + peers,
            re.sub("(?m)^(?=.*\t)", "[12:00:01] ", PASTE),
            table + LEGEND,
            HEADER + ROWS[: ROWS.index("NIC0")] + LEGEND,
        ]
        for escape in "\x1b", "", "\ufffd", "^[", "\\x1b":
            variants.append(f"\t{escape}[4m{HEADER.strip()}{escape}[0m\n{ROWS}{LEGEND}")
        clean = self.read(PASTE)
        for variant in variants:
            with self.subTest(variant=variant):
                self.assertEqual(self.read(variant), clean)

    def test_a_malformed_matrix_is_refused_with_its_line_and_cause(self):
        self.refuse("", 1, "neither hwloc's <topology> nor the header")
        self.refuse(ROWS, 5, "nor the header")
        self.refuse("title\r\n" + PASTE.replace("PXB", "PXE"), 4, '"PXE", from GPU1 to GPU3')
        self.refuse(PASTE.replace("NV4", "NV2", 1), 4, "GPU2 to GPU0 is NV4, but line 2")
        self.refuse(PASTE.replace("\tPIX\t0", "\t0"), 2, "has 4 cells, but the header of line 1")
        self.refuse(PASTE.replace("\tPIX\t0", "\tPIX\tPIX\t0"), 2, "more cells")
        self.refuse(PASTE.replace(" X ", "SYS", 1), 2, "X belongs on the diagonal")
        self.refuse(PASTE.replace("\nGPU1", "\nGPU0"), 3, "GPU0 already has a row, on line 2")
        self.refuse(PASTE.replace("\nGPU1", "\nGPU9"), 3, "has no GPU9")
        self.refuse(PASTE.replace("GPU1", "GPU0", 1), 1, "names GPU0 twice")
        self.refuse(PASTE[: PASTE.index("\nGPU3")], 4, "without the row of GPU3")
        self.refuse(PASTE.replace("16-23", "16-2300000000", 1), 2, "not a list of CPUs")
        self.refuse(PASTE * 2, PASTE.count("\n") + 1, "a second matrix")
        self.refuse(matrix(129, lambda a, b: "SYS"), 1, "may have 128 GPUs")
        for name, cause in ("/nonexistent", "No such file"), ("/dev/zero", "over 32 MiB"):
            self.assertIn(cause, self.allfold("topo", "--file", name, status=1).stderr)

    def test_xml_gives_the_pcie_tree_and_its_rates(self):
        report = self.read(xml())
        counts = {
            "socket": 2,
            "numa_node": 2,
            "host_bridge": 2,
            "pcie_switch": 2,
            "gpu": 4,
            "nic": 2,
        }
        self.assertEqual(report["counts"], counts | {"host": 1, "nvswitch": 0})
        self.assertEqual(report["matrix"][0], ["X", "PIX", "SYS", "SYS", "SYS", "PHB"])
        self.assertEqual(report["parts"][0]["description"], 'R&D <b> "card", 0000:23:00.0')
        self.assertEqual(pair(report, 0, 1)["bytes_per_second"], 31.5e9)
        self.assertEqual(self.read(xml(named=False))["parts"][0]["description"], "0000:13:00.0")

    def test_xml_gives_nvlinks_and_switches_even_of_unknown_class(self):
        report = self.read(xml(table=nvlinks(GPUS, lambda a, b: 40000 * (a // 2 != b // 2))))
        self.assertEqual((hops(report), report["shapes"]["host"]), (["NV2"] * 4, "ring"))
        switches = pci(0x30, "0680 [10de:0002]") + pci(0x31, "0000 [0000:0000]").replace(
            "gp_index", 'subtype="NVSwitch" gp_index'
        )
        objects = [*GPUS, f"PCIDev:{1000 + 0x30}", f"PCIDev:{1000 + 0x31}"]
        table = nvlinks(objects, lambda a, b: 75000 * ((a < 4) != (b < 4)))
        report = self.read(xml(extra=switches, table=table))
        self.assertEqual((report["counts"]["nvswitch"], report["shapes"]["host"]), (2, "mesh"))
        self.assertEqual(
            report["paths"],
            [{"path": "NV6", "nvswitch": True, "pairs": 6, "bytes_per_second": 150e9}],
        )

    def test_xml_reads_the_same_however_it_was_saved(self):
        plain = xml(table=nvlinks(GPUS, lambda a, b: 25000 * (a != b)))
        variants = [
            plain.replace("\n", "\r\n").encode("utf-8-sig"),
            plain.encode("utf-16"),
            f"$ lstopo --of xml\n```xml\n{plain}```\n",
            plain.replace("\n<object", "\n<!-- <b> -->\n\t<object"),
        ]
        clean = self.read(plain)
        for variant, with_libxml in itertools.product(variants, "01"):
            self.assertEqual(self.read(variant, env={"HWLOC_LIBXML": with_libxml}), clean)

    def test_malformed_xml_is_refused_with_its_line_and_cause(self):
        good = xml()
        self.refuse("".join(good.splitlines(True)[:7]), 7, "before the <object> of line 5")
        self.refuse(good[: good.index("NUMANode")], 6, "no closing quote")
        self.refuse(good.replace('"PU"', '"Chip"'), 7, '"Chip" is not a type')
        self.refuse(good.replace(' nodeset="0x00000001"', "", 1), 5, "the Package has no nodeset")
        self.refuse(good.replace('"0x00000001"', '"one"', 1), 5, "not a mask")
        self.refuse(good.replace("</object>", "</objet>", 1), 15, "close the element of line 13")
        self.refuse(good.replace('"2.0"', '"9.0"'), 3, 'cannot read version "9.0"')
        self.refuse(good.replace("0000:13:00.0", "13:00"), 12, "needs a pci_busid")
        self.refuse(good.replace('"PU"', '"Bridge"'), 7, "cannot have a cpuset")
        self.refuse(good.replace("/>", ">", 1), 7, "a PU cannot lie in the element of line 6")
        table, line = nvlinks(GPUS, lambda a, b: 0), good.count("\n")
        self.refuse(xml(table=table.replace(">0 ", ">25000 ")), line + 2, 'needs length="36"')
        self.refuse(xml(table=table.replace('"4"', '"5"')), line, "does not suit its 5 objects")
        self.refuse('<?xml version="1.0"?>\n<system/>', 1, "has no <topology>")

    def test_nvml_gives_gpus_in_its_own_order_with_their_links(self):
        report, _ = self.mocked("ring")
        self.assertEqual(report["parts"][0]["description"], "Mock 23, 0000:23:00.0")
        self.assertEqual(report["matrix"][0], ["X", "PIX", "NV2", "NV2", "SYS", "PHB"])
        self.assertEqual((report["ring"], report["shapes"]["host"]), ([0, 2, 1, 3], "ring"))
        for scene, rate in ("switch", 200e9), ("hidden", 100e9):
            expected = {"path": "NV4", "nvswitch": True, "pairs": 6, "bytes_per_second": rate}
            self.assertEqual(self.mocked(scene)[0]["paths"], [expected])

    def test_what_nvml_denies_is_left_out(self):
        report, _ = self.mocked("denied")
        self.assertEqual(report["ring"], [0, 2, 3])
        self.assertEqual(pair(report, 2, 3)["path"], "PIX")
        self.assertEqual(pair(report, 2, 3)["transport"], "host_staged")
        report, warning = self.mocked("broken")
        self.assertEqual(report["counts"]["gpu"], 4)
        self.assertIn("NVLinks cannot be seen: NVML does not start", warning)

    def test_a_machine_without_gpus_shows_its_numa_nodes(self):
        variables = {"ALLFOLD_TOPOLOGY_FILE": str(self.save(xml(False).replace("10de", "1234")))}
        report = self.allfold_json("topo", env=variables)
        self.assertEqual(
            (report["devices"], report["ring"]), (["NUMA0", "NUMA1", "NIC0", "NIC1"], [])
        )
        self.assertEqual([(p["path"], p["transport"]) for p in report["pairs"]], [("SYS", "shm")])
        self.assertIn("0 GPUs", self.allfold("topo", env=variables).stdout)

    def test_this_machine_has_the_numa_nodes_that_the_kernel_lists(self):
        nodes = list(Path("/sys/devices/system/node").glob("node[0-9]*"))
        found = self.allfold_json("topo")["counts"]["numa_node"]
        self.assertIn(found, range(1, max(len(nodes), 1) + 1))

    def test_the_drawing_names_every_part_and_keeps_text_as_text(self):
        source = self.save(xml(table=nvlinks(GPUS, lambda a, b: 50000 * (a // 2 != b // 2))))
        drawing = self.folder() / "machine.svg"
        report = self.allfold_json("topo", "--file", source, "--svg", drawing)
        root = ElementTree.parse(drawing).getroot()
        texts = [element.text for element in root.iter()]
        self.assertLessEqual({part["name"] for part in report["parts"]}, set(texts))
        self.assertIn('GPU0 R&D <b> "card", 0000:23:00.0', texts)
        self.assertEqual(texts.count("NV2"), 4)
        self.assertIn("ring: 0 2 1 3 (50.0 GB/s)", texts)
        self.allfold("topo", "--file", source, "--svg", source, status=2)
        self.assertEqual(self.allfold_json("topo", "--file", source), report)
        done = self.allfold("topo", "--file", source, "--svg", "/dev/full", status=1)
        self.assertIn("cannot write", done.stderr)


if __name__ == "__main__":
    harness.main()
