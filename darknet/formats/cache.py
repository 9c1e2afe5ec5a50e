"""Where downloads and compiled TensorRT engines are kept."""

import os
from pathlib import Path

_NAME = "darknet-torch"


def cache_folder() -> Path:
    """The system's usual place, unless there is a cache in Linux's, which release 0.1 used on every system."""
    if chosen := os.environ.get("DARKNET_CACHE"):
        return Path(chosen)
    from platformdirs import user_cache_path

    earlier = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / _NAME
    return earlier if earlier.is_dir() else user_cache_path(_NAME, appauthor=False)
