"""Training a recurrent network to predict the next symbol."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from darknet.data.loader import Batch
from darknet.data.text import read_symbols
from darknet.errors import DarknetError, warn
from darknet.infer.language import alphabet_of, nats_per_symbol
from darknet.network import Network
from darknet.train.events import Step
from darknet.train.task import TRIAL_SAMPLES, Score, Task, step_figures


class LanguageTask(Task):
    kind, metric_names, score_name = "rnn", ("nats",), "perplexity"
    logs_to_stderr = True  # as in Darknet

    def read(self, net: Network) -> None:
        s, self._alphabet, self.names = self.settings, alphabet_of(net), []
        self._text = read_symbols(Path(str(s.data)), self._alphabet, s.tokenized)
        self.epoch_size = max(len(self._text) // (s.time_steps or net.time_steps), 1)

    def configure(self, net: Network, seed: int) -> None:
        super().configure(net, seed)
        if len(self._text) <= net.time_steps:
            fault = f"the text has {len(self._text)} symbols, too few for time_steps={net.time_steps}"
            raise DarknetError(fault, self.settings.data)
        if net.time_steps == 1:
            warn(
                "with time_steps=1 the network cannot learn to remember; raise it in [net], or pass -time_steps",
                net.path,
            )
        s = self.settings
        if self.validates(net):
            if not s.valid:
                raise DarknetError("there is nothing to score the network on; name a held-out text with -valid")
            self._valid = read_symbols(Path(s.valid), self._alphabet, s.tokenized)
            if len(self._valid) < 2:
                raise DarknetError("this text is too short to score", s.valid)

    def batch(self, iteration: int, share: tuple[int, int] = (0, 1)) -> Batch:
        """(sequences, steps)."""
        net, own = self.options, self._rows(0, share, self.options.update_batch)
        starts = np.random.default_rng([self.seed, iteration]).integers(
            len(self._text) - net.time_steps, size=net.update_batch
        )
        places = starts[own, None] + np.arange(net.time_steps)
        return self._text[places], self._text[places + 1]

    def tensors(self, batch: Batch, device: torch.device, parts: int) -> tuple[Tensor, Tensor]:
        """Each mini-batch is time-major on its own."""
        ordered = (symbols.reshape(parts, -1, symbols.shape[1]).transpose(0, 2, 1).reshape(-1, 1) for symbols in batch)
        x, truth = (torch.from_numpy(symbols).to(device).long() for symbols in ordered)
        blank = torch.zeros(len(x), self._alphabet, device=device)
        return blank.scatter(1, x, 1), blank.scatter(1, truth, 1)

    def step_line(self, step: Step) -> str:
        return f"{step.iteration}: {step_figures(step, 'avg')}, {step.seen / len(self._text):f} epochs"

    def score(self, net: Network, trial: bool = False) -> Score:
        steps = net.time_steps
        nats = nats_per_symbol(net, self._valid[:1], self._valid[1 : TRIAL_SAMPLES if trial else None])
        net.time_steps = steps
        return Score(-nats, {"nats": nats}, [f" held-out text: {nats:f} nats, perplexity {math.exp(nats):f}"])
