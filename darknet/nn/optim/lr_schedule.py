"""The learning-rate policies, and the other settings that change from update to update."""

import math

import torch

from darknet.formats.net_options import NetOptions
from darknet.nn.optim.optimizer import UpdateArgs


def _falling_logistic(z: float) -> float:
    return 1 / (1 + math.exp(min(z, 700)))


def _power(base: float, exponent: int) -> float:
    try:
        return base**exponent
    except OverflowError:
        return math.inf


def _steps(net: NetOptions, n: int) -> float:
    factor = 1.0
    for step, scale in zip(net.steps, net.scales, strict=False):
        if step > n:
            break
        factor *= scale
    return factor


def _sgdr(net: NetOptions, n: int) -> float:
    start, length = 0, net.sgdr_cycle or max(net.max_batches, 1)
    if net.sgdr_mult == 1:
        start = max(n - 1, 0) // length * length
    while start + length < n:
        start, length = start + length, length * net.sgdr_mult
    wave = (1 + math.cos(math.pi * (n - start) / length)) / 2
    return net.learning_rate_min + (net.learning_rate - net.learning_rate_min) * wave


def _warmup_factor(net: NetOptions, n: int) -> float:
    return (n / net.burn_in) ** net.power if n < net.burn_in else 1.0


def learning_rate(net: NetOptions, n: int) -> float:
    """The rate of update n, counted from 1."""
    rate, done = net.learning_rate, min(n / max(net.max_batches, 1), 1)
    if net.policy in ("linear", "onecycle"):  # these fall during the burn-in too, so that it ends without a jump
        fallen = done if net.policy == "linear" else (1 - math.cos(math.pi * done)) / 2
        return rate * (1 + (net.lrf - 1) * fallen) * _warmup_factor(net, n)
    if n < net.burn_in:
        return rate * _warmup_factor(net, n)
    match net.policy:
        case "step":
            return rate * _power(net.gamma if net.scale is None else net.scale, n // net.step)
        case "steps":
            return rate * _steps(net, n)
        case "exp":
            return rate * _power(net.gamma, n)
        case "poly":
            return rate * (1 - done) ** net.power
        case "sigmoid":
            return rate * _falling_logistic(net.gamma * (n - net.step))
        case "sig":  # Caffe's, whose gamma has the other sign
            return rate * _falling_logistic(-net.gamma * (n - net.step))
        case "random":
            return rate * float(torch.rand(())) ** net.power
        case "sgdr":
            return _sgdr(net, n)
    return rate


def uses_adam(net: NetOptions) -> bool:
    return net.optimizer in ("adam", "adamw") if net.optimizer else net.adam


def update_args(net: NetOptions, n: int, rows: int) -> UpdateArgs:
    """The settings of update n, whose gradients are summed over `rows`."""
    rate = learning_rate(net, n)
    cold = 1 - n / net.burn_in if n < net.burn_in else 0  # the share of the burn-in that is left
    momentum = net.momentum
    if net.warmup_momentum is not None:
        momentum += cold * (net.warmup_momentum - net.momentum)
    return UpdateArgs(
        learning_rate=rate,
        batch=1 if net.sum_gradients else rows,
        momentum=momentum,
        decay=net.decay * (net.update_batch / net.nominal_batch if net.nominal_batch else 1),
        adam=uses_adam(net),
        b1=net.b1,
        b2=net.b2,
        eps=net.eps,
        nesterov=net.optimizer == "nesterov",
        decoupled=net.optimizer == "adamw",
        decays_all=not net.optimizer,
        bias_rate=rate + cold * net.warmup_bias_lr if cold and net.warmup_bias_lr else None,
        keeps_zeros=net.keep_zeros,
    )
