"""The learning-rate policies."""

import math

import torch

from darknet.formats.net_options import NetOptions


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


def learning_rate(net: NetOptions, n: int) -> float:
    """The rate of update n, counted from 1."""
    rate = net.learning_rate
    if n < net.burn_in:
        return rate * (n / net.burn_in) ** net.power
    match net.policy:
        case "step":
            return rate * _power(net.gamma if net.scale is None else net.scale, n // net.step)
        case "steps":
            return rate * _steps(net, n)
        case "exp":
            return rate * _power(net.gamma, n)
        case "poly":
            return rate * max(1 - n / max(net.max_batches, 1), 0) ** net.power
        case "sigmoid":
            return rate * _falling_logistic(net.gamma * (n - net.step))
        case "sig":  # Caffe's, whose gamma has the other sign
            return rate * _falling_logistic(-net.gamma * (n - net.step))
        case "random":
            return rate * float(torch.rand(())) ** net.power
        case "sgdr":
            return _sgdr(net, n)
    return rate
