"""Edits a cfg as a run's settings ask."""

import itertools
import math
from collections.abc import Mapping
from typing import cast

from darknet.common.dialect import Dialect
from darknet.formats.cfg import Section, SectionList
from darknet.formats.net_options import NetOptions
from darknet.formats.options import Reader, keys_of
from darknet.nn.network import Network
from darknet.train.settings import as_cfg_text


def check_key(options: type, key: str, value: str, dialect: Dialect, source: str, line: int = 0) -> None:
    """Validates one key's value. An error points at `source` and `line`, where it was given, and not at the cfg."""
    reader = Reader(dialect)
    reader.read(options, Section("net" if options is NetOptions else "yolo", {key: value}, line, source))


def fewest_subdivisions(batch: int, limit: int) -> int:
    """The smallest number of equal mini-batches, of at most `limit` rows, that a batch can be cut into."""
    return next(batch // size for size in range(min(limit, batch), 0, -1) if not batch % size)


class CfgEditor:
    """Edits `sections` in place. `net` is the network that was built from them before any edit."""

    def __init__(self, sections: SectionList, net: Network) -> None:
        self.sections, self.net = sections, net
        self.front, *layers = sections
        self.heads = [layers[head.index] for head in net.head_layers]
        self.original_keys = dict(self.front.options)
        self.chosen: set[str] = set()  # the keys that the user gave, which `set` leaves as they are

    @property
    def options(self) -> NetOptions:
        return Reader(self.net.dialect_rules).read(NetOptions, self.front)

    @property
    def changes(self) -> str:
        """The [net] keys that were edited, as `key=value, ...`."""
        options = self.front.options
        return ", ".join(f"{key}={value}" for key, value in options.items() if self.original_keys.get(key) != value)

    def set(self, keys: Mapping[str, object]) -> None:
        keys = {key: value for key, value in keys.items() if key not in self.chosen}
        self.front.options.update({key: as_cfg_text(value) for key, value in keys.items()})
        if keys.get("policy", "steps") != "steps":
            self.remove("steps", "scales")

    def remove(self, *keys: str) -> None:
        """From [net] and the heads."""
        for section, key in itertools.product([self.front, *self.heads], {*keys} - self.chosen):
            section.options.pop(key, None)

    def choose(self, keys: Mapping[str, object]) -> None:
        """Sets keys for the user, whatever was chosen before."""
        self.chosen -= keys.keys()
        self.set(keys)
        self.chosen |= keys.keys()

    def override(self, keys: Mapping[str, str]) -> None:
        """Validates and sets [net] keys that a user gave."""
        for key, value in keys.items():
            check_key(NetOptions, key, value, self.net.dialect_rules, f"the setting {key}")
        # A dialect that always letterboxes lacks the key, which would make its cfg look like the other's.
        is_implied = self.net.dialect_rules.letterboxes and keys.get("letter_box") == "1"
        self.choose({key: value for key, value in keys.items() if not (is_implied and key == "letter_box")})

    def set_in_heads(self, key: str, value: str) -> None:
        for head, section in zip(self.net.head_layers, self.heads, strict=True):
            if key in keys_of(cast("type", head.Options)):
                section.options[key] = value

    def set_size(self, side: int) -> None:
        """Makes the input square, and rescales the crop sizes and the heads' gains to match."""
        net = self.options
        crops = {"min_crop": net.min_crop, "max_crop": net.max_crop}
        self.choose({"width": side, "height": side})
        self.set({key: crop * side // max(net.width, 1) for key, crop in crops.items() if crop})
        for head, section in zip(self.net.head_layers, self.heads, strict=True):
            for key, gain in head.gains.items():
                factor = head.gain_scale(key, (side, side)) / head.gain_scale(key, (net.width, net.height))
                if factor != 1:
                    section.options[key] = f"{float(section.options.get(key, gain)) * factor:.6g}"

    def set_batch(self, batch: int) -> None:
        """Sets batch and subdivisions. If the cfg subdivides, its mini-batch was chosen to fit, and never grows."""
        net = self.options
        most_rows = net.mini_batch if net.subdivisions > 1 else batch
        self.choose({"batch": batch, "subdivisions": fewest_subdivisions(batch, most_rows)})

    def steps_of(self, epochs: float, epoch_size: int) -> int:
        return math.ceil(epochs * epoch_size / self.options.update_batch)

    def set_length(self, steps: int) -> None:
        """Sets max_batches, and stretches the learning-rate schedule to match. Burn-in takes at most a tenth."""
        net = self.options
        share = steps / (self.net.options.max_batches or steps)
        keys: dict[str, object] = {"max_batches": steps, "burn_in": min(net.burn_in, steps // 10)}
        if net.policy == "steps":
            keys["steps"] = [round(step * share) for step in net.steps]
        if net.policy == "sgdr" and net.sgdr_cycle:
            keys["sgdr_cycle"] = max(round(net.sgdr_cycle * share), 1)
        if net.policy == "exp":
            keys["gamma"] = abs(net.gamma) ** (1 / share)
        if net.policy in ("sig", "sigmoid"):
            keys["gamma"] = net.gamma / share
        if net.policy in ("step", "sig", "sigmoid"):
            keys["step"] = max(round(net.step * share), 1)
        absent = {"gamma", "step"} - self.front.options.keys()  # they stay so, and are warned of
        self.set({key: value for key, value in keys.items() if key not in absent})
