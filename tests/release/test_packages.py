"""Makes the source archive, and from that the Debian package, whose ABI is the recorded one."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import harness
from checkout import commit_copy

RECORD = harness.SOURCE / "packaging/liballfold.abi"
TOOLS = ("git", "clang", "abidw", "dpkg-shlibdeps", "file", "help2man")
OUTSIDE = {"BUILD_ROOT": "build", "KERNELS": "", "LD_LIBRARY_PATH": ""}


class Packages(harness.Case):
    """The library is compiled once for all these tests, as cmake/lean.cmake says."""

    deb = None

    def package(self, tree, *arguments):
        return Path(self.execute(tree / "dev", "package", *arguments, env=OUTSIDE).stdout.strip())

    def setUp(self):
        if not Packages.deb:
            self.assertFalse((WORK / "checkout").exists(), "the packages could not be made")
            commit_copy(self, WORK / "checkout")
            archive = self.package(WORK / "checkout", "source")
            self.execute("tar", "-xf", archive, "-C", WORK)
            Packages.tree = WORK / archive.name.removesuffix(".tar.gz")
            Packages.deb = self.package(self.tree, "deb", "-C", "cmake/lean.cmake")

    def field(self, name):
        return self.execute("dpkg-deb", "--field", self.deb, name).stdout.strip()

    def test_the_library_has_the_recorded_abi(self):
        built = (self.tree / "build/deb/lib/liballfold.so", self.tree / "include")
        self.execute(self.tree / "tools/abi", "compare", *built, RECORD)

    def test_the_record_has_public_types_alone_and_no_paths(self):
        record = RECORD.read_text()
        self.assertNotIn("/", "".join(re.findall(r"='([^']*)'", record)))
        for name in re.findall(r"<(?:class|enum)-decl name='(\w+)'(?!.*declaration-only)", record):
            self.assertRegex(name, "^allfold_")
        self.assertIn("<class-decl name='allfold_call' size-in-bits", record)

    def test_the_debian_package_runs_an_allreduce(self):
        self.execute("dpkg-deb", "--extract", self.deb, WORK / "root")
        command, found = WORK / "root/usr/bin/allfold", {"LD_LIBRARY_PATH": f"{WORK}/root/usr/lib"}
        self.assertIn("right", self.execute(command, "bench", "-n2", "--sizes=8", env=found).stdout)
        version = self.execute(command, "--version", env=found).stdout.split()[-1]
        self.assertEqual((self.field("Version"), self.tree.name), (version, f"allfold-{version}"))
        self.assertTrue((WORK / "root/usr/share/doc/allfold/copyright").exists())

    def test_the_debian_package_asks_for_its_libraries_and_for_ldconfig(self):
        names = sorted(need.split()[0] for need in self.field("Depends").split(","))
        self.assertRegex(" ".join(names), r"^libc6 libhwloc\w+ libssl\w+$")
        self.assertIn("ldconfig", self.execute("dpkg-deb", "--info", self.deb, "triggers").stdout)

    def test_what_needs_git_says_so_in_the_archive(self):
        done = self.execute(self.tree / "dev", "package", "source", env=OUTSIDE, status=1)
        self.assertIn("needs a git checkout", done.stderr)


if __name__ == "__main__":
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        print(f"skipped: it needs {', '.join(missing)}")
        sys.exit(harness.SKIPPED)
    harness.DEADLINE = 800
    with tempfile.TemporaryDirectory() as folder:
        WORK = Path(folder).resolve()
        harness.main()
