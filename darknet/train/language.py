"""Training a recurrent network to predict the next symbol."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from darknet.data.loader import Batch
from darknet.data.text import Symbols
from darknet.errors import DarknetError, warn
from darknet.infer.language import alphabet_of
from darknet.network import Network
from darknet.train.task import Step, Task


class LanguageTask(Task):
    needs_workers = False
    logs_to_stderr = True  # as in Darknet

    def __init__(self, net: Network, text: Symbols, source: Path, seed: int) -> None:
        super().__init__(seed)
        self._text, self._options, self._alphabet = text, net.options, alphabet_of(net)
        if len(text) <= net.time_steps:
            raise DarknetError(f"the text has {len(text)} symbols, too few for time_steps={net.time_steps}", source)
        if net.time_steps == 1:
            warn(
                "with time_steps=1 the network cannot learn to remember; raise it in [net], or pass -time_steps",
                net.path,
            )
        self.epoch_size = max(len(text) // net.time_steps, 1)

    def batch(self, iteration: int) -> Batch:
        net = self._options
        shape = (net.update_batch // net.mini_batch, 1, net.mini_batch)  # each mini-batch is time-major on its own
        starts = self._rng(iteration).integers(len(self._text) - net.time_steps, size=shape)
        places = (starts + np.arange(net.time_steps)[:, None]).ravel()
        return self._text[places], self._text[places + 1]

    def tensors(self, batch: Batch, device: torch.device) -> tuple[Tensor, Tensor]:
        x, truth = (torch.from_numpy(symbols).to(device).long()[:, None] for symbols in batch)
        blank = torch.zeros(len(x), self._alphabet, device=device)
        return blank.scatter(1, x, 1), blank.scatter(1, truth, 1)

    def step_line(self, step: Step) -> str:
        return f"{step.iteration}: {step.figures('avg')}, {step.seen / len(self._text):f} epochs"
