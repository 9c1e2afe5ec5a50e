"""The activations in ONNX."""

from collections.abc import Callable

from darknet.backends.onnx.writer import Value


def _ramps(x: Value, low: float, high: float, outer: float, gain: float = 1, lift: float = 0) -> Value:
    inner = x.clip(low, high)
    return inner * gain + lift + outer * (x - inner)


def _stair(x: Value) -> Value:
    whole, halves = x.op("Floor"), (x / 2).op("Floor")
    return halves + (x - whole) * (whole - 2 * halves)


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "relu": lambda x: x.op("Relu"),
    "leaky": lambda x: x.op("LeakyRelu", alpha=0.1),
    "relie": lambda x: x.op("LeakyRelu", alpha=0.01),
    "ramp": lambda x: x.op("Relu") + 0.1 * x,
    "elu": lambda x: x.op("Elu"),
    "selu": lambda x: x.op("Selu", alpha=1.6732, gamma=1.0507),
    "logistic": lambda x: x.sigmoid(),
    "loggy": lambda x: (x / 2).op("Tanh"),
    "tanh": lambda x: x.op("Tanh"),
    "hardtan": lambda x: x.clip(-1, 1),
    "lhtan": lambda x: _ramps(x, 0, 1, 0.001),
    "plse": lambda x: _ramps(x, -4, 4, 0.01, 1 / 8, 0.5),
    "stair": _stair,
    "relu6": lambda x: x.clip(0, 6),
    "swish": lambda x: x * x.sigmoid(),
    "mish": lambda x: x * x.op("Softplus").op("Tanh"),
    "hard_mish": lambda x: x * (x / 2 + 1).clip(0, 1),
    "gelu": lambda x: x * (x * (1.5957691 + 0.0713548 * x * x)).sigmoid(),
}


def activate(name: str, x: Value) -> Value:
    return _FUNCTIONS[name](x)
