"""Yolo-Fastest, which is built from depthwise convolutions."""

from darknet.importers.cfg_builder import Layer, Net

from .blocks import spp
from .detection import Yolo, detector
from .yolov4 import HEAD

ANCHORS = ((12, 18), (37, 49), (52, 132), (115, 73), (119, 199), (242, 238))

STAGES = (
    # Stride of the first unit, its expanded channels, output channels, residual units, their expanded channels.
    (1, 8, 4, 1, 8),
    (2, 24, 8, 2, 32),
    (2, 32, 8, 2, 48),
    (1, 48, 16, 4, 96),
    (2, 96, 24, 4, 136),
    (2, 136, 48, 5, 224),
)


def v1_1() -> str:
    summary = "Yolo-Fastest 1.1: a very small object detector with two heads, for mobile CPUs."
    credit = 'dog-qiuqiu, "Yolo-Fastest"'
    net = detector(summary, credit, 320, batch=32, momentum=0.949, burn_in=4000, max_batches=500000)
    net.block("stem")
    net.conv(8, 3, stride=2)
    stride = 2
    features = {}
    for step, entry, filters, units, expanded in STAGES:
        stride *= step
        net.block(f"inverted residual stage, stride {stride}, {filters} channels")
        _inverted_bottleneck(net, entry, filters, step)
        for _ in range(units):
            source = net.last
            _inverted_bottleneck(net, expanded, filters)
            net.add("dropout", probability=0.15)
            net.shortcut(source)
        features[stride] = net.last

    net.block("neck with spatial pyramid pooling, stride 32")
    spp(net, (3, 5, 9))
    neck = net.conv(96, 1)

    yolo = Yolo(ANCHORS, {**HEAD, "jitter": 0.15, "ignore_thresh": 0.5, "iou_thresh": 0.213})
    net.block("head, stride 32")
    _separable_pair(net, 96)
    yolo.predict(net, (3, 4, 5))

    net.block("upsampling and head, stride 16")
    net.route(neck)
    net.route(net.upsample(), features[16])
    _separable_pair(net, 120)
    yolo.predict(net, (0, 1, 2))
    return net.text()


def _inverted_bottleneck(net: Net, expanded: int, filters: int, stride: int = 1) -> Layer:
    net.conv(expanded, 1)
    net.conv(expanded, 3, stride=stride, groups=expanded)
    return net.conv(filters, 1, activation="linear")


def _separable_pair(net: Net, filters: int) -> None:
    for _ in range(2):
        net.conv(filters, 5, groups=filters)
        net.conv(filters, 1, activation="linear")
