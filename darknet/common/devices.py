"""How users name a device."""

from typing import Any

from darknet.common.errors import DarknetError

Device = Any  # "cpu", a GPU's number, "cuda:N", "mps" or a torch.device; None leaves the choice to us


def is_mps(device: Device) -> bool:
    """Whether it is Apple's GPU."""
    return str(device).lower() in ("mps", "mps:0")


def gpu_number(device: Device) -> int | None:
    """The number of the GPU that `device` names, or None for the CPU."""
    text = str(device).lower()
    if text == "cpu":
        return None
    number = "0" if text == "cuda" or is_mps(text) else text.removeprefix("cuda:")
    if not number.isdecimal():
        raise DarknetError(f"unknown device {device}; use cpu, mps, or the number of one GPU")
    return int(number)


def require_int8_options(half: bool | str, device: Device) -> None:
    if half:
        raise DarknetError("half and int8 exclude each other; choose one")
    if device is not None and gpu_number(device) is not None:
        raise DarknetError("int8 runs on the CPU; for a GPU, use half, or export ONNX with int8 for TensorRT")


def half_name(half: bool | str) -> str | None:
    """The type for a GPU that a user's argument asks for, if any. On a CPU, both mean the kernels' 16-bit integers."""
    name = "fp16" if half is True else (half or None)
    if name not in (None, "fp16", "bf16"):
        raise DarknetError(f"half must be fp16 or bf16, not {half}")
    return name
