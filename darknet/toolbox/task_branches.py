"""Gives a detector the layers for masks, keypoints or rotated boxes, after its last head, so that its weights fit."""

import copy
from collections.abc import Sequence
from typing import cast

from darknet.common.choices import Task
from darknet.common.errors import DarknetError
from darknet.formats.cfg import Section, SectionList
from darknet.graph.decoding import DecodeCells
from darknet.graph.task_decoding import ANGLE_VECTORS
from darknet.nn.heads.anchor_free import AnchorFree
from darknet.nn.network import Network
from darknet.toolbox.appending import NEW_RATE, Appender, features_of

_WIDTH, _PROTOTYPES = 64, 32
# On top of the imports' losses, which alone learn slowly from a small set.
_FINE_TUNING = {"masks": {"margin": 1}, "keypoints": {"distance_gain": 12}, "rotated": {}}


def _add_prototypes(new: Appender, net: Network, features: int) -> int:
    """From the heads' finest features up to a quarter of the input, taking in the backbone's map at each size."""
    new.go_on_from(features)
    new.conv(_WIDTH, 1)
    _, height, width = net.layers[features].out_shape
    while 2 * width <= net.input_shape.w / 4:
        height, width, enlarged = 2 * height, 2 * width, new.add("upsample", stride=2)
        filters = _WIDTH if 2 * width <= net.input_shape.w / 4 else _PROTOTYPES
        if alike := [layer.index for layer in net.layers[:features] if layer.out_shape[1:] == (height, width)]:
            new.go_on_from(alike[-1])
            new.add("route", layers=[enlarged, new.conv(filters, 1)])
        new.conv(filters, 3)
    new.conv(_PROTOTYPES, 3)
    return new.conv(_PROTOTYPES, 1)


def finest_stride(net: Network) -> float:
    """The input's pixels in a cell of the heads' largest map."""
    return net.input_shape.w / max(
        net.layers[own].out_shape.w or 1 for head in net.head_layers for own in head.decoded_sources
    )


def with_finer_head(sections: SectionList, net: Network) -> SectionList:
    """A copy of the cfg in which an [anchor_free] head, with a level of twice the resolution, replaces the anchors.

    An anchor head cannot tell apart objects that are hardly larger than its cells. Its sections become routes, so that
    all other layers keep their numbers. A network that has no map to make that level from is left as it is.
    """
    features = sorted(
        {own for head in net.head_layers for own in features_of(net, head)},
        key=lambda own: -net.layers[own].out_shape.w,
    )
    _, height, width = net.layers[features[0]].out_shape
    finer = [layer.index for layer in net.layers[: features[0]] if layer.out_shape[1:] == (2 * height, 2 * width)]
    if not finer:
        return sections
    sections, classes = copy.deepcopy(sections), net.head_layers[-1].opt.classes
    layers, new = list(sections)[1:], Appender(sections, "leaky")
    for index in (own for head in net.head_layers for own in (*head.sources, head.index)):
        layers[index].type, layers[index].options = "route", {"layers": "-1"}
    new.go_on_from(features[0])
    new.conv(_WIDTH, 1)
    new.add("route", layers=[new.add("upsample", stride=2), finer[-1]])
    levels = [
        new.add("route", layers=[new.branch(own, _WIDTH, count, depth=1) for count in (4, classes)])
        for own in (new.conv(2 * _WIDTH, 3), *features)
    ]
    # One bin lets a distance be negative, so that a cell can give a small box that does not cover its centre.
    new.add("anchor_free", layers=levels, classes=classes, bins=1)
    return sections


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
                layers[source].options |= {"filters": str(count * values), "learning_rate": str(NEW_RATE)}
            own.options.pop("mirror", None)
            own.options["visibility"] = "1"
    else:
        new, features = Appender(sections), [index for head in heads for index in features_of(net, head)]
        width = max(_WIDTH, values + -values % 16)
        maps = [new.branch(index, width, count * values) for index, count in zip(features, entries, strict=True)]
        finest = max(features, key=lambda index: net.layers[index].out_shape.w)
        new.add(task, layers=maps, **{"prototypes": _add_prototypes(new, net, finest)} if task == "masks" else {})
        own = cast("Section", sections.back)
        if task == "rotated":  # an import's lax threshold suits level boxes, whose neighbours overlap far more
            layers[heads[-1].index].options.pop("nms_thresh", None)
    own.options = {key: str(value) for key, value in _FINE_TUNING[task].items()} | own.options
    own.options |= {"mirror": ",".join(map(str, mirror))} if mirror else {}
    return sections
