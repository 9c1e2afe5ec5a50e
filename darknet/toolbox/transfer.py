"""Carries pretrained weights over to a network that was fitted to other classes."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from darknet.common.errors import DarknetError, DarknetWarning
from darknet.formats.cfg import SectionList
from darknet.formats.class_names import are_numbers, positions_in
from darknet.nn.heads.anchor_free import AnchorFree
from darknet.nn.heads.base import AnchorHead
from darknet.nn.layers.base import Layer
from darknet.nn.layers.convolutional import Convolutional
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.toolbox.refit import with_classes


class Pretrained(NamedTuple):
    net: Network
    filled: int  # how many of its layers the file filled

    @property
    def layers(self) -> list[Layer]:
        return list(self.net.layers)[: self.filled]

    @property
    def is_whole(self) -> bool:
        """False for a backbone."""
        return not any(layer.stored() for layer in self.net.layers[self.filled :])


def _classes_by_size(sections: SectionList, dialect: str | None, weights: Path) -> int | None:
    """The count of classes, if any, with which the cfg's weights have the size of this file."""
    one, two = (parse_network_cfg(with_classes(sections, n), dialect).weights_size() for n in (1, 2))
    size = weights.stat().st_size if weights.is_file() else 0
    more, rest = divmod(size + 4 - one, two - one)  # an old header is four bytes shorter
    return 1 + more if more >= 0 and rest in (0, 4) else None


def load_pretrained(sections: SectionList, dialect: str | None, weights: Path) -> Pretrained:
    """The network that a file was saved from, which is the cfg's with any count of classes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DarknetWarning)  # the fitted cfg gives the same ones
        try:
            net = parse_network_cfg(sections, dialect)
            return Pretrained(net, net.load_weights(weights, partial=True))
        except DarknetError as error:
            classes = _classes_by_size(sections, dialect, weights)
            if classes is None:
                if error.path == sections.path:  # the fault is one that fitting mends, so the file is a backbone
                    return load_pretrained(with_classes(sections, 1), dialect, weights)
                raise
        net = parse_network_cfg(with_classes(sections, classes), dialect)
        return Pretrained(net, net.load_weights(weights))


def _known_classes(target: Network, old_names: Sequence[str], names: Sequence[str]) -> dict[int, int]:
    """From new numbers to old ones, for the classes whose rows are worth keeping."""
    if len(names) == 1 and not all(head.trains_lone_class for head in target.head_layers):
        return {}
    numbers = [] if are_numbers(old_names) else positions_in(names, old_names)
    return {new: old for new, old in enumerate(numbers) if old is not None}


def _copy_head_rows(source: Layer, target: Layer, head: AnchorHead, known: dict[int, int]) -> None:
    """The box and objectness rows, and those of the `known` classes. The others start at the prior."""
    first_class = head.decoder.box_values + 1
    new_rows = [first_class + number for number in known]
    old_rows = [first_class + number for number in known.values()]
    for index, arrays in enumerate(zip(source.stored(), target.stored(), strict=True)):
        old, new = (array.unflatten(0, (len(head.mask), -1)) for array in arrays)
        new[:, :first_class] = old[:, :first_class]
        if index == 0:  # the biases
            new[:, first_class:] = head.class_prior
        elif new.dim() > 2:  # the kernel, which would look pruned with zeros
            new[:, first_class:] /= 100
        new[:, new_rows] = old[:, old_rows]


def _copy_class_rows(source: Layer, target: Layer, classes: int, known: dict[int, int]) -> None:
    """For an anchor-free head, whose classes also say that there is an object at all.

    A new class therefore starts as the mean of the old ones, which answers a little to any object.
    """
    for old, new in zip(source.stored(), target.stored(), strict=True):
        first_class = len(new) - classes
        new[:first_class] = old[:first_class]
        new[first_class:] = old[first_class:].mean(0)
        new[[first_class + number for number in known]] = old[[first_class + number for number in known.values()]]


@torch.no_grad()
def copy_what_fits(source: Pretrained, target: Network, old_names: Sequence[str], names: Sequence[str]) -> str:
    """Copies every layer whose shapes match into `target`, and of the heads' layers the rows that still apply.

    Classes are matched by name. Returns a line that says how much was copied.
    """
    heads_by_feeder = {head.sources[0]: head for head in target.head_layers if isinstance(head, AnchorHead)}
    anchor_free = [head for head in target.head_layers if isinstance(head, AnchorFree)]
    classes_by_layer = {index: head.opt.classes for head in anchor_free for index in head.class_layers}
    known = _known_classes(target, old_names, names)
    renumbered = any(new != old for new, old in known.items())
    weighted = [layer for layer in target.layers if layer.stored() and not target.head_layers]
    last_of_classifier = next((layer for layer in weighted[-1:] if len(layer.stored()[0]) == len(names)), None)
    whole = partly = 0
    for old, new in (pair for pair in zip(source.layers, target.layers, strict=False) if pair[0].kind == pair[1].kind):
        pairs = list(zip(old.stored(), new.stored(), strict=True))
        head = heads_by_feeder.get(new.index)
        gives_classes = head or new.index in classes_by_layer
        if new is last_of_classifier and renumbered and len(known) == len(names):
            _copy_class_rows(old, new, len(names), known)
            partly += len(pairs)
        elif all(theirs.shape == ours.shape for theirs, ours in pairs) and not (gives_classes and renumbered):
            for theirs, ours in pairs:
                ours.copy_(theirs)
            whole += len(pairs)
        elif head and isinstance(new, Convolutional) and not new.opt.flipped and new.groups == 1:
            _copy_head_rows(old, new, head, known)
            partly += len(pairs)
        elif new.index in classes_by_layer:
            _copy_class_rows(old, new, classes_by_layer[new.index], known)
            partly += len(pairs)
        elif not target.head_layers and (kernel := getattr(new, "weights", None)) is not None:
            kernel.mul_(0.1)  # a new last layer starts out undecided

    line = f"Copied {whole} of {sum(len(layer.stored()) for layer in target.layers)} tensors"
    if partly:
        line += f", and {'the box and objectness rows of' if heads_by_feeder else 'a start from'} {partly} more"
        if known:
            line += f", with {'those' if heads_by_feeder else 'the rows'} of {len(known)} classes"
    return line
