"""Which channels of a network can only be removed together, and which cannot be removed at all."""

from collections.abc import Iterable

from darknet.nn.layers.base import Layer
from darknet.nn.layers.registry import REGISTRY
from darknet.nn.network import Network
from darknet.nn.ops.activations import ELEMENTWISE

_PASSING = ("maxpool", "local_avgpool", "avgpool", "upsample", "dropout", "activation", "batchnorm")
FIXED = 0  # the set of all channels that must stay


def is_depthwise(layer: Layer) -> bool:
    return (
        layer.kind == "convolutional"
        and 1 < layer.opt.groups == layer.opt.filters
        and layer.get_parameter("weights").shape[1] == 1
    )


def _sharing_weights(net: Network) -> set[int]:
    """The layers that lend their weights, and those that borrow them."""
    indices = set()
    for layer in net.layers:
        reference = getattr(layer.opt, "share_index", None)
        if reference is not None:
            indices |= {layer.index, layer.index + reference if reference < 0 else reference}
    return indices


class ChannelMap:
    """Groups a network's channels into sets that can only be removed together, by union-find.

    Every channel gets a number. Numbers that a shortcut, a product or a grouped convolution ties together share a set.
    """

    def __init__(self, net: Network) -> None:
        self._parents = [FIXED]
        self._sharing = _sharing_weights(net)
        self._numbers = {-1: [FIXED] * net.input_shape.c}
        self.makers: list[Layer] = []  # the layers whose filters make new channels
        for layer in net.layers:
            inputs = [self._numbers[source] for source in layer.sources]
            made = self._through(layer, inputs) if self._is_known(layer) else None
            if made is None:
                self._fix(number for own in inputs for number in own)
                made = [FIXED] * layer.out_shape.c
            self._numbers[layer.index] = made
        read = {source for layer in net.layers for source in layer.sources}
        self._fix(number for index, own in self._numbers.items() if index not in read for number in own)

    def sets(self, index: int) -> list[int]:
        """The set of each of a layer's channels; FIXED for those that must stay."""
        return [self._root(number) for number in self._numbers[index]]

    def _root(self, number: int) -> int:
        while (parent := self._parents[number]) != number:
            self._parents[number] = self._parents[parent]
            number = parent
        return number

    def _tie(self, first: Iterable[int], second: Iterable[int]) -> None:
        for a, b in zip(first, second, strict=False):
            low, high = sorted((self._root(a), self._root(b)))
            self._parents[high] = low

    def _fix(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._parents[self._root(number)] = FIXED

    def _tie_parts(self, numbers: list[int], parts: int) -> None:
        """Ties the channels at the same place in each of `parts` groups, so that the groups stay equal in size."""
        self._tie(numbers, numbers[len(numbers) // parts :])

    def _is_known(self, layer: Layer) -> bool:
        """Whether this is a built-in layer with no option that stops channels from being removed."""
        opt = layer.opt
        built_in = type(layer) is REGISTRY[layer.kind].layer and type(layer).__module__.startswith("darknet.")
        mixes = getattr(opt, "activation", "linear") not in ELEMENTWISE
        odd = any(getattr(opt, key, False) for key in ("xnor", "binary", "maxpool_depth", "numload"))
        return built_in and not (mixes or odd or layer.index in self._sharing or layer.out_shape.flat)

    def _through(self, layer: Layer, inputs: list[list[int]]) -> list[int] | None:
        """The numbers of the layer's channels, or None if its inputs cannot be followed through it."""
        if layer.kind in _PASSING or is_depthwise(layer):
            return inputs[0]
        if layer.kind in ("convolutional", "connected"):
            groups, start = getattr(layer.opt, "groups", 1), len(self._parents)
            numbers = list(range(start, start + layer.out_shape.c))
            self._parents += numbers
            self.makers.append(layer)
            self._tie_parts(inputs[0], groups)
            self._tie_parts(numbers, groups)
            return numbers
        if layer.kind == "route":
            parts, part = layer.opt.groups, layer.opt.group_id
            numbers = []
            for own in inputs:
                self._tie_parts(own, parts)
                start = part * len(own) // parts
                numbers += own[start : start + len(own) // parts]
            return numbers
        if layer.kind == "shortcut":
            for other in inputs[1:]:
                self._tie(inputs[0], other)
            return inputs[0]
        if layer.kind in ("sam", "scale_channels"):
            if getattr(layer.opt, "scale_wh", False):
                self._fix(inputs[0])
            else:
                self._tie(*inputs)
            return inputs[1]
        return None
