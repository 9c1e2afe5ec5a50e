"""What a training run is asked to do, apart from what its cfg says."""

import os
import sys
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from darknet.common.errors import DarknetError, suggestion
from darknet.common.terminal import printable
from darknet.formats.net_options import NetOptions
from darknet.formats.options import keys_of
from darknet.formats.runs import model_of_run
from darknet.formats.splits import Splitter, exact_fifth, stable_fifth


class Rule(NamedTuple):
    """What a setting takes. The flags, the checks and the rules for resuming all follow from this."""

    about: str = ""  # the help of its flag
    least: int | None = None  # of a whole number
    is_path: bool = False
    role: Literal["fixed", "changeable", "incidental"] = "changeable"  # in a run; incidental ones alter no weight


def _setting(default: Any, about: str = "", **rule: Any) -> Any:
    return field(default=default, metadata={"rule": Rule(about, **rule)})


@dataclass(frozen=True)
class Settings:
    """A run's settings, which are `Trainer`'s keywords and the `train` commands' flags."""

    data: str | None = _setting(None, is_path=True)
    cfg: str | None = _setting(None, is_path=True)
    weights: str | None = _setting(None, is_path=True)
    task: str | None = _setting(
        None, "with -fit: boxes, masks, keypoints or rotated; by default the cfg decides", role="fixed"
    )
    dialect: str | None = _setting(None, role="fixed")
    keys: dict[str, str] = field(default_factory=dict)  # of [net]
    hyp: str | None = _setting(None, "YAML with cfg keys, or YOLOv5's hyperparameters", is_path=True, role="fixed")
    fit: bool = _setting(False, "fit the cfg to the data, copy the weights that fit, and fine-tune", role="fixed")
    scratch: bool = _setting(False, "with -fit and a stock name, start from random weights, not from its official ones")
    keep_classes: bool = _setting(False, "with -fit, add the data's classes to the model's own", role="fixed")
    kept_names: list[str] = field(default_factory=list)  # the model's own classes, once `keep_classes` has read them
    classes: str | list[str | int] | None = _setting(None, "train only on these, by name or number", role="fixed")
    single_cls: bool = _setting(False, "merge all classes into one", role="fixed")
    clear: bool = _setting(False, "start at step 0, whatever step the weights were saved at")
    epochs: int | None = _setting(None, "train for this many passes; burn-in and the schedule shrink to fit", least=1)
    size: int | None = _setting(None, "in place of the cfg's width and height", least=1, role="fixed")
    batch: int | str | None = _setting(None, "in place of the cfg's batch; auto fits the memory", least=1, role="fixed")
    time_steps: int | None = _setting(None, "in place of the cfg's time_steps", least=1, role="fixed")
    seed: int | None = _setting(None, "makes the initial weights and the batches repeatable", least=0, role="fixed")
    tokenized: bool = _setting(False, "the text is a list of symbols' numbers", role="fixed")
    validate: bool = _setting(False, "score the validation pictures now and then, and keep the best weights")
    valid: str | None = _setting(None, "a held-out text to score now and then; the best weights are kept", is_path=True)
    map_epochs: int | None = _setting(None, "passes between validations (default 4)", least=1)
    thresh: float = 0.25
    iou_thresh: float = 0.5
    points: int = _setting(0, least=0)
    project: str | None = _setting(
        None, "where the folder goes (default runs/train, or runs/evolve)", role="incidental"
    )
    name: str | None = _setting(
        None, "of the folder (default exp); a run adds a number if it is taken", role="incidental"
    )
    backup: str | None = _setting(
        None, "a second folder for weights, if the data names none", is_path=True, role="incidental"
    )
    exact_fifth: bool = False  # a run of settings.json 1 or 2 keeps the split that it began with
    uses_backup: bool = True  # or the weights go to the run's folder, whatever the data says
    resume: bool | str = _setting(False, "go on with the run whose folder is named, or the latest", role="incidental")
    device: str | None = _setting(None, role="incidental")
    workers: int | None = _setting(None, "loader processes; 0 loads in the main one", least=0, role="incidental")
    show_imgs: bool = _setting(False, "write the first batch, with its boxes, into augmented/")
    quiet: bool = _setting(False, role="incidental")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if (least := RULES[name].least) is None or value is None or (name, value) == ("batch", "auto"):
                continue
            if not isinstance(value, int) or value < least:
                raise DarknetError(f"{name} must be a whole number of {least} or more, not {value!r}")
        if self.keep_classes and (not self.fit or self.single_cls or self.scratch):
            raise DarknetError("-keep_classes needs -fit, and excludes -single_cls and -scratch")
        if self.keep_classes and self.keys.keys() & {"freeze", "freeze_statistics"}:
            raise DarknetError("-keep_classes freezes the whole model, so it excludes -freeze and freeze_statistics")
        if self.name is not None and (self.name in ("", ".", "..") or set(self.name) & set("/\\")):
            raise DarknetError(f"name {self.name!r} is not a plain folder name; give the folders above it as project")

    @classmethod
    def of(cls, **given: Any) -> "Settings":
        """Builds settings from keywords. A keyword that is no field is taken as a [net] key; None means not given.

        An earlier run's folder may stand for the cfg and the weights.
        """
        known = keys_of(NetOptions)
        keys = dict(given.pop("keys", {}))
        for name in [*(name for name in given if name not in RULES), *keys]:
            if name not in known:
                raise DarknetError(f"{name} is neither a setting nor a [net] key{suggestion(name, [*RULES, *known])}")
        values: dict[str, Any] = {"keys": keys}
        for name, value in given.items():
            if value is None:
                continue
            if name in RULES:
                values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
            else:
                keys[name] = as_cfg_text(value)
        if "cfg" in values and not values.get("resume") and (trained := model_of_run(values["cfg"])):
            values["cfg"] = str(trained[0])
            if not values.get("scratch"):
                values.setdefault("weights", str(trained[1]))
        if "device" in values:
            values["device"] = as_cfg_text(values["device"])
        return cls(**values)

    def given(self) -> dict[str, Any]:
        """The settings that differ from their defaults, by name."""
        return {name: value for name, value in vars(self).items() if value != getattr(_DEFAULTS, name)}

    @property
    def splitter(self) -> Splitter:
        return exact_fifth if self.exact_fifth else stable_fifth

    def paths(self) -> dict[str, Path]:
        return {name: Path(value) for name, value in vars(self).items() if value and RULES[name].is_path}

    def with_absolute_paths(self) -> "Settings":
        """A stock network's name stays as it is."""
        paths = self.paths().items()
        absolute: dict[str, Any] = {name: str(path.resolve()) for name, path in paths if name != "cfg" or path.exists()}
        return replace(self, **absolute)

    def say(self, line: str | None) -> None:
        """Prints a line about the run on stderr, unless the run is quiet."""
        if line and not self.quiet:
            print(printable(line), file=sys.stderr)


RULES: dict[str, Rule] = {one.name: one.metadata.get("rule", Rule()) for one in fields(Settings)}
_DEFAULTS = Settings()


def as_cfg_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(as_cfg_text, value))
    return str(int(value) if isinstance(value, bool) else value)
