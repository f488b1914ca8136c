"""tools/abi lets a library gain things, and lose or change nothing. A small library shows it."""

import shutil

import harness

TOOL = harness.SOURCE / "tools/abi"
FILES = {
    "include/public.h": """
typedef enum status { OK = 0, LOST = 1 } status;
typedef struct call { long size; int stream; int memory; } call;
typedef struct comm comm;
status allfold_reduce(comm *comm, const call *call, long count);
""",
    "library.c": """
#include "include/public.h"
struct comm { int rank; };
status allfold_reduce(comm *comm, const call *call, long count) { return comm->rank ? LOST : OK; }
int allfold_rank(void) { return 0; }
int allfold_private_peek(int at) { return at; }
""",
}
ADDITION = ("int allfold_private", "int allfold_size(void) { return 1; }\nint allfold_private")


class Tool(harness.Case):
    def library(self, *changes, flags="-gdwarf-4"):
        folder = self.folder()
        (folder / "include").mkdir()
        for name in FILES:
            text = FILES[name]
            for change in changes:
                text = text.replace(*change)
            (folder / name).write_text(text)
        library = folder / "library.so"
        self.execute("clang", flags, "-shared", "-fPIC", folder / "library.c", "-o", library)
        return library, folder / "include"

    def setUp(self):
        if not (shutil.which("abidw") and shutil.which("clang")):
            self.skipTest("libabigail or clang is not installed")
        self.record = self.folder() / "record"
        self.record.write_text(self.execute(TOOL, "describe", *self.library()).stdout)

    def compare(self, *changes, how="compare", status=0):
        return self.execute(TOOL, how, *self.library(*changes), self.record, status=status).stdout

    def test_additions_and_private_changes_pass(self):
        private = [("int rank;", "long first; int rank;"), ("int at", "long at")]
        self.compare(*private, ("allfold_private_peek", "allfold_private_look"), how="exact")
        self.compare(*private, ADDITION, ("LOST = 1", "LOST = 1, DENIED = 2"))

    def test_an_exact_comparison_finds_additions(self):
        self.assertIn("allfold_size", self.compare(ADDITION, how="exact", status=1))
        self.assertIn("MORE", self.compare(("LOST = 1", "LOST = 1, MORE"), how="exact", status=1))

    def test_removals_and_changes_fail_and_are_named(self):
        for named, *change in (
            ("allfold_rank", "int allfold_rank", "static int allfold_rank"),
            ("stream", "int stream; int memory;", "int memory; int stream;"),
            ("memory", "int memory;", "long memory;"),
            ("more", "int memory;", "int memory; long more;"),
            ("LOST", "LOST = 1", "LOST = 2"),
            ("parameter 3", "long count", "int count"),
        ):
            with self.subTest(named):
                self.assertIn(named, self.compare(change, ADDITION, status=1))

    def test_a_library_without_types_is_refused(self):
        done = self.execute(TOOL, "compare", *self.library(flags="-g0"), self.record, status=1)
        self.assertIn("no debugging information", done.stderr)


if __name__ == "__main__":
    harness.main()
