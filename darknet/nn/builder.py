"""Builds a network from a cfg's sections, and finds out its dialect."""

from contextlib import suppress
from dataclasses import replace

import torch

from darknet.common.dialect import AB, ALEXEYAB, PJ, PJREDDIE, Dialect, dialect_named
from darknet.common.errors import MEMORY_SIGNS, DarknetError, ShapeError
from darknet.formats.cfg import Section, SectionList
from darknet.formats.net_options import NetOptions, read_net_options
from darknet.formats.options import Reader, dialect_signs
from darknet.nn.layers.base import Context, Layer
from darknet.nn.layers.budget import counting_weights
from darknet.nn.layers.registry import entry_for
from darknet.nn.layers.shortcut import UnequalSizesError
from darknet.nn.network import Network, explain, shape_after


def build_network(sections: SectionList, dialect: str | None) -> Network:
    if sections.front is None:
        raise DarknetError("the cfg is empty; it needs a [net] section and at least one layer", sections.path)
    net = _parse(*sections, dialect=dialect)
    net.cfg_text = str(sections)
    return net


def _parse(first: Section, *others: Section, dialect: str | None) -> Network:
    rest = list(others)
    if first.type not in ("net", "network"):
        raise DarknetError(f"a cfg starts with [net], not [{first.type}]", first.path, first.line)
    if not rest:
        raise DarknetError("[net] is followed by no layer", first.path, first.line)
    if dialect is not None:
        return _build(first, rest, dialect_named(dialect), "as asked")
    signs = _signs(first, rest)
    if signs[AB] or signs[PJ]:
        name = max(signs, key=lambda one: len(signs[one]))
        return _build(first, rest, dialect_named(name), f"from {signs[name][0]}")
    try:
        return _build(first, rest, ALEXEYAB, None)
    except DarknetError as error:
        if not isinstance(error.__cause__, UnequalSizesError):
            raise
        return _build(first, rest, PJREDDIE, f"from the shortcut between sizes on line {error.line}")


def _signs(first: Section, rest: list[Section]) -> dict[str, list[str]]:
    """For each dialect, the places in the cfg that only it would understand."""
    found = dialect_signs(NetOptions, first)
    for section in rest:
        entry, place = entry_for(section), f"[{section.type}] on line {section.line}"
        if entry.only:
            found.append((entry.only, place))
        if section.type == "rnn" and "hidden" not in section.options:  # alexeyab would give it a state of one value
            found.append((PJ, f"{place}, which has no hidden="))
        if section.type == "shortcut" and "," in str(section.options.get("from", "")).strip(", "):
            found.append((AB, f"{place}, which has several sources"))
        found += dialect_signs(entry.layer.Options, section)
    return {name: [text for dialect, text in found if dialect == name] for name in (AB, PJ)}


def _build(first: Section, rest: list[Section], dialect: Dialect, reason: str | None) -> Network:
    def dry_run() -> None:
        with counting_weights(), torch.device("meta"), suppress(RuntimeError):  # a user's layer may need real values
            _layers(first, rest, Reader(dialect))

    reader = Reader(dialect)
    with counting_weights(when_many=dry_run):
        options, layers = _layers(first, rest, reader)
    reader.flush()
    return Network(layers, options, dialect, first.path, reason)


def _layers(first: Section, rest: list[Section], reader: Reader) -> tuple[NetOptions, list[Layer]]:
    options = read_net_options(reader, first)
    layers: list[Layer] = []
    shapes = {-1: options.shape}
    start = Context(0, options.shape, layers, reader.dialect, options, first, reader)
    for index, section in enumerate(rest):
        entry = entry_for(section)
        ctx = replace(start, index=index, shape=shapes[index - 1], section=section)
        try:
            layer = entry.layer(reader.read(entry.layer.Options, section), ctx)
            layer.kind = entry.names[0]
            layer.out_shape = shapes[index] = shape_after(layer, shapes)
        except ShapeError as error:
            raise ctx.error(explain(error, index, layers, shapes)) from error
        except RuntimeError as error:
            if not any(sign in str(error) for sign in MEMORY_SIGNS):
                raise
            raise ctx.error("is too large for this machine's memory; check its filters or outputs") from None
        layer.depth_factor = options.first_layer_rate ** (1 - index / max(len(rest) - 1, 1))
        layers.append(layer)
    return options, layers
