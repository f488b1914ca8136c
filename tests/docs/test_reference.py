"""Holds the C reference to the headers, and the limits and quoted messages to the source."""

import itertools
import os
import re

import manual

import harness

INCLUDE = harness.SOURCE / "include"
PAGE = manual.DOCS / "c-reference.md"
GENERATED = "<!-- What follows is made from the headers by tests/docs/test_reference.py. -->\n"
COMMENT = r"/\*(?:(?!\*/).)*\*/"
ITEM = re.compile(
    rf"^(?P<comment>{COMMENT})\n"
    r"|^(?P<type>typedef (?:struct|enum) \w+ \{.*?^\} \w+;)\n"
    rf"|^(?P<function>\w[^\n;(){{}}]*\([^;]*;)(?: (?P<note>{COMMENT}))?\n"
    r"|^(?P<other>(?:[^\n]*\\\n)*[^\n]*)\n",
    re.DOTALL | re.MULTILINE,
)
NAME = re.compile(r"(\w+)\(")
TABLE = "\n| declaration | meaning |\n|---|---|\n"


def words(comment):
    """A comment as one line of Markdown."""
    text = " ".join(re.sub(r"^/\*|\*/$|^ \*(?!/)", "", comment or "", flags=re.MULTILINE).split())
    return re.sub(r"`[^`]*`|\b(?:allfold|ALLFOLD)_\w+", lambda m: f"`{m[0].strip('`')}`", text)


def members(body):
    """The names of a struct's fields or an enum's values, with their comments."""
    body = body[body.index("{") + 1 : body.rindex("}")]
    lead = ""
    for comment, code, note in re.findall(
        rf"^ +(?:({COMMENT})|([^\n]*?)(?: +({COMMENT}))?)$", body, re.DOTALL | re.MULTILINE
    ):
        if comment:
            lead = comment
        elif "struct_size" not in code:
            name = re.sub(r" = \d+,?$|;$", "", code)
            text = " ".join(filter(None, map(words, (lead, note))))
            yield f"`{name}`: {text}" if text else f"`{name}`"
            lead = ""


def type_row(body, comment):
    name = re.search(r"(\w+);$", body)[1]
    lines = [words(comment)] if comment else []
    for is_bare, run in itertools.groupby(members(body), lambda each: "`:" not in each):
        lines.append((", " if is_bare else "<br>").join(run))
    return f"| `{name}` | {'<br>'.join(lines)} |\n"


def function_row(functions, comment):
    """One row for the declarations that stand under one comment."""
    cell = "<br>".join(f"`{' '.join(each.split()).rstrip(';')}`" for each, _ in functions)
    notes = [f"`{NAME.search(each)[1]}`: {words(note)}." for each, note in functions if note]
    return f"| {cell} | {' '.join(filter(None, (words(comment), *notes)))} |\n"


def entries(header):
    """Headings, and the rows of tables."""
    comment, functions = None, []
    for item in ITEM.finditer(header):
        if item["function"]:
            functions.append((item["function"], item["note"]))
            continue
        if functions:
            yield function_row(functions, comment)
            functions = []
        if item["type"]:
            yield type_row(item["type"], comment)
        elif comment and re.match(r"typedef struct|#define \w+ [(\d]", item["other"] or ""):
            yield function_row([(item["other"], None)], comment)
        comment = item["comment"]
        if heading := re.fullmatch(r"---- (.*?) ---- ?(.*)", words(comment)):
            yield f"\n### {heading[1]}\n" + (f"\n{heading[2]}\n" if heading[2] else "")
            comment = None


def chapter(path):
    header = path.read_text()
    summary = words(re.match(COMMENT, header, re.DOTALL)[0]).partition(". ")[2]
    text = f"\n## {path.name}\n\n{summary}\n"
    for entry in entries(header):
        text += TABLE if entry.startswith("|") and not text.endswith("|\n") else ""
        text += entry
    return text


def source():
    files = [*harness.SOURCE.glob("src/**/*.[ch]"), *harness.SOURCE.glob("adapters/**/*.[ch]")]
    return "".join(file.read_text() for file in files)


class Reference(harness.Case):
    def test_the_c_reference_is_that_of_the_headers(self):
        page = PAGE.read_text().partition(GENERATED)[0] + GENERATED
        page += "".join(map(chapter, sorted(INCLUDE.glob("*.h"))))
        if os.environ.get("UPDATE_DOCS"):
            PAGE.write_text(page)
        self.assertTrue(PAGE.read_text() == page, "run: UPDATE_DOCS=1 ./dev test -R docs_reference")

    def test_the_c_reference_has_every_function_that_the_library_exports(self):
        table = self.execute("nm", "-D", "--defined-only", harness.BUILD / "lib/liballfold.so")
        exported = set(re.findall(r" T (allfold_(?!private_)\w+)", table.stdout))
        self.assertIn("allfold_allreduce", exported)
        self.assertEqual(exported - set(NAME.findall(PAGE.read_text())), set())

    def test_the_limits_are_those_of_the_source(self):
        page = (manual.DOCS / "limits.md").read_text()
        rows = re.findall(r"\| ([\d,]+) \| `(\w+)` \|$", page, re.MULTILINE)
        self.assertEqual(len(rows), page.partition("|---|--:|---|\n")[2].split("\n").index(""))
        constants = re.findall(r"\b([A-Z_]+) = (\d+)(?: << (\d+))?[, \n]", source())
        values = {(name, int(number) << int(shift or 0)) for name, number, shift in constants}
        self.assertEqual(
            {(name, int(most.replace(",", ""))) for most, name in rows} - values, set()
        )

    def test_the_source_has_every_message_that_troubleshooting_quotes(self):
        texts = re.sub(r'"\s+"', "", source())
        page = (manual.DOCS / "troubleshooting.md").read_text()
        quoted = re.findall(r"^\| `([^`]+)` \|", page, re.MULTILINE)
        pieces = [piece.strip() for message in quoted for piece in message.split("…")]
        self.assertTrue(pieces)
        self.assertEqual([piece for piece in pieces if piece not in texts], [])


if __name__ == "__main__":
    harness.main()
