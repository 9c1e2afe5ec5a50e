"""The C calls that darknet.py passes on, on the Engine."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknet.backends.engine import Engine
from darknet.backends.host import suppress
from darknet.backends.protocol import HeadRows, Outputs
from darknet.backends.torch.devices import choose_device
from darknet.backends.torch.resize import resize_planes
from darknet.common.errors import DarknetError
from darknet.common.shape import Shape, Size
from darknet.compat.structures import BOX, DETECTION, DETNUMPAIR, IMAGE, METADATA, Floats, floats_at, planes_of
from darknet.formats.class_names import one_name_per_class, read_names
from darknet.formats.data_folder import open_data
from darknet.graph import values
from darknet.graph.stages import PICTURE_CHANNELS, Nms, Resize
from darknet.graph.values import Pixels
from darknet.infer.detections import by_box
from darknet.infer.load_network import model_of, ready_network
from darknet.infer.pipeline import DetectionPipeline, usual_scoring
from darknet.media.sources import as_pixels
from darknet.nn.lowering import resize_of
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg

_chosen: dict[str, int] = {}  # the GPU that set_gpu named


def _as_bytes(image: IMAGE, resize: Resize) -> Pixels:
    planes = planes_of(image)[Resize(Shape(image.c, 1, 1)).channel_order]
    return as_pixels((planes * 255).round().clip(0, 255).astype(np.uint8).transpose(1, 2, 0), resize)


class Handle:
    """A loaded network, with its latest outputs."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self.size = net.input_shape.w, net.input_shape.h
        model = model_of(net, None, False, owns_network=True) if net.head_layers else None
        self.pipeline = DetectionPipeline(model) if model else None
        self.engine = model.engine if model and model.engine else Engine.owning(net)
        self.tiled_picture: Pixels | None = None  # of the latest call, if the cfg's `tile` cuts it
        self._outputs: Outputs | None = None

    def resize_for(self, letter_box: bool) -> Resize:
        """Only letterboxing follows the cfg's own keys."""
        return resize_of(self.net, letter_box=True) if letter_box else Resize(self.net.input_shape)

    def boxes_in_picture(self, boxes: Floats, picture: Size, letter_box: bool) -> Floats:
        """For the latest call, whose picture the script may have padded by itself."""
        resize = self.resize_for(letter_box)
        is_padded_by_us = self._outputs and self._outputs.input_size == resize.input_size(picture)
        return (resize if is_padded_by_us else resize.with_full_padding()).boxes_in_picture(boxes, picture)

    def input_of(self, image: IMAGE, resize: Resize) -> Tensor:
        has_other_channels = image.c != resize.shape.c and {image.c, resize.shape.c} <= set(PICTURE_CHANNELS)
        if has_other_channels or (resize.as_opencv and (image.w, image.h) != self.size):  # these work on bytes
            return torch.as_tensor(self.engine.resize([_as_bytes(image, resize)], resize))
        x = torch.from_numpy(planes_of(image))[None].to(self.engine.device)
        return x if (image.w, image.h) == self.size else resize_planes(x, resize)

    def run(self, x: Tensor) -> Any:
        """The last layer's output, flat."""
        self.tiled_picture = None
        if self.pipeline is None:
            return self.engine(x).flatten().cpu().numpy()
        self._outputs = self.engine.forward(self.net.as_batch(x))
        return _LastOutput(self.net.head_layers[-1], torch.as_tensor(self._outputs.maps[-1]))

    def run_on(self, image: IMAGE, resize: Resize) -> Any:
        """As `run`. A picture that is to be tiled is kept until its boxes are asked for, with their threshold."""
        output = self.run(self.input_of(image, resize))
        if self.pipeline and self.pipeline.resize.is_tiled((image.w, image.h)):
            self.tiled_picture = _as_bytes(image, resize)
        return output

    def rows(self, thresh: float) -> list[list[HeadRows]]:
        """Of each picture of the latest run."""
        if self._outputs is None:
            raise DarknetError("there are no boxes yet; call predict_image on a detector first", self.net.path)
        return self._outputs.rows(thresh)


class _LastOutput:
    """A detector's, which scripts seldom read."""

    def __init__(self, head: Any, x: Tensor) -> None:
        self._head, self._x = head, x

    @cached_property
    def _values(self) -> Floats:
        return self._head.forward(self._x).flatten().cpu().numpy()

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]


def set_gpu(index: int) -> None:
    """For the networks that are loaded from now on. Without a GPU it does nothing, as in a CPU build."""
    _chosen["gpu"] = index


def load_net(cfg: str | bytes, weights: str | bytes | None, clear: int = 0) -> Handle:
    """A handle to the network of a cfg and weights, for the other functions."""
    gpu = _chosen.get("gpu") if torch.cuda.is_available() else None
    device = "cpu" if gpu is not None and gpu < 0 else gpu
    if not weights:
        return Handle(parse_network_cfg(os.fsdecode(cfg)).to(choose_device(device)).eval())
    return Handle(ready_network(os.fsdecode(cfg), os.fsdecode(weights), None, device))


def load_net_custom(cfg: str | bytes, weights: str | bytes | None, clear: int = 0, batch: int = 1) -> Handle:
    """As `load_net`. Any batch size works, so `batch` is not needed."""
    return load_net(cfg, weights)


def load_meta(data_file: str | bytes) -> METADATA:
    """The class names of a .data or a .names file."""
    if os.fsdecode(data_file).endswith(".names"):  # as hank-ai's Darknet takes
        listed = read_names(os.fsdecode(data_file))
        return METADATA(len(listed), [name.encode() for name in listed])
    data = open_data(os.fsdecode(data_file))
    given = data.names() or (data.file("labels") if "labels" in data else [])
    names = given if isinstance(given, list) else read_names(given)
    names = one_name_per_class(names, data.count("classes", len(names) or 2))
    return METADATA(len(names), [name.encode() for name in names])


def network_width(net: Handle) -> int:
    """Of the network's input, in pixels."""
    return net.size[0]


def network_height(net: Handle) -> int:
    """Of the network's input, in pixels."""
    return net.size[1]


def reset_rnn(net: Handle) -> None:
    """Starts the recurrent layers from zero again."""
    net.net.reset_state()


def network_predict(net: Handle, data: Any) -> Any:
    """Runs the network on floats of its input's size, and returns a pointer to its output."""
    return net.run(torch.from_numpy(floats_at(data, (1, *net.net.input_shape.dims))))


predict = network_predict


def predict_image(net: Handle, image: IMAGE) -> Any:
    """Runs the network on the image, stretched to its input. `get_network_boxes` then has the boxes."""
    return net.run_on(image, net.resize_for(letter_box=False))


def predict_image_letterbox(net: Handle, image: IMAGE) -> Any:
    """As `predict_image`, but the image keeps its aspect and is padded."""
    return net.run_on(image, net.resize_for(letter_box=True))


def _boxes(
    net: Handle, heads: Sequence[HeadRows], w: int, h: int, thresh: float, hier: float, relative: int, letter: int
) -> list[DETECTION]:
    found = []
    for decoder, rows in heads:
        scores = decoder.scores(rows, hier)
        scores[scores <= thresh] = 0
        boxes = net.boxes_in_picture(rows[:, values.BOX], (w, h), bool(letter))
        if not relative:
            boxes = boxes * np.array([w, h, w, h])
        for box, objectness, own in zip(
            boxes.tolist(), rows[:, values.OBJECTNESS].ravel().tolist(), scores, strict=True
        ):
            found.append(DETECTION(BOX(*box), len(own), own, objectness, int(own.argmax()) if own.any() else -1))
    return found


def _boxes_in_tiles(
    pipeline: DetectionPipeline, pixels: Pixels, thresh: float, hier: float, unit: Size
) -> list[DETECTION]:
    found = pipeline.candidates_in(pixels, thresh, pipeline.nms.thresh, usual_scoring(hier))
    boxes = []
    for entries in by_box(found):
        scores, best = np.zeros(pipeline.classes, np.float32), entries[0]
        scores[found.class_id[entries]] = found.confidence[entries]
        box = BOX(*(found.xywh[best] * (unit * 2)).tolist())
        boxes.append(DETECTION(box, len(scores), scores, float(scores.max()), int(scores.argmax())))
    return boxes


def get_network_boxes(
    net: Handle,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    _map: object,
    relative: int,
    pnum: Any,
    letter: int | None = None,
) -> list[DETECTION]:
    """The first darknet.py calls it without `letter`, after `predict_image`."""
    if net.pipeline and net.tiled_picture is not None:
        found = _boxes_in_tiles(net.pipeline, net.tiled_picture, thresh, hier, (1, 1) if relative else (w, h))
    else:
        found = _boxes(net, net.rows(thresh)[0], w, h, thresh, hier, relative, letter or 0)
    if pnum is not None:
        count = pnum.contents if hasattr(pnum, "contents") else pnum._obj  # noqa: SLF001 - of ctypes' byref
        count.value = len(found)
    return found


def network_predict_batch(
    net: Handle,
    image: IMAGE,
    batch: int,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    _map: object,
    relative: int,
    letter: int,
) -> list[DETNUMPAIR]:
    """The boxes of each of the `batch` pictures that lie one after another in `image`."""
    net.run(torch.from_numpy(floats_at(image.data, (batch, *net.net.input_shape.dims))))
    by_picture = (_boxes(net, heads, w, h, thresh, hier, relative, letter) for heads in net.rows(thresh))
    return [DETNUMPAIR(len(found), found) for found in by_picture]


def _losers(dets: Sequence[DETECTION], index: Any, scores: Any, classes: Any, thresh: float) -> list[int]:
    boxes = np.array([(d.bbox.x, d.bbox.y, d.bbox.w, d.bbox.h) for d in dets], np.float32).reshape(-1, 4)[index]
    kept = suppress(boxes, scores, classes, thresh, Nms())
    return np.setdiff1d(np.arange(len(boxes)), kept).tolist()


def do_nms_sort(dets: Sequence[DETECTION], count: int, classes: int, thresh: float) -> None:
    """Zeroes the losers in place, class by class."""
    if count:
        scores = np.array([d.prob[:classes] for d in dets[:count]])
        index, labels = scores.nonzero()
        for loser in _losers(dets, index, scores[index, labels], labels, thresh):
            dets[index[loser]].prob[labels[loser]] = 0


def do_nms_obj(dets: Sequence[DETECTION], count: int, classes: int, thresh: float) -> None:
    """Zeroes the losers in place, by objectness and whatever their classes."""
    scores = np.array([d.objectness for d in dets[:count]])
    for loser in _losers(dets, np.arange(count), scores, np.zeros(count, int), thresh):
        dets[loser].objectness = 0
        dets[loser].prob[:] = 0
