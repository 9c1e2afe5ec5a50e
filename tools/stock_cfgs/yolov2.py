"""YOLOv2."""

from .backbones import tiny_darknet
from .detection import CLASSES, class_count_note, detector, format_anchors

CREDIT = 'Joseph Redmon and Ali Farhadi, "YOLO9000: Better, Faster, Stronger" (2016)'
ANCHORS = ((0.57273, 0.677385), (1.87446, 2.06253), (3.33843, 5.47434), (7.88282, 3.52778), (9.77052, 9.16828))


def tiny() -> str:
    net = detector("YOLOv2-tiny: a small object detector with one head.", CREDIT, 416, subdivisions=2)
    tiny_darknet(net)
    net.block("head, stride 32, with anchors in grid cells")
    net.conv(512, 3)
    net.output_conv((CLASSES + 5) * len(ANCHORS), note=class_count_note("[region]", "num", len(ANCHORS)))
    net.add(
        "region",
        classes=CLASSES,
        anchors=format_anchors(ANCHORS),
        num=len(ANCHORS),
        coords=4,
        softmax=1,
        bias_match=1,
        thresh=0.6,
        object_scale=5,
        jitter=0.2,
        random=1,
    )
    return net.text()
