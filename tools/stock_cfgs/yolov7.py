"""YOLOv7."""

from darknet.importers.cfg_builder import Layer, Net

from .blocks import merge_down, merge_up, split, spp
from .detection import LONG_SCHEDULE, NEW_COORDS, YOLOV3_ANCHORS, Yolo, detector

CREDIT = 'Chien-Yao Wang, Alexey Bochkovskiy and Hong-Yuan Mark Liao, "YOLOv7" (2022)'


def tiny() -> str:
    net = detector("YOLOv7-tiny: a small object detector with three heads.", CREDIT, 416, **LONG_SCHEDULE)
    net.block("stem")
    net.conv(32, 3, stride=2)
    net.conv(64, 3, stride=2)
    features = {}
    for stride in (4, 8, 16, 32):
        net.block(f"ELAN stage, stride {stride}")
        if stride > 4:
            net.maxpool()
        features[stride] = _elan(net, 16 * stride)

    net.block("CSP neck with spatial pyramid pooling, stride 32")
    bypass = split(net, 256)
    spp(net)
    net.route(bypass, net.conv(256, 1))
    necks = {32: net.conv(256, 1)}
    for stride in (16, 8):
        net.block(f"top-down neck, stride {stride}")
        merge_up(net, features[stride], 8 * stride)
        necks[stride] = _elan(net, 8 * stride)
    for stride in (16, 32):
        net.block(f"bottom-up neck, stride {stride}")
        merge_down(net, necks[stride], 8 * stride)
        necks[stride] = _elan(net, 8 * stride)

    yolo = Yolo(YOLOV3_ANCHORS, NEW_COORDS)
    for stride, mask in ((8, (0, 1, 2)), (16, (3, 4, 5)), (32, (6, 7, 8))):
        net.block(f"head, stride {stride}")
        net.route(necks[stride])
        net.conv(16 * stride, 3)
        yolo.predict(net, mask)
    return net.text()


def _elan(net: Net, filters: int) -> Layer:
    """Efficient layer aggregation: join a bypass with every step of a chain of convolutions."""
    bypass = split(net, filters // 2)
    chain = [net.last, net.conv(filters // 2, 3), net.conv(filters // 2, 3)]
    net.route(bypass, *chain)
    return net.conv(filters, 1)
