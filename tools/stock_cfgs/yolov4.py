"""YOLOv4 and Scaled-YOLOv4, which are built from cross stage partial (CSP) blocks."""

from collections.abc import Callable

from darknet.importers.cfg_builder import Layer, Net, Options

from .backbones import DARKNET53_STAGES, residual_stage
from .blocks import alternate, merge_down, merge_up, residuals, split, spp
from .detection import LONG_SCHEDULE, NEW_COORDS, TINY_ANCHORS, Yolo, detector
from .yolov3 import tiny_heads

CREDIT = 'Alexey Bochkovskiy, Chien-Yao Wang and Hong-Yuan Mark Liao, "YOLOv4" (2020)'
SCALED_CREDIT = 'Chien-Yao Wang, Alexey Bochkovskiy and Hong-Yuan Mark Liao, "Scaled-YOLOv4" (2020)'
ANCHORS = ((12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146), (142, 110), (192, 243), (459, 401))
TRAINING: Options = {"subdivisions": 8, "momentum": 0.949, "max_batches": 500500, "mosaic": 1}
HEAD: Options = {
    "jitter": 0.3,
    "ignore_thresh": 0.7,
    "iou_loss": "ciou",
    "iou_normalizer": 0.07,
    "nms_kind": "greedynms",
    "beta_nms": 0.6,
}


def full() -> str:
    summary = "YOLOv4: an object detector with three heads on CSPDarknet-53."
    net = detector(summary, CREDIT, 608, **TRAINING, learning_rate=0.0013)
    net.activation = "mish"
    net.block("stem")
    net.conv(32, 3)
    features = {stride: _csp_stage(net, stride, filters, units) for stride, filters, units in DARKNET53_STAGES}

    net.activation = "leaky"
    net.block("neck with spatial pyramid pooling, stride 32")
    alternate(net, 512, 1024, 3)
    spp(net)
    alternate(net, 512, 1024, 3)

    yolo = Yolo(ANCHORS, {**HEAD, "iou_thresh": 0.213, "max_delta": 5})
    changes: dict[int, Options] = {8: {"scale_x_y": 1.2}, 16: {"scale_x_y": 1.1}, 32: {"scale_x_y": 1.05, "random": 1}}
    _path_aggregation(net, features, _plain_mix, yolo, changes)
    return net.text()


def csp() -> str:
    summary = "YOLOv4-CSP: the YOLOv4 object detector with cross stage partial blocks in its neck too."
    net = detector(summary, SCALED_CREDIT, 512, **TRAINING, letter_box=1, ema_alpha=0.9998)
    net.activation = "mish"
    net.block("stem")
    net.conv(32, 3)
    residual_stage(net, *DARKNET53_STAGES[0])
    features = {stride: _csp_stage(net, stride, filters, units) for stride, filters, units in DARKNET53_STAGES[1:]}

    net.block("CSP neck with spatial pyramid pooling, stride 32")
    bypass = split(net, 512)
    net.conv(512, 3)
    net.conv(512, 1)
    spp(net)
    net.route(alternate(net, 512, 512, 2), bypass)
    net.conv(512, 1)

    changes: dict[int, Options] = {
        8: {"obj_normalizer": 4.0, "objectness_smooth": 0, "max_delta": 5},
        16: {"max_delta": 5},
        32: {"obj_normalizer": 0.4},
    }
    _path_aggregation(net, features, _csp_mix, Yolo(ANCHORS, NEW_COORDS), changes)
    return net.text()


def tiny() -> str:
    net = detector("YOLOv4-tiny: a small object detector with two heads.", SCALED_CREDIT, 416, **LONG_SCHEDULE)
    net.block("stem")
    net.conv(32, 3, stride=2)
    net.conv(64, 3, stride=2)
    features = {stride: _tiny_stage(net, stride) for stride in (4, 8, 16)}
    net.block("end of the backbone, stride 32")
    net.conv(512, 3)
    # The mask is the official one, though anchor 0 is unused and both heads have anchor 3.
    tiny_heads(net, features[16], Yolo(TINY_ANCHORS, {**HEAD, "scale_x_y": 1.05, "resize": 1.5}), fine_mask=(1, 2, 3))
    return net.text()


def _csp_stage(net: Net, stride: int, filters: int, units: int) -> Layer:
    branch = filters if stride == 2 else filters // 2  # The first stage's two branches keep the full width.
    net.block(f"CSP stage, stride {stride}, {filters} channels")
    net.conv(filters, 3, stride=2)
    bypass = split(net, branch)
    residuals(net, filters // 2, branch, units)
    net.route(net.conv(branch, 1), bypass)
    return net.conv(filters, 1)


def _tiny_stage(net: Net, stride: int) -> Layer:
    """Work on half of the channels, then join all and pool. Return the half's result, which the fine head reads."""
    filters = 16 * stride
    net.block(f"CSP stage, stride {stride}, then a max pool")
    whole = net.conv(filters, 3)
    net.route(whole, groups=2, group_id=1)
    first = net.conv(filters // 2, 3)
    net.route(net.conv(filters // 2, 3), first)
    result = net.conv(filters, 1)
    net.route(whole, result)
    net.maxpool()
    return result


def _plain_mix(net: Net, filters: int) -> Layer:
    return alternate(net, filters, 2 * filters, 5)


def _csp_mix(net: Net, filters: int) -> Layer:
    net.conv(filters, 1)
    bypass = split(net, filters)
    net.conv(filters, 3)
    net.route(alternate(net, filters, filters, 2), bypass)
    return net.conv(filters, 1)


def _path_aggregation(
    net: Net, features: dict[int, Layer], mix: Callable[[Net, int], Layer], yolo: Yolo, changes: dict[int, Options]
) -> None:
    """Go from stride 32 to 8 and back, with `mix` after each merge and a head at each stride on the way back."""
    necks = {32: net.last}
    for stride in (16, 8):
        net.block(f"top-down neck, stride {stride}")
        merge_up(net, features[stride], 16 * stride)
        necks[stride] = mix(net, 16 * stride)
    for stride, mask in ((8, (0, 1, 2)), (16, (3, 4, 5)), (32, (6, 7, 8))):
        if stride > 8:
            net.block(f"bottom-up neck, stride {stride}")
            net.route(necks[stride // 2])
            merge_down(net, necks[stride], 16 * stride)
            necks[stride] = mix(net, 16 * stride)
        net.block(f"head, stride {stride}")
        net.conv(32 * stride, 3)
        yolo.predict(net, mask, **changes[stride])
