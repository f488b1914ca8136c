"""libnccl.so.2 has NCCL's symbols, and its header agrees with NVIDIA's."""

import ctypes
import os
import re
from pathlib import Path

import harness

LIBRARY = harness.BUILD / "lib/allfold/nccl/libnccl.so.2"
HEADER = harness.SOURCE / "adapters/nccl/include/nccl.h"
CC = os.environ.get("TEST_CC", "cc")
CODE = re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.DOTALL)
PROTOTYPES = re.findall(r"^(?:ncclResult_t |const char \*)nccl[^;]*;", CODE, re.MULTILINE)
INVALID_USAGE = 5


def listed():
    return set(re.sub("#.*", "", Path(__file__).with_name("symbols.txt").read_text()).split())


def facts():
    """C expressions for every constant, size, offset and default of the header."""
    values = ["NCCL_VERSION(2, 8, 3)", "NCCL_VERSION(2, 9, 1)", "NCCL_VERSION(3, 0, 1)"]
    macros = re.findall(r"#define (NCCL_\w+) ", CODE)
    values += [m for m in macros if not re.search("MAJOR|MINOR|PATCH|SUFFIX|CODE|INITIAL", m)]
    for body, name in re.findall(r"typedef enum \{(.*?)\} (\w+);", CODE, re.DOTALL):
        values += [f"sizeof({name})", *re.findall(r"nccl\w+", body)]
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", CODE, re.DOTALL):
        for field in re.findall(r"(\w+)(?:\[\w+\])?[,;]", body):
            values += [f"offsetof({name}, {field})", f"sizeof {name}_made.{field}"]
            if field not in ("size", "version", "internal"):
                values.append(f"{name}_made.{field}")
    return values


class Library(harness.Case):
    def exports(self, library):
        lines = self.execute("nm", "-D", "--defined-only", library).stdout.splitlines()
        return {line.split()[-1] for line in lines}

    def real(self, variable):
        path = os.environ.get(variable, "")
        if not Path(path).is_file():
            self.skipTest("NVIDIA's NCCL 2.28 or later is not installed")
        return path

    def test_it_exports_what_pytorch_imports_under_both_names_and_nothing_else(self):
        self.assertEqual(self.exports(LIBRARY), listed() | {f"p{name}" for name in listed()})

    def test_it_exports_what_the_installed_nccl_does(self):
        theirs = self.exports(self.real("TEST_NCCL_LIBRARY"))
        public = {name for name in theirs if re.match("p?nccl(?!.*Internal)", name)}
        self.assertGreater(len(public), 50)
        self.assertEqual(public - self.exports(LIBRARY), set())

    def test_what_is_not_served_fails_with_a_reason(self):
        nccl = ctypes.CDLL(str(LIBRARY))
        nccl.ncclGetLastError.restype = ctypes.c_char_p
        unserved = listed() - set(re.findall(r"(nccl\w+)\(", "".join(PROTOTYPES)))
        self.assertIn("ncclDevCommCreate", unserved)
        for name in unserved - {"ncclParamDumpAll", "ncclResetDebugInit"}:
            result = nccl[name](None, None, None)
            self.assertRegex(nccl.ncclGetLastError(None).decode(), f"^{name}: .* does not serve ")
            if not re.search("Team|CalcSlots", name):
                self.assertEqual(result, INVALID_USAGE, name)

    def test_constants_layouts_and_prototypes_are_those_of_nvidias_header(self):
        headers = [HEADER, self.real("TEST_NCCL_HEADER")]
        self.assertGreater(len(PROTOTYPES), 35)
        source = self.folder() / "facts.c"
        lines = [
            "#include <stdint.h>\n#include <stdio.h>",
            *PROTOTYPES,  # one that differs from the header's does not compile
            "ncclConfig_t ncclConfig_t_made = NCCL_CONFIG_INITIALIZER;",
            "ncclSimInfo_t ncclSimInfo_t_made = NCCL_SIM_INFO_INITIALIZER;",
            "ncclUniqueId ncclUniqueId_made;\nint main(void) {",
            *(f'printf("{fact} %jd\\n", (intmax_t)(intptr_t)({fact}));' for fact in facts()),
            "}",
        ]
        source.write_text("\n".join(lines))
        printed = []
        for header in headers:
            program = source.with_suffix("")
            cuda = os.environ["TEST_CUDA_HEADERS"]
            self.execute(CC, "-include", header, "-isystem", cuda, source, "-o", program)
            printed.append(self.execute(program).stdout.splitlines())
        self.assertGreater(len(printed[0]), 100)
        self.assertEqual(*printed)


if __name__ == "__main__":
    harness.main()
