"""Reads the pages of the manual."""

import re

import harness

DOCS = harness.SOURCE / "docs"
README = harness.SOURCE / "README.md"
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def pages():
    return [README, *sorted(DOCS.glob("*.md"))]


def blocks(page):
    """The language and the text of each fenced block."""
    return FENCED.findall(page.read_text())


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub names headings, which numbers those that repeat."""
    names = set()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        name = base = re.sub(r"\]\(.*?\)|[^\w -]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while name in names:
            repeats += 1
            name = f"{base}-{repeats}"
        names.add(name)
    return names


def links(page):
    """The file and the anchor, which may be empty, of each link that stays in the project."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", text):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor
