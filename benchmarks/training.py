"""Whole training steps, loss and update included, against eager PyTorch on the same network.

    python -m benchmarks.training [CFG:SIDE ...] [--batch 16] [--rounds 5]

The PyTorch side is a twin made of nn.Conv2d, nn.BatchNorm2d and the like, stepped by torch.optim.SGD. Its loss is
only a sum of squares, which favours it. Each contestant has its own process, for the sake of its allocator,
and they take turns.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch
from torch import Tensor

import darknet
from benchmarks.figures import report
from benchmarks.timing import seeded_network
from benchmarks.twin import Twin
from darknet.train.memory import keep_freed_memory

MODELS = ["yolo-fastest-1.1:320", "yolov4-tiny:416", "yolov5n:320", "yolov7-tiny:320"]
CONTESTANTS = {  # whether it is ours; keeps freed memory and is channels-last; and computes in 16 bits
    "darknet-torch": (True, True, False),
    "darknet-torch, `-amp`": (True, True, True),
    "PyTorch, plain": (False, False, False),
    "PyTorch, tuned": (False, True, False),
    "PyTorch, tuned, bfloat16": (False, True, True),
}


def eager_step(net: darknet.Network, x: Tensor, half: bool) -> Callable[[], object]:
    twin = Twin(net)
    if not x.is_contiguous():
        twin.to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(twin.parameters(), 1e-6, momentum=0.9, weight_decay=5e-4)

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            heads = twin(x)
        sum(y.float().square().mean() for y in heads).backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def serve(pipe: Connection, model: str, batch: int, ours: bool, is_tuned: bool, half: bool) -> None:
    if is_tuned:
        keep_freed_memory()
    cfg, side = model.rsplit(":", 1)
    sections = darknet.read_cfg(cfg)
    sections.front.options.update(batch=str(batch), subdivisions="1", nominal_batch="0", amp="bf16" if half else "0")
    net = seeded_network(sections, int(side)).train()
    x = torch.rand(batch, *net.input_shape.dims)
    x = x.contiguous(memory_format=torch.channels_last) if is_tuned else x
    truth = torch.cat(
        [0.1 + 0.8 * torch.rand(batch, 12, 2), 0.2 * torch.rand(batch, 12, 2), torch.ones(batch, 12, 1)], 2
    )
    step = (lambda: net.train_step(x, truth)) if ours else eager_step(net, x, half)
    while pipe.recv():
        start = time.perf_counter()
        step()
        pipe.send(time.perf_counter() - start)


def seconds_per_step(cfg: str, batch: int, rounds: int) -> list[float]:
    context, pipes = multiprocessing.get_context("spawn"), []
    for setting in CONTESTANTS.values():
        near, far = context.Pipe()
        context.Process(target=serve, args=(far, cfg, batch, *setting), daemon=True).start()
        pipes.append(near)
    times = [[pipe.send(True) or pipe.recv() for pipe in pipes] for _ in range(rounds + 2)]
    for pipe in pipes:
        pipe.send(False)
    return [statistics.median(own) for own in zip(*times[2:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfgs", nargs="*", default=MODELS)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for cfg in args.cfgs:
        times = seconds_per_step(cfg, args.batch, args.rounds)
        cells = {name: f"{args.batch / own:.1f}" for name, own in zip(CONTESTANTS, times, strict=True)}
        cells |= {
            "Lead in float32": f"{times[3] / times[0]:.2f}",
            "Best against best": f"{min(times[2:]) / min(times[:2]):.2f}",
        }
        report("training-steps", cfg.replace(":", ", "), cells)


if __name__ == "__main__":
    main()
