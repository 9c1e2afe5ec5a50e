"""Which of torch's devices a user means."""

from functools import cache

import torch

from darknet.common.devices import Device, gpu_number, is_mps
from darknet.common.errors import DarknetError, warn


@cache
def why_unusable(number: int) -> str | None:
    """Why torch cannot use this GPU, or None if it can. Torch also lists cards that are too old for its build."""
    try:
        torch.ones(1, device=torch.device("cuda", number)).add(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        return f"this build of torch cannot use GPU {number} ({cause}); an older card needs an older build"
    return None


def choose_device(wanted: Device) -> torch.device:
    """The torch device that the user named. By default it is the first GPU if that works, and else the CPU."""
    if wanted is None:
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if fault := why_unusable(0):
            warn(f"{fault}. The CPU is used")
        return torch.device("cpu" if fault else "cuda")
    if is_mps(wanted):
        if not torch.backends.mps.is_available():
            raise DarknetError("torch sees no Apple GPU (mps) here; use the device cpu")
        warn("the device mps is untried; compare a result with the device cpu before you rely on it")
        return torch.device("mps")
    number = gpu_number(wanted)
    if number is None:
        return torch.device("cpu")
    count = torch.cuda.device_count()
    if number >= count:
        raise DarknetError(f"there is no CUDA device {number}: torch sees {count}; use the device cpu")
    if fault := why_unusable(number):
        raise DarknetError(f"{fault}, or use the device cpu")
    return torch.device("cuda", number)
