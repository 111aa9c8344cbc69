"""Reads the tables of settings and counters. As a program, updates them in the manual's pages.

usage: tables.py TABLES_TSV PAGE.md...
"""

import re
import sys
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    """One line of the output of tables.c. `table` is "rcache", "btl" or "counter"."""

    table: str
    name: str
    help: str
    default: str = ""
    allowed: str = ""

    @property
    def variable(self) -> str:
        return f"PINCACHE_{self.name.upper()}"


def read_rows(path: Path) -> list[Row]:
    return [Row(*line.split("\t")) for line in path.read_text(encoding="utf-8").splitlines()]


def format_markdown_table(rows: list[Row], table: str) -> str:
    rows = [row for row in rows if row.table == table]
    if table == "counter":
        lines = [["Counter", "Meaning"]] + [[f"`{row.name}`", row.help] for row in rows]
    else:
        lines = [["Variable", "Default", "Meaning", "Values"]] + [
            [
                f"`{row.variable}`",
                f"`{row.default}`" if row.default else "not set",
                row.help,
                re.sub(r" \(.*?\)|(?<=text) of up to.*", "", row.allowed),
            ]
            for row in rows
        ]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    rows = read_rows(Path(sys.argv[1]))
    table_block = re.compile(r"(<!-- make update-docs: (\w+) -->\n).*?(<!-- end -->)", re.S)
    for page in map(Path, sys.argv[2:]):
        text = page.read_text(encoding="utf-8")
        text = table_block.sub(
            lambda match: f"{match[1]}\n{format_markdown_table(rows, match[2])}\n{match[3]}", text
        )
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
