"""The training loop, which every process runs."""

import gc
import math
import os
from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np
import torch

from darknet.common.errors import DarknetError, warn
from darknet.common.signals import stop_requests
from darknet.data.loader import Batch, copies_in_memory, load_batches
from darknet.train.memory import free_bytes, ran_out, rows_that_fit
from darknet.train.overrides import fewest_subdivisions
from darknet.train.parallel import ParallelStepper, ProcessGroup, SharedError
from darknet.train.run import Run

# Takes a step's loss and whether a signal has come, and returns whether to continue.
AfterStep = Callable[[float, bool], bool]


class OutOfMemoryError(DarknetError):
    """Memory ran out, and the batch cannot be split any further."""


def _default_workers(device: torch.device, neighbours: int) -> int:
    """How many loader processes to start. On the CPU, most cores are left to the network."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    spare = cores - 1 if device.type == "cuda" else cores // 4
    return min(spare // neighbours, 8)


class Loop:
    def __init__(self, run: Run, group: ProcessGroup) -> None:
        net, task, workers = run.net, run.task, run.settings.workers
        self._net, self._task, self._group = net.train(), task, group
        self._device = net.weights_device
        self._local_processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # the processes on this machine
        if task.sampler is None:  # a text's batches cost next to nothing
            workers = 0
        self._workers = _default_workers(self._device, self._local_processes) if workers is None else workers
        self._rows, extra = divmod(net.options.update_batch, group.count)
        if extra:
            fault = f"batch={net.options.update_batch} cannot be shared equally among {group.count} processes"
            raise SharedError(f"{fault}; make it a multiple of that", net.path)
        max_rows = min(net.options.mini_batch, net.stepper.most_rows or self._rows)
        self._net.stepper.parts = fewest_subdivisions(self._rows, max_rows)

    def _shrink_mini_batch(self, most_rows: int, cause: str) -> None:
        if self._net.options.deterministic:  # batch norm would see other mini-batches
            fix = f"free some, or pass -subdivisions {fewest_subdivisions(self._rows, most_rows) * self._group.count}"
            raise SharedError(f"{cause}, and a deterministic run must not change them by itself; {fix}", self._net.path)
        self._net.stepper.parts = fewest_subdivisions(self._rows, most_rows)
        self._net.stepper.most_rows = most_rows
        if self._group.rank == 0:
            parts = self._net.stepper.parts
            warn(f"{cause}, so each batch now goes in {parts} subdivisions; the update stays the same size")

    def _fit_mini_batch_to_memory(self, free: float) -> None:
        """Raises the subdivisions before the first step, if the memory estimate calls for it.

        One GPU can simply retry a step that runs out of memory. On the CPU the system may kill the process instead, and
        several processes cannot retry from the middle of a step.
        """
        on_cpu = self._device.type == "cpu"
        if not on_cpu and self._group.count == 1:
            return
        room = free if on_cpu else 0.9 * free_bytes(self._device)
        largest = self._task.largest
        fitting = self._group.min(rows_that_fit(self._net, largest, room))
        mini_batch = self._rows // self._net.stepper.parts
        if fitting < mini_batch:
            self._shrink_mini_batch(fitting, f"memory is short for mini-batches of {mini_batch} at {largest}")

    def _fill_cache(self, free: float) -> None:
        task = self._task
        if task.sampler and self._net.options.cache:
            kept = task.sampler.fill_cache(free / 4 / copies_in_memory(self._workers))
            if kept < (count := task.sampler.picture_count):
                warn(f"the cache has room for {kept} of the {count} pictures; the others are read each time")

    def _step(self, batch: Batch) -> float:
        """Makes one update and returns its loss. If memory runs out, it retries with smaller mini-batches."""
        net = self._net
        while True:
            seed = np.random.SeedSequence([self._task.seed, net.iteration, self._group.rank]).generate_state(1)
            torch.manual_seed(int(seed[0]))
            try:
                return net.train_step(*self._task.tensors(batch, self._device, self._net.stepper.parts))
            except (RuntimeError, MemoryError) as error:
                if not ran_out(error):
                    raise
                if self._net.stepper.parts == self._rows or self._group.count > 1:
                    raise OutOfMemoryError("memory ran out") from None
            gc.collect()
            torch.cuda.empty_cache()
            self._shrink_mini_batch(
                max(self._rows // self._net.stepper.parts // 2, 1),
                f"memory ran out for mini-batches of {self._rows // self._net.stepper.parts}",
            )

    def run(self, before_first: Callable[[], bool], after_step: AfterStep) -> bool:
        """Trains until the last step, an early stop or a signal. Returns whether a signal stopped the run.

        Only rank 0 calls `before_first` and `after_step`. Either can stop the run by returning False.
        """
        net, group = self._net, self._group
        free = free_bytes(torch.device("cpu")) / self._local_processes
        self._fit_mini_batch_to_memory(free)
        self._fill_cache(free)
        if group.count > 1:
            net.stepper = ParallelStepper(net, group)
        make = partial(self._task.batch, share=(group.rank, group.count))
        # A signal lets the update finish. A second does not wait, unless a launcher may be passing the first one on.
        with stop_requests(twice=group.count == 1) as stop:
            end = net.options.max_batches if group.rank_zero(before_first) else 0
            with closing(load_batches(make, range(net.iteration, end), self._workers)) as batches:
                for batch in batches:
                    loss = self._step(batch)
                    stopped = bool(group.max(stop.is_set())) and net.iteration < end and math.isfinite(loss)
                    goes_on = group.rank_zero(partial(after_step, loss, stopped))
                    if stopped or not goes_on:
                        return stopped
        return False
