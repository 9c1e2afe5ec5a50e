"""What the detectors share: their header, training settings and output layers."""

from dataclasses import dataclass

from darknet.importers.cfg_builder import Net, Options, Value

CLASSES = 80

TINY_ANCHORS = ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319))
YOLOV3_ANCHORS = ((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326))

LONG_SCHEDULE: Options = {"learning_rate": 0.00261, "max_batches": 2000200, "steps": (1600000, 1800000)}

NEW_COORDS: Options = {
    "new_coords": 1,
    "scale_x_y": 2.0,
    "jitter": 0.1,
    "resize": 1.5,
    "ignore_thresh": 0.7,
    "iou_thresh": 0.2,
    "iou_loss": "ciou",
    "iou_normalizer": 0.05,
    "cls_normalizer": 0.5,
    "obj_normalizer": 1.0,
    "objectness_smooth": 1,
    "max_delta": 2,
    "nms_kind": "diounms",
    "beta_nms": 0.6,
}
"""The head of Scaled-YOLOv4, which YOLOv7 keeps."""


def detector(summary: str, credit: str, size: int, /, **changes: Value) -> Net:
    """Start a COCO detector. `changes` replace or extend the usual training settings."""
    header = [summary, f"Input: {size} x {size} RGB. Classes: the {CLASSES} of COCO.", f"Architecture by {credit}."]
    settings: Options = {
        "width": size,
        "height": size,
        "channels": 3,
        "batch": 64,
        "subdivisions": 1,
        "learning_rate": 0.001,
        "momentum": 0.9,
        "decay": 0.0005,
        "burn_in": 1000,
        "max_batches": 500200,
        "policy": "steps",
        "steps": (400000, 450000),
        "scales": (0.1, 0.1),
        "saturation": 1.5,
        "exposure": 1.5,
        "hue": 0.1,
    }
    return Net(header, {**settings, **changes})


def format_anchors(anchors: tuple[tuple[float, float], ...]) -> str:
    return ", ".join(f"{width},{height}" for width, height in anchors)


def class_count_note(section: str, factor: str, boxes: int, classes: int = CLASSES) -> str:
    return (
        f"For another class count, set classes in {section} and, in this convolution,\n"
        f"filters = (classes + 5) * {factor}. Here ({classes} + 5) * {boxes} = {(classes + 5) * boxes}."
    )


@dataclass(frozen=True)
class Yolo:
    """The anchors and the options that one network's heads have in common."""

    anchors: tuple[tuple[int, int], ...]
    options: Options

    def predict(self, net: Net, mask: tuple[int, ...], **changes: Value) -> None:
        """End a head: the output convolution and its [yolo] layer."""
        options = {**self.options, **changes}
        net.output_conv(
            (CLASSES + 5) * len(mask),
            activation="logistic" if options.get("new_coords") else "linear",
            note=class_count_note("every [yolo]", "masks", len(mask)),
        )
        anchors = format_anchors(self.anchors)
        net.add("yolo", classes=CLASSES, mask=mask, anchors=anchors, num=len(self.anchors), **options)
