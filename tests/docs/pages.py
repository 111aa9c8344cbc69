#!/usr/bin/env python3
"""The README and the pages under docs/ agree with the product. It runs in the build directory."""

import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
TABLES = Path("docs/tables.tsv")
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [SOURCE / "README", *SOURCE.glob("docs/*.md")]
}
MAN_PAGES = {path: path.read_text(encoding="utf-8") for path in SOURCE.glob("docs/man/*.md")}


def get_anchors(text):
    titles = re.findall(r"(?m)^#+ (.*)", text)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def find_mentions(pattern):
    pages = {**PAGES, **MAN_PAGES}
    return [(page, word) for page, text in pages.items() for word in re.findall(pattern, text)]


class Pages(unittest.TestCase):
    maxDiff = None

    def test_tables_are_current(self):
        with tempfile.TemporaryDirectory() as directory:
            for page, text in PAGES.items():
                if "make update-docs:" in text:
                    copy = shutil.copyfile(page, Path(directory, page.name))
                    update = [sys.executable, "-B", SOURCE / "docs/tools/tables.py", TABLES]
                    subprocess.run([*update, copy], check=True)
                    self.assertEqual(copy.read_text(encoding="utf-8"), text, "make update-docs")

    def test_link_targets_exist(self):
        broken = []
        for page, (name, anchor) in find_mentions(r"\]\(([\w./-]*)#?([\w-]*)\)"):
            target = (page.parent / name).resolve() if name else page
            if not target.exists() or (anchor and anchor not in get_anchors(PAGES[target])):
                broken.append(f"{page.name}: {name}#{anchor}")
        self.assertEqual(broken, [])

    def test_readme_lists_every_page(self):
        listed = re.findall(r"(?m)^\| docs/(\S+)", PAGES[SOURCE / "README"])
        self.assertCountEqual(listed, [page.name for page in PAGES if page.suffix])

    def test_settings_and_calls_exist(self):
        headers = [*SOURCE.glob("include/pincache/*.h"), *SOURCE.glob("openmpi/**/*.h")]
        known = {word for path in headers for word in re.findall(r"\w+", path.read_text("utf-8"))}
        for row in TABLES.read_text(encoding="utf-8").splitlines():
            known.add("PINCACHE_" + row.split("\t")[1].upper())
        known.add("PINCACHE_MAXBYTES")  # the example of a misspelling
        named = find_mentions(r"\b(?:PINCACHE|pincache)_\w*[^\W_]\b(?!\*)")
        self.assertEqual([f"{page.name}: {word}" for page, word in named if word not in known], [])

    def test_man_page_synopses_and_examples_compile(self):
        """A prototype in a synopsis that differs from the header's is a conflicting declaration."""
        command = ["gcc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", "-I", SOURCE / "include"]
        has_verbs = Path("libpincache-verbs.la").exists()
        blocks = find_mentions(r"(?s)```c\n(.*?)```")
        blocks = [(page, code) for page, code in blocks if page in MAN_PAGES]
        self.assertGreater(len(blocks), len(MAN_PAGES))
        for page, code in blocks:
            if has_verbs or "<pincache/verbs.h>" not in code:
                with self.subTest(page=page.name):
                    subprocess.run([*command, "-x", "c", "-"], input=code, text=True, check=True)


if __name__ == "__main__":
    unittest.main(verbosity=2)
