"""Fits a pretrained network to other classes and other boxes."""

import copy
import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from darknet.errors import DarknetError, DarknetWarning, locate
from darknet.formats.cfg import Section, SectionList
from darknet.formats.options import section_error
from darknet.layers.convolutional import Convolutional
from darknet.layers.head import AnchorHead, Head
from darknet.layers.registry import entry_for
from darknet.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.shape import Size
from darknet.tools.anchors import Sizes, fit_anchors

Pretrained = tuple[Network, int]  # and how many of its layers the file filled
_OUTPUT_KEYS = {"convolutional": "filters", "connected": "output"}
_GOOD_RECALL, _MOST_RATIO = 0.98, 4


def _kind(section: Section) -> str:
    return entry_for(section).names[0]


def last_weighted(sections: SectionList) -> Section | None:
    return next((section for section in reversed(list(sections)[1:]) if _kind(section) in _OUTPUT_KEYS), None)


def head_sections(sections: SectionList) -> list[Section]:
    return [section for section in list(sections)[1:] if issubclass(entry_for(section).layer, Head)]


def _number(section: Section, key: str, default: float) -> float:
    """A value that is no number is left for the parser to report."""
    with suppress(ValueError):
        if math.isfinite(number := float(section.options.get(key, default))):
            return number
    return default


def _outputs_for(head: Section, classes: int) -> int:
    num, kind = int(_number(head, "num", 1)), _kind(head)
    if kind == "detection":
        return int(_number(head, "side", 7)) ** 2 * (classes + 5 * num)
    if kind == "region":
        return num * (int(_number(head, "coords", 4)) + 1 + classes)
    anchors = len(head.options.get("mask", "").replace(",", " ").split()) or num
    return anchors * ((9 if kind == "gaussian_yolo" else 5) + classes)


def with_classes(sections: SectionList, classes: int) -> SectionList:
    """A copy of a detector's or a classifier's cfg, for that many classes."""
    sections = copy.deepcopy(sections)
    layers, heads = list(sections)[1:], head_sections(sections)
    for head in heads:
        before, feeder = _number(head, "classes", 20), head.prev
        if feeder is not None and feeder in layers and _kind(feeder) in _OUTPUT_KEYS:
            feeder.options[_OUTPUT_KEYS[_kind(feeder)]] = str(_outputs_for(head, classes))
        elif before != classes:
            fix = f"set classes={classes} and the sizes before it by hand"
            raise section_error(head, None, f"does not follow a convolution, so it cannot be fitted; {fix}")
        if before != classes:
            for key in ("tree", "map", "counters_per_class"):
                head.options.pop(key, None)
            if head.options.get("loss") == "yolov5":  # whose class loss is a mean over the classes
                head.options["cls_gain"] = f"{_number(head, 'cls_gain', 0.5) * classes / max(before, 1):.6g}"
        head.options["classes"] = str(classes)
    if not heads:
        last = last_weighted(sections)
        if last is None:
            raise DarknetError("there is no [convolutional] or [connected] layer to fit to the classes", sections.path)
        if _number(last, key := _OUTPUT_KEYS[_kind(last)], 1) != classes:
            last.options[key] = str(classes)
            layers[-1].options.pop("tree", None)
    return sections


def pretrained(sections: SectionList, dialect: str, weights: Path) -> Pretrained:
    """The network that a file was saved from, which is the cfg's with any count of classes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DarknetWarning)  # the fitted cfg gives the same ones
        try:
            net = parse_network_cfg(sections, dialect)
            return net, net.load_weights(weights, partial=True)
        except DarknetError as error:
            one, two = (parse_network_cfg(with_classes(sections, n), dialect).weights_size() for n in (1, 2))
            size = weights.stat().st_size if weights.is_file() else 0
            more, rest = divmod(size + 4 - one, two - one)
            if more < 0 or rest not in (0, 4):  # an old header is four bytes shorter
                if error.path == sections.path:  # the fault is one that fitting mends, so the file is a backbone
                    return pretrained(with_classes(sections, 1), dialect, weights)
                raise
        net = parse_network_cfg(with_classes(sections, 1 + more), dialect)
        return net, net.load_weights(weights)


def _copy_head_rows(
    source: Sequence[Tensor], target: Sequence[Tensor], head: AnchorHead, known: dict[int, int]
) -> None:
    """The box and objectness rows, and those of the `known` classes (new number to old). Others start at the prior."""
    own = head.box_values + 1
    for index, (old, new) in enumerate(zip(source, target, strict=True)):
        old, new = (array.unflatten(0, (len(head.mask), -1)) for array in (old, new))
        new[:, :own] = old[:, :own]
        if index == 0 or new.dim() > 2:  # the biases, and the kernel, which must not look pruned
            new[:, own:] = head.class_prior if index == 0 else new[:, own:] / 100
        new[:, [own + n for n in known]] = old[:, [own + n for n in known.values()]]


@torch.no_grad()
def copy_what_fits(
    source: Network, filled: int, target: Network, old_names: Sequence[str], names: Sequence[str]
) -> str:
    """Returns a line that says how much was copied."""
    feeders = {head.sources[0]: head for head in target._heads if isinstance(head, AnchorHead)}
    numbers = {name.lower(): index for index, name in enumerate(old_names) if not name.isdecimal()}
    known = {index: numbers[name.lower()] for index, name in enumerate(names) if name.lower() in numbers}
    if len(names) == 1 and any(head.cost_adds_up for head in target._heads):  # YOLOv5's loss would not keep it in tune
        known = {}
    whole = partly = 0
    for old, new in zip(list(source.layers)[:filled], target.layers, strict=False):
        pairs = list(zip(old.stored(), new.stored(), strict=True))
        if all(a.shape == b.shape for a, b in pairs) and not (
            new.index in feeders and any(a != b for a, b in known.items())
        ):
            whole += len([b.copy_(a) for a, b in pairs])
        elif new.index in feeders and isinstance(new, Convolutional) and not new.opt.flipped and new.groups == 1:
            _copy_head_rows(old.stored(), new.stored(), feeders[new.index], known)
            partly += len(pairs)
        elif not target._heads and (kernel := getattr(new, "weights", None)) is not None:
            kernel.mul_(0.1)  # a new last layer starts out undecided
    total = sum(len(layer.stored()) for layer in target.layers)
    rows = f", and the box and objectness rows of {partly} more" * bool(partly)
    return f"Copied {whole} of {total} tensors{rows}" + f", with those of {len(known)} classes" * bool(partly and known)


def anchor_recall(sizes: Sizes, anchors: Sizes) -> float:
    """The share of boxes that some anchor matches within a factor of four on both sides."""
    ratios = sizes[:, None] / anchors.clip(1e-9)
    return float((np.maximum(ratios, 1 / ratios).max(2).min(1) < _MOST_RATIO).mean())


def _anchors_in_use(heads: list[AnchorHead], size: Size) -> tuple[list[Sizes], dict[tuple[float, ...], Sizes]]:
    """What each head measures its anchors in, and the anchors as fractions of the input."""
    units = [np.array(head.anchor_unit((head.out_shape.w, head.out_shape.h), size)) for head in heads]
    used: dict[tuple[float, ...], Sizes] = {}  # by index, and for heads that list different anchors by value too
    for head, unit in zip(heads, units, strict=True):
        used |= {
            (index, *head.anchors[index].tolist()): head.anchors[index].numpy() / unit for index in head.mask.tolist()
        }
    return units, used


def poor_anchors(net: Network, sizes: Sizes) -> list[str]:
    """A line about it, if they are. `sizes` are fractions of the input."""
    heads = [head for head in net._heads if isinstance(head, AnchorHead)]
    used = _anchors_in_use(heads, (net.input_shape.w, net.input_shape.h))[1]
    if (
        not used
        or (recall := anchor_recall(sizes[:: len(sizes) // 10**5 + 1], np.array(list(used.values())))) >= _GOOD_RECALL
    ):
        return []
    fault = f"the anchors can match only {recall:.0%} of the boxes; train with -fit, or use `detector calc_anchors`"
    return [locate(fault, net.path, heads[-1].line)]


def refit_anchors(net: Network, sections: list[Section], sizes: Sizes) -> str | None:
    """Replace poor anchors in the heads' sections. `sizes` are fractions of the input. Returns a line about it."""
    heads, size = [head for head in net._heads if isinstance(head, AnchorHead)], (net.input_shape.w, net.input_shape.h)
    if len(heads) != len(sections):
        return None
    units, used = _anchors_in_use(heads, size)
    old = np.array(list(used.values()))
    line = f"The anchors can match {(recall := anchor_recall(sizes, old)):.1%} of the boxes"
    if recall >= _GOOD_RECALL or len(np.unique(sizes, axis=0)) < len(old):
        return line
    new = (fit_anchors(sizes * size, len(old), 0)[0] / size)[old.prod(1).argsort(kind="stable").argsort()]
    if (better := anchor_recall(sizes, new)) <= recall:
        return line
    replaced = dict(zip(used, new, strict=True))
    for head, unit, section in zip(heads, units, sections, strict=True):
        pairs = [replaced.get((i, *pair), np.array(pair) / unit) * unit for i, pair in enumerate(head.anchors.tolist())]
        section.options["anchors"] = ", ".join(f"{w:.4g},{h:.4g}" for w, h in pairs)
    return f"{line}; new ones match {better:.1%}"
