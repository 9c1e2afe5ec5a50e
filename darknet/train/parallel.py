"""Training in several processes, as torchrun starts them. With one process, nothing is communicated."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from darknet.common.errors import DarknetError
from darknet.nn import backprop
from darknet.nn.layers.affine import Affine
from darknet.nn.layers.base import Layer
from darknet.nn.network import Network
from darknet.nn.optim.optimizer import UpdateArgs
from darknet.nn.train_step import Stepper

T = TypeVar("T")
_PATIENCE = timedelta(hours=6)  # the others wait while the first reads the data, or validates


def launched_processes() -> int:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size()
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def require_distributed() -> None:
    if not distributed.is_available():
        raise DarknetError("this build of torch has no torch.distributed, so it trains on one device only")


class SharedError(DarknetError):
    """An error that all processes raise, and that the first reports."""


class ProcessGroup:
    def __init__(self, rank: int = 0, count: int = 1, group: Any = None) -> None:
        self.rank, self.count, self._group = rank, count, group

    def rank_zero(self, work: Callable[[], T]) -> T:
        """The first process does the work, and all get its result, or its error."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except (DarknetError, OSError) as error:
                outcome[1] = SharedError(str(error))
        sent = list(outcome)
        distributed.broadcast_object_list(sent, 0, self._group)
        result, failure = sent if self.rank else outcome
        if failure:
            raise failure
        return result

    def gather(self, value: T) -> list[T]:
        """The first process gets every process's value, and the others an empty list."""
        values: list[Any] = [None] * self.count if self.rank == 0 else []
        distributed.gather_object(value, values or None, 0, self._group)
        return values

    def max(self, value: int) -> int:
        if self.count == 1:
            return value
        shared = torch.tensor(int(value))
        distributed.all_reduce(shared, distributed.ReduceOp.MAX, self._group)
        return int(shared)

    def min(self, value: int) -> int:
        return -self.max(-value)


def _failure_in_words(message: str) -> str:
    """What went wrong between the processes. Only a broken connection means that another one has ended."""
    if re.search("by peer|Broken pipe|ncclRemoteError|Connection was likely closed", message):
        return "another process of this run has ended"
    fix = "give /dev/shm more room, as with docker's --shm-size=8g" if "/dev/shm" in message else ""
    fix = fix or ("NCCL_DEBUG=INFO shows more" if "NCCL" in message else "check the network between them")
    return f"the processes cannot communicate ({' '.join(message.split())}): {fix}"


@contextmanager
def joined(advice: str = "-resume continues from the last checkpoint") -> Iterator[ProcessGroup]:
    """Joins torchrun's process group, if there is one. `advice` is shown if the group breaks up."""
    if launched_processes() == 1:
        yield ProcessGroup()
        return
    require_distributed()
    ours = not distributed.is_initialized()
    if ours:
        if sys.platform == "win32":  # where torch's builds may lack libuv
            os.environ.setdefault("USE_LIBUV", "0")
        both = torch.cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if both else "gloo", timeout=_PATIENCE)
    try:
        group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size(), group)
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and not re.search("gloo|NCCL", str(error)):
            raise
        raise DarknetError(f"{_failure_in_words(str(error))}; {advice}") from None
    finally:
        if ours and torch.__version__ >= "2.8":  # before that, this can hang; the process's end does the same
            distributed.destroy_process_group()


class _LayersForDdp(nn.Module):
    """Shows DDP the layers' parameters, and runs whatever forward pass it is given."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, call: Callable[[], Any]) -> Any:
        return call()


def _sum_gradients(ddp: DistributedDataParallel) -> None:
    """Darknet's gradients are sums over the batch, where DDP would take the mean of the processes."""

    # DDP checks these annotations, which some builds of torch cannot evaluate, such as Jetson's. So they stand here.
    def sum_bucket(_: object, bucket: distributed.GradBucket) -> torch.futures.Future[Tensor]:  # type: ignore[name-defined]
        work: Any = distributed.all_reduce(bucket.buffer(), async_op=True)
        return work.get_future().then(lambda done: done.value()[0])

    ddp.register_comm_hook(None, sum_bucket)


class ParallelStepper(Stepper):
    """Gives the update that one process would make from all the rows, with a subdivision for each process."""

    def __init__(self, net: Network, group: ProcessGroup) -> None:
        super().__init__(net.options)
        self.load_state_dict(net.stepper.state_dict())
        self.parts = net.stepper.parts
        self._options = net.options
        self.processes, self.rank = group.count, group.rank
        needed = {*backprop.loss_layers(net.layers), *(source for layer in net.layers for source in layer.sources)}
        has_unused = not all(backprop.passes_gradient(net.layers, net.options, 0)) or len(needed) <= len(net.layers)
        # Each process keeps its own rolling statistics until they are merged. Torch has renamed the switch for that.
        known = inspect.signature(DistributedDataParallel).parameters
        switch = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
        apart: dict[str, Any] = {switch: False}
        self._ddp = DistributedDataParallel(_LayersForDdp(net.layers), find_unused_parameters=has_unused, **apart)
        _sum_gradients(self._ddp)
        for module in net.modules():
            if isinstance(module, Affine):
                module.synchronised = net.options.sync_bn and module.normalize

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the network, as for an export, is no part of the run."""
        return Stepper, (self._options,)

    def _forward(self, *arguments: Any) -> Any:
        return self._ddp(lambda: backprop.forward_with_losses(*arguments))

    def _summing(self, last: bool) -> AbstractContextManager[object]:
        return nullcontext() if last else self._ddp.no_sync()

    def _agree(self, loss: Tensor, args: UpdateArgs) -> tuple[float, UpdateArgs]:
        """Returns the loss summed over all processes, and the update's arguments with rank 0's learning rate."""
        rate = args.learning_rate if self.rank == 0 else 0.0  # a policy may be random, so the first one's counts
        both = torch.stack([loss.double(), loss.new_full((), rate, dtype=torch.float64)])
        distributed.all_reduce(both)
        total, shared_rate = both.tolist()
        return total, replace(args, learning_rate=shared_rate)

    def _merge_statistics(self, norms: list[Affine], before: list[Tensor], counts: list[int]) -> None:
        """Merges batch norm's rolling statistics, as if the processes' mini-batches had come one after the other."""
        parts, targets = [], []
        for index, (norm, count) in enumerate(zip(norms, counts, strict=True)):
            if norm.synchronised:
                continue
            kept = (1 - norm.momentum) ** (norm.batches - count)
            pairs = zip((norm.rolling_mean, norm.rolling_variance), before[2 * index : 2 * index + 2], strict=True)
            for now, old in pairs:
                own = now if self.rank == 0 else now - kept * old  # the old value counts once
                parts.append(own * kept ** (self.processes - 1 - self.rank))
                targets.append(now)
        if parts:
            merged = torch.cat(parts)
            distributed.all_reduce(merged)
            torch._foreach_copy_(targets, list(merged.split([len(target) for target in targets])))
