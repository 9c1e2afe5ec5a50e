"""Which of torch's devices a user means."""

import torch

from darknet.common.devices import Device, gpu_number, is_mps
from darknet.common.errors import DarknetError, warn


def refuse_forked_cuda(device: torch.device) -> None:
    """CUDA cannot run in a fork of a process that has used it."""
    if device.type == "cuda" and torch.cuda._is_in_bad_fork():
        fix = 'start processes with multiprocessing.get_context("spawn"), or open the model only after the fork'
        raise DarknetError(f"CUDA does not survive a fork; {fix}")


def _why_unusable(device: torch.device) -> str | None:
    """Tries a GPU, since torch also lists cards that are full, or too old for its build. That takes memory on it."""
    refuse_forked_cuda(device)
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        if "out of memory" in cause:
            return f"GPU {device.index} has no free memory; end what fills it"
        advice = "an older card needs an older build of torch" if "no kernel image" in cause else "see nvidia-smi"
        return f"torch cannot use GPU {device.index} ({cause}); {advice}"
    return None


def named_device(name: Device) -> torch.device:
    """The device of that name, which must exist. It is not touched."""
    if is_mps(name):
        if not torch.backends.mps.is_available():
            raise DarknetError("torch sees no Apple GPU (mps) here; use the device cpu")
        warn("the device mps is untried; compare a result with the device cpu before you rely on it")
        return torch.device("mps")
    number = gpu_number(name)
    if number is None:
        return torch.device("cpu")
    if number >= (count := torch.cuda.device_count()):
        raise DarknetError(f"there is no CUDA device {number}: torch sees {count}; use the device cpu")
    return torch.device("cuda", number)


def _first_usable() -> torch.device:
    chosen, faults = torch.device("cpu"), []
    for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        if (fault := _why_unusable(gpu := torch.device("cuda", number))) is None:
            chosen = gpu
            break
        faults.append(fault)
    if faults:
        warn(f"{'. '.join(faults)}. {'The CPU' if chosen.type == 'cpu' else f'GPU {chosen.index}'} is used")
    return chosen


def choose_device(wanted: Device) -> torch.device:
    """The device for this process to compute on. By default it is the first GPU that works, and else the CPU."""
    if wanted is None:
        return _first_usable()
    device = named_device(wanted)
    if device.type == "cuda" and (fault := _why_unusable(device)):
        raise DarknetError(f"{fault}, or use another device")
    return device
