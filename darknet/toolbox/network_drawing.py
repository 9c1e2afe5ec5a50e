"""Draws a network as a graph, laid out by Graphviz.

Layers that simply follow one another share a box, with a row each, so that a deep network stays readable. Arrows are
left for where the data forks and joins.
"""

from collections import Counter
from html import escape
from pathlib import Path

from darknet.common.errors import import_extra
from darknet.common.terminal import printable
from darknet.formats.output_file import write_text, writing
from darknet.media.pictures import with_drawing_mark
from darknet.nn.layers.base import Layer
from darknet.nn.layers.loss_layer import LossLayer
from darknet.nn.network import Network

_FILLS = {
    "convolutional": "#dbe9f9",
    "route": "#fde9c4",
    "shortcut": "#dcf2d7",
    "upsample": "#eadcf7",
    "maxpool": "#eadcf7",
}
_LOSS_FILL, _OTHER_FILL = "#f9d5d3", "#eeeeee"
_ARROW_COLOURS = {"route": "#c77c00", "shortcut": "#2e8b2e"}  # of those that pass other layers by


def _text(value: object) -> str:
    return escape(printable(str(value).encode("utf-8", "replace").decode())).replace("\\", "&#92;")


def _chains(net: Network) -> list[list[Layer]]:
    """Runs of layers in which each reads only the one before it, and is its only reader."""
    readers = Counter(source for layer in net.layers for source in layer.sources)
    chains: list[list[Layer]] = []
    for layer in net.layers:
        if chains and layer.sources == (layer.index - 1,) and readers[layer.index - 1] == 1:
            chains[-1].append(layer)
        else:
            chains.append([layer])
    return chains


def _row(fill: str, number: object, what: str, shape: object) -> str:
    cells = (("right", number), ("left", what), ("right", shape))
    return (
        "<tr>" + "".join(f'<td bgcolor="{fill}" align="{side}">{_text(text)} </td>' for side, text in cells) + "</tr>"
    )


def _layer_row(layer: Layer) -> str:
    fill = _LOSS_FILL if isinstance(layer, LossLayer) else _FILLS.get(layer.kind, _OTHER_FILL)
    kind = "conv" if layer.kind == "convolutional" else layer.kind
    return _row(fill, layer.index, f"{kind} {layer.describe()}", layer.out_shape)


def _box(name: str, rows: list[str]) -> str:
    table = '<table border="1" color="#888888" cellborder="0" cellspacing="0" cellpadding="2">'
    return f"  {name} [label=<{table}{''.join(rows)}</table>>]"


def as_dot(net: Network) -> str:
    """The network in Graphviz's DOT language."""
    chains = _chains(net)
    box_of = {-1: "input"} | {layer.index: f"layer{chain[0].index}" for chain in chains for layer in chain}
    lines = [
        "digraph network {",
        f"  graph [label=<{_text(Path(net.path).name)}: each layer's output as width x height x channels>, labelloc=t,",
        "    fontname=Helvetica, ranksep=0.2, nodesep=0.4]",
        "  node [shape=plain, fontname=Helvetica, fontsize=11]",
        "  edge [arrowsize=0.7]",
        _box("input", [_row(_OTHER_FILL, "", "input", net.input_shape)]),
    ]
    for chain in chains:
        first = chain[0]
        lines.append(_box(box_of[first.index], [_layer_row(layer) for layer in chain]))
        for source in first.sources:
            colour = _ARROW_COLOURS.get(first.kind, "#555555")
            style = "weight=10" if source == first.index - 1 else f'color="{colour}", penwidth=1.5'
            lines.append(f"  {box_of[source]} -> {box_of[first.index]} [{style}]")
    return "\n".join([*lines, "}", ""])


def draw_network(net: Network, path: Path) -> None:
    """In the format of the path's suffix. Graphviz's own text needs no library."""
    kind = path.suffix[1:].lower()
    if kind in ("dot", "gv"):
        write_text(path, as_dot(net))
        return
    drawing = import_extra("pygraphviz", "plot").AGraph(string=as_dot(net)).draw(format=kind, prog="dot")
    with writing(path) as file:
        file.write(with_drawing_mark(drawing) if kind == "png" else drawing)
