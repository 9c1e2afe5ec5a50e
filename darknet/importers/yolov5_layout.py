"""YOLOv5's modules as cfg sections. The stock cfgs and the importer both build from this."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from darknet.common.errors import DarknetError
from darknet.importers.cfg_builder import Layer, Net, Options

Row = Sequence[Any]  # from, repeats, module, arguments
FITTING: Options = {"letter_box": 1, "rect": 1, "letter_box_fill": 114, "interpolation": "opencv"}
TRAINING: Options = {
    "batch": 16,
    "nominal_batch": 64,
    "sum_gradients": 1,
    "optimizer": "nesterov",
    "learning_rate": 0.01,
    "momentum": 0.937,
    "decay": 0.0005,
    "clip_norm": 10,
    "max_batches": 555000,  # 300 epochs of COCO
    "policy": "linear",
    "lrf": 0.01,
    "burn_in": 5550,
    "power": 1,
    "warmup_momentum": 0.8,
    "warmup_bias_lr": 0.1,
    "ema_decay": 0.9999,
    "amp": 1,
    "shuffle": 1,
    "augment": "yolov5",
    "best_by": "fitness",
}
_BALANCES = {3: (4.0, 1.0, 0.4)}
_OTHER_BALANCES = (4.0, 1.0, 0.25, 0.06, 0.02)
_MOST_REPEATS = 1000


@dataclass
class Design:
    """A network as upstream's YAML describes it. `kernels` overrides that with a checkpoint's real shapes."""

    rows: Sequence[Row]
    depth: float
    width: float
    classes: int
    anchors: Sequence[Sequence[float]]  # for each level: width, height, ... in pixels
    channels: int = 3
    activation: str = "swish"
    join_activation: str = "swish"  # of a BottleneckCSP; leaky before v6.0
    eps: float = 0.001
    kernels: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by module, as `model.2.cv1`
    fused: bool = False  # batch norm is folded in


def _second(arguments: list[Any], default: Any) -> Any:
    return arguments[1] if len(arguments) > 1 else default


class Layout:
    """The cfg for a design. `modules` names the checkpoint's module that fills each convolutional layer."""

    def __init__(self, design: Design, header: list[str], side: int | None = None) -> None:
        self._side = side = side or (1280 if len(design.anchors) > 3 else 640)
        size: Options = {"width": side, "height": side, "channels": design.channels}
        self._net = Net(header, {**size, **FITTING, "bn_eps": design.eps, "bn_momentum": 0.03, **TRAINING})
        self._design = design
        self.modules: dict[int, str] = {}  # of each convolutional layer
        self.focus: int | None = None  # the layer that stands for a Focus, whose kernel must be rearranged
        outputs: list[Layer] = []
        for number, (sources, repeats, module, arguments) in enumerate(design.rows):
            kind = str(module).removeprefix("nn.")
            self._net.block(f"module {number}, {kind}")
            inputs = [outputs[s] for s in sources] if isinstance(sources, list | tuple) else []
            if not inputs and sources not in (-1, number - 1):
                self._net.route(outputs[sources])
            self._module(f"model.{number}", kind, repeats, list(arguments), inputs)
            outputs.append(self._net.last)

    def text(self) -> str:
        return self._net.text()

    def _module(self, name: str, kind: str, repeats: int, arguments: list[Any], inputs: list[Layer]) -> None:
        net, design = self._net, self._design
        has_filters = kind in ("Conv", "Focus", "C3", "BottleneckCSP", "SPP", "SPPF")
        filters = 8 * math.ceil(arguments[0] * design.width / 8) if has_filters else 0
        if kind == "Conv":
            self._conv(name, filters, *arguments[1:4])
        elif kind == "Focus":  # taking every second pixel, then a k x k kernel, is one 2k x 2k kernel at stride 2
            size = 2 * _second(arguments, 1)
            self.focus = self._conv(f"{name}.conv", filters, size, 2, size // 4 * 2)
        elif kind in ("C3", "BottleneckCSP"):
            residual = str(_second(arguments, True)) != "False"
            add_block = self._c3 if kind == "C3" else self._bottleneck_csp
            add_block(name, filters, max(round(repeats * design.depth), 1), residual)
        elif kind in ("SPP", "SPPF"):
            self._spp(name, filters, _second(arguments, 5 if kind == "SPPF" else (5, 9, 13)))
        elif kind == "Upsample" and arguments[2:] in ([], ["nearest"]):
            net.add("upsample", stride=int(arguments[1]))
        elif kind == "Concat":
            net.route(*inputs)
        elif kind == "Detect":
            self._detect(name, inputs)
        else:
            raise DarknetError(f"{name} is a {kind}{arguments}, a block that cannot be imported")

    def _conv(self, name: str, filters: int, size: int = 1, stride: int = 1, padding: object = None) -> Layer:
        design = self._design
        margin: Options = {"padding": padding} if isinstance(padding, int) else {"pad": 1}
        shape: Options = {"filters": design.kernels.get(name, [filters])[0], "size": size, "stride": stride, **margin}
        normalize = int(not design.fused)
        layer = self._net.add("convolutional", batch_normalize=normalize, **shape, activation=design.activation)
        self.modules[layer] = name
        return layer

    def _bottlenecks(self, name: str, filters: int, repeats: int, residual: bool) -> Layer:
        """The longer branch of a C3 or a BottleneckCSP."""
        net, known = self._net, self._design.kernels
        if known:
            repeats = next(n for n in range(_MOST_REPEATS) if f"{name}.m.{n}.cv1" not in known)
        inner = self._conv(f"{name}.cv1", filters // 2)
        for index in range(repeats):
            self._conv(f"{name}.m.{index}.cv1", filters // 2)
            self._conv(f"{name}.m.{index}.cv2", filters // 2, 3)
            inner = net.shortcut(inner) if residual else net.last
        return inner

    def _c3(self, name: str, filters: int, repeats: int, residual: bool) -> None:
        net, source = self._net, self._net.last
        inner = self._bottlenecks(name, filters, repeats, residual)
        net.route(source)
        net.route(inner, self._conv(f"{name}.cv2", filters // 2))
        self._conv(f"{name}.cv3", filters)

    def _bottleneck_csp(self, name: str, filters: int, repeats: int, residual: bool) -> None:
        """Its batch norm and activation follow the join of two bare convolutions. Here each has its half of them."""
        net, design, source = self._net, self._design, self._net.last

        def branch_end(module: str) -> Layer:
            layer = net.conv(design.kernels.get(module, [filters // 2])[0], 1, activation=design.join_activation)
            self.modules[layer] = module
            return layer

        self._bottlenecks(name, filters, repeats, residual)
        inner = branch_end(f"{name}.cv3")
        net.route(source)
        net.route(inner, branch_end(f"{name}.cv2"))
        self._conv(f"{name}.cv4", filters)

    def _spp(self, name: str, filters: int, sizes: int | Sequence[int]) -> None:
        net = self._net
        parts = [self._conv(f"{name}.cv1", filters // 2)]
        if isinstance(sizes, int):  # SPPF's pools follow each other
            parts += [net.maxpool(sizes, stride=1) for _ in range(3)]
        else:
            for size in sizes:
                if len(parts) > 1:
                    net.route(parts[0])
                parts.append(net.maxpool(size, stride=1))
        net.route(*parts)
        self._conv(f"{name}.cv2", filters)

    def _detect(self, name: str, inputs: list[Layer]) -> None:
        net, design, levels = self._net, self._design, len(inputs)
        count = len(design.anchors[0]) // 2
        pairs = [f"{w:.6g},{h:.6g}" for own in design.anchors for w, h in zip(own[::2], own[1::2], strict=True)]
        gains = {"box_gain": 0.05, "obj_gain": (self._side / 640) ** 2, "cls_gain": 0.5 * design.classes / 80}
        loss: Options = {"loss": "yolov5", **{key: f"{gain * 3 / levels:.6g}" for key, gain in gains.items()}}
        boxes: Options = {"new_coords": 1, "scale_x_y": 2, "best_class": 1, "clip_boxes": 1}
        for level, source in enumerate(inputs):
            net.route(source)
            feeder = net.output_conv(count * (5 + design.classes), activation="logistic")
            self.modules[feeder] = f"{name}.m.{level}"
            place: Options = {"mask": tuple(range(level * count, (level + 1) * count)), "anchors": ", ".join(pairs)}
            balance = _BALANCES.get(levels, _OTHER_BALANCES)[level]
            net.add("yolo", **place, num=len(pairs), classes=design.classes, **boxes, **loss, balance=balance)
