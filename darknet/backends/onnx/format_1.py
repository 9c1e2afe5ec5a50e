"""The stages of an export of format 1, whose metadata has the cfg in their place.

This reads the few keys that decoding needed in that release, with their defaults then. It never has to follow the
layers again.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from darknet.backends.onnx.stages import Stages
from darknet.common.dialect import AB, PJ, Dialect, dialect_named
from darknet.common.errors import require_torch
from darknet.common.shape import Shape
from darknet.formats.cfg import Section, SectionList, cfg_from_text
from darknet.formats.onnx_metadata import OWN_KEY, Metadata
from darknet.formats.options import Reader, option
from darknet.graph.class_tree import ClassTree
from darknet.graph.decoding import Decode, DecodeGaussian, DecodeGrid, DecodeRegion, DecodeYolo
from darknet.graph.stages import Nms, Probabilities, Resize

_HEADS = ("yolo", "gaussian_yolo", "region", "detection")
_CORNERS = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}


@dataclass(frozen=True, kw_only=True)
class _Keys:
    num: int = option(1)
    anchors: tuple[float, ...] = option(())
    side: int = option(7)
    coords: int = option(4)
    sqrt: bool = option(False)
    tree: str | None = option(None)
    background: bool = option(False, only=PJ)
    yolo_point: str = option("center", only=AB)
    nms_kind: str = option("default", only=AB)
    beta_nms: float = option(0.6, only=AB)
    best_class: bool = option(False)
    clip_boxes: bool = option(False)


def _tree(name: str | None, metadata: Metadata) -> ClassTree | None:
    lines = metadata.decoded("trees")[name].split("\n") if name else []
    return ClassTree(np.array([int(line.split()[-1]) for line in lines if line.strip()])) if name else None


def _decoders(heads: list[Section], dialect: Dialect, metadata: Metadata) -> list[Decode]:
    decoders: list[Decode] = []
    anchors_in_pixels = iter(metadata.decoded("anchors"))
    for section, facts in zip(heads, metadata.decoded("heads"), strict=True):
        keys, classes = Reader(dialect).read(_Keys, section), facts["classes"]
        if section.type == "detection":
            decoders.append(DecodeGrid(classes, keys.side, keys.num, facts["softmax"], keys.sqrt))
            continue
        anchors = np.array(next(anchors_in_pixels), np.float32)
        if section.type == "yolo":
            decoders.append(DecodeYolo(classes, anchors, facts["scale_x_y"], facts["new_coords"]))
        elif section.type == "gaussian_yolo":
            decoders.append(DecodeGaussian(classes, anchors, facts["scale_x_y"], _CORNERS[keys.yolo_point.lower()]))
        else:
            in_cells = keys.anchors[: anchors.size]
            anchors = np.array([*in_cells, *[0.5] * (anchors.size - len(in_cells))], np.float32).reshape(-1, 2)
            softmax, tree = facts["softmax"], _tree(keys.tree, metadata)
            transposed, from_root = dialect.region_transposed, dialect.tree_walks_from_root
            decoders.append(
                DecodeRegion(classes, anchors, keys.coords, softmax, keys.background, transposed, tree, from_root)
            )
    return decoders


def _nms(last_head: Section, dialect: Dialect) -> Nms:
    keys = Reader(dialect).read(_Keys, last_head)
    kind, op = keys.nms_kind.lower(), Nms()
    if last_head.type in ("yolo", "gaussian_yolo") and kind != "default":
        op = Nms("diou", keys.beta_nms if kind == "diounms" else 0.6)
    return replace(op, best_class=keys.best_class, clip=keys.clip_boxes) if last_head.type == "yolo" else op


def _state_dims(state: Any, sections: SectionList, dialect: Dialect) -> list[int]:
    """The dimensions of a recurrent state.

    An export with a free size leaves a convolutional state's sides open, so the network is built to find them.
    """
    if all(isinstance(side, int) for side in state.shape[2:]):
        return [1, *state.shape[1:]]
    require_torch("this export of a recurrent network needs it; export it again")
    from darknet.nn.builder import build_network

    for section in sections:
        section.options.pop("tree", None)
    layer = build_network(sections, dialect.name).layers[int(state.name.split("_")[1])]  # from state_LAYER_NUMBER
    return [1, state.shape[1], layer.out_shape.h, layer.out_shape.w]


def stages_of_format_1(metadata: Metadata, session: Any, path: str) -> Stages:
    dialect = dialect_named(metadata.decoded(OWN_KEY)["dialect"])
    sections, given = cfg_from_text(metadata.entries["cfg"], path), metadata.decoded("preprocessing")
    shape = Shape(3 if given["channels"] == "RGB" else given["channels"], *given["size"][::-1])
    resize = Resize(shape, given["fit"], given["fill"], as_opencv="half-pixel" in given["resize"])
    if heads := [section for section in sections if section.type in _HEADS]:
        decoders = _decoders(heads, dialect, metadata)
        stages = Stages(resize, decoders, _nms(heads[-1], dialect), max(op.classes for op in decoders), {})
    else:
        last = [section for section in sections if section.type != "cost"][-1]
        dims = session.get_outputs()[0].shape[1:]
        classes = int(np.prod(dims))
        stages = Stages(resize, [], Probabilities(_tree(last.options.get("tree"), metadata)), classes, {})
    return stages._replace(states={one.name: _state_dims(one, sections, dialect) for one in session.get_inputs()[1:]})
