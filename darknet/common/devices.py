"""How users name a device, and whether there may be a GPU. No torch."""

import ctypes
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from darknet.common.errors import DarknetError

Device = Any  # "cpu", a GPU's number, "cuda:N", "mps" or a torch.device; None leaves the choice to us
_CUDA_STUB, _CUDA_NO_DEVICE = 34, 100  # two of the driver's error codes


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


def _driver_sees_no_gpu() -> bool:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return True
    return driver.cuInit(0) in (_CUDA_STUB, _CUDA_NO_DEVICE)


def may_have_gpu() -> bool:
    """False only if torch would surely find no GPU: it is not built for one, or the driver has none."""
    if torch := sys.modules.get("torch"):
        return torch.cuda.is_available()
    if not (spec := find_spec("torch")) or not spec.origin:
        return False
    try:
        version = Path(spec.origin).with_name("version.py").read_text("utf-8")
    except OSError:
        return True
    lacks = {kind for kind in ("cuda", "hip") if re.search(rf"(?m)^{kind}\b.*= None$", version)}
    return "hip" not in lacks or ("cuda" not in lacks and not _driver_sees_no_gpu())


def is_surely_the_cpu(device: Device) -> bool:
    return not may_have_gpu() if device is None else gpu_number(device) is None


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
