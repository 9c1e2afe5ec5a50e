"""Training a recurrent network to predict the next symbol."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from darknet.common.errors import DarknetError, warn
from darknet.data.loader import Batch
from darknet.infer.language import Symbols, alphabet_of, nats_per_symbol, read_symbols
from darknet.nn.network import Network
from darknet.train.tasks.base import TRIAL_SAMPLES, Score, Step, Task, step_figures


class LanguageTask(Task):
    kind = "rnn"
    metric_names = ("nats",)
    score_name = "perplexity"
    logs_to_stderr = True  # as in Darknet

    def read(self, net: Network, separates_sets: bool) -> None:
        super().read(net, separates_sets)
        self.names = []
        self._alphabet = alphabet_of(net)
        self._text = self._symbols(str(self.settings.data))
        self.epoch_size = max(len(self._text) // (self.settings.time_steps or net.time_steps), 1)

    def _symbols(self, path: str) -> Symbols:
        return read_symbols(Path(path), self._alphabet, self.settings.tokenized)

    def configure(self, net: Network, seed: int) -> None:
        super().configure(net, seed)
        if len(self._text) <= net.time_steps:
            fault = f"the text has {len(self._text)} symbols, too few for time_steps={net.time_steps}"
            raise DarknetError(fault, self.settings.data)
        if net.time_steps == 1:
            fix = "raise it in [net], or pass -time_steps"
            warn(f"with time_steps=1 the network cannot learn to remember; {fix}", net.path)
        if self.validates(net):
            path = self.settings.valid
            if not path:
                raise DarknetError("there is nothing to score the network on; name a held-out text with -valid")
            self._valid = self._symbols(path)
            if np.array_equal(self._valid, self._text):
                raise DarknetError("this is the text that is trained on; give -valid a held-out one", path)
            if len(self._valid) < 2:
                raise DarknetError("this text is too short to score", path)

    def batch(self, iteration: int, share: tuple[int, int] = (0, 1)) -> Batch:
        """Random stretches of the text, and the same shifted by one symbol. Both are (sequences, steps)."""
        net = self.options
        rng = np.random.default_rng([self.seed, iteration])
        starts = rng.integers(len(self._text) - net.time_steps, size=net.update_batch)
        own = self._rows(0, share, net.update_batch)
        places = starts[own, None] + np.arange(net.time_steps)
        return self._text[places], self._text[places + 1]

    def tensors(self, batch: Batch, device: torch.device, parts: int) -> tuple[Tensor, Tensor]:
        """One-hot encodes the symbols. Within each of the `parts` mini-batches, the rows are time-major."""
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
