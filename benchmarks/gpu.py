"""The Engine on a GPU against eager PyTorch and torch.compile: the network alone, up to the heads' inputs.

python -m benchmarks.gpu [CFG ...]
"""

import sys
from collections.abc import Callable
from functools import partial

import torch

import darknet
from benchmarks.timing import race, seeded_network

Run = Callable[[torch.Tensor], object]


def finished(run: Run, x: torch.Tensor) -> None:
    run(x)
    torch.cuda.synchronize()


@torch.no_grad()
def report(name: str, batch: int) -> None:
    net, x = seeded_network(name, 416).cuda(), torch.rand(batch, 3, 416, 416, device="cuda")
    eager = partial(net._outputs, wanted=[head.index - 1 for head in net._heads])
    torch.compiler.reset()
    runs: dict[str, Run] = {
        "eager": eager,
        "torch.compile": torch.compile(eager, mode="reduce-overhead"),
        "Engine": darknet.Engine(net).heads,
        "Engine fp16": darknet.Engine(net, half="fp16").heads,
    }
    times = race([partial(finished, run, x) for run in runs.values()], 3)
    print(f"{name}, batch {batch}:", ", ".join(f"{key} {1e3 * t:.2f} ms" for key, t in zip(runs, times, strict=True)))


if __name__ == "__main__":
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False  # true float32 for all three
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for cfg in sys.argv[1:] or ["yolov4-tiny", "yolov4"]:
        for size in (1, 32):
            report(cfg, size)
