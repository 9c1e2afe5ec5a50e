"""Which 16-bit type a GPU computes in."""

import re

import torch

from darknet.common.errors import warn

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
