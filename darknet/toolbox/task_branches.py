"""Gives a detector the layers for masks, keypoints or rotated boxes, after its last head, so that its weights fit."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import cast

from darknet.common.errors import DarknetError
from darknet.common.polygons import Task
from darknet.formats.cfg import Section, SectionList
from darknet.graph.decoding import DecodeCells
from darknet.graph.task_decoding import ANGLE_VECTORS
from darknet.nn.heads.anchor_free import AnchorFree
from darknet.nn.network import Network

_WIDTH, _PROTOTYPES = 64, 32
_NEW_RATE = 3  # the factor on the learning rate of the layers that start from random weights
# On top of the imports' losses, which alone learn slowly from a small set.
_FINE_TUNING = {"masks": {"margin": 1}, "keypoints": {"distance_gain": 12}, "rotated": {}}


def _features(net: Network) -> list[int]:
    """For each input of the heads, the last layer before it that is not that head's own."""
    readers, found = (
        Counter(source for layer in net.layers[: net.head_layers[-1].index] for source in layer.sources),
        [],
    )
    for head in net.head_layers:
        for source in head.decoded_sources:
            layer = net.layers[net.layers[source].sources[0]]
            while isinstance(head, AnchorFree) and layer.index and (readers[layer.index] == 1 or layer.opt.onlyforward):
                layer = net.layers[layer.sources[0]]
            found.append(layer.index)
    return found


class _Appender:
    def __init__(self, sections: SectionList) -> None:
        self._sections = sections

    def add(self, kind: str, **keys: object) -> int:
        """Returns the new layer's index."""
        texts = {key: ",".join(map(str, own)) if isinstance(own, list) else str(own) for key, own in keys.items()}
        self._sections.append(Section(kind, texts, path=self._sections.path))
        return self._sections.size - 2

    def conv(self, filters: int, size: int) -> int:
        keys = {"filters": filters, "size": size, "stride": 1, "pad": 1, "activation": "swish"}
        return self.add("convolutional", batch_normalize=1, **keys, learning_rate=_NEW_RATE)

    def branch(self, features: int, width: int, outputs: int) -> int:
        self.add("route", layers=features)
        for _ in range(2):
            self.conv(width, 3)
        return self.add(
            "convolutional", filters=outputs, size=1, stride=1, activation="linear", learning_rate=_NEW_RATE
        )

    def prototypes(self, net: Network, features: int) -> int:
        """From the heads' finest features up to a quarter of the input, taking in the backbone's map at each size."""
        self.add("route", layers=features)
        self.conv(_WIDTH, 1)
        _, height, width = net.layers[features].out_shape
        while 2 * width <= net.input_shape.w / 4:
            height, width, enlarged = 2 * height, 2 * width, self.add("upsample", stride=2)
            filters = _WIDTH if 2 * width <= net.input_shape.w / 4 else _PROTOTYPES
            if alike := [layer.index for layer in net.layers[:features] if layer.out_shape[1:] == (height, width)]:
                self.add("route", layers=alike[-1])
                self.add("route", layers=[enlarged, self.conv(filters, 1)])
            self.conv(filters, 3)
        self.conv(_PROTOTYPES, 3)
        return self.conv(_PROTOTYPES, 1)


def with_task(sections: SectionList, net: Network, task: Task, keypoints: int, mirror: Sequence[int]) -> SectionList:
    """A copy of the cfg from which `net` was built. If it has that task already, it keeps its layers for it."""
    sections, heads = copy.deepcopy(sections), net.head_layers
    layers = list(sections)[1:]
    if task != net.task:
        if task != "boxes" and not all(isinstance(head.decoder, DecodeCells) for head in heads):
            raise DarknetError(f"a [detection] layer cannot be given the task {task}; use a later network", net.path)
        for section in layers[heads[-1].index + 1 :] if net.task_branch else ():
            sections.remove(section)
    if task == "boxes":
        return sections
    entries = [cast("DecodeCells", head.decoder).entries_per_cell for head in heads for _ in head.decoded_sources]
    angle_values = 1 if isinstance(heads[0], AnchorFree) else ANGLE_VECTORS
    values = {"masks": _PROTOTYPES, "keypoints": 3 * keypoints, "rotated": angle_values}[task]
    if net.task_branch and task == net.task:
        own = layers[net.task_branch.index]
        if task == "keypoints" and keypoints != net.task_branch.levels[0].decoded_values // 3:
            for source, count in zip(net.task_branch.sources, entries, strict=True):
                layers[source].options |= {"filters": str(count * values), "learning_rate": str(_NEW_RATE)}
            own.options.pop("mirror", None)
            own.options["visibility"] = "1"
    else:
        new, features = _Appender(sections), _features(net)
        width = max(_WIDTH, values + -values % 16)
        maps = [new.branch(index, width, count * values) for index, count in zip(features, entries, strict=True)]
        finest = max(features, key=lambda index: net.layers[index].out_shape.w)
        new.add(task, layers=maps, **{"prototypes": new.prototypes(net, finest)} if task == "masks" else {})
        own = cast("Section", sections.back)
        if task == "rotated":  # an import's lax threshold suits level boxes, whose neighbours overlap far more
            layers[heads[-1].index].options.pop("nms_thresh", None)
    own.options = {key: str(value) for key, value in _FINE_TUNING[task].items()} | own.options
    own.options |= {"mirror": ",".join(map(str, mirror))} if mirror else {}
    return sections
