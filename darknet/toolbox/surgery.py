"""Changes to a network's weights."""

from collections.abc import Sequence
from typing import Any

import torch

from darknet.common.errors import DarknetError, PathLike
from darknet.nn.layers.affine import Affine
from darknet.nn.layers.convolutional import Convolutional
from darknet.nn.layers.deconvolutional import Deconvolutional
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg


@torch.no_grad()
def load_average(net: Network, files: Sequence[PathLike]) -> None:
    """Sets the network's weights to the mean of those in the files."""
    arrays = [array for layer in net.layers for array in layer.stored()]
    sums = [torch.zeros_like(array, dtype=torch.float64) for array in arrays]
    for file in files:
        net.load_weights(file)
        for total, array in zip(sums, arrays, strict=True):
            total += array
    for total, array in zip(sums, arrays, strict=True):
        array.copy_(total / len(files))


@torch.no_grad()
def swap_red_and_blue(net: Network) -> None:
    """Reverses the first convolution's input channels in place, which turns RGB weights into BGR ones or back."""
    first = next((layer for layer in net.layers if isinstance(layer, Convolutional)), None)
    if first is None or first.weights.shape[1] != 3:
        fault = "the first convolution does not read 3 colour channels, so there is nothing to swap"
        raise DarknetError(fault, net.path)
    first.weights.copy_(first.weights.flip(1))


@torch.no_grad()
def fuse(net: Network) -> Network:
    """An equal network whose kernels and biases hold the batch norm.

        fused = darknet.fuse(net)
        fused.sections().write("fused.cfg")
        fused.save_weights("fused.weights")

    `net` is left as it is.
    """
    sections = net.sections()
    for section in sections:
        for key in ("batch_normalize", "cbn", "dontloadscales"):
            section.options.pop(key, None)
    folded = parse_network_cfg(sections, net.dialect).to(net.weights_device)
    folded.load_state_dict(net.state_dict(), strict=False)
    folded.seen, folded.names = net.seen, net.names
    for name, old in net.named_modules():
        new: Any = folded.get_submodule(name)
        affine = getattr(old, "affine", None)
        if isinstance(affine, Affine) and affine.normalize and not new.affine.normalize:
            scale, bias = affine.folded()
            filter_axis = 1 if isinstance(old, Deconvolutional) else 0
            scaled = old.get_parameter("weights").movedim(filter_axis, -1) * scale
            new.weights.copy_(scaled.movedim(-1, filter_axis))
            new.affine.biases.copy_(bias)
    return folded.train(net.training)
