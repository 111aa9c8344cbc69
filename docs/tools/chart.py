"""chart.py TABLE SVG: draws the chart in docs/performance.md from the table of `cache-bench -o`."""

import csv
import math
import sys
from html import escape
from typing import NamedTuple

ROWS = [
    "hit-1",
    "hit-1k",
    "hit-100k",
    "inside-mixed",
    "hit-malloc",
    "outstanding-64",
    "threads-private",
    "threads-shared",
    "evict",
]
COLORS = {
    "pincache": "#0b5fa5",
    "mca": "#6db1e8",
    "newucx": "#d9730d",
    "ucx": "#f0b678",
    "libfabric": "#4c9a5f",
    "grdma": "#8a8a8a",
}
LEFT_MARGIN, TOP_MARGIN = 130, 50
DECADE_WIDTH, DECADE_COUNT = 130, 4
BAR_HEIGHT, HEADING_HEIGHT = 14, 28


class Figure(NamedTuple):
    row: str
    description: str
    cache: str
    title: str
    median: float
    minimum: float
    maximum: float


def read_figures(path: str) -> list[Figure]:
    with open(path, newline="", encoding="utf-8") as file:
        return [
            Figure(row, description, cache, title, float(median), float(minimum), float(maximum))
            for row, description, _, cache, title, median, minimum, maximum in csv.reader(
                file, delimiter="\t"
            )
        ]


def get_x_position(nanoseconds: float) -> int:
    return LEFT_MARGIN + round(DECADE_WIDTH * min(max(math.log10(nanoseconds), 0), DECADE_COUNT))


def draw_text(x: int, y: int, label: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(label)}</text>'


def draw_bar(figure: Figure, y: int) -> list[str]:
    middle = y + BAR_HEIGHT // 2 - 1
    number = f"{figure.median:,.{1 if figure.median < 100 else 0}f}"
    return [
        draw_text(LEFT_MARGIN - 6, y + BAR_HEIGHT - 4, figure.title, 'text-anchor="end"'),
        f'<rect x="{LEFT_MARGIN}" y="{y}" height="{BAR_HEIGHT - 2}" '
        f'width="{get_x_position(figure.median) - LEFT_MARGIN}" '
        f'fill="{COLORS[figure.cache]}"/>',
        f'<path d="M{get_x_position(figure.minimum)} {middle}H{get_x_position(figure.maximum)}" '
        'stroke="black"/>',
        draw_text(get_x_position(figure.maximum) + 5, y + BAR_HEIGHT - 4, number),
    ]


def draw_chart(figures: list[Figure]) -> str:
    bars: list[str] = []
    y = TOP_MARGIN
    for row in ROWS:
        row_figures = [figure for figure in figures if figure.row == row]
        if row_figures:
            bars.append(
                draw_text(
                    LEFT_MARGIN,
                    y + HEADING_HEIGHT - 7,
                    row_figures[0].description,
                    'font-weight="bold"',
                )
            )
            y += HEADING_HEIGHT
        for figure in row_figures:
            bars += draw_bar(figure, y)
            y += BAR_HEIGHT

    width, height = LEFT_MARGIN + DECADE_COUNT * DECADE_WIDTH + 60, y + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="11">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        draw_text(
            10,
            20,
            "Nanoseconds per acquire and release: median and range, log scale",
            'font-size="14"',
        ),
    ]
    for decade in range(DECADE_COUNT + 1):
        x = get_x_position(10**decade)
        parts.append(f'<path d="M{x} {TOP_MARGIN}V{y}" stroke="#ddd"/>')
        parts.append(draw_text(x, TOP_MARGIN - 5, f"{10**decade:,}", 'text-anchor="middle"'))
    return "\n".join(parts + bars + ["</svg>\n"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    svg = draw_chart(read_figures(sys.argv[1]))
    with open(sys.argv[2], "w", encoding="utf-8") as output:
        output.write(svg)
