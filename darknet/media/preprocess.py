"""Fits a picture to a network's input as Darknet does, and maps boxes back."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from darknet.common.errors import DarknetError
from darknet.common.shape import Shape, Size
from darknet.data.colour import in_network_order
from darknet.formats.net_options import NetOptions
from darknet.media.pictures import Pixels
from darknet.runtime import library as native
from darknet.runtime.library import NO_VIEW, SLACK, Kernels, Step, View

Kind = Literal["stretch", "letterbox", "crop"]


class Fit(NamedTuple):
    kind: Kind
    fill: float = 0.5
    as_opencv: bool = False  # sizes are rounded, and pixels' centres are aligned instead of the corners

    @classmethod
    def of(cls, net: NetOptions, kind: Kind) -> "Fit":
        fill = 0.5 if net.letter_box_fill is None else net.letter_box_fill / 255
        return cls(kind, fill, as_opencv=net.interpolation == "opencv")


def require_pictures(shape: Shape, cfg: str) -> None:
    if shape.flat or shape.c not in (1, 3):
        raise DarknetError(f"pictures have 1 or 3 channels, but this network takes {shape}", cfg)


def fitted_size(picture: Size, net: Size, fit: Fit) -> Size:
    """The size that the picture is resized to. It lies inside the input, or with "crop" covers it."""
    (w, h), (net_w, net_h) = picture, net
    whole: Callable[[float], int] = round if fit.as_opencv else int
    if fit.kind == "stretch":
        return net
    if (net_w * h < net_h * w) == (fit.kind == "letterbox"):
        return net_w, max(whole(h * net_w / w), 1)
    return max(whole(w * net_h / h), 1), net_h


def covered_share(picture: Size, net: Size, fit: Fit) -> tuple[float, float]:
    w, h = fitted_size(picture, net, fit)
    return w / net[0], h / net[1]


def resize(planes: Tensor, size: Size) -> Tensor:
    """Bilinear with aligned corners, which is not what cv2.resize does."""
    return F.interpolate(planes, size[::-1], mode="bilinear", align_corners=True)


def fit_planes(planes: Tensor, net: Size, fit: Fit) -> Tensor:
    w, h = fitted_size((planes.shape[3], planes.shape[2]), net, fit)
    left, top = (int((outer - inner) / 2) for outer, inner in zip(net, (w, h), strict=True))
    resized = resize(planes, (w, h))
    if (w, h) == net:
        return resized
    return F.pad(resized, (left, net[0] - w - left, top, net[1] - h - top), value=fit.fill)


def _fit_natively(pixels: Pixels, net: Size, fit: Fit, kernels: Kernels) -> Tensor:
    """Resizing, colour order and scaling in one pass, into memory that the Engine reads where it lies."""
    height, width = pixels.shape[:2]
    net_w, net_h = net
    w, h = fitted_size((width, height), net, fit)
    memory = torch.empty(3 * net_w * net_h + SLACK, dtype=torch.float32, device="cpu")
    if (w, h) != net:
        memory.numpy().fill(fit.fill)
    corner = 3 * ((net_h - h) // 2 * net_w + (net_w - w) // 2)
    source = View(0, 0, height, width, 3, 3 * width)
    target = View(1, corner, h, w, 3, 3 * net_w)
    step = Step(native.Kind.RESIZE, 1, source, target, NO_VIEW, block=8)
    kernels.run_alone(step, pixels.ctypes.data, memory.data_ptr())
    return memory.as_strided((1, 3, net_h, net_w), (3 * net_w * net_h, 1, 3 * net_w, 3))


def _sent(pixels: Pixels, device: torch.device) -> Tensor:
    if device.type != "cuda":
        return torch.from_numpy(pixels).to(device)
    staged = torch.empty(pixels.shape, dtype=torch.uint8, device="cpu", pin_memory=True)
    np.copyto(staged.numpy(), pixels)
    return staged.to(device, non_blocking=True)


def network_input(pixels: Pixels, shape: Shape, fit: Fit, device: torch.device, kernels: Kernels | None) -> Tensor:
    """(1, c, h, w) RGB or grey, from 0 to 1. On a device, only the bytes are sent up."""
    if fit.as_opencv:  # in bytes, as its users have it; the resizing below then has nothing left to do
        pixels = cv2.resize(pixels, fitted_size(pixels.shape[1::-1], (shape.w, shape.h), fit))
    if kernels and shape.c == 3 and fit.kind != "crop":
        return _fit_natively(pixels, (shape.w, shape.h), fit, kernels)
    if device.type == "cuda" and shape.c == 3:
        data = _sent(pixels, device).flip(2)
    else:
        data = _sent(in_network_order(pixels, shape.c), device)
    return fit_planes(data[None].permute(0, 3, 1, 2).float().div_(255), (shape.w, shape.h), fit)


def boxes_in_picture(boxes: NDArray[np.float32], picture: Size, net: Size, fit: Fit) -> NDArray[np.float32]:
    """(n, 4) cx, cy, w, h from fractions of the input to fractions of the picture."""
    if fit.kind == "stretch":
        return boxes
    share = np.array(covered_share(picture, net, fit), np.float32)
    return np.concatenate([(boxes[:, :2] - (1 - share) / 2) / share, boxes[:, 2:] / share], 1)
