"""Results that have rows: in a notebook, as a DataFrame, as plain values, and on the terminal."""

import sys
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from darknet.common.errors import import_dependency
from darknet.common.terminal import one_line, unfiltered

Row = dict[str, Any]
_MOST_SHOWN = 100  # rows


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else escape(str(value))


class Table:
    def to_dicts(self) -> list[Row]:
        """Flat rows of plain values, as `json.dumps` and `pandas.DataFrame` take."""
        raise NotImplementedError

    def _columns(self) -> list[str] | None:
        """Where there may be no rows to take them from."""
        return None

    def to_dataframe(self) -> Any:
        """The rows as a pandas DataFrame. It needs pandas."""
        return import_dependency("pandas").DataFrame(self.to_dicts(), columns=self._columns())

    def _repr_html_(self) -> str:
        rows = self.to_dicts()
        header = "".join(f"<th>{escape(name)}</th>" for name in (rows[0] if rows else ()))
        body = ("".join(f"<td>{_cell(value)}</td>" for value in row.values()) for row in rows[:_MOST_SHOWN])
        table = "".join(f"<tr>{cells}</tr>" for cells in (header, *body))
        more = f"<p>and {len(rows) - _MOST_SHOWN} more</p>" if len(rows) > _MOST_SHOWN else ""
        return f"<p>{escape(repr(self).removeprefix('<').removesuffix('>'))}</p><table>{table}</table>{more}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table. A heading that ends in > makes its column right-aligned."""
    from rich import console, text
    from rich import table as tables

    table = tables.Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading.removesuffix(">"), justify="right" if heading.endswith(">") else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(text.Text(one_line(str(cell))) for cell in row))
    console.Console(file=unfiltered(sys.stdout), width=200).print(table)  # wide, so that no figure is ever cut
