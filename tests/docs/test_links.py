"""Every link of the manual leads somewhere, and every page can be found."""

import re

import manual

import harness

CODE = ["adapters", "bench", "cmake", "examples", "include", "python", "src", "tests", "tools"]


class Links(harness.Case):
    def test_every_link_and_anchor_resolves(self):
        anchors = {page: manual.anchors(page) for page in manual.pages()}
        links = [(page, *link) for page in anchors for link in manual.links(page)]
        self.assertGreater(len(links), len(anchors))
        broken = [
            f"{page.name}: {file.name}#{anchor}"
            for page, file, anchor in links
            if not file.exists() or (anchor and anchor not in anchors.get(file, ()))
        ]
        self.assertFalse(broken, "\n".join(broken))

    def test_the_contents_list_every_page(self):
        contents = manual.DOCS / "README.md"
        listed = {file for file, _ in manual.links(contents)} | {contents, manual.README}
        self.assertEqual(set(manual.pages()) - listed, set())

    def test_every_page_that_the_code_names_exists(self):
        files = [path for top in CODE for path in (harness.SOURCE / top).rglob("*")]
        named = {
            (file, name.decode())
            for file in files
            if file.is_file() and file.suffix != ".pyc"
            for name in re.findall(rb"\bdocs/([\w-]+\.md)", file.read_bytes())
        }
        self.assertTrue(named)
        self.assertEqual({each for each in named if not (manual.DOCS / each[1]).exists()}, set())


if __name__ == "__main__":
    harness.main()
