"""The stock networks, as functions that return cfg text. `python -m tools.stock_cfgs` writes them to `cfg/`."""

from collections.abc import Callable

from . import classifiers, rnn, small, yolo_fastest, yolov2, yolov3, yolov4, yolov7

STOCK: dict[str, Callable[[], str]] = {
    "yolov2-tiny": yolov2.tiny,
    "yolov3": yolov3.full,
    "yolov3-tiny": yolov3.tiny,
    "yolov3-spp": yolov3.with_spp,
    "yolov4": yolov4.full,
    "yolov4-tiny": yolov4.tiny,
    "yolov4-csp": yolov4.csp,
    "yolov7-tiny": yolov7.tiny,
    "yolo-fastest-1.1": yolo_fastest.v1_1,
    "darknet19": classifiers.darknet19,
    "darknet53": classifiers.darknet53,
    "cifar": classifiers.cifar,
    "rnn": rnn.characters,
    "yolo-demo": small.detector,
    "cifar-small": small.cifar,
    "char-rnn": small.characters,
}
