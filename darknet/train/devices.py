"""Where a run trains, and the switches of torch that it sets for as long as it does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from darknet.backends.torch.devices import choose_device, named_device
from darknet.common.errors import DarknetError
from darknet.train.parallel import launched_processes, require_distributed


class SeveralDevicesError(DarknetError):
    def __init__(self, count: int) -> None:
        super().__init__(f"{count} devices need a process each; use darknet_cli, or start under torchrun")
        self.count = count


def choose_devices(wanted: str | None) -> list[torch.device]:
    """Parses `cpu`, `0` or `0,1` into a device for each process on this machine. `cpu,cpu` is two CPU processes."""
    if wanted is None:
        return [choose_device(None)]
    devices = [named_device(name.strip()) for name in wanted.strip(", ").split(",")]
    gpus = {device for device in devices if device.type != "cpu"}
    if gpus and len(gpus) != len(devices):
        raise DarknetError(f"device {wanted}: name each GPU once, and no CPU beside them")
    return devices


def own_device(wanted: str | None) -> torch.device:
    """The device that this process trains on. Under torchrun, a GPU also becomes the current CUDA device."""
    local, is_alone = int(os.environ.get("LOCAL_RANK", 0)), launched_processes() == 1
    if wanted is None:
        device = choose_device(local if torch.cuda.is_available() and not is_alone else None)
    else:
        devices = choose_devices(wanted)
        if is_alone and len(devices) > 1:
            require_distributed()
            raise SeveralDevicesError(len(devices))
        if not is_alone and devices[0].type == "mps":
            raise DarknetError("the device mps serves one process only; start it without torchrun")
        if is_alone or devices[0].type == "cpu":
            local = 0
        if local >= len(devices):
            raise DarknetError(f"device {wanted} names fewer GPUs than this machine has processes")
        device = choose_device(devices[local]) if devices[local].type == "cuda" else devices[local]
    if device.type == "cuda" and not is_alone:
        torch.cuda.set_device(device)
    return device


@contextmanager
def torch_settings(deterministic: bool, device: torch.device, varied_sizes: bool) -> Iterator[None]:
    """Sets torch's determinism and cuDNN benchmark flags, and afterwards restores them and the random state.

    Our CPU kernels are always deterministic. The benchmark runs anew for each input size, so varied sizes turn it off.
    """
    flags = torch.backends.cudnn
    benchmarked = flags.benchmark
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        if device.type == "cuda":
            flags.benchmark = not deterministic and not varied_sizes
        if deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch._C._set_deterministic_algorithms(True, warn_only=True)  # the public form imports the compiler
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        if deterministic:
            torch._C._set_deterministic_algorithms(was_deterministic, warn_only=only_warned)
        flags.benchmark = benchmarked
