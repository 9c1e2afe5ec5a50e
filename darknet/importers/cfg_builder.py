"""Collect layers in commented blocks and render them as cfg text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NewType

Layer = NewType("Layer", int)
"""A handle to a layer, which later routes and shortcuts take as their source."""

Value = int | float | str | tuple[float, ...]
Options = Mapping[str, Value]


@dataclass
class _Block:
    title: str
    first: int
    sections: list[str] = field(default_factory=list)

    def text(self) -> str:
        last = self.first + len(self.sections) - 1
        span = f"Layer {last}" if last == self.first else f"Layers {self.first}-{last}"
        return "\n\n".join([f"# ---- {span}: {self.title} ----", *self.sections])


class Net:
    """A network under construction. Each layer reads the one before it, unless it is a route."""

    def __init__(self, header: list[str], settings: Options, activation: str = "leaky") -> None:
        self.activation = activation  # For the convolutions that name none.
        self._header = header
        self._settings = settings
        self._blocks: list[_Block] = []
        self._count = 0

    @property
    def last(self) -> Layer:
        return Layer(self._count - 1)

    def block(self, title: str) -> None:
        """Put the layers that follow under a comment with this title and their indices."""
        self._blocks.append(_Block(title, self._count))

    def add(self, kind: str, note: str = "", /, **options: Value) -> Layer:
        self._blocks[-1].sections.append(_section(kind, options, note))
        self._count += 1
        return self.last

    def conv(self, filters: int, size: int, *, stride: int = 1, groups: int = 1, activation: str = "") -> Layer:
        """Add a padded convolution with batch normalisation."""
        grouping = {"groups": groups} if groups > 1 else {}
        shape = {"filters": filters, **grouping, "size": size, "stride": stride, "pad": 1}
        return self.add("convolutional", batch_normalize=1, **shape, activation=activation or self.activation)

    def output_conv(self, filters: int, *, activation: str = "linear", note: str = "") -> Layer:
        """Add the 1x1 convolution, with no batch normalisation, that makes a network's predictions."""
        return self.add("convolutional", note, filters=filters, size=1, stride=1, pad=1, activation=activation)

    def maxpool(self, size: int = 2, *, stride: int = 2) -> Layer:
        return self.add("maxpool", size=size, stride=stride)

    def upsample(self) -> Layer:
        return self.add("upsample", stride=2)

    def route(self, *sources: Layer, **options: Value) -> Layer:
        return self.add("route", layers=tuple(self._reference(source) for source in sources), **options)

    def shortcut(self, source: Layer, activation: str = "linear") -> Layer:
        return self.add("shortcut", **{"from": source - self._count}, activation=activation)

    def text(self) -> str:
        parts = [_comment(self._header), _section("net", self._settings), *(block.text() for block in self._blocks)]
        return "\n\n".join(parts) + "\n"

    def _reference(self, source: Layer) -> int:
        """Relative for the current block and its input; otherwise the index, which the block comments show."""
        return source - self._count if source >= self._blocks[-1].first - 1 else source


def _comment(lines: list[str]) -> str:
    return "\n".join(f"# {line}".rstrip() for line in lines)


def _section(kind: str, options: Options, note: str = "") -> str:
    lines = [_comment(note.splitlines())] if note else []
    lines.append(f"[{kind}]")
    for key, value in options.items():
        lines.append(f"{key}={','.join(map(str, value)) if isinstance(value, tuple) else value}")
    return "\n".join(lines)
