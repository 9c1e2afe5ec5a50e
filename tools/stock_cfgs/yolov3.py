"""YOLOv3."""

from darknet.importers.cfg_builder import Layer, Net, Options

from .backbones import darknet53, tiny_darknet
from .blocks import alternate, spp
from .detection import TINY_ANCHORS, YOLOV3_ANCHORS, Yolo, detector

CREDIT = 'Joseph Redmon and Ali Farhadi, "YOLOv3: An Incremental Improvement" (2018)'
HEAD: Options = {"jitter": 0.3, "random": 1, "ignore_thresh": 0.7}


def full() -> str:
    return _three_heads("YOLOv3: an object detector with three heads on Darknet-53.", pooling=False)


def with_spp() -> str:
    return _three_heads("YOLOv3-SPP: the YOLOv3 object detector with spatial pyramid pooling.", pooling=True)


def tiny() -> str:
    net = detector("YOLOv3-tiny: a small object detector with two heads.", CREDIT, 416, subdivisions=2)
    tiny_heads(net, tiny_darknet(net)[16], Yolo(TINY_ANCHORS, HEAD), fine_mask=(0, 1, 2))
    return net.text()


def tiny_heads(net: Net, finer: Layer, yolo: Yolo, fine_mask: tuple[int, ...]) -> None:
    """Add the two heads of YOLOv3-tiny, which YOLOv4-tiny keeps. `finer` is the backbone at stride 16."""
    net.block("head, stride 32")
    neck = net.conv(256, 1)
    net.conv(512, 3)
    yolo.predict(net, (3, 4, 5))

    net.block("upsampling and head, stride 16")
    _join_finer(net, neck, finer, 128)
    net.conv(256, 3)
    yolo.predict(net, fine_mask)


def _join_finer(net: Net, neck: Layer, finer: Layer, filters: int) -> None:
    net.route(neck)
    net.conv(filters, 1)
    net.route(net.upsample(), finer)


def _three_heads(summary: str, *, pooling: bool) -> str:
    net = detector(summary, CREDIT, 608, subdivisions=16)
    features = darknet53(net)
    yolo = Yolo(YOLOV3_ANCHORS, HEAD)

    net.block("neck with spatial pyramid pooling, stride 32" if pooling else "neck, stride 32")
    if pooling:
        alternate(net, 512, 1024, 3)
        spp(net)
    neck = alternate(net, 512, 1024, 3 if pooling else 5)
    for stride, mask in ((32, (6, 7, 8)), (16, (3, 4, 5)), (8, (0, 1, 2))):
        if stride < 32:
            net.block(f"top-down neck, stride {stride}")
            _join_finer(net, neck, features[stride], 16 * stride)
            neck = alternate(net, 16 * stride, 32 * stride, 5)
        net.block(f"head, stride {stride}")
        net.conv(32 * stride, 3)
        yolo.predict(net, mask)
    return net.text()
