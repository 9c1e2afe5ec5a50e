"""Pruning: by magnitude, which zeroes weights, or by channel, which makes a smaller network."""

from collections import defaultdict

import torch
from torch import Tensor

from darknet.errors import DarknetError
from darknet.formats.cfg import SectionList
from darknet.layers.base import Layer
from darknet.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.tools.channels import ChannelMap, is_depthwise
from darknet.tools.summary import kernels_of


def _rebuilt(net: Network, sections: SectionList, state: dict[str, Tensor]) -> Network:
    next(iter(sections)).options["freeze"] = "0"  # every layer has something to recover from
    result = parse_network_cfg(sections, net.dialect).to(net._device)
    result.load_state_dict(state)
    result.names = net.names
    return result.train(net.training)


def _by_magnitude(net: Network, amount: float) -> Network:
    sections = net.sections()
    next(iter(sections)).options["keep_zeros"] = "1"
    result = _rebuilt(net, sections, net.state_dict())
    for kernel in {id(k): k for layer in result.layers if layer.opt.learning_rate for k in kernels_of(layer)}.values():
        kernel.view(-1)[kernel.abs().flatten().argsort(stable=True)[: round(amount * kernel.numel())]] = 0
    return result


def _relative(values: Tensor) -> list[float]:
    return (values / values.mean().clamp_min(1e-30)).tolist()


def _strength(layer: Layer) -> list[float]:
    """How much each filter's output varies."""
    own = layer.state_dict()
    return _relative(own["affine.scales"].abs() if "affine.scales" in own else own["weights"].flatten(1).norm(dim=1))


def _reliance(layer: Layer, channels: int) -> list[float]:
    """How much the layer makes of each of its input channels."""
    own, groups = layer.state_dict(), getattr(layer.opt, "groups", 1)
    kernel = own["weights"].flatten(1)
    kernel = (
        kernel / kernel.norm(dim=1, keepdim=True).clamp_min(1e-30) * torch.tensor(_strength(layer)).to(kernel)[:, None]
    )
    return _relative(
        kernel.reshape(groups, len(kernel) // groups, channels // groups, -1).square().sum((1, 3)).sqrt().flatten()
    )


def _kept_count(count: int, amount: float) -> int:
    """In whole vectors where the layer is wide enough, or the kernels would gain nothing."""
    unit = 8 if count >= 32 else 4 if count >= 16 else 1
    return min(max(round(count * (1 - amount) / unit), 1) * unit, count) if amount else count


def _doomed(net: Network, channels: ChannelMap, amount: float) -> set[int]:
    """The weakest sets among those that the same layers make."""
    made, used, makers = defaultdict[int, float](float), defaultdict[int, float](float), defaultdict[int, set[int]](set)
    filtered: dict[int, float] = {}
    for layer in net.layers:
        if is_depthwise(layer) and layer.opt.batch_normalize:  # its batch norm undoes the scale that came before
            filtered |= zip(channels.sets(layer.index), _strength(layer), strict=True)
    for layer in channels.makers:
        for one, strength in zip(channels.sets(layer.index), _strength(layer), strict=True):
            made[one] += strength
            makers[one].add(layer.index)
        inputs = channels.sets(layer.sources[0])
        for one, reliance in zip(inputs, _reliance(layer, len(inputs)), strict=True):
            used[one] += reliance
    families = defaultdict(list)
    for one in sorted(set(makers) - {0}, key=lambda one: -filtered.get(one, made[one]) * used[one]):
        families[frozenset(makers[one])].append(one)
    return {one for family in families.values() for one in family[_kept_count(len(family), amount) :]}


def _by_channel(net: Network, amount: float) -> Network:
    channels, sections, state = ChannelMap(net), net.sections(), dict[str, Tensor]()
    doomed = _doomed(net, channels, amount)
    if amount and not doomed:
        raise DarknetError(
            "no channel can go: the layers are too narrow for this amount, or all their sizes are fixed", net.path
        )
    for layer, section in zip(net.layers, list(sections)[1:], strict=True):
        outputs, inputs = (
            torch.tensor([one not in doomed for one in channels.sets(i)]) for i in (layer.index, layer.sources[0])
        )
        own = layer.state_dict()
        if not outputs.all():
            own = {
                name: t[:, outputs]
                if layer.kind == "shortcut" and t.shape[1] > 1
                else t
                if layer.kind == "shortcut"
                else t[outputs]
                for name, t in own.items()
            }
            if layer.kind in ("convolutional", "connected"):
                keys = ["output"] if layer.kind == "connected" else ["filters", *["groups"] * is_depthwise(layer)]
                section.options.update(dict.fromkeys(keys, str(int(outputs.sum()))))
        if layer in channels.makers and not inputs.all():
            kernel, first_group = own["weights"], inputs[: len(inputs) // getattr(layer.opt, "groups", 1)]
            kept = kernel.reshape(len(kernel), len(first_group), -1)[:, first_group]
            own["weights"] = kept.reshape(len(kernel), -1, *kernel.shape[2:])
        state |= {f"layers.{layer.index}.{name}": tensor for name, tensor in own.items()}
    return _rebuilt(net, sections, state)


@torch.no_grad()
def prune(net: Network, amount: float = 0.3, by: str = "magnitude") -> Network:
    """A pruned copy, at step 0. `amount` is the share that goes from each layer.

    By "magnitude" the smallest kernel weights become 0, and training keeps them so. By "channel" the weakest channels
    are removed, together with those that shortcuts, routes and groups tie to them.
    """
    if not 0 <= amount < 1:
        raise DarknetError(f"the amount to prune is a share from 0 to below 1, not {amount}")
    if by not in ("magnitude", "channel"):
        raise DarknetError(f"pruning is by magnitude or by channel, not by {by}")
    return (_by_magnitude if by == "magnitude" else _by_channel)(net, amount)
