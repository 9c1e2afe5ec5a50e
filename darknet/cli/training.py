"""The steps that the three `train` commands share."""

import os
import secrets
import sys
from pathlib import Path

import torch

from darknet.cli.arguments import Args
from darknet.cli.files import Files
from darknet.cli.opening import device_of, dialect_line
from darknet.errors import DarknetError
from darknet.formats.cfg import read_cfg
from darknet.formats.data_file import DataFile
from darknet.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.train.keeper import Keeper
from darknet.train.loop import Trainer
from darknet.train.setup import Overrides, keep_freed_memory, new_run_folder, start_from
from darknet.train.task import Task


class Run:
    """`net` is at first the cfg's own network, to read the data against; `prepare` applies the flags to it."""

    def __init__(self, args: Args, files: Files) -> None:
        if args.gpus and "," in args.gpus:
            raise DarknetError(f"-gpus {args.gpus}: training on several GPUs is not supported; name one")
        if args.gpus and not args.gpus.isdecimal():
            raise DarknetError(f"-gpus {args.gpus} is not a GPU's number")
        args.i = int(args.gpus) if args.gpus else args.i
        self._args, self._files, self._device = args, files, device_of(args)
        self.seed = secrets.randbits(31) if args.seed is None else args.seed
        torch.manual_seed(self.seed)
        self._sections = read_cfg(files["cfg"])
        self.net = parse_network_cfg(self._sections, args.dialect)
        print(dialect_line(self.net), file=sys.stderr)

    def prepare(self, epoch_size: int) -> Network:
        args, front = self._args, self._sections.front
        changes = Overrides(args.size, args.batch, args.time_steps, args.epochs).for_cfg(self.net.options, epoch_size)
        if changes and front:
            front.options.update(changes)
            self.net = parse_network_cfg(self._sections, args.dialect)
            print(f"[net] as trained: {', '.join(f'{key}={value}' for key, value in changes.items())}", file=sys.stderr)
        self._restarts = start_from(self.net, self._files.get("weights"), args.clear)
        return self.net.to(self._device)

    def train(self, task: Task, data: DataFile | None) -> None:
        args, backup = self._args, Path("backup")
        if args.project:
            backup = new_run_folder(args.project, self._sections)
        if data:
            backup = data.folder("backup", "") if "backup" in data else backup
            task.numbered_every = data.count("saveweights", task.numbered_every)
            task.last_every = data.count("savelast", task.last_every)
        if self._restarts:
            self._announce_restart(backup)
        cores = os.cpu_count() or 1
        workers = min(8, cores - 1 if self._device.type == "cuda" else max(cores // 4, 1))
        trainer = Trainer(self.net, task, backup, workers if args.workers is None else args.workers)
        print(
            f"Training on {self._device} up to step {self.net.options.max_batches}, seed {self.seed}", file=sys.stderr
        )
        keep_freed_memory()
        trainer.run()

    def _announce_restart(self, backup: Path) -> None:
        """A resume command that is run once too often must not train over its own results."""
        weights, done = self._files["weights"], f"have reached max_batches={self.net.options.max_batches}"
        if Keeper(self.net, backup).owns(weights):
            fix = "raise max_batches to go on, or pass -clear to start at step 0 and replace the run's files"
            raise DarknetError(f"this run is finished: its weights {done}; {fix}", weights)
        print(f"These weights {done}, so training is starting at step 0.", file=sys.stderr)
