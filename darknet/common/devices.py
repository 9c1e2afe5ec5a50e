"""How users name a device."""

from typing import Any

from darknet.common.errors import DarknetError

Device = Any  # "cpu", a GPU's number, "cuda:N" or a torch.device; None leaves the choice to us


def gpu_number(device: Device) -> int | None:
    """None for the CPU."""
    text = str(device).lower()
    if text == "cpu":
        return None
    number = "0" if text == "cuda" else text.removeprefix("cuda:")
    if not number.isdecimal():
        raise DarknetError(f"unknown device {device}; use cpu, or the number of one GPU")
    return int(number)
