"""Adds classes to a trained detector, which cannot forget its own: all its layers stay frozen, and copies of its heads
learn the new classes. Every head has every class, and is silent about those that are the other heads'.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from darknet.common.errors import DarknetError
from darknet.formats.cfg import SectionList
from darknet.graph.decoding import DecodeCells
from darknet.nn.heads.anchor_free import AnchorFree
from darknet.nn.heads.base import AnchorHead, Head
from darknet.nn.layers.convolutional import Convolutional
from darknet.nn.layers.route import Route
from darknet.nn.network import Network
from darknet.toolbox.appending import Appender, features_of
from darknet.toolbox.refit import with_classes

_SILENT = -20.0  # the logit of a class that a head never gives
_ADAPTER_WIDTH = 96
_TRAINING_KEYS = ("trains", "label_smooth_eps")  # a copy drops them; smoothing would raise its silent classes


class Extended(NamedTuple):
    sections: SectionList
    frozen: int  # the count of the detector's own layers, which come first
    originals: dict[int, int]  # for each layer that is a copy, the one that it copies
    adapters: list[int]  # the last convolution of each residual block that is new


class _Copier:
    def __init__(self, sections: SectionList, net: Network) -> None:
        self._net, self._layers = net, list(sections)[1:]
        self.new = Appender(sections, "leaky")
        self.originals: dict[int, int] = {}
        self.adapters: list[int] = []
        self._stand_ins: dict[int, int] = {}  # for each of the network's layers, the one that the copies read

    def start_from(self, features: int, adapts: bool) -> None:
        """An anchor head has one convolution of its own, which is too little to learn from: a residual block helps."""
        self._stand_ins[features] = features
        if adapts:
            self.new.go_on_from(features)
            self.new.conv(_ADAPTER_WIDTH, 1)
            self.new.conv(_ADAPTER_WIDTH, 3)
            self.adapters.append(self.new.conv(self._net.layers[features].out_shape.c, 1, "linear"))
            self._stand_ins[features] = self.new.add("shortcut", **{"from": features}, activation="linear")

    def copy(self, index: int) -> int:
        """Copies a layer, and those between it and the features. Returns the copy's index."""
        if index not in self._stand_ins:
            layer, section = self._net.layers[index], self._layers[index]
            sources = [self.copy(source) for source in layer.sources]
            keys: dict[str, object] = {key: own for key, own in section.options.items() if key not in _TRAINING_KEYS}
            if isinstance(layer, Route | AnchorFree):
                count = len(layer.opt.layers)
                keys |= {"layers": sources[:count]} | ({"one_to_many": sources[count:]} if sources[count:] else {})
            else:
                self.new.go_on_from(sources[0])
                keys |= {"from": sources[1:]} if sources[1:] else {}
            self._stand_ins[index] = self.new.add(section.type, **keys)
            self.originals[self.new.last] = index
        return self._stand_ins[index]


def _first_heads(net: Network) -> list[Head]:
    """Without the copies that an earlier addition of classes has made."""
    by_grids: dict[object, Head] = {}
    for head in net.head_layers:
        by_grids.setdefault(tuple(net.layers[source].out_shape for source in head.decoded_sources), head)
    return list(by_grids.values())


def with_added_classes(sections: SectionList, net: Network, classes: int) -> Extended:
    """A copy of the cfg from which `net` was built, with further heads, for so many classes in all."""
    if any(not isinstance(head.decoder, DecodeCells) or getattr(head, "tree", None) for head in net.head_layers):
        raise DarknetError("classes cannot be added to a [detection] layer, or to one with a class tree", net.path)
    sections, branch = with_classes(sections, classes), net.task_branch
    layers, copier = list(sections)[1:], _Copier(sections, net)
    if branch and branch.index != len(layers) - 1:
        raise branch.cfg_error("must be the last section, for classes to be added")
    if branch:
        sections.remove(layers[-1])
    frozen, maps = copier.new.last + 1, list(branch.sources[: len(branch.levels)] if branch else ())
    for head in _first_heads(net):
        for features in features_of(net, head):
            copier.start_from(features, adapts=isinstance(head, AnchorHead))
        copier.copy(head.index)
        if branch:
            maps += [copier.copy(branch.sources[branch.head_sources.index(own)]) for own in head.decoded_sources]
    if branch:
        prototypes = {"prototypes": branch.sources[-1]} if net.task == "masks" else {}
        copier.new.add(layers[-1].type, **layers[-1].options | {"layers": maps} | prototypes)
    for head in net.head_layers:
        layers[head.index].options["trains"] = "0"
    return Extended(sections, frozen, copier.originals, copier.adapters)


def _class_layers(heads: Iterable[Head]) -> dict[int, Head]:
    """The convolutions that give the class scores, each with its head."""
    return {
        index: head for head in heads for index in (head.class_layers if isinstance(head, AnchorFree) else head.sources)
    }


def _widen(old: Convolutional, new: Convolutional, head: Head, likeness: Tensor, is_copy: bool) -> None:
    """Fills a layer that gives class scores, from one that gives fewer."""
    known, entries = len(likeness), len(head.mask) if isinstance(head, AnchorHead) else 1
    for theirs, ours in zip(old.stored(), new.stored(), strict=True):
        is_bias, is_kernel = ours is new.affine.biases, ours is new.weights
        theirs, ours = theirs.unflatten(0, (entries, -1)), ours.unflatten(0, (entries, -1))
        ours[:, : theirs.shape[1]] = theirs
        kept, added = ours[:, -head.opt.classes :].tensor_split([known], 1)
        if is_copy:
            added[:] = (kept.movedim(1, -1) @ likeness).unsqueeze(1)
        if is_bias or is_kernel:
            (kept if is_copy else added).fill_(_SILENT if is_bias else 0)


@torch.no_grad()
def fill_extended(source: Network, target: Network, plan: Extended, likeness: Sequence[float]) -> None:
    """Gives the extended network the detector's weights. The copied heads start as their originals.

    A new class starts as a blend of the known ones, by their `likeness` to the new objects. So it tells those from
    most other things at once, though its own pictures show none of them.
    """
    heads, shares = _class_layers(target.head_layers), torch.tensor(likeness, dtype=torch.float32)
    for index, original in [*((own, own) for own in range(plan.frozen)), *plan.originals.items()]:
        old, new = source.layers[original], target.layers[index]
        if index in heads and isinstance(old, Convolutional) and isinstance(new, Convolutional):
            if new.opt.flipped or new.groups > 1:
                raise new.cfg_error("has groups or flipped weights, so classes cannot be added to it")
            _widen(old, new, heads[index], shares / shares.sum(), is_copy=index != original)
        else:
            for theirs, ours in zip(old.stored(), new.stored(), strict=True):
                ours.copy_(theirs)
    for index in plan.adapters:
        target.layers[index].get_parameter("affine.scales").zero_()  # so that the block starts by changing nothing
