"""Darknet's classifiers."""

from darknet.importers.cfg_builder import Net, Options

from . import backbones, yolov2, yolov3
from .blocks import alternate

CLASSES = 1000
SIZE = 256
CLASS_COUNT_NOTE = "For another class count, set filters in this convolution to it."


def darknet19() -> str:
    net = _classifier("Darknet-19: an image classifier, and the backbone of YOLOv2.", yolov2.CREDIT, subdivisions=2)
    net.block("stem")
    net.conv(32, 3)
    for stride, bottlenecks in ((2, 0), (4, 1), (8, 1), (16, 2), (32, 2)):
        filters = 32 * stride
        net.block(f"stage, stride {stride}, {filters} channels")
        net.maxpool()
        net.conv(filters, 3)
        alternate(net, filters // 2, filters, 2 * bottlenecks)
    net.block("classifier")
    net.output_conv(CLASSES, note=CLASS_COUNT_NOTE)
    net.add("avgpool")
    net.add("softmax")
    return net.text()


def darknet53() -> str:
    net = _classifier("Darknet-53: an image classifier, and the backbone of YOLOv3.", yolov3.CREDIT, subdivisions=4)
    backbones.darknet53(net)
    net.block("classifier")
    net.add("avgpool")
    net.output_conv(CLASSES, note=CLASS_COUNT_NOTE)
    net.add("softmax")
    return net.text()


def cifar() -> str:
    header = ["Darknet's CIFAR-10 classifier. cifar-small suits a CPU better.", "Input: 28 x 28 RGB. Classes: 10."]
    size: Options = {"width": 28, "height": 28, "channels": 3, "batch": 128, "min_crop": 32, "max_crop": 32}
    schedule: Options = {"learning_rate": 0.4, "decay": 0.0005, "max_batches": 5000, "policy": "poly", "power": 4}
    colour: Options = {"saturation": 0.75, "exposure": 0.75, "hue": 0.1}
    net = Net([*header, "Architecture by Joseph Redmon, for Darknet."], {**size, **schedule, **colour})
    for filters in (128, 256, 512):
        net.block(f"stage, {filters} channels")
        for _ in range(3):
            net.conv(filters, 3)
        if filters < 512:
            net.maxpool()
        net.add("dropout", probability=0.5)
    net.block("classifier")
    net.output_conv(10, activation="leaky", note=CLASS_COUNT_NOTE)
    net.add("avgpool")
    net.add("softmax")
    return net.text()


def _classifier(summary: str, credit: str, subdivisions: int) -> Net:
    header = [summary, f"Input: {SIZE} x {SIZE} RGB. Classes: the {CLASSES} of ImageNet.", f"Architecture by {credit}."]
    settings: Options = {
        "width": SIZE,
        "height": SIZE,
        "channels": 3,
        "batch": 128,
        "subdivisions": subdivisions,
        "learning_rate": 0.1,
        "momentum": 0.9,
        "decay": 0.0005,
        "burn_in": 1000,
        "max_batches": 800000,
        "policy": "poly",
        "power": 4,
        "min_crop": 128,
        "max_crop": 448,
        "angle": 7,
        "aspect": 0.75,
        "saturation": 0.75,
        "exposure": 0.75,
        "hue": 0.1,
    }
    return Net(header, settings)
