"""Estimates the speed-up on more cores than this machine has, by simulating the kernels' schedule.

    python -m benchmarks.cores PICTURE MODEL ... [--half] [--calls THREADS]

The network is compiled for each thread count, and its tasks are timed one by one on one core, for a 1280x720 frame.
Simulated threads then take them as kernels/run.h does, and pay for a barrier after each call. The barrier is measured
on two threads, and is taken to grow with their number. Memory's bandwidth, the maps' trips between the cores'
caches and a falling clock are not modelled.
`--calls` lists the calls that leave threads idle for longest.
"""

import argparse
import ctypes
import heapq
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import darknet
from benchmarks.figures import report
from benchmarks.operations import method, separate_steps
from benchmarks.timing import race
from darknet.common.table import print_table
from darknet.runtime.library import (
    ACTIVATION_CODES,
    NO_VIEW,
    KernelCall,
    Kind,
    View,
    active_kernels,
    address_of,
    new_floats,
)
from darknet.runtime.program import Program
from darknet.runtime.threads import limit_this_thread

THREADS, PASSES, THRESH = (1, 2, 4, 8, 16), 15, 0.25


class TaskTimes(NamedTuple):
    """Of one call's tasks, in seconds: after the task before, and after any other."""

    in_order: np.ndarray
    stolen: np.ndarray


def build_timer() -> Callable[..., int]:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_name("task_times.c")
        subprocess.run(
            ["cc", "-O1", "-w", "-march=native", "-shared", "-fPIC", source, "-o", f"{folder}/timer.so"], check=True
        )
        timer = ctypes.CDLL(f"{folder}/timer.so").time_tasks
    timer.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_int, ctypes.c_void_p]
    return timer


def barrier_seconds() -> float:
    """How much longer than one of its tasks a call of two tasks takes on two threads."""
    kernels, memory, count, pixels = active_kernels(), new_floats(1 << 14), 1000, 256
    memory[:] = 0
    rows = View(0, 0, 2, pixels, 16, 16)
    call = KernelCall(Kind.ADD, 1, rows, rows, NO_VIEW, block=1, activation=ACTIVATION_CODES["tanh"])
    kernels.prepare(call)
    calls = (KernelCall * count)(*[call] * count)
    run = partial(kernels.run, ctypes.addressof(calls), count, [address_of(memory)], 0, 0)
    alone, together = race([partial(run, 1), partial(run, 2)], 1)
    return (together - alone / 2) / count


def one_pass(program: Program, x: np.ndarray, timer: Callable[..., int], is_stolen: bool) -> list[np.ndarray]:
    workspace = program.take_workspace()
    buffers = program.buffers_for(x, workspace, THRESH)
    bases, times = (ctypes.c_void_p * len(buffers))(*map(address_of, buffers)), []
    for start, _ in separate_steps(program.calls):
        call, seconds = program.calls[start], np.zeros(max(program.calls[start].tasks, 1))
        count = timer(ctypes.addressof(call), bases, address_of(workspace.scratch), is_stolen, address_of(seconds))
        times.append(seconds[:count])
    program.idle_workspaces.append(workspace)
    return times


def task_times(programs: list[Program], x: np.ndarray, timer: Callable[..., int]) -> list[list[TaskTimes]]:
    """Medians, for each program and call. The programs take turns, so that their ratios hold on a noisy machine."""
    passes = [
        [[one_pass(own, x, timer, stolen) for stolen in (False, True)] for own in programs] for _ in range(PASSES)
    ]
    results = []
    for of_program in zip(*passes, strict=True):
        kinds = [[np.median(call, 0) for call in zip(*kind, strict=True)] for kind in zip(*of_program, strict=True)]
        results.append([TaskTimes(*pair) for pair in zip(*kinds, strict=True)])
    return results


def simulate(times: TaskTimes, threads: int) -> float:
    """When the last task ends. Each thread empties its own share, and then the following ones."""
    count = len(times.in_order)
    shares = [list(range(count * own // threads, count * (own + 1) // threads)) for own in range(threads)]
    free, end = [(0.0, thread, -2) for thread in range(threads)], 0.0
    while any(shares):
        start, thread, last = heapq.heappop(free)
        task = next(share for share in shares[thread:] + shares[:thread] if share).pop(0)
        done = start + (times.in_order if task == last + 1 else times.stolen)[task]
        heapq.heappush(free, (done, thread, task))
        end = max(end, done)
    return end


def print_idlest_calls(program: Program, times: list[TaskTimes], threads: int) -> None:
    rows = []
    for (start, _), own in zip(separate_steps(program.calls), times, strict=True):
        call, took = program.calls[start], simulate(own, threads)
        shape = f"{call.y.w}x{call.y.h} {call.x.c}>{call.y.c}"
        idle = round(1e6 * (took - own.in_order.sum() / threads))
        rows.append([program.sources[start].layer, method(call), shape, len(own.in_order), round(1e6 * took), idle])
    rows.sort(key=lambda row: -row[-1])
    print_table(["layer>", "method", "output, channels", "tasks>", "microseconds>", "of them idle>"], rows[:15])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture")
    parser.add_argument("models", nargs="+", type=Path, help="checkpoints, or cfgs with their weights beside them")
    parser.add_argument("--half", action="store_true")
    parser.add_argument("--calls", type=int, choices=THREADS)
    args = parser.parse_args()
    timer, barrier, frame = build_timer(), barrier_seconds(), cv2.resize(cv2.imread(args.picture), (1280, 720))
    for path in args.models:
        weights = path.with_suffix(".weights") if path.suffix == ".cfg" else None
        detector = darknet.Detector(path, weights, device="cpu", half=args.half)
        backend, x, programs = detector.model.backend, detector.pipeline.inputs([frame]), []
        for threads in THREADS:
            limit_this_thread(threads)
            programs.append(backend.program_for(x.shape, True, is_lazy=True)[0])
        times, seconds = task_times(programs, x, timer), {}
        for threads, program, own in zip(THREADS, programs, times, strict=True):
            barriers = len(own) * barrier * threads / 2 if threads > 1 else 0
            seconds[threads] = sum(simulate(call, threads) for call in own) + barriers
            if threads == args.calls:
                print_idlest_calls(program, own, threads)
        limit_this_thread(0)
        alone, on_two = race([partial(program, x, THRESH) for program in programs[:2]], 2)
        cells = {"1 thread, ms": f"{1e3 * seconds[1]:.1f}", "2, measured": f"{alone / on_two:.1f}"}
        cells |= {str(threads): f"{seconds[1] / seconds[threads]:.1f}" for threads in THREADS[1:]}
        report("cores", path.stem + ", `-half`" * args.half, cells)
    print(f"A barrier of two threads takes {1e6 * barrier:.2f} microseconds")


if __name__ == "__main__":
    main()
