"""Joins the other processes of a command that torchrun has started. Only then is torch loaded."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from darknet.cli.arguments import Args
from darknet.common.sharding import ALONE, Shard


@contextmanager
def own_shard(args: Args) -> Iterator[Shard]:
    """Yields this process's shard of the work. Under torchrun it also sets `args.device` to its own device."""
    if not {"RANK", "MASTER_ADDR"} <= os.environ.keys() or os.environ.get("WORLD_SIZE", "1") == "1":
        yield ALONE
        return
    from darknet.cli.load_model import asked_device
    from darknet.train.devices import own_device
    from darknet.train.parallel import joined

    wanted = asked_device(args)
    args.device = str(own_device(None if wanted is None else str(wanted)))
    with joined(advice="its own output says why") as group:
        yield Shard(group.rank, group.count, group.gather)
