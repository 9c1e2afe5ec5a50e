"""A `-hyp` file: keys of [net] and of the detection layers, under their own names or YOLOv5's."""

from darknet.common.errors import DarknetError, PathLike, suggestion, warn
from darknet.formats.net_options import NetOptions
from darknet.formats.options import keys_of
from darknet.formats.yaml_file import read_yaml
from darknet.train.overrides import CfgEditor, check_key

_RENAMED = {"lr0": "learning_rate", "weight_decay": "decay", "lr": "learning_rate"}
_AFFINE_NAMES = {"scale": "zoom", "mosaic": "mosaic_share", "mixup": "mixup_share"}
_AFFINE_SIGNS = {"hsv_h", "hsv_s", "hsv_v", "degrees", "translate", "zoom", "shear", "perspective", "flipud", "fliplr"}
_MAX_KEYS = 300
_V5_LOSS_KEYS = {"box", "obj", "cls", "cls_pw", "obj_pw", "anchor_t", "fl_gamma"}
_SWITCHES = {"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}


class Hyperparameters:
    def __init__(self, path: PathLike) -> None:
        self._path = path
        self._entries: dict[str, tuple[str, int]] = {}  # each key's text and line
        self._for_heads: dict[str, tuple[str, int]] = {}
        entries = read_yaml(path, "hyp file")
        if len(entries) > _MAX_KEYS:
            raise DarknetError(f"it has {len(entries):,} keys, far more than there are; is it the right file?", path)
        for key, entry in entries.items():
            value, line = entry.value, entry.line
            if not value or isinstance(value, dict):
                raise DarknetError(f"{key} needs a number, a word or a list of numbers", path, line)
            text = value if isinstance(value, str) else ",".join(value)
            self._entries[_RENAMED.get(key, key)] = _SWITCHES.get(text.lower(), text), line

    def as_given(self) -> dict[str, object]:
        return {key: text for key, (text, _) in self._entries.items()}

    def _number(self, key: str) -> float:
        text, line = self._entries[key]
        try:
            if 0 <= (number := float(text)) < 1e9:
                return number
        except ValueError:
            pass
        raise DarknetError(f"{key}: {text} is not a number of 0 or more", self._path, line)

    def _text(self, key: str, default: str) -> str:
        return self._entries[key][0] if key in self._entries else default

    def _implied_keys(self, cfg: CfgEditor) -> dict[str, str]:
        """The [net] keys that a hyp file written for YOLOv5 takes for granted, such as its augmentation."""
        given, net = self._entries, cfg.options
        keys = {}
        wants_affine = cfg.heads and _AFFINE_SIGNS & set(given)
        augment = self._text("augment", "yolov5" if wants_affine else net.augment)
        if augment != net.augment:
            keys["augment"] = augment
        if {"learning_rate", "momentum"} <= set(given) and net.optimizer == "adamw":  # its rates are SGD's
            keys["optimizer"] = "nesterov"
            if any(head.cost_adds_up for head in cfg.net.head_layers):
                keys |= {"sum_gradients": "1", "nominal_batch": "64", "clip_norm": "10"}
        if "lrf" in given and net.policy not in ("linear", "onecycle"):
            keys["policy"] = "linear"
        if "warmup_epochs" in given:
            keys["power"] = "1"
        return keys

    def choose_net_keys(self, cfg: CfgEditor) -> None:
        """Sets the keys of [net], but for those that flags have chosen already."""
        net, known = cfg.options, keys_of(NetOptions)
        keys = self._implied_keys(cfg)
        renamed = dict(_AFFINE_NAMES) if keys.get("augment", net.augment) == "yolov5" else {}
        if self._text("policy", net.policy) == "step":  # which has a `scale` of its own
            renamed.pop("scale", None)
        for name, (text, line) in self._entries.items():
            key = renamed.get(name, name)
            if key in known:
                check_key(NetOptions, key, text, cfg.net.dialect_rules, str(self._path), line)
                keys[key] = text
            elif key != "warmup_epochs":
                self._for_heads[key] = text, line
        cfg.choose({key: text for key, text in keys.items() if key not in cfg.chosen})

    def choose_scaled_keys(self, cfg: CfgEditor, epoch_size: int) -> None:
        """Sets the warm-up and the heads' keys, which depend on the final batch and size."""
        if "warmup_epochs" in self._entries and "burn_in" not in cfg.chosen:
            cfg.choose({"burn_in": cfg.steps_of(self._number("warmup_epochs"), epoch_size)})
        for key, (text, line) in self._for_heads.items():
            self._set_in_heads(cfg, key, text, line)

    def _set_in_heads(self, cfg: CfgEditor, key: str, text: str, line: int) -> None:
        heads, net = cfg.net.head_layers, cfg.options
        options: type = heads[-1].Options if heads else NetOptions
        if key == "iou_t":  # which YOLOv5 does not read either
            return
        if key == "copy_paste" or (key == "anchors" and "," not in text):
            if self._number(key):
                warn(f"{key} has no effect here", self._path, line)
        elif trained := [head for head in heads if f"{key}_gain" in head.gains]:
            scale = trained[-1].gain_scale(f"{key}_gain", (net.width, net.height), len(heads))
            cfg.set_in_heads(f"{key}_gain", f"{self._number(key) * scale:.6g}")
        elif key in _V5_LOSS_KEYS and not any("obj_gain" in head.gains for head in heads):
            warn(f"{', '.join(sorted(_V5_LOSS_KEYS & set(self._entries)))}: no effect without loss=yolov5", self._path)
        elif key in keys_of(options) and key not in ("classes", "num", "mask"):
            check_key(options, key, text, cfg.net.dialect_rules, str(self._path), line)
            cfg.set_in_heads(key, text)
            cfg.chosen.add(key)
        else:
            hint = suggestion(key, [*keys_of(NetOptions), *keys_of(options), *_RENAMED])
            raise DarknetError(f"{key} is not a hyperparameter of this network{hint}", self._path, line)
