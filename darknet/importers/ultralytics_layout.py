"""The blocks of YOLOv8, YOLO11, YOLO26 and YOLOv5u as cfg sections. The stock cfgs and the importer build from this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from darknet.common.errors import DarknetError
from darknet.common.keypoints import COCO_KEYPOINTS, COCO_MIRROR_ORDER
from darknet.importers.cfg_builder import Layer, Net, Options, Value
from darknet.importers.yolov5_layout import FITTING, TRAINING

_NMS_THRESH = 0.7
_TOP_K = 300
TASK_OF_HEAD = {
    f"{kind}{generation}": task
    for kind, task in (("Segment", "masks"), ("Pose", "keypoints"), ("OBB", "rotated"))
    for generation in ("", "26")
}


@dataclass
class Block:
    """One of upstream's modules, with those in it. A convolution's `facts` are the keys of its section."""

    kind: str
    parts: Mapping[str, "Block"] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""  # in a checkpoint, as `model.2.cv1`
    sources: Sequence[int] = (-1,)  # of a top-level module: the others that it reads

    def __getitem__(self, part: str) -> "Block":
        return self.parts[part]

    def __iter__(self) -> Iterator["Block"]:
        return iter(self.parts.values())


class Layout:
    """The cfg for a list of top-level modules. Each method that `_BLOCKS` names adds one kind of block."""

    def __init__(self, modules: Sequence[Block], header: list[str], side: int, channels: int, eps: float) -> None:
        size: Options = {"width": side, "height": side, "channels": channels}
        settings: Options = {**size, **FITTING, "bn_eps": eps, "bn_momentum": 0.03, **TRAINING, "close_mosaic": 0.1}
        if modules[-1].kind == "Classify":
            settings = {**size, "interpolation": "opencv", "bn_eps": eps, "bn_momentum": 0.1}
        self._net = Net(header, settings)
        self.convolutions: dict[int, Block] = {}  # by layer
        outputs: list[Layer] = []
        for number, module in enumerate(modules):
            self._net.block(f"module {number}, {module.kind}")
            inputs = [outputs[source] if number else self._net.last for source in module.sources]
            if module.kind == "Concat":
                self._net.route(*inputs)
            elif module.kind == "Detect":
                self._detect(module, inputs)
            elif module.kind in TASK_OF_HEAD:
                self._detect(module, inputs)
                self._task_branch(module, inputs)
            else:
                self._add(module, *inputs)
            outputs.append(self._net.last)

    def text(self) -> str:
        return self._net.text()

    def _add(self, block: Block, x: Layer) -> Layer:
        """The block on that layer's output. Returns its last layer."""
        if block.kind not in _BLOCKS:
            raise DarknetError(f"{block.name} is a {block.kind}, a block that cannot be imported")
        if x != self._net.last:
            self._net.route(x)
        _BLOCKS[block.kind](self, block, x)
        return self._net.last

    def _residual(self, block: Block, x: Layer) -> Layer:
        return self._net.shortcut(x) if block.facts.get("add") else self._net.last

    def _half(self, x: Layer, which: int) -> Layer:
        return self._net.route(x, groups=2, group_id=which)

    def conv(self, block: Block, _: Layer) -> None:
        self.convolutions[self._net.add("convolutional", **block.facts)] = block

    def sequence(self, block: Block, x: Layer) -> None:
        for part in block:
            x = self._add(part, x)

    def upsample(self, block: Block, _: Layer) -> None:
        self._net.add("upsample", stride=block.facts["factor"], **{"shuffle": 1} if "shuffle" in block.facts else {})

    def classify(self, block: Block, x: Layer) -> None:
        self._add(block["conv"], x)
        self._net.add("avgpool")
        self.convolutions[self._net.add("connected", **block["linear"].facts)] = block["linear"]
        self._net.add("softmax")

    def bottleneck(self, block: Block, x: Layer) -> None:
        self._add(block["cv2"], self._add(block["cv1"], x))
        self._residual(block, x)

    def c2f(self, block: Block, x: Layer) -> None:
        joined = [self._add(block["cv1"], x)]
        x = self._half(joined[0], 1)
        for unit in block["m"]:
            joined.append(x := self._add(unit, x))
        self._add(block["cv2"], self._net.route(*joined))

    def c3(self, block: Block, x: Layer) -> None:
        inner = self._add(block["m"], self._add(block["cv1"], x))
        self._add(block["cv3"], self._net.route(inner, self._add(block["cv2"], x)))

    def c2(self, block: Block, x: Layer) -> None:
        both = self._add(block["cv1"], x)
        inner = self._add(block["m"], self._half(both, 0))
        self._add(block["cv2"], self._net.route(inner, self._half(both, 1)))

    def c2psa(self, block: Block, x: Layer) -> None:
        both = self._add(block["cv1"], x)
        inner = self._add(block["m"], self._half(both, 1))
        self._add(block["cv2"], self._net.route(self._half(both, 0), inner))

    def sppf(self, block: Block, x: Layer) -> None:
        joined = [self._add(block["cv1"], x)]
        joined += [self._net.maxpool(block.facts["size"], stride=1) for _ in range(block.facts["pools"])]
        self._add(block["cv2"], self._net.route(*joined))
        self._residual(block, x)

    def psa_block(self, block: Block, x: Layer) -> None:
        for part in ("attn", "ffn"):
            self._add(block[part], x)
            x = self._residual(block, x)

    def attention(self, block: Block, x: Layer) -> None:
        keys, values = self._add(block["queries_and_keys"], x), self._add(block["values"], x)
        mixed = self._net.add("attention", keys=keys - values - 1, heads=block.facts["heads"])
        self._add(block["pe"], values)
        self._add(block["proj"], self._net.shortcut(mixed))

    def _branch(self, boxes: Block, classes: Block, inputs: Sequence[Layer], is_detached: bool) -> tuple[Layer, ...]:
        """For each level, a route that joins the boxes' channels and the classes'."""
        levels = []
        for of_boxes, of_classes, x in zip(boxes, classes, inputs, strict=True):
            source = self._net.route(x, onlyforward=1) if is_detached else x
            levels.append(self._net.route(self._add(of_boxes, source), self._add(of_classes, source)))
        return tuple(levels)

    def _detect(self, block: Block, inputs: Sequence[Layer]) -> None:
        """A Detect has a one-to-many branch (cv2 and cv3), a one-to-one branch, or both."""
        many_boxes, many_classes = block.parts.get("cv2"), block.parts.get("cv3")
        one_boxes, one_classes = block.parts.get("one2one_cv2"), block.parts.get("one2one_cv3")
        branches = {}
        if many_boxes and many_classes:
            branches["layers"] = self._branch(many_boxes, many_classes, inputs, is_detached=False)
        if one_boxes and one_classes:
            if branches:
                branches["one_to_many"] = branches["layers"]
            # With both branches, only the one-to-many branch trains the layers before the head.
            branches["layers"] = self._branch(one_boxes, one_classes, inputs, is_detached="one_to_many" in branches)
        selection: Options = {"top_k": _TOP_K} if one_boxes else {"best_class": 1, "nms_thresh": _NMS_THRESH}
        sizes = {key: block.facts[key] for key in ("classes", "bins")}
        self._net.add("anchor_free", **branches, **sizes, **selection, clip_boxes=1)

    def _prototypes(self, block: Block, inputs: Sequence[Layer]) -> Layer:
        """YOLO26's first add the coarser levels to the finest."""
        x = inputs[0]
        for level, refine in enumerate(block.parts.get("feat_refine", ()), 1):
            self._add(refine, inputs[level])
            self._net.add("upsample", stride=2**level)
            x = self._net.shortcut(x)
        for part in ("feat_fuse", "cv1", "upsample", "cv2", "cv3"):
            x = self._add(block[part], x) if part in block.parts else x
        return x

    def _task_branch(self, block: Block, inputs: Sequence[Layer]) -> None:
        task, is_26 = TASK_OF_HEAD[block.kind], block.kind.endswith("26")
        self._net.block(task)
        prefix, levels = "one2one_" if "one2one_cv4" in block.parts else "", []
        for level, (branch, x) in enumerate(zip(block[f"{prefix}cv4"], inputs, strict=True)):
            x, last = self._add(branch, x), block.parts.get(f"{prefix}cv4_kpts")
            levels.append(self._add(last[str(level)], x) if last else x)
        keys: dict[str, Value] = {}
        if task == "masks":
            keys["prototypes"] = self._prototypes(block["proto"], inputs)
        elif task == "keypoints":
            count, values = block.facts["keypoint_shape"]
            keys = {"visibility": values - 2, "centred": int(is_26)}
            keys |= {"mirror": COCO_MIRROR_ORDER} if count == COCO_KEYPOINTS and block.facts["classes"] == 1 else {}
        else:
            keys = {"radians": int(is_26), "overlap": "probiou"}
        self._net.add(task, layers=tuple(levels), **keys)


_BLOCKS: dict[str, Callable[[Layout, Block, Layer], None]] = {
    **dict.fromkeys(("Conv", "DWConv", "Conv2d"), Layout.conv),
    **dict.fromkeys(("Sequential", "ModuleList"), Layout.sequence),
    **dict.fromkeys(("C2f", "C3k2"), Layout.c2f),
    **dict.fromkeys(("C3", "C3k"), Layout.c3),
    "Attention": Layout.attention,
    "Bottleneck": Layout.bottleneck,
    "C2": Layout.c2,
    "Classify": Layout.classify,
    "C2PSA": Layout.c2psa,
    "PSABlock": Layout.psa_block,
    "SPPF": Layout.sppf,
    "Upsample": Layout.upsample,
}
