"""Where the package's own files are: the stock cfgs, names and catalogue that ship with it, and its cache."""

import os
from pathlib import Path

from darknet.common.errors import DarknetError, suggestion

_PACKAGE = Path(__file__).resolve().parents[1]


def shipped(folder: str) -> Path:
    """`cfg` or `weights`: inside the package once installed, beside it in a checkout."""
    installed = _PACKAGE / f"_{folder}"
    return installed if installed.is_dir() else _PACKAGE.parent / folder


def stock_cfgs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("cfg").glob("*.cfg"))}


def stock_name(path: Path) -> str | None:
    """The stock network that `yolov4`, `yolov4.cfg` or `cfg/yolov4.cfg` stands for, unless such a file exists."""
    name = path.name.lower().removesuffix(".cfg")
    return name if path.parent in (Path(), Path("cfg")) and name in stock_cfgs() and not path.is_file() else None


def find_cfg(path: Path) -> Path:
    if name := stock_name(path):
        return stock_cfgs()[name]
    if not path.exists() and path.parent == Path() and path.suffix != ".cfg":
        hint = suggestion(path.name, stock_cfgs()) or f"; those are {', '.join(stock_cfgs())}"
        raise DarknetError(f"cfg file not found, and no stock network has this name{hint}", path)
    return path


def cache_folder() -> Path:
    if chosen := os.environ.get("DARKNET_CACHE"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("darknet-torch", appauthor=False)
