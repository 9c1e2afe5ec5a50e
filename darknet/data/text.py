"""Text as a recurrent network's symbols."""

from pathlib import Path

import numpy as np

from darknet.common.errors import DarknetError
from darknet.formats.files import reading
from darknet.infer.language import Symbols as Symbols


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
