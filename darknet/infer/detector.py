"""The one pipeline from a picture to boxes, behind the Python interface and every `detector` command."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.backends.engine import Engine
from darknet.common.errors import DarknetError, PathLike, warn
from darknet.common.shape import Size
from darknet.infer.detections import Detections, Floats, Indices, best_of_each_box
from darknet.infer.device_selection import EXACT, KEPT, Thresholds, selector
from darknet.infer.exported import Exported, is_onnx
from darknet.infer.load_model import Device, Names, class_names, ready_network
from darknet.infer.native_heads import NativeHeads
from darknet.infer.suppression import suppress
from darknet.infer.tta import rows_of_views
from darknet.media.pictures import Pixels, as_pixels
from darknet.media.preprocess import Fit, boxes_in_picture, covered_share, network_input, require_pictures
from darknet.media.video import VideoSource
from darknet.nn.heads.base import AnchorHead, Head
from darknet.nn.heads.detection import Detection
from darknet.nn.losses.iou import pair
from darknet.nn.network import Network
from darknet.runtime.library import active_kernels

_USUAL_NMS = 0.45


def detector_classes(net: Network) -> int:
    if not net._heads:
        problem = "this is no detector: it has no [yolo], [region] or [detection]; is it a classifier?"
        raise DarknetError(problem, net.path)
    return max(head.opt.classes for head in net._heads)


def fit_of(net: Network, letter_box: bool | None = None) -> Fit:
    if letter_box is None:
        by_dialect = net._dialect.letterboxes and not isinstance(net._heads[-1], Detection)
        letter_box = net.options.letter_box or by_dialect
    return Fit.of(net.options, "letterbox" if letter_box else "stretch")


def _size_of(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def _settled_by_export(model: Exported, weights: PathLike | None, letter_box: bool | None, augment: bool) -> bool:
    """Whether to letterbox."""
    facts = model.facts
    if weights is not None or augment:
        raise DarknetError(f"an ONNX file takes no {'augmentation' if augment else 'weights'}", model.net.path)
    if facts.form.preprocess and letter_box not in (None, facts.letter_box):
        raise DarknetError("it fits pictures by itself; export it again to change how", model.net.path)
    return facts.letter_box if letter_box is None else letter_box


class Detector:
    """A detection network with Darknet's preprocessing and NMS.

    `cfg` is a file, a stock name, a Network or one of our .onnx files, which runs on `backend`.
    Without `weights`, a stock network's official ones are downloaded.
    `names` is a file or a list. `letter_box` overrides how the cfg and its dialect fit a picture to the input.
    `augment` also looks at the picture smaller and mirrored, at about twice the cost.
    """

    def __init__(
        self,
        cfg: PathLike | Network,
        weights: PathLike | None = None,
        names: Names = None,
        device: Device = None,
        *,
        dialect: str | None = None,
        letter_box: bool | None = None,
        half: bool | str = False,
        augment: bool = False,
        backend: str | None = None,
    ) -> None:
        self._exported: Exported | None = None
        if is_onnx(cfg):
            self._exported = Exported(cast("PathLike", cfg), backend, device, bool(half))
            letter_box = _settled_by_export(self._exported, weights, letter_box, augment)
            net = self._exported.net
        elif backend:
            raise DarknetError(f"the backend {backend} runs .onnx files; make one with `darknet_cli export`")
        else:
            net = ready_network(cfg, weights, dialect, device)
        self.net = net
        self._heads = net._heads
        self.names = class_names(names, detector_classes(net), net)
        require_pictures(net.input_shape, net.path)
        self._fit = fit_of(net, letter_box)
        self._augments = augment
        self._best_class = getattr(self._heads[-1].opt, "best_class", False)
        self._clips = getattr(self._heads[-1].opt, "clip_boxes", False)
        self._input_size = net.input_shape.w, net.input_shape.h
        if self._exported:
            self.device = torch.device("cpu")
        else:
            self.engine = Engine(net, half=half)
            self.device = self.engine.device
        self._kernels = active_kernels()
        self._native_heads = NativeHeads.of(self._heads, self._input_size)
        self._selector: tuple[object, Callable[..., list[Tensor]]] | None = None  # the latest, and what it is for

    @property
    def backend(self) -> str:
        """What runs the network, in words."""
        return (self._exported or self.engine).backend

    def detect(
        self, picture: PathLike | Pixels, thresh: float = 0.25, *, nms: float = _USUAL_NMS, hier_thresh: float = 0.5
    ) -> Detections:
        """The objects in a picture file or a BGR array. `nms` is the overlap above which the weaker box goes."""
        pixels = as_pixels(picture)
        if self._exported or self._augments or self.engine.device.type == "cpu":
            found = self._candidates(pixels, thresh, hier_thresh)
        else:
            inputs, size = self._run(pixels), _size_of(pixels)
            if (selected := self._selected_on_device(inputs, size, thresh, hier_thresh, nms)) is not None:
                return self._clipped(selected)
            found = self._scored(inputs, size, thresh, hier_thresh)
        return self._suppressed(best_of_each_box(found) if self._best_class else found, nms)

    def stream(
        self, source: PathLike | int, thresh: float = 0.25, *, nms: float = _USUAL_NMS, retry: float = 30
    ) -> Iterator[tuple[Pixels, Detections]]:
        """The BGR frames of a video file, a camera's number or a URL, each with its objects.

        A file gives every frame. A live source gives its latest, and if it is lost is retried for `retry` seconds.
        """
        return ((pixels, self.detect(pixels, thresh, nms=nms)) for pixels in VideoSource(source, retry).read())

    def _selected_on_device(
        self, inputs: list[Tensor], size: Size, thresh: float, hier_thresh: float, nms: float
    ) -> Detections | None:
        """None if the picture is too crowded for that."""
        thresholds, latest = Thresholds(thresh, hier_thresh, nms), self._selector
        purpose = thresholds, self.engine._watch  # a new watch means that the anchors may have moved
        if latest is None or latest[0] != purpose:
            latest = self._selector = purpose, selector(self._heads, self._input_size, thresholds, inputs[0].is_cuda)
        share = pair(covered_share(size, self._input_size, self._fit), inputs[0].float())
        table = latest[1](share, *inputs)[0].cpu().numpy()
        return self._from_table(table[table[:, KEPT] > 0], size) if table[0, EXACT] else None

    def _from_table(self, table: Floats, size: Size) -> Detections:
        return self._placed(table[:, :4], table[:, 4], table[:, 5].astype(int), table[:, 6].astype(int), size)

    def _rows(self, heads: list[Tensor], thresh: float) -> list[Tensor]:
        return [head.candidates(x[0], self._input_size, thresh) for head, x in zip(self._heads, heads, strict=True)]

    def _input(self, pixels: Pixels) -> Tensor:
        runner = self if self._exported else self.engine  # an Engine follows its network to another device
        return network_input(pixels, self.net.input_shape, self._fit, runner.device, runner._kernels)

    def _run(self, pixels: Pixels) -> list[Tensor]:
        if self._exported:
            raise DarknetError("this needs the network's cfg and weights, not an ONNX file", self.net.path)
        return self.engine.heads(self._input(pixels))

    def _candidates(self, pixels: Pixels, thresh: float, hier_thresh: float = 0.5) -> Detections:
        if self._exported:
            return self._from_export(self._exported, pixels, thresh, hier_thresh)
        size = _size_of(pixels)
        if self._augments:
            return self._of_heads(rows_of_views(self.engine, self._input(pixels), thresh), size, thresh, hier_thresh)
        return self._scored(self._run(pixels), size, thresh, hier_thresh)

    def _from_export(self, model: Exported, pixels: Pixels, thresh: float, hier_thresh: float) -> Detections:
        form, size = model.facts.form, _size_of(pixels)
        results = model(pixels[None] if form.preprocess else self._input(pixels).numpy())
        if form.selection:
            if thresh < form.selection.thresh:
                warn(f"it holds its own NMS, which drops scores below {form.selection.thresh}", self.net.path)
            count, xyxy, scores, labels = (result[0] for result in results)
            found = self._of_corners(xyxy[:count], scores[:count], labels[:count], size, form.preprocess)
            return found[found.confidence > thresh]
        if form.raw:
            rows = self._rows([torch.from_numpy(result) for result in results], thresh)
            return self._of_heads(zip(self._heads, rows, strict=True), size, thresh, hier_thresh)
        return self._of_rows(torch.from_numpy(results[0][0]), size, thresh, hier_thresh, form.preprocess)

    def _of_corners(self, xyxy: Floats, scores: Floats, labels: Indices, size: Size, in_picture: bool) -> Detections:
        """From pixels of the network's input, or `in_picture`."""
        unit = np.array(size if in_picture else self._input_size, np.float32)
        low, high = xyxy[:, :2] / unit, xyxy[:, 2:] / unit
        boxes = np.concatenate([(low + high) / 2, high - low], 1)
        _, box_ids = np.unique(boxes, axis=0, return_inverse=True)
        return self._placed(boxes, scores, labels.astype(int), box_ids.ravel(), size, in_picture)

    def _of_heads(
        self, parts: Iterable[tuple[Head, Tensor]], size: Size, thresh: float, hier_thresh: float
    ) -> Detections:
        return self._above([(rows, head.scores(rows, hier_thresh)) for head, rows in parts], thresh, size)

    def _of_rows(
        self, rows: Tensor, size: Size, thresh: float, hier_thresh: float, in_picture: bool = False
    ) -> Detections:
        if isinstance(self._heads[-1], AnchorHead):
            rows = rows[rows[:, 4] > thresh]
        return self._above([(rows, self._heads[-1].scores(rows, hier_thresh))], thresh, size, in_picture)

    def _scored(self, inputs: list[Tensor], size: Size, thresh: float, hier_thresh: float = 0.5) -> Detections:
        """Every box and class above the threshold, before NMS."""
        if self._native_heads and self.engine._kernels:
            return self._from_table(self._native_heads.candidates(inputs, thresh, self.engine._kernels), size)
        return self._of_heads(zip(self._heads, self._rows(inputs, thresh), strict=True), size, thresh, hier_thresh)

    def _above(
        self, parts: list[tuple[Tensor, Tensor]], thresh: float, size: Size, in_picture: bool = False
    ) -> Detections:
        """From each head's rows and scores."""
        width = max(scores.shape[1] for _, scores in parts)
        padded = [s if s.shape[1] == width else F.pad(s, (0, width - s.shape[1]), value=-1) for _, s in parts]
        table = torch.cat([torch.cat([rows[:, :4] for rows, _ in parts]), torch.cat(padded)], 1).float().cpu().numpy()
        box, label = np.nonzero(table[:, 4:] > thresh)
        return self._placed(table[box, :4], table[box, 4 + label], label, box, size, in_picture)

    def _placed(
        self, boxes: Floats, scores: Floats, labels: Indices, box_ids: Indices, size: Size, in_picture: bool = False
    ) -> Detections:
        """From boxes in the network's input, or `in_picture`. Those that overflowed are dropped."""
        xywh = boxes if in_picture else boxes_in_picture(boxes, size, self._input_size, self._fit)
        found = Detections(xywh, scores, labels, box_ids, size)
        return found if np.isfinite(boxes).all() else found[np.isfinite(boxes.sum(1))]

    def _suppressed(self, found: Detections, nms: float, in_pixels: bool = False) -> Detections:
        """DIoU's distance depends on the unit: `detector valid` measures in pixels, all else in fractions."""
        if self._exported and (own := self._exported.facts.form.selection):
            if nms not in (own.nms, _USUAL_NMS):
                warn(f"it holds its own NMS, whose threshold is {own.nms}", self.net.path)
            return self._clipped(found)
        boxes = found.xywh * np.array(found.size * 2, np.float32) if in_pixels else found.xywh
        kept = suppress(boxes, found.confidence, found.class_id, nms, self._heads[-1].nms, self._kernels)
        return self._clipped(found[kept])

    def _clipped(self, found: Detections) -> Detections:
        if not self._clips:
            return found
        low, high = ((found.xywh[:, :2] + side * found.xywh[:, 2:]).clip(0, 1) for side in (-0.5, 0.5))
        return replace(found, xywh=np.concatenate([(low + high) / 2, high - low], 1))
