"""A YOLOv5 checkpoint as a network."""

import torch
from torch import Tensor

from darknet.formats.cfg import cfg_from_text
from darknet.importers.filling import Filler
from darknet.importers.pickled import Inert
from darknet.importers.pickled_models import activation_name, class_names_in, the_one
from darknet.importers.yolov5_layout import Design, Layout
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg


def _focus_as_conv_kernel(kernel: Tensor) -> Tensor:
    """Turns Focus's k x k kernel into the equal 2k x 2k kernel that reads the picture itself, at stride 2.

    Focus's input channels are ordered by column offset, then row offset, then the picture's channel.
    """
    filters, _, size, _ = kernel.shape
    by_offset = kernel.reshape(filters, 2, 2, -1, size, size)
    return by_offset.permute(0, 3, 4, 2, 5, 1).reshape(filters, -1, 2 * size, 2 * size)


def _split_joined_norms(block: str, tensors: dict[str, Tensor]) -> None:
    """Gives a BottleneckCSP's two bare convolutions the names of a Conv, and each its half of the batch norm."""
    for branch in ("cv3", "cv2"):
        tensors[f"{block}{branch}.conv.weight"] = tensors.pop(f"{block}{branch}.weight")
    first = len(tensors[f"{block}cv3.conv.weight"])
    for name in ("weight", "bias", "running_mean", "running_var"):
        both = tensors.pop(f"{block}bn.{name}")
        tensors[f"{block}cv3.bn.{name}"], tensors[f"{block}cv2.bn.{name}"] = both[:first], both[first:]


def _design(model: Inert, tensors: dict[str, Tensor]) -> Design:
    """Reads the architecture from a pickled model. `tensors` is edited in place to hold only what fills layers."""
    plan = model.state["yaml"]
    modules = dict(model.walk())
    rows = [*plan["backbone"], *plan["head"]]
    head = f"model.{len(rows) - 1}"
    anchors = tensors.pop(f"{head}.anchors").float()  # in strides; the yaml's are stale after autoanchor
    tensors.pop(f"{head}.anchor_grid", None)
    strides = torch.as_tensor(model.state.get("stride", [8 << level for level in range(len(anchors))])).float()
    tensors.pop(f"{head}.stride", None)
    csp_blocks = [name for name, one in modules.items() if type(one).__name__ == "BottleneckCSP"]
    for block in csp_blocks:
        _split_joined_norms(block, tensors)
    joins = {activation_name(modules.pop(f"{block}act.")) for block in csp_blocks}
    kernels = {
        name.removesuffix(".conv.weight"): t.shape for name, t in tensors.items() if name.endswith(".conv.weight")
    }
    activations = {activation_name(one) for name, one in modules.items() if name.endswith(".act.")}
    norms = [one for one in modules.values() if type(one).__name__.endswith(("BatchNorm2d", "SyncBatchNorm"))]
    return Design(
        rows,
        plan["depth_multiple"],
        plan["width_multiple"],
        classes=len(tensors[f"{head}.m.0.bias"]) // anchors.shape[1] - 5,
        anchors=(anchors * strides[:, None, None]).flatten(1).tolist(),
        channels=next(iter(kernels.values()))[1] // (4 if rows[0][2] == "Focus" else 1),
        activation=the_one(activations, "swish", "activations"),
        join_activation=the_one(joins, "swish", "activations"),
        eps=the_one({norm.state.get("eps", 0.001) for norm in norms}, 0.001, "batch-norm epsilons"),
        kernels=kernels,
        fused=any(name.endswith(".conv.bias") for name in tensors),
    )


def import_yolov5(model: Inert, cfg_path: str, side: int | None) -> Network:
    """A network with the weights and class names of a pickled YOLOv5 model."""
    tensors = model.tensors()
    design = _design(model, tensors)
    layout = Layout(design, [f"A YOLOv5 network of {design.classes} classes, imported by darknet-torch."], side)
    net = parse_network_cfg(cfg_from_text(layout.text(), cfg_path))
    if layout.focus is not None:
        name = f"{layout.modules[layout.focus]}.conv.weight"
        tensors[name] = _focus_as_conv_kernel(tensors[name])
    filler = Filler(tensors)
    feeders = {head.sources[0] for head in net.head_layers}
    for index, module in layout.modules.items():
        filler.fill(net.layers[index], module if index in feeders else f"{module}.conv", f"{module}.bn")
    filler.finish()
    net.names = class_names_in(model, design.classes)
    return net
