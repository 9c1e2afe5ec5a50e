"""The suffixes of the files that hold a whole model, and so stand for both a cfg and its weights."""

import os
from pathlib import Path

ENGINE_SUFFIX, ONNX_SUFFIX = ".dkengine", ".onnx"


def model_suffix(path: object) -> str | None:
    """None for anything but the path of such a file."""
    suffix = Path(path).suffix.lower() if isinstance(path, str | os.PathLike) else None
    return suffix if suffix in (ENGINE_SUFFIX, ONNX_SUFFIX) else None


def is_checkpoint(path: object) -> bool:
    """Whether it is the path of another framework's .pt file, which is imported as it is opened."""
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".pt"
