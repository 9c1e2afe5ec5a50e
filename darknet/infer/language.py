"""Text as a recurrent network's symbols; sampling text from such a network, and scoring text with it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from darknet.common.errors import DarknetError
from darknet.formats.files import reading
from darknet.nn.network import Network

Symbols = NDArray[np.int32]
_CHUNK = 512  # steps per call
_FLOOR = 1e-4  # rarer symbols are never sampled


def to_symbols(data: bytes, alphabet: int, source: Path | str, tokenized: bool = False) -> Symbols:
    """Turns each byte into a symbol or, with `tokenized`, each number in the text."""
    try:
        numbers = [int(word) for word in data.split()] if tokenized else np.frombuffer(data, np.uint8)
        symbols = np.array(numbers, np.int32)
    except (ValueError, OverflowError):
        raise DarknetError("a tokenized text holds only whole numbers, with spaces between them", source) from None
    bad = np.flatnonzero((symbols < 0) | (symbols >= alphabet))
    if len(bad):
        line = None if tokenized else data.count(b"\n", 0, int(bad[0])) + 1
        raise DarknetError(f"symbol {symbols[bad[0]]} does not fit the network's inputs={alphabet}", source, line)
    return symbols


def read_symbols(path: Path, alphabet: int, tokenized: bool = False) -> Symbols:
    with reading(path, "text file") as file:
        return to_symbols(file.read(), alphabet, path, tokenized)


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
