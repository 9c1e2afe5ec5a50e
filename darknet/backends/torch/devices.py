"""Which of torch's devices a user means."""

import torch

from darknet.common.devices import Device, gpu_number
from darknet.common.errors import DarknetError


def choose_device(wanted: Device) -> torch.device:
    """By default the first GPU if there is one."""
    if wanted is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    number = gpu_number(wanted)
    if number is None:
        return torch.device("cpu")
    count = torch.cuda.device_count()
    if number >= count:
        raise DarknetError(f"there is no CUDA device {number}: torch sees {count}; use the device cpu")
    return torch.device("cuda", number)
