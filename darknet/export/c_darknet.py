"""A network as C Darknet needs it: without the keys that are ours alone."""

from typing import cast

import torch

from darknet.common.errors import warn
from darknet.formats.cfg import Section, SectionList
from darknet.formats.net_options import NetOptions
from darknet.formats.options import keys_of
from darknet.nn.layers.affine import DARKNET_EPS, EPS_BESIDE_ROOT, Affine
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg

_LOST_IN_INFERENCE = (
    "tile",
    "value_range",
    "letter_box_fill",
    "rect",
    "interpolation",
    "best_class",
    "clip_boxes",
    "nms_thresh",
)


def _without_spaces(value: str) -> str:
    return "".join(value.split()) if "," in value else value


def _absorb_eps(norm: Affine, eps: float) -> None:
    """The C's epsilon is fixed, so the variance takes the difference."""
    padded = norm.rolling_variance.double() + eps
    variance = padded - DARKNET_EPS if norm.eps_under_root else (padded.sqrt() - EPS_BESIDE_ROOT) ** 2
    norm.rolling_variance.copy_(variance)


@torch.no_grad()
def for_c_darknet(net: Network) -> Network:
    """A copy of the network whose cfg C Darknet can read.

        copy = darknet.for_c_darknet(net)
        copy.sections().write("c.cfg")
        copy.save_weights("c.weights")

    On the same input, the C gives the same boxes.
    """
    for layer in net.layers:
        if not layer.in_c_darknet:
            raise layer.cfg_error("is a section that C Darknet does not have; export an engine file or ONNX instead")
        if getattr(layer.opt, "shuffle", False):
            raise layer.cfg_error("has shuffle=1, which C Darknet does not have; export an engine file or ONNX instead")
    plain = SectionList(net.path)
    lost: set[str] = set()
    kinds = [NetOptions, *(cast("type", layer.Options) for layer in net.layers)]
    for section, options in zip(net.sections(), kinds, strict=True):
        ours = {name for name, key in keys_of(options).items() if key.rules.own}
        lost |= ours & set(section.options) & set(_LOST_IN_INFERENCE)
        kept = {key: _without_spaces(value) for key, value in section.options.items() if key not in ours}
        if options is NetOptions and net.options.policy in ("linear", "onecycle"):
            kept |= {"policy": "poly", "power": "1"}
        plain.append(Section(section.type, kept, section.line, section.path))
    result = parse_network_cfg(plain, net.dialect)
    result.load_state_dict(net.state_dict())
    result.seen, result.names = net.seen, net.names
    if net.options.bn_eps:
        for module in result.modules():
            if isinstance(module, Affine) and module.normalize:
                _absorb_eps(module, net.options.bn_eps)
    if lost:
        warn(f"C Darknet has no {', '.join(sorted(lost))}: it fits pictures and picks boxes in its own way", net.path)
    return result.eval()
