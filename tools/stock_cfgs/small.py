"""Our own small networks, which train from scratch in minutes on a CPU."""

from darknet.importers.cfg_builder import Net, Options

from .detection import class_count_note, format_anchors
from .rnn import BYTE_VALUES

DEMO_CLASSES = 4
DEMO_ANCHORS = ((20, 20), (34, 34))


def _adam(learning_rate: float, max_batches: int, decay: float) -> Options:
    schedule: Options = {"burn_in": 30, "power": 1, "policy": "poly", "max_batches": max_batches}
    return {"adam": 1, "learning_rate": learning_rate, "decay": decay, **schedule}


def detector() -> str:
    header = ["The detector of `make demo`.", f"Input: 96 x 96 RGB. Classes: {DEMO_CLASSES} drawn shapes."]
    size: Options = {"width": 96, "height": 96, "channels": 3, "batch": 16}
    net = Net(header, {**size, **_adam(0.008, 700, 0.0001), "saturation": 1.3, "exposure": 1.3, "hue": 0.1})
    net.block("backbone, to stride 8")
    for filters in (16, 32, 48):
        net.conv(filters, 3, stride=2)
    fine = net.conv(48, 3)
    net.block("stride 16, with the finer map pooled in")
    net.conv(64, 3, stride=2)
    coarse = net.conv(64, 3)
    net.route(fine)
    net.route(net.maxpool(), coarse)
    net.block("head, stride 16")
    net.conv(64, 3)
    masks = len(DEMO_ANCHORS)
    note = class_count_note("[yolo]", "masks", masks, DEMO_CLASSES)
    net.output_conv((DEMO_CLASSES + 5) * masks, note=note)
    loss: Options = {"jitter": 0.1, "ignore_thresh": 0.6, "iou_thresh": 0.4, "scale_x_y": 1.2}
    net.add("yolo", classes=DEMO_CLASSES, anchors=format_anchors(DEMO_ANCHORS), num=masks, **loss)
    return net.text()


def cifar() -> str:
    header = ["A small classifier for CIFAR-10 and the like.", "Input: 32 x 32 RGB. Classes: 10."]
    augment: Options = {"min_crop": 32, "max_crop": 42, "aspect": 1.1, "saturation": 1.3, "exposure": 1.3, "hue": 0.02}
    size: Options = {"width": 32, "height": 32, "channels": 3, "batch": 64}
    net = Net(header, {**size, **_adam(0.003, 1200, 0.0005), **augment})
    for stage, filters in enumerate((32, 64, 128)):
        net.block(f"stage, {filters} channels")
        if stage:
            net.maxpool()
        net.conv(filters, 3)
        net.conv(filters, 3)
    net.block("classifier")
    net.add("avgpool")
    net.add("dropout", probability=0.2)
    net.output_conv(10, note="For another class count, set filters in this convolution to it.")
    net.add("softmax")
    return net.text()


def characters() -> str:
    header = ["A small language model that predicts the next byte of a text.", "Input: one byte, one-hot."]
    net = Net(header, {"inputs": BYTE_VALUES, "batch": 64, "time_steps": 48, **_adam(0.008, 1800, 0.0)})
    net.block("embedding")
    net.add("connected", output=48, activation="linear")
    net.block("memory")
    net.add("gru", output=256, tanh=1)
    net.block("probabilities of the next byte")
    net.add("connected", output=BYTE_VALUES, activation="linear")
    net.add("softmax")
    return net.text()
