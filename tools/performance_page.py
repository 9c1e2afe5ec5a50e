"""Writes the tables of docs/performance.md and the README's chart, from the figures that `make bench` has stored.

python -m tools.performance_page
"""

import json
import re
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGE, FIGURES, CHART = DOCS / "performance.md", DOCS / "figures.json", DOCS / "speed.png"

Table = dict[str, dict[str, str]]  # by row, then by column

# A table stands between `<!-- NAME: the first column's heading -->` and the next empty line.
_TABLE_PLACE = re.compile(r"(?m)^(<!-- ([\w-]+): (.*) -->\n)(?:\|.*\n)*")
_CHARTED = {  # each panel's columns of the race from frame to boxes: ours, and the peer's that count
    "No settings": ("darknet-torch, its default", ["OpenVINO, its default"]),
    "16 bits (-half)": ("darknet-torch, `-half`", ["OpenVINO, float32", "OpenVINO, its default"]),
    "INT8 (-int8)": ("darknet-torch, `-int8`", ["OpenVINO, its default", "OpenVINO, INT8"]),
}


def _tables() -> dict[str, Table]:
    return json.loads(FIGURES.read_bytes())["tables"]


def _markdown(table: Table, first_heading: str) -> str:
    columns = list(dict.fromkeys(column for cells in table.values() for column in cells))
    rows = [[first_heading, *columns], ["---"] * (len(columns) + 1)]
    rows += [[name, *(cells.get(column, "") for column in columns)] for name, cells in table.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def render() -> str:
    """The page's own text, with the stored figures in its tables."""
    tables = _tables()
    return _TABLE_PLACE.sub(lambda place: place[1] + _markdown(tables[place[2]], place[3]), PAGE.read_text("utf-8"))


def _draw_bars(axes: Axes, table: Table, ours: str, peers: list[str]) -> None:
    for offset, name, colour, columns in (
        (-0.2, "darknet-torch", "#1565c0", [ours]),
        (0.2, "OpenVINO", "#b0b7be", peers),
    ):
        times = [min(float(cells[column]) for column in columns) for cells in table.values()]
        bars = axes.barh([row + offset for row in range(len(table))], times, 0.38, color=colour, label=name)
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.set(xticks=[], yticks=range(len(table)), yticklabels=list(table), ylim=(len(table) - 0.5, -0.5))
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(left=False)


def draw_chart() -> None:
    figure = Figure((10, 3), layout="constrained")
    for axes, (title, columns) in zip(figure.subplots(1, 3, sharex=True, sharey=True), _CHARTED.items(), strict=True):
        _draw_bars(axes, _tables()["frames"], *columns)
        axes.set_title(title)
    figure.axes[-1].legend(loc="upper right", frameon=False)
    figure.suptitle("From a 1280x720 frame to its boxes on 2 CPU cores, in milliseconds")
    figure.savefig(CHART, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
    draw_chart()
