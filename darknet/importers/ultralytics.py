"""A checkpoint of YOLOv8, YOLO11, YOLO26 or YOLOv5u as a network.

It is read from the pickled modules and their tensors' shapes. The YAML beside them may be stale after fine-tuning.
"""

from typing import Any

import torch
from torch import Tensor

from darknet.common.errors import DarknetError, warn
from darknet.formats.cfg import cfg_from_text
from darknet.importers.filling import Filler
from darknet.importers.pickled import Inert
from darknet.importers.pickled_models import activation_name, class_names_in, the_one
from darknet.importers.ultralytics_layout import TASK_OF_HEAD, Block, Layout
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg

_OPEN_VOCABULARY = ("WorldModel", "YOLOEModel")
_TRAINING_ONLY = ("flow_model", "semseg", "cv4_sigma", "one2one_cv4_sigma")
_ONE_TO_MANY = ("cv2", "cv3", "cv4", "cv4_kpts")
_MOST_POOLS = 16


def is_from_ultralytics(model: Inert) -> bool:
    return model.origin.startswith("ultralytics.")


def _children(module: Inert) -> dict[str, Inert]:
    return {name: child for name, child in module.state["_modules"].items() if isinstance(child, Inert)}


def _square_side(value: Any, name: str) -> int:
    sides = set(value) if isinstance(value, tuple | list) else {value}
    if len(sides) != 1 or min(sides) != int(min(sides)):
        raise DarknetError(f"{name} has a size or a stride of {value}, which cannot be imported")
    return int(min(sides))


class _Reader:
    """Turns modules into blocks. A convolution's block is named as its tensors are, which may be renamed on the way."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors
        self.has_left_out = False  # some parts that only training uses

    def _leave_out(self, name: str) -> None:
        self.tensors = {key: value for key, value in self.tensors.items() if not key.startswith(f"{name}.")}

    def _transposed(self, module: Inert, name: str) -> Block:
        """Windows that do not overlap are a 1 x 1 convolution, whose channels are then shuffled into blocks."""
        kernel, state = self.tensors[f"{name}.weight"], module.state
        size = _square_side(kernel.shape[2:], name)
        if (_square_side(state["stride"], name), _square_side(state["padding"], name), state["groups"]) != (size, 0, 1):
            raise DarknetError(f"{name} is a transposed convolution whose windows overlap, which cannot be imported")
        self.tensors[f"{name}.weight"] = kernel.permute(2, 3, 1, 0).flatten(0, 2)[..., None, None]
        self.tensors[f"{name}.bias"] = self.tensors[f"{name}.bias"].repeat(size**2)
        facts = {"filters": size**2 * kernel.shape[1], "size": 1, "stride": 1, "pad": 1, "activation": "linear"}
        parts = {
            "product": Block("Conv2d", {}, facts, name),
            "blocks": Block("Upsample", {}, {"factor": size, "shuffle": 1}),
        }
        return Block("Sequential", parts, {}, name)

    def _conv(self, module: Inert, name: str) -> Block:
        """A Conv holds a Conv2d, batch norm unless that is fused, and an activation."""
        parts = _children(module)
        conv, product = (parts["conv"], f"{name}.conv") if parts else (module, name)
        filters, _, *sides = self.tensors[f"{product}.weight"].shape
        size = _square_side(sides, name)
        stride, padding, dilation = (_square_side(conv.state[key], name) for key in ("stride", "padding", "dilation"))
        activation = activation_name(parts["act"]) if parts else "linear"
        if activation is None:
            raise DarknetError(f"{name} has the activation {type(parts['act']).__name__}, which Darknet lacks")
        facts: dict[str, Any] = {"batch_normalize": 1} if "bn" in parts else {}
        facts["filters"] = filters
        if conv.state["groups"] > 1:
            facts["groups"] = conv.state["groups"]
        facts |= {"size": size, "stride": stride}
        if dilation > 1:
            facts["dilation"] = dilation
        facts |= {"pad": 1} if padding == size // 2 * dilation else {"padding": padding}
        return Block(type(module).__name__, {}, facts | {"activation": activation}, name)

    def _some_filters(self, conv: Block, name: str, filters: Tensor) -> Block:
        """A new convolution, `name`, that has only these filters of `conv`. Its tensors are added to `tensors`."""
        prefix = f"{conv.name}."
        own = {key.removeprefix(prefix): value for key, value in self.tensors.items() if key.startswith(prefix)}
        self.tensors |= {f"{name}.{key}": value[filters] for key, value in own.items() if value.dim()}
        return Block("Conv", {}, {**conv.facts, "filters": len(filters)}, name)

    def _attention(self, block: Block, state: dict[str, Any]) -> Block:
        """Upstream's one convolution gives queries, keys and values for each head in turn. Here it becomes two."""
        qkv, heads, key_size = block["qkv"], state["num_heads"], state["key_dim"]
        by_head = torch.arange(qkv.facts["filters"]).view(heads, -1)
        queries, keys, values = (own.flatten() for own in by_head.tensor_split([key_size, 2 * key_size], 1))
        parts = {
            "queries_and_keys": self._some_filters(qkv, f"{block.name}.qk", torch.cat([queries, keys])),
            "values": self._some_filters(qkv, f"{block.name}.v", values),
        }
        self._leave_out(qkv.name)
        return Block(block.kind, {**block.parts, **parts}, {"heads": heads}, block.name)

    def _detect(self, block: Block, state: dict[str, Any]) -> Block:
        self.tensors.pop(f"{block.name}.dfl.conv.weight", None)  # the fixed distances 0, 1, 2 ...
        prefix = "one2one_" if "one2one_cv2" in block.parts else ""
        *_, box_conv = block[f"{prefix}cv2"]["0"]  # the last convolutions of the first level
        *_, class_conv = block[f"{prefix}cv3"]["0"]
        facts = {"classes": class_conv.facts["filters"], "bins": box_conv.facts["filters"] // 4}
        facts |= {"keypoint_shape": tuple(state["kpt_shape"])} if "kpt_shape" in state else {}
        return Block(block.kind, block.parts, facts, block.name)

    def block(self, module: Inert, name: str) -> Block:
        kind, state, children = type(module).__name__, module.state, _children(module)
        if kind in ("Conv", "DWConv", "Conv2d"):
            return self._conv(module, name)
        if kind == "ConvTranspose2d":
            return self._transposed(module, name)
        if kind == "Linear":
            return Block(kind, {}, {"output": len(self.tensors[f"{name}.weight"]), "activation": "linear"}, name)
        is_one_to_one = kind in TASK_OF_HEAD and "one2one_cv2" in children
        for key in {*_TRAINING_ONLY, *_ONE_TO_MANY * is_one_to_one} & children.keys():
            self._leave_out(f"{name}.{key}")
            self.has_left_out = True
            del children[key]
        parts = {key: self.block(child, f"{name}.{key}") for key, child in children.items()}
        block = Block(kind, parts, {"add": bool(state.get("add"))}, name)
        match kind:
            case "Attention":
                return self._attention(block, state)
            case _ if kind == "Detect" or kind in TASK_OF_HEAD:
                return self._detect(block, state)
            case "SPPF":
                size, pools = (
                    _square_side(children["m"].state["kernel_size"], name),
                    min(state.get("n", 3), _MOST_POOLS),
                )
                block.facts = {**block.facts, "size": size, "pools": pools}
            case "Upsample" if state["mode"] == "nearest":
                block.facts = {"factor": _square_side(state["scale_factor"], name)}
            case "Upsample":
                block.kind = f"{state['mode']} Upsample"
        return block


def import_ultralytics(model: Inert, cfg_path: str, side: int | None) -> Network:
    """A network with the weights and class names of a pickled Ultralytics model."""
    if type(model).__name__ in _OPEN_VOCABULARY:
        raise DarknetError(f"this is a {type(model).__name__}, for open-vocabulary detection, which cannot be imported")
    reader, modules = _Reader(model.tensors()), []
    channels = next(tensor.shape[1] for tensor in reader.tensors.values() if tensor.dim() == 4)
    for number, module in _children(_children(model)["model"]).items():
        modules.append(reader.block(module, f"model.{number}"))
        sources = module.state.get("f", -1)
        modules[-1].sources = [sources] if isinstance(sources, int) else sources
    head = modules[-1]
    if head.kind not in ("Detect", "Classify", *TASK_OF_HEAD):
        raise DarknetError(f"its head is a {head.kind}, which cannot be imported")
    if reader.has_left_out:
        warn("the parts that only YOLO26's own losses use are left out; it fine-tunes with the ordinary ones", cfg_path)
    norms = [own for _, own in model.walk() if "BatchNorm" in type(own).__name__]
    eps = the_one({norm.state.get("eps", 0.001) for norm in norms}, 0.001, "batch-norm epsilons")
    classes = head["linear"].facts["output"] if head.kind == "Classify" else head.facts["classes"]
    header = [
        f"An Ultralytics network of {classes} classes, imported by darknet-torch. Its weights keep their licence."
    ]
    layout = Layout(modules, header, side or (224 if head.kind == "Classify" else 640), channels, eps)
    net, filler = parse_network_cfg(cfg_from_text(layout.text(), cfg_path)), Filler(reader.tensors)
    for index, conv in layout.convolutions.items():
        filler.fill(
            net.layers[index],
            conv.name if conv.kind in ("Conv2d", "Linear") else f"{conv.name}.conv",
            f"{conv.name}.bn",
        )
    filler.finish()
    net.names = class_names_in(model, classes)
    return net
