"""What a training run is asked to do, apart from what its cfg says."""

import os
import sys
from dataclasses import dataclass, field, fields
from typing import Any

from darknet.common.errors import DarknetError, suggestion
from darknet.common.terminal import printable
from darknet.formats.net_options import NetOptions
from darknet.formats.options import keys_of

_LEAST = {"epochs": 1, "size": 1, "time_steps": 1, "map_epochs": 1, "seed": 0, "workers": 0, "points": 0, "batch": 1}


@dataclass(frozen=True)
class Settings:
    """A run's settings. Each field is a flag of the `train` commands; docs/python.md lists them."""

    data: str | None = None
    cfg: str | None = None
    weights: str | None = None
    task: str | None = None  # detector, classifier or rnn; by default the cfg decides
    dialect: str | None = None
    keys: dict[str, str] = field(default_factory=dict)  # of [net]
    hyp: str | None = None

    fit: bool = False
    scratch: bool = False  # with `fit`, a stock network does not start from its official weights
    single_cls: bool = False
    clear: bool = False
    epochs: int | None = None
    size: int | None = None
    batch: int | str | None = None  # or "auto"
    time_steps: int | None = None
    seed: int | None = None
    tokenized: bool = False

    validate: bool = False
    valid: str | None = None  # a text
    map_epochs: int | None = None
    thresh: float = 0.25
    iou_thresh: float = 0.5
    points: int = 0

    project: str | None = None
    name: str | None = None
    backup: str | None = None  # a second folder for the weights, if the data names none
    uses_backup: bool = True  # or the weights go to the run's folder, whatever the data says
    resume: bool | str = False
    device: str | None = None
    workers: int | None = None
    show_imgs: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if value is None or (name, value) == ("batch", "auto"):
                continue
            if not isinstance(value, int) or value < least:
                raise DarknetError(f"{name} must be a whole number of {least} or more, not {value!r}")
        if self.name is not None and (self.name in ("", ".", "..") or set(self.name) & set("/\\")):
            raise DarknetError(f"name {self.name!r} is not a plain folder name; give the folders above it as project")

    @classmethod
    def of(cls, **given: Any) -> "Settings":
        """Builds settings from keywords. A keyword that is no field is taken as a [net] key; None means not given."""
        own = {one.name for one in fields(cls)}
        known = keys_of(NetOptions)
        keys = dict(given.pop("keys", {}))
        for name in [*(name for name in given if name not in own), *keys]:
            if name not in known:
                raise DarknetError(f"{name} is neither a setting nor a [net] key{suggestion(name, [*own, *known])}")
        values: dict[str, Any] = {"keys": keys}
        for name, value in given.items():
            if value is None:
                continue
            if name in own:
                values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
            else:
                keys[name] = as_cfg_text(value)
        if "device" in values:
            values["device"] = as_cfg_text(values["device"])
        return cls(**values)

    def given(self) -> dict[str, Any]:
        """The settings that differ from their defaults, by name."""
        return {name: value for name, value in vars(self).items() if value != getattr(_DEFAULTS, name)}


_DEFAULTS = Settings()


def say(settings: Settings, line: str | None) -> None:
    """Prints a line about the run on stderr, unless the run is quiet."""
    if line and not settings.quiet:
        print(printable(line), file=sys.stderr)


def as_cfg_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(as_cfg_text, value))
    return str(int(value) if isinstance(value, bool) else value)
