"""The Resize operation in torch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.graph.stages import Resize
from darknet.graph.values import Pixels


def resize_planes(planes: Tensor, op: Resize) -> Tensor:
    """Resizes and pads or crops (n, c, h, w) floats. It is bilinear with aligned corners, unlike cv2.resize."""
    picture = planes.shape[3], planes.shape[2]
    (w, h), (input_w, input_h) = op.resized_size(picture), op.input_size(picture)
    resized = F.interpolate(planes, (h, w), mode="bilinear", align_corners=True)
    if (w, h) == (input_w, input_h):
        return resized
    left, top = op.corner(picture)
    return F.pad(resized, (left, input_w - w - left, top, input_h - h - top), value=op.fill)


def _upload(pixels: Pixels, device: torch.device) -> Tensor:
    staged = torch.empty(pixels.shape, dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda")
    np.copyto(staged.numpy(), pixels)
    return staged.to(device, non_blocking=device.type == "cuda")


def resize_pictures(pictures: Sequence[Pixels], op: Resize, device: torch.device | str) -> Tensor:
    """(n, c, h, w) grey, RGB or RGBA, from 0 to 1. Only the bytes are sent to the device."""
    from darknet.media.pictures import prepare_bytes  # here, so that the Engine works where OpenCV does not load

    batch = []
    for pixels in pictures:
        rgb = _upload(prepare_bytes(pixels, op), torch.device(device))[..., op.channel_order]
        batch.append(resize_planes(rgb[None].permute(0, 3, 1, 2).float().div_(255), op))
    return batch[0] if len(batch) == 1 else torch.cat(batch)
