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
_OURS, _CHARTED_NETWORK = "darknet-torch", "yolov4-tiny, 416"
_CHARTED_TABLES = {"race-float32": "float32", "race-half": "16 bits (-half)", "race-int8": "INT8 (-int8)"}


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


def _fastest_times(cells: dict[str, str]) -> dict[str, float]:
    """Each engine's best time over its settings, the slowest engine first."""
    best: dict[str, float] = {}
    for column, text in cells.items():
        if column != "Lead":
            engine = column.partition(",")[0]
            best[engine] = min(best.get(engine, float(text)), float(text))
    return dict(sorted(best.items(), key=lambda item: -item[1]))


def _draw_bars(axes: Axes, title: str, times: dict[str, float]) -> None:
    colours = ["#1565c0" if engine == _OURS else "#b0b7be" for engine in times]
    axes.bar_label(axes.barh(list(times), list(times.values()), 0.65, color=colours), fmt="%.1f", padding=3)
    axes.set(title=title, xticks=[], ylim=(len(times) - 5.5, len(times) - 0.5))
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(left=False)


def draw_chart() -> None:
    tables, figure = _tables(), Figure((10, 2.6), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 3, sharex=True), _CHARTED_TABLES.items(), strict=True):
        _draw_bars(axes, title, _fastest_times(tables[name][_CHARTED_NETWORK]))
    figure.suptitle("yolov4-tiny on 2 CPU cores: milliseconds a picture, each engine at its best setting")
    figure.savefig(CHART, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
    draw_chart()
