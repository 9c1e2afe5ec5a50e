"""What the checkpoints of YOLOv5 and of its successors share."""

from typing import Any

from darknet.common.errors import DarknetError
from darknet.importers.pickled import Inert

_ACTIVATIONS = {"SiLU": "swish", "Mish": "mish", "ReLU": "relu", "ReLU6": "relu6", "Identity": "linear"}
_LEAKS = {0.1: "leaky", 0.01: "relie"}


def model_in(content: Any) -> Inert | None:
    """The pickled model in a checkpoint, or None. As upstream does, it prefers the EMA model."""
    models = [content.get("ema"), content.get("model")] if isinstance(content, dict) else [content]
    return next((model for model in models if isinstance(model, Inert) and "_modules" in model.state), None)


def training_side(content: Any, model: Inert, stride: int) -> int | None:
    """The size that a checkpoint's model was trained at, rounded up to a multiple of its stride, if the file says."""
    notes = [content.get("opt"), content.get("train_args")] if isinstance(content, dict) else []
    for own in (model.state.get("args"), *notes):
        settings = own.state if isinstance(own, Inert) else own
        size = settings.get("imgsz", settings.get("img_size")) if isinstance(settings, dict) else None
        side = max(size, default=0) if isinstance(size, list | tuple) else size
        if isinstance(side, int) and side > 0:
            return side + -side % stride
    return None


def the_one(values: set[Any], default: Any, what: str) -> Any:
    """The only value in the set, or `default` if it is empty. Several values, or a None, raise DarknetError."""
    if len(values) > 1 or None in values:
        raise DarknetError(f"the network mixes several {what}, or has one that Darknet lacks")
    return next(iter(values), default)


def activation_name(module: Inert) -> str | None:
    """Darknet's name for an activation module, or None if Darknet lacks it."""
    kind = type(module).__name__
    return _LEAKS.get(module.state.get("negative_slope", 0.01)) if kind == "LeakyReLU" else _ACTIVATIONS.get(kind)


def class_names_in(model: Inert, classes: int) -> list[str]:
    names = model.state.get("names") or []
    by_number = names if isinstance(names, dict) else dict(enumerate(names))
    return [str(by_number.get(index, index)) for index in range(classes)]
