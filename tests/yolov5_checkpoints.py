"""Small networks in YOLOv5's layout, as plain torch modules that pickle under upstream's class names."""

import sys
import types
from unittest import mock

import torch
from torch import nn
from torch.nn import functional as F

from tools.stock_cfgs.yolov5 import ANCHORS, rows


class Conv(nn.Module):
    def __init__(self, inputs, filters, size=1, stride=1, padding=None):
        super().__init__()
        self.conv = nn.Conv2d(inputs, filters, size, stride, size // 2 if padding is None else padding, bias=False)
        self.bn, self.act = nn.BatchNorm2d(filters, eps=1e-3), nn.SiLU()

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))


class Focus(nn.Module):
    def __init__(self, inputs, filters, size):
        super().__init__()
        self.conv = Conv(4 * inputs, filters, size)

    def forward(self, x):
        return self.conv(torch.cat([x[:, :, row::2, column::2] for column in (0, 1) for row in (0, 1)], 1))


class Bottleneck(nn.Module):
    def __init__(self, channels, residual):
        super().__init__()
        self.cv1, self.cv2, self.residual = Conv(channels, channels), Conv(channels, channels, 3), residual

    def forward(self, x):
        return self.cv2(self.cv1(x)) + self.residual * x


class C3(nn.Module):
    def __init__(self, inputs, filters, residual=True, repeats=1):
        super().__init__()
        self.cv1, self.cv2, self.cv3 = Conv(inputs, filters // 2), Conv(inputs, filters // 2), Conv(filters, filters)
        self.m = nn.Sequential(*(Bottleneck(filters // 2, residual) for _ in range(repeats)))

    def forward(self, x):
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], 1))


class BottleneckCSP(nn.Module):
    def __init__(self, inputs, filters, residual=True, repeats=1):
        super().__init__()
        half = filters // 2
        self.cv1, self.cv4 = Conv(inputs, half), Conv(filters, filters)
        self.cv2, self.cv3 = nn.Conv2d(inputs, half, 1, bias=False), nn.Conv2d(half, half, 1, bias=False)
        self.bn, self.act = nn.BatchNorm2d(filters, eps=1e-3), nn.LeakyReLU(0.1)
        self.m = nn.Sequential(*(Bottleneck(half, residual) for _ in range(repeats)))

    def forward(self, x):
        return self.cv4(self.act(self.bn(torch.cat([self.cv3(self.m(self.cv1(x))), self.cv2(x)], 1))))


class SPP(nn.Module):
    def __init__(self, inputs, filters, _):
        super().__init__()
        self.cv1, self.cv2 = Conv(inputs, inputs // 2), Conv(2 * inputs, filters)

    def forward(self, x):
        x = self.cv1(x)
        return self.cv2(torch.cat([F.max_pool2d(x, size, 1, size // 2) for size in (1, 5, 9, 13)], 1))


class SPPF(SPP):
    pass


class Concat(nn.Module):
    def forward(self, parts):
        return torch.cat(parts, 1)


class Detect(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.m = nn.ModuleList(nn.Conv2d(channels, 3 * (5 + classes), 1) for channels in inputs)
        self.register_buffer(
            "anchors", 1.5 * torch.tensor(ANCHORS).view(3, 3, 2) / torch.tensor([8, 16, 32])[:, None, None]
        )
        self.register_buffer("anchor_grid", torch.zeros(3, 1, 3, 1, 1, 2))

    def forward(self, maps):
        return [conv(x) for conv, x in zip(self.m, maps, strict=True)]


class Model(nn.Module):
    def __init__(self, focus, names, block="C3"):
        super().__init__()
        plan = [[list(f) if isinstance(f, tuple) else f, n, kind, list(rest)] for f, n, kind, rest in rows()]
        if focus:
            plan[0], plan[8:10] = (
                [-1, 1, "Focus", [64, 3]],
                [[-1, 1, "SPP", [1024, [5, 9, 13]]], [-1, 3, "C3", [1024, False]]],
            )
        plan = [[sources, n, block if kind == "C3" else kind, rest] for sources, n, kind, rest in plan]
        self.yaml = {
            "nc": 80,
            "depth_multiple": 0.33,
            "width_multiple": 0.125,
            "backbone": plan[:10],
            "head": plan[10:],
        }
        self.names, self.stride, self.model, widths = names, torch.tensor([8.0, 16, 32]), nn.Sequential(), []
        for sources, repeats, kind, rest in plan:
            width = [widths[s] for s in sources] if isinstance(sources, list) else widths[-1] if widths else 3
            if kind in ("Concat", "Detect", "Upsample"):
                module = {
                    "Concat": Concat,
                    "Detect": lambda w=width: Detect(w, len(names)),
                    "Upsample": lambda: nn.Upsample(None, 2),
                }[kind]()
                widths.append(sum(width) if isinstance(width, list) else width)
            else:
                more = {"repeats": max(round(repeats / 3), 1)} if kind == block else {}
                module = globals()[kind](width, rest[0] // 8, *rest[1:], **more)
                widths.append(rest[0] // 8)
            self.model.append(module)

    def forward(self, x):
        outputs = []
        for (sources, *_), module in zip(self.yaml["backbone"] + self.yaml["head"], self.model, strict=True):
            outputs.append(x := module([outputs[s] for s in sources] if isinstance(sources, list) else x))
        return x


def lively(module):
    """Random statistics, and kernels that keep a signal alive. All are exact in half precision."""
    for name, tensor in module.state_dict().items():
        if tensor.dim() in (2, 4):
            tensor.normal_(0, 1.3 * tensor[0].numel() ** -0.5)
        elif tensor.dim() == 1:
            tensor.uniform_(*((0.7, 1.3) if name.endswith(("var", "weight")) else (-0.3, 0.3)))
    return module.half().float().eval()


def save(content, path):
    modules = {name: types.ModuleType(name) for name in ("models", "models.common", "models.yolo")}
    for cls in (Conv, Focus, Bottleneck, BottleneckCSP, C3, SPP, SPPF, Concat, Detect, Model):
        cls.__module__ = "models.yolo" if cls in (Detect, Model) else "models.common"
        setattr(modules[cls.__module__], cls.__name__, cls)
    with mock.patch.dict(sys.modules, modules):
        torch.save(content, path)
