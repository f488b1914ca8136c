"""The source's layout: the order of the layers, no unread setting, and architecture.md's names."""

import re
import tempfile
from pathlib import Path

import harness

SUFFIXES = (".c", ".h", ".cu", ".cuh", ".cpp", ".def")
PAGE = (harness.SOURCE / "docs/architecture.md").read_text()
# These may include from include/ and from their own folder, and from nowhere else.
OUTSIDERS = ("include", "adapters/*", "python", "examples")


def read_layers():
    """The library's, in the order that the build lists them, and then the command."""
    listed = re.search(
        r"set\(layers ([^)]*)\)", (harness.SOURCE / "src/CMakeLists.txt").read_text()
    )
    assert listed
    return [*listed[1].split(), "cli"]


LAYERS = read_layers()


def includes(root, folder):
    """Each (file, name, included file) that stays within the tree."""
    for path in sorted(folder.rglob("*")):
        text = path.read_text() if path.suffix in SUFFIXES else ""
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text, re.MULTILINE):
            places = (path.parent, root / "src", root / "include", root)
            found = [(place / name).resolve() for place in places if (place / name).is_file()]
            if found and found[0].is_relative_to(root):
                yield path, name, found[0]


def permissions(root):
    """Each folder, with the folders from which it may include."""
    for index, layer in enumerate(LAYERS):
        yield root / "src" / layer, [root / "src" / other for other in LAYERS[: index + 1]]
    for pattern in OUTSIDERS:
        yield from ((folder, [folder]) for folder in root.glob(pattern) if folder.is_dir())


def find_breaches(root):
    return [
        f"{path.relative_to(root)} includes {name}"
        for folder, allowed in permissions(root)
        for path, name, found in includes(root, folder)
        if not any(found.is_relative_to(each) for each in (*allowed, root / "include"))
    ]


def section(heading):
    return PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


class Layers(harness.Case):
    def test_every_source_lies_in_a_layer(self):
        src = harness.SOURCE / "src"
        sources = [path for path in src.rglob("*") if path.suffix in SUFFIXES]
        self.assertEqual({path.relative_to(src).parts[0] for path in sources}, set(LAYERS))

    def test_includes_never_point_to_a_later_layer(self):
        self.assertEqual(find_breaches(harness.SOURCE), [])

    def test_each_kind_of_breach_is_found(self):
        breaches = {
            "src/base/a.c": '"comm/comm.h"',
            "src/base/b.def": "<comm/comm.h>",
            "src/control/vote/c.h": '"../../comm/comm.h"',
            "src/exec/gpu/device/d.cuh": '"comm/comm.h"',
            "src/cli/e.c": '"../../adapters/mpi/call.h"',
            "include/f.h": '"base/log.h"',
            "adapters/torch/g.cpp": '"base/log.h"',
            "adapters/nccl/h.c": '"../mpi/call.h"',
            "python/extension/i.c": '"../../src/base/log.h"',
        }
        lawful = {
            "src/base/log.h": '"allfold.h"',
            "src/comm/comm.h": '"base/log.h"',
            "include/allfold.h": "<stddef.h>",
            "adapters/mpi/call.h": "<allfold.h>",
        }
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder).resolve()
            for name, included in (breaches | lawful).items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(f" #  include {included}\n")
            self.assertCountEqual([line.split()[0] for line in find_breaches(root)], breaches)


class Settings(harness.Case):
    def test_every_setting_is_read(self):
        src = harness.SOURCE / "src"
        rows = re.findall(r"^SETTING\((\w+)", (src / "base/settings.def").read_text(), re.MULTILINE)
        code = "".join(path.read_text() for path in src.rglob("*.[ch]"))
        self.assertIn("TIMEOUT", rows)
        self.assertEqual(set(rows) - set(re.findall(r"\bSETTING_(\w+)", code)), set())


class Page(harness.Case):
    def test_it_lists_the_layers_in_their_order(self):
        rows = re.findall(r"^\| `(\w+)` \|", section("Layers"), re.MULTILINE)
        self.assertEqual(rows[: len(LAYERS)], LAYERS)

    def test_the_files_and_folders_that_it_names_exist(self):
        named = re.findall(r"`((?:\w+/)+[\w.]*)`", PAGE)
        self.assertIn("comm/calls.c", named)
        roots = (harness.SOURCE, harness.SOURCE / "src")
        self.assertEqual([n for n in named if not any((r / n).exists() for r in roots)], [])

    def test_the_functions_of_the_all_reduce_are_where_it_says(self):
        rows = re.findall(r"^\| `(\S+)` \|(.*?)\|", section("One all-reduce"), re.MULTILINE)
        self.assertGreater(len(rows), 10)
        for file, functions in rows:
            text = (harness.SOURCE / "src" / file).read_text()
            for name in re.findall(r"`(\w+)`", functions):
                defined = re.search(rf"^\w[^;=(]*\b{name}\([^;{{]*\{{", text, re.MULTILINE)
                self.assertTrue(defined, f"{file} does not define {name}")


if __name__ == "__main__":
    harness.main()
