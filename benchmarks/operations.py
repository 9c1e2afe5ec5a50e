"""Each kernel call's time, its GFLOP/s and its share of the measured peak. The slowest is the one to tune.

    python -m benchmarks.operations yolov4-tiny [--side 416] [--threads 2] [--half | --int8]

The rates count the multiply-adds that a call really does, so Winograd gets no credit here for those that it saves.
"""

import argparse
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

import darknet
from benchmarks.timing import race, seeded_network
from darknet.common.table import print_table
from darknet.runtime.library import KernelCall, Kind, Tile


def core_peak() -> float:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_name("peak.c")
        subprocess.run(["cc", "-O2", "-march=native", "-ffp-contract=fast", source, "-o", f"{folder}/peak"], check=True)
        return float(subprocess.check_output([f"{folder}/peak"]))


def flops(call: KernelCall) -> int:
    if call.kind == Kind.WINOGRAD:
        side = 2 if call.tile == Tile.STRIDED else call.tile
        tiles = -(-call.y.h // side) * -(-call.y.w // side)
        return 2 * tiles * (call.tile + 2) ** 2 * call.x.c * call.y.c
    convolves = call.kind in (Kind.GEMM, Kind.DEPTHWISE, Kind.STRIPS, Kind.AMX)
    return 2 * call.y.h * call.y.w * call.y.c * call.size**2 * call.x.c // call.groups if convolves else 0


def method(call: KernelCall) -> str:
    name = Kind(call.kind).name.lower() + " int16" * call.int16 + " int8" * call.int8
    if call.kind == Kind.BANDS:
        return f"{name} of {call.span} calls"
    if call.kind == Kind.WINOGRAD:
        return f"{name} {call.tile}"
    return f"{name} {call.size}/{call.stride_x}" if flops(call) else name


def separate_steps(calls: Sequence[KernelCall]) -> Iterator[tuple[int, int]]:
    """The start and the stop of each call, or of each chain with the call that runs it."""
    start = 0
    while start < len(calls):
        stop = start + 1 + (calls[start].span if calls[start].kind == Kind.BANDS else 0)
        yield start, stop
        start = stop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg")
    parser.add_argument("--side", type=int)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--half", action="store_true")
    parser.add_argument("--int8", action="store_true")
    args = parser.parse_args()
    peak = core_peak() * args.threads
    torch.set_num_threads(args.threads)
    net = seeded_network(args.cfg, args.side)
    noise = torch.rand(2, *net.input_shape.dims)
    engine, x = darknet.Engine(net, frozen=True, half=args.half, int8=noise if args.int8 else None), noise[:1].numpy()
    program, _ = engine.current.program_for(x.shape)
    workspace = program.take_workspace()
    buffers = program.buffers_for(x, workspace)
    (whole,) = race([lambda: program(x)], args.seconds / 3)
    steps = list(separate_steps(program.calls))
    passes, end = [], time.perf_counter() + args.seconds
    while time.perf_counter() < end:  # in running order, so that each call finds the caches as it would in a real run
        marks = [time.perf_counter()]
        for start, stop in steps:
            program.run_calls(start, stop, buffers, workspace)
            marks.append(time.perf_counter())
        passes.append(np.diff(marks))

    def figures(seconds: float, count: int) -> list[str]:
        rate = count / seconds / 1e9
        return [f"{1e3 * seconds:.3f}", f"{rate:.0f}" * bool(count), f"{rate / peak:.0%}" * bool(count)]

    rows, totals = [], defaultdict(lambda: np.zeros(2))
    for (start, stop), seconds in zip(steps, np.median(passes, 0), strict=True):
        call, node, count = program.calls[start], program.sources[start], sum(map(flops, program.calls[start:stop]))
        totals[method(call)] += seconds, count
        shape = f"{call.y.w}x{call.y.h} {call.x.c}>{call.y.c}"
        rows.append([node.layer, method(call), shape, f"{call.tasks} of {call.block}", *figures(seconds, count)])
    rows += [["all", name, "", "", *figures(*total)] for name, total in totals.items()]
    print_table(["layer>", "method", "output, channels", "tasks", "ms>", "GFLOP/s>", "of peak>"], rows)
    print(f"{engine.backend}; peak {peak:.0f} GFLOP/s; the whole program in one call takes {1e3 * whole:.2f} ms")


if __name__ == "__main__":
    main()
