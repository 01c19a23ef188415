#!/usr/bin/env python3
"""Draws the figures that `loadtest/run --json` wrote, as a panel of bars for each."""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

Figure = dict[str, Any]

PANELS = (
    "Small: CPU per request",
    "Agent: CPU per request",
    "Stream: CPU per event",
    "Open: memory per stream, 100 KB",
    "Latency, 1 KB: added p99",
    "Latency, 100 KB: added p99",
)
COLUMNS = 2
MARGIN = 20
PANEL_WIDTH = 420
LABEL_WIDTH = 68
LONGEST_BAR = 200
LINE = 22

# It has a background of its own, since a page's theme need not be the one that the system prefers.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 }
.page { fill: #ffffff }
.other { fill: #8c959f }
.ours { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .page { fill: #0d1117 }
  .other { fill: #6e7681 }
  .ours { fill: #4493f8 }
}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    arguments = parser.parse_args()
    figures = json.loads(arguments.json.read_text(encoding="utf-8"))["figures"]
    figures = [figure for figure in figures if figure["name"] in PANELS]
    if not figures:
        parser.error("that run had none of small, agent, stream, open and latency")
    arguments.svg.write_text("\n".join(chart(figures)) + "\n", encoding="utf-8")


def chart(figures: list[Figure]) -> Iterator[str]:
    panel_height = LINE * (2 + max(len(figure["proxies"]) for figure in figures))
    rows = (len(figures) + COLUMNS - 1) // COLUMNS
    width, height = COLUMNS * PANEL_WIDTH + MARGIN, rows * panel_height + LINE + 2 * MARGIN
    size = f'width="{width}" height="{height}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}">'
    yield "<title>What each proxy costs, beside nginx</title>"
    yield f"<style>{STYLE}</style>"
    yield f'<rect class="page" {size} rx="6"/>'
    for number, figure in enumerate(figures):
        row, column = divmod(number, COLUMNS)
        x, y = MARGIN + column * PANEL_WIDTH, MARGIN + row * panel_height
        yield f'<g transform="translate({x} {y})">'
        yield from panel(figure)
        yield "</g>"
    note = "Shorter is better. Each panel has its own linear scale. In brackets: times nginx."
    yield f'<text x="{MARGIN}" y="{height - MARGIN}">{note}</text>'
    yield "</svg>"


def panel(figure: Figure) -> Iterator[str]:
    yield f'<text class="title" y="13">{escape(figure["name"])}</text>'
    proxies = sorted(figure["proxies"].items(), key=lambda item: item[1]["median"])
    largest = max(proxies[-1][1]["median"], 1)
    for line, (name, result) in enumerate(proxies, start=1):
        median, ratio, top = result["median"], result["ratio"], line * LINE
        length = max(1, round(LONGEST_BAR * median / largest))
        label = f"{median:,.0f} {figure['unit']}"
        if name != "nginx" and ratio is not None:
            label += f" ({ratio:,.{2 if ratio < 10 else 0}f}x)"
        style = "ours" if name == "Fuseline" else "other"
        yield f'<text y="{top + 13}">{escape(name)}</text>'
        yield f'<rect class="{style}" x="{LABEL_WIDTH}" y="{top}" width="{length}" height="16"/>'
        yield f'<text x="{LABEL_WIDTH + length + 6}" y="{top + 13}">{escape(label)}</text>'


if __name__ == "__main__":
    main()
