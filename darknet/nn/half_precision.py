"""Which 16-bit type a GPU computes in, and which layers are too sensitive for bfloat16."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from darknet.common.errors import warn
from darknet.nn.layers.base import Layer
from darknet.nn.layers.convolutional import Convolutional

# Turing without tensor cores, on which cuDNN's fp16 convolutions give NaN.
_UNSOUND_IN_FP16 = re.compile(r"GTX 16\d0|\bT(400|500|550|600|1000|1200|2000)\b|MX[45]50")


def has_sound_fp16(device: torch.device) -> bool:
    """Whether fp16 works on this device. Warns if it does not."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    if is_unsound := bool(_UNSOUND_IN_FP16.search(name)):
        warn(f"fp16 gives NaN on the {name}, so float32 is used")
    return not is_unsound


def half_type(amp: str, device: torch.device) -> torch.dtype | None:
    """The autocast type for training with this value of `amp`, or None for float32."""
    if amp == "0" or device.type != "cuda":
        return None
    if amp != "fp16" and torch.cuda.get_device_capability(device)[0] >= 8:  # older cards only emulate bfloat16
        return torch.bfloat16
    return torch.float16 if has_sound_fp16(device) else None


def is_sensitive(layer: Layer) -> bool:
    """The first convolution, whose filters cancel most of a picture's values, and those that give a head its logits."""
    if not isinstance(layer, Convolutional):
        return False
    return layer.index == 0 or (not layer.affine.normalize and layer.opt.activation in ("linear", "logistic"))


def forward_under_autocast(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    """A layer's `forward`, in its weights' own type if it is sensitive."""
    if not is_sensitive(layer):
        return layer.call_without_tape(*inputs)
    with torch.autocast(inputs[0].device.type, enabled=False):
        return layer.call_without_tape(*(x.to(layer.stored()[0].dtype) for x in inputs))
