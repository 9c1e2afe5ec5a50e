"""The Python functions of both generations of darknet.py."""

import os
import random
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from darknet.compat.calls import Handle, load_meta, load_net, predict_image
from darknet.compat.structures import DETECTION, IMAGE, METADATA, array_to_image, load_image
from darknet.formats.class_names import one_name_per_class
from darknet.infer.pipeline import usual_scoring
from darknet.media.pictures import Pixels, read_picture
from darknet.media.text import draw_text, render_text
from darknet.nn.lowering import detector_classes

Box = tuple[float, float, float, float]  # centre x, centre y, width, height
Found = tuple[Any, Any, Box]  # name, confidence, box


def class_colors(names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """A random colour for each name."""
    return {name: tuple(random.randint(0, 255) for _ in range(3)) for name in names}


class _Loaded(tuple[Handle, list[str], dict[str, tuple[int, ...]]]):
    """The network, its names and their colours. It also serves as the network alone, as hank-ai's gives it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self[0], name)


def load_network(config_file: Any, data_file: Any, weights: Any, batch_size: int = 1) -> _Loaded:
    """The network's handle, the class names, and their colours."""
    names = [name.decode() for name in load_meta(data_file).names]
    return _Loaded((load_net(config_file, weights), names, class_colors(names)))


def decode_detection(detections: Sequence[Found]) -> list[Found]:
    """With each confidence as text, in per cent."""
    return [(str(name), str(round(confidence * 100, 2)), box) for name, confidence, box in detections]


def detect_image(
    network: Handle,
    class_names: Sequence[str] | METADATA,
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    debug: bool = False,
) -> list[Found]:
    """What `detector test` finds, with centred boxes in the image's pixels.

    Given names, confidences are percentages as text, in the rising order of that text. Given METADATA, as in the first
    generation, they are probabilities, best first, and names are bytes.
    """
    classes = detector_classes(network.net)
    pipeline = network.pipeline
    assert pipeline is not None
    network.run_on(image, pipeline.resize)
    scoring = usual_scoring(hier_thresh)
    if network.tiled_picture is None:
        candidates = pipeline.candidates(network.rows(thresh)[0], (image.w, image.h), thresh, scoring)
    else:
        candidates = pipeline.candidates_in(network.tiled_picture, thresh, nms or 0, scoring)
    found = pipeline.results(candidates, nms or 0)
    boxes = map(tuple, (found.xywh * np.array([image.w, image.h] * 2, np.float32)).tolist())
    rows = zip(found.class_id.tolist(), found.confidence.tolist(), boxes, strict=True)
    if isinstance(class_names, METADATA):
        names = one_name_per_class([name.decode() for name in class_names.names], classes)
        return [(names[label].encode(), confidence, box) for label, confidence, box in rows]
    names = one_name_per_class(list(class_names), classes)
    named = [(names[label], confidence, box) for label, confidence, box in rows]
    return sorted(decode_detection(named), key=lambda row: row[1])


def detect(
    net: Handle,
    meta: METADATA,
    image: Any,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    debug: bool = False,
) -> list[Found]:
    """`image` is a path, an IMAGE, or a BGR array."""
    if not isinstance(image, IMAGE):
        image = array_to_image(image[:, :, ::-1])[0] if isinstance(image, np.ndarray) else load_image(image)
    return detect_image(net, meta, image, thresh, hier_thresh, nms)


def classify(net: Handle, meta: METADATA, im: IMAGE) -> list[tuple[bytes, float]]:
    """Each class's name and probability, best first."""
    chances = predict_image(net, im)
    return sorted(zip(meta.names, chances[: meta.classes].tolist(), strict=False), key=lambda pair: -pair[1])


def _box_of(found: DETECTION) -> Box:
    return found.bbox.x, found.bbox.y, found.bbox.w, found.bbox.h


def remove_negatives(detections: Sequence[DETECTION], class_names: Sequence[str], num: int) -> list[Found]:
    """Name, score and box, for every class that scores above 0."""
    return [
        (class_names[n], float(d.prob[n]), _box_of(d))
        for d in detections[:num]
        for n in d.prob[: len(class_names)].nonzero()[0].tolist()
    ]


def remove_negatives_faster(detections: Sequence[DETECTION], class_names: Sequence[str], num: int) -> list[Found]:
    """Name, score and box, for each box's best class."""
    return [
        (class_names[d.best_class_idx], float(d.prob[d.best_class_idx]), _box_of(d))
        for d in detections[:num]
        if d.best_class_idx >= 0
    ]


def non_max_suppression_fast(detections: Sequence[Sequence[Any]], overlap_thresh: float) -> list[Sequence[Any]]:
    """Of tuples that end in a box. From the lowest up, each removes those that it covers by more than that."""
    boxes = np.array([one[-1] for one in detections], float).reshape(-1, 4)
    low, high = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2 + 1
    left = np.argsort(high[:, 1])[::-1]
    kept = []
    while len(left):
        first, left = left[0], left[1:]
        kept.append(detections[first])
        covered = (np.minimum(high[first], high[left]) - np.maximum(low[first], low[left])).clip(0).prod(1)
        left = left[covered <= overlap_thresh * (high - low)[left].prod(1)]
    return kept


def bbox2points(bbox: Box) -> tuple[int, int, int, int]:
    """From centre and size to left, top, right and bottom, in whole pixels."""
    x, y, w, h = bbox
    return round(x - w / 2), round(y - h / 2), round(x + w / 2), round(y + h / 2)


def draw_boxes(detections: Sequence[Found], image: Pixels, colors: Mapping[str, Sequence[int]]) -> Pixels:
    """Draws them on the image, in place, and returns it."""
    for name, confidence, box in detections:
        left, top, right, bottom = bbox2points(box)
        cv2.rectangle(image, (left, top), (right, bottom), colors[name], 1)
        text = f"{name} [{float(confidence):.2f}]"
        if text.isascii():
            cv2.putText(image, text, (left, top - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colors[name], 2)
        else:
            mask = render_text(text, 0.5)
            draw_text(image[:, :, :3], mask, left, top - len(mask), colors[name][:3])
    return image


def print_detections(detections: Sequence[Found], coordinates: bool = False) -> None:
    """The values that it calls left_x and top_y are the centre's, as they always were."""
    print("\nObjects:")
    for name, confidence, (x, y, w, h) in detections:
        line = f"{name}: {confidence}%"
        if coordinates:
            line += f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(line)


@lru_cache(1)
def _loaded(cfg: str, weights: str, data: str) -> tuple[Handle, METADATA]:
    return load_net(cfg, weights), load_meta(data)


def performDetect(
    imagePath: str = "data/dog.jpg",
    thresh: float = 0.25,
    configPath: str = "./cfg/yolov4.cfg",
    weightPath: str = "yolov4.weights",
    metaPath: str = "./cfg/coco.data",
    showImage: bool = True,
    makeImageOnly: bool = False,
    initOnly: bool = False,
) -> Any:
    """The detections; with `showImage`, a dict of them, the drawn RGB `image` and a `caption`. No window is opened."""
    net, meta = _loaded(*map(os.fspath, (configPath, weightPath, metaPath)))
    if initOnly:
        return None
    pixels = read_picture(imagePath)
    found = [(name.decode(), confidence, box) for name, confidence, box in detect(net, meta, pixels, thresh)]
    if not showImage:
        return found
    drawn = draw_boxes(decode_detection(found), pixels[:, :, ::-1].copy(), class_colors([name for name, *_ in found]))
    return {
        "detections": found,
        "image": drawn,
        "caption": "\n<br/>".join(f"{n}: {np.rint(100 * p)}%" for n, p, _ in found),
    }
