"""YOLOv8, YOLO11 and YOLO26. The stock cfgs are the n and s scales; this writes any:

python -m tools.stock_cfgs yolo11m > yolo11m.cfg
"""

import math
from dataclasses import dataclass, replace

from darknet.importers.ultralytics_layout import Block, Layout

_V8 = {"n": (0.33, 0.25, 1024), "s": (0.33, 0.5, 1024), "m": (0.67, 0.75, 768), "l": (1, 1, 512), "x": (1, 1.25, 512)}
_V11 = {"n": (0.5, 0.25, 1024), "s": (0.5, 0.5, 1024), "m": (0.5, 1, 512), "l": (1, 1, 512), "x": (1, 1.5, 512)}
SCALES = {"yolov8": _V8, "yolo11": _V11, "yolo26": _V11}  # depth, width, and the most channels before the width
_CLASSES = 80


def _conv(filters: int, size: int = 1, stride: int = 1, groups: int = 1, activation: str = "swish") -> Block:
    grouping = {"groups": groups} if groups > 1 else {}
    shape = {"filters": filters, **grouping, "size": size, "stride": stride, "pad": 1}
    return Block("Conv", facts={"batch_normalize": 1, **shape, "activation": activation})


def _sequence(*blocks: Block) -> Block:
    return Block("Sequential", {str(index): block for index, block in enumerate(blocks)})


def _bottleneck(channels: int, inner: int, residual: bool = True) -> Block:
    return Block("Bottleneck", {"cv1": _conv(inner, 3), "cv2": _conv(channels, 3)}, {"add": residual})


def _c3k(channels: int) -> Block:
    half = channels // 2
    units = _sequence(*[_bottleneck(half, half)] * 2)
    return Block("C3k", {"cv1": _conv(half), "cv2": _conv(half), "cv3": _conv(channels), "m": units})


def _psa_block(channels: int) -> Block:
    heads = max(channels // 64, 1)
    parts = {
        "queries_and_keys": _conv(channels // heads // 2 * 2 * heads, activation="linear"),
        "values": _conv(channels, activation="linear"),
        "pe": _conv(channels, 3, groups=channels, activation="linear"),
        "proj": _conv(channels, activation="linear"),
    }
    widened = _sequence(_conv(2 * channels), _conv(channels, activation="linear"))
    return Block("PSABlock", {"attn": Block("Attention", parts, {"heads": heads}), "ffn": widened}, {"add": True})


def _two_halves(kind: str, channels: int, half: int, units: list[Block]) -> Block:
    return Block(kind, {"cv1": _conv(2 * half), "cv2": _conv(channels), "m": _sequence(*units)})


def _output(filters: int) -> Block:
    return Block("Conv2d", facts={"filters": filters, "size": 1, "stride": 1, "pad": 1, "activation": "linear"})


@dataclass(frozen=True)
class _Design:
    family: str
    scale: str

    def channels(self, count: int) -> int:
        _, width, most = SCALES[self.family][self.scale]
        return 8 * math.ceil(min(count, most) * width / 8)

    def repeats(self, count: int) -> int:
        return max(round(count * SCALES[self.family][self.scale][0]), 1)

    def down(self, channels: int) -> Block:
        return _conv(self.channels(channels), 3, 2)

    def c2f(self, channels: int, repeats: int, residual: bool) -> Block:
        half = self.channels(channels) // 2
        return _two_halves("C2f", 2 * half, half, [_bottleneck(half, half, residual)] * self.repeats(repeats))

    def c3k2(self, channels: int, is_deep: bool, share: float = 0.5) -> Block:
        half = int(self.channels(channels) * share)
        unit = _c3k(half) if is_deep or self.scale in "mlx" else _bottleneck(half, half // 2)
        return _two_halves("C3k2", self.channels(channels), half, [unit] * self.repeats(2))

    def sppf(self) -> Block:
        channels, is_26 = self.channels(1024), self.family == "yolo26"
        parts = {"cv1": _conv(channels // 2, activation="linear" if is_26 else "swish"), "cv2": _conv(channels)}
        return Block("SPPF", parts, {"size": 5, "pools": 3, "add": is_26})

    def backbone(self) -> list[Block]:
        if self.family == "yolov8":
            stages = [self.c2f(128 << level, repeats, True) for level, repeats in enumerate((3, 6, 6, 3))]
            end = [self.sppf()]
        else:
            stages = [
                self.c3k2(256, False, 0.25),
                self.c3k2(512, False, 0.25),
                self.c3k2(512, True),
                self.c3k2(1024, True),
            ]
            half = self.channels(1024) // 2
            end = [self.sppf(), _two_halves("C2PSA", 2 * half, half, [_psa_block(half)] * self.repeats(2))]
        pairs = [(self.down(128 << level), stage) for level, stage in enumerate(stages)]
        return [self.down(64), *(block for pair in pairs for block in pair), *end]

    def neck_stage(self, channels: int) -> Block:
        if self.family == "yolov8":
            return self.c2f(channels, 3, False)
        if self.family == "yolo26" and channels == 1024:
            half = self.channels(channels) // 2
            return _two_halves("C3k2", 2 * half, half, [_sequence(_bottleneck(half, half // 2), _psa_block(half))])
        return self.c3k2(channels, self.family == "yolo26" or channels == 1024)

    def head(self) -> Block:
        levels, bins = [self.channels(count) for count in (256, 512, 1024)], 1 if self.family == "yolo26" else 16
        box_width, class_width = max(16, levels[0] // 4, 4 * bins), max(levels[0], min(_CLASSES, 100))

        def class_stage(channels: int) -> Block:
            if self.family == "yolov8":
                return _conv(class_width, 3)
            return _sequence(_conv(channels, 3, groups=channels), _conv(class_width))

        boxes = _sequence(_conv(box_width, 3), _conv(box_width, 3), _output(4 * bins))
        classes = [_sequence(class_stage(own), class_stage(class_width), _output(_CLASSES)) for own in levels]
        parts = {"cv2": _sequence(*[boxes] * 3), "cv3": _sequence(*classes)}
        if self.family == "yolo26":
            parts |= {f"one2one_{name}": branch for name, branch in parts.items()}
        return Block("Detect", parts, {"classes": _CLASSES, "bins": bins})

    def modules(self) -> list[Block]:
        modules, up = self.backbone(), Block("Upsample", facts={"factor": 2})
        top = len(modules) - 1
        steps = (up, 6, 512), (up, 4, 256), (self.down(256), top + 3, 512), (self.down(512), top, 1024)
        for resizing, lateral, channels in steps:
            modules += [resizing, Block("Concat", sources=(-1, lateral)), self.neck_stage(channels)]
        return [*modules, replace(self.head(), sources=(top + 6, top + 9, top + 12))]


def network(name: str) -> str:
    """As `yolo11n`."""
    header = [f"{name[:4].upper()}{name[4:]}.", "Input: 640 x 640 RGB. Classes: 80. C Darknet cannot run it."]
    return Layout(_Design(name[:-1], name[-1]).modules(), header, 640, 3, 0.001).text()
