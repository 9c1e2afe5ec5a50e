"""Sampling text from a recurrent network, and scoring text with it."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from darknet.common.errors import DarknetError
from darknet.nn.network import Network

Symbols = NDArray[np.int32]
_CHUNK = 512  # steps per call
_FLOOR = 1e-4  # rarer symbols are never sampled


def alphabet_of(net: Network) -> int:
    """The number of symbols that a text network reads and predicts."""
    inputs, outputs = net.input_shape.size, net.output_layer.outputs
    if inputs != outputs:
        problem = f"a text network has as many outputs as inputs, but this has {outputs} and {inputs}"
        raise DarknetError(problem, net.path)
    return inputs


@torch.no_grad()
def _feed(net: Network, symbols: Symbols) -> Tensor:
    """(steps, alphabet): after each symbol, the next one's probabilities."""
    net.time_steps = len(symbols)
    x = F.one_hot(torch.from_numpy(symbols).long(), alphabet_of(net)).float()
    return net(x.to(net.weights_device)).flatten(1).cpu()


def generate(net: Network, prompt: Symbols, length: int, temperature: float, seed: int | None) -> Iterator[int]:
    """Samples `length` symbols that continue the prompt. A lower temperature favours the likelier ones."""
    rng = np.random.default_rng(seed)
    net.eval().reset_state()
    symbols = prompt if len(prompt) else np.zeros(1, np.int32)
    for _ in range(length):
        logits = _feed(net, symbols)[-1].double().clamp_min(1e-30).log()
        odds = (logits / max(temperature, 1e-6)).softmax(0).numpy()
        odds[odds < min(_FLOOR, odds.max())] = 0
        symbols = np.array([rng.choice(len(odds), p=odds / odds.sum())], np.int32)
        yield int(symbols[0])


def nats_per_symbol(net: Network, prompt: Symbols, text: Symbols) -> float:
    """The mean of -ln p over the text, read as one sequence after the prompt."""
    net.eval().reset_state()
    whole = np.concatenate([prompt, text])
    losses = []
    for start in range(0, len(whole) - 1, _CHUNK):
        part = whole[start : start + _CHUNK + 1]
        chances = _feed(net, part[:-1]).gather(1, torch.from_numpy(part[1:]).long()[:, None])
        losses.append(-chances.double().clamp_min(1e-30).log())
    return float(torch.cat(losses)[-len(text) :].mean())
