"""Adds layers at the end of a detector's cfg, where they leave its weights in place."""

from collections import Counter

from darknet.formats.cfg import Section, SectionList
from darknet.nn.heads.anchor_free import AnchorFree
from darknet.nn.heads.base import Head
from darknet.nn.network import Network

NEW_RATE = 3  # the factor on the learning rate of the layers that start from random weights


def features_of(net: Network, head: Head) -> list[int]:
    """For each input that the head decodes, the last layer before it that is not that head's own."""
    readers = Counter(source for layer in net.layers[: net.head_layers[-1].index] for source in layer.sources)
    found = []
    for source in head.decoded_sources:
        layer = net.layers[net.layers[source].sources[0]]
        while isinstance(head, AnchorFree) and layer.index and (readers[layer.index] == 1 or layer.opt.onlyforward):
            layer = net.layers[layer.sources[0]]
        found.append(layer.index)
    return found


class Appender:
    """Each method returns the index of the last layer that it has added."""

    def __init__(self, sections: SectionList, activation: str = "swish") -> None:
        self._sections, self._activation = sections, activation

    @property
    def last(self) -> int:
        return self._sections.size - 2

    def add(self, kind: str, **keys: object) -> int:
        texts = {key: ",".join(map(str, own)) if isinstance(own, list) else str(own) for key, own in keys.items()}
        self._sections.append(Section(kind, texts, path=self._sections.path))
        return self.last

    def go_on_from(self, index: int) -> int:
        return index if index == self.last else self.add("route", layers=index)

    def conv(self, filters: int, size: int, activation: str | None = None) -> int:
        keys = {"filters": filters, "size": size, "stride": 1, "pad": 1, "activation": activation or self._activation}
        return self.add("convolutional", batch_normalize=1, **keys, learning_rate=NEW_RATE)

    def branch(self, features: int, width: int, outputs: int, depth: int = 2) -> int:
        """Some 3x3 convolutions on a layer's output, and then the linear one that gives the values."""
        self.go_on_from(features)
        for _ in range(depth):
            self.conv(width, 3)
        return self.add("convolutional", filters=outputs, size=1, stride=1, activation="linear", learning_rate=NEW_RATE)
