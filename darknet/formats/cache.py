"""Where downloads and compiled TensorRT engines are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("DARKNET_CACHE"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("darknet-torch", appauthor=False)
