"""The Engine on a GPU against eager PyTorch and torch.compile: the network alone, up to the heads' inputs, at 416.

    python -m benchmarks.gpu [CFG ...] [--batches 1 32]

Times are the host's, from the call until the GPU is done. Float32 is true float32 for all, not TF32.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import darknet
from benchmarks.timing import race, seeded_network
from benchmarks.twin import Twin


def finished(run: Callable[[], object]) -> None:
    run()
    torch.cuda.synchronize()


@torch.no_grad()
def report(name: str, batch: int) -> None:
    net, x = seeded_network(name, 416).cuda(), torch.rand(batch, 3, 416, 416, device="cuda")
    twin = Twin(net).cuda().eval()
    torch.compiler.reset()
    runs = {
        "eager": partial(twin, x),
        "torch.compile": partial(torch.compile(twin, mode="reduce-overhead"), x),
        "Engine": partial(darknet.Engine(net, frozen=True).heads, x),
        "fp16": partial(darknet.Engine(net, frozen=True, half="fp16").heads, x),
    }
    if batch == 1:
        frame = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
        runs["frame to boxes"] = partial(darknet.Detector(net, device="cuda").detect, frame, 0.9)
    times = race([partial(finished, run) for run in runs.values()], 3)
    print(f"{name}, batch {batch}:", ", ".join(f"{key} {1e3 * t:.2f} ms" for key, t in zip(runs, times, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfgs", nargs="*", default=["yolo-fastest-1.1", "yolov4-tiny", "yolov4"])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    args = parser.parse_args()
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for cfg in args.cfgs:
        for size in args.batches:
            report(cfg, size)
