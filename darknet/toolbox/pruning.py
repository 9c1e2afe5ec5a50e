"""Pruning: by magnitude, which zeroes weights, or by channel, which makes a smaller network."""

from collections import defaultdict

import torch
from torch import Tensor

from darknet.common.errors import DarknetError
from darknet.formats.cfg import Section, SectionList
from darknet.nn.layers.base import Layer
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.toolbox.channels import FIXED, ChannelMap, is_depthwise
from darknet.toolbox.summary import kernels_of


def _rebuilt(net: Network, sections: SectionList, state: dict[str, Tensor]) -> Network:
    next(iter(sections)).options["freeze"] = "0"  # every layer has something to recover from
    result = parse_network_cfg(sections, net.dialect).to(net.weights_device)
    result.load_state_dict(state)
    result.names = net.names
    return result.train(net.training)


def _by_magnitude(net: Network, amount: float) -> Network:
    sections = net.sections()
    next(iter(sections)).options["keep_zeros"] = "1"
    result = _rebuilt(net, sections, net.state_dict())
    kernels = {id(kernel): kernel for layer in result.layers if layer.opt.learning_rate for kernel in kernels_of(layer)}
    for kernel in kernels.values():
        smallest_first = kernel.abs().flatten().argsort(stable=True)
        kernel.view(-1)[smallest_first[: round(amount * kernel.numel())]] = 0
    return result


def _relative(values: Tensor) -> list[float]:
    return (values / values.mean().clamp_min(1e-30)).tolist()


def _strength(layer: Layer) -> list[float]:
    """How much each filter's output varies."""
    own = layer.state_dict()
    return _relative(own["affine.scales"].abs() if "affine.scales" in own else own["weights"].flatten(1).norm(dim=1))


def _reliance(layer: Layer, channels: int) -> list[float]:
    """How strongly the layer's filters weigh each input channel, relative to the mean."""
    groups = getattr(layer.opt, "groups", 1)
    kernel = layer.state_dict()["weights"].flatten(1)
    directions = kernel / kernel.norm(dim=1, keepdim=True).clamp_min(1e-30)
    weighted = directions * torch.tensor(_strength(layer)).to(kernel)[:, None]
    by_group = weighted.reshape(groups, len(kernel) // groups, channels // groups, -1)
    return _relative(by_group.square().sum((1, 3)).sqrt().flatten())


def _kept_count(count: int, amount: float) -> int:
    """How many of `count` channels stay. Wide layers keep a multiple of 4 or 8, which fills the kernels' vectors."""
    if not amount:
        return count
    if count >= 32:
        unit = 8
    elif count >= 16:
        unit = 4
    else:
        unit = 1
    units = max(round(count * (1 - amount) / unit), 1)
    return min(units * unit, count)


def weakest_channels(net: Network, channels: ChannelMap, amount: float) -> set[int]:
    """The sets of channels to remove. Sets that the same layers make are ranked together, and the weakest go."""
    strengths: defaultdict[int, float] = defaultdict(float)
    reliances: defaultdict[int, float] = defaultdict(float)
    makers: defaultdict[int, set[int]] = defaultdict(set)
    for layer in channels.makers:
        for one, strength in zip(channels.sets(layer.index), _strength(layer), strict=True):
            strengths[one] += strength
            makers[one].add(layer.index)
        inputs = channels.sets(layer.sources[0])
        for one, reliance in zip(inputs, _reliance(layer, len(inputs)), strict=True):
            reliances[one] += reliance
    for layer in net.layers:
        if is_depthwise(layer) and layer.opt.batch_normalize:  # its batch norm undoes the scale that came before
            strengths.update(zip(channels.sets(layer.index), _strength(layer), strict=True))

    families = defaultdict(list)
    for one in sorted(set(makers) - {FIXED}, key=lambda one: -strengths[one] * reliances[one]):
        families[frozenset(makers[one])].append(one)
    return {one for family in families.values() for one in family[_kept_count(len(family), amount) :]}


def _keep_outputs(layer: Layer, section: Section, kept: Tensor) -> dict[str, Tensor]:
    """The layer's state for those channels. Its section is edited to match."""
    state = layer.state_dict()
    if kept.all():
        return state
    if layer.kind == "shortcut":  # its weights have a row for each input, and one column or one for each channel
        return {name: tensor[:, kept] if tensor.shape[1] > 1 else tensor for name, tensor in state.items()}
    count = str(int(kept.sum()))
    if layer.kind == "connected":
        section.options["output"] = count
    elif layer.kind == "convolutional":
        section.options["filters"] = count
        if is_depthwise(layer):
            section.options["groups"] = count
    return {name: tensor[kept] for name, tensor in state.items()}


def _keep_inputs(kernel: Tensor, groups: int, kept: Tensor) -> Tensor:
    in_group = kept[: len(kept) // groups]  # the groups are tied, so all keep the same places
    narrowed = kernel.reshape(len(kernel), len(in_group), -1)[:, in_group]
    return narrowed.reshape(len(kernel), -1, *kernel.shape[2:])


def _by_channel(net: Network, amount: float) -> Network:
    channels = ChannelMap(net)
    doomed = weakest_channels(net, channels, amount)
    if amount and not doomed:
        cause = "the layers are too narrow for this amount, or all their sizes are fixed"
        raise DarknetError(f"no channel can go: {cause}", net.path)

    def kept_of(index: int) -> Tensor:
        return torch.tensor([one not in doomed for one in channels.sets(index)])

    sections = net.sections()
    state: dict[str, Tensor] = {}
    for layer, section in zip(net.layers, list(sections)[1:], strict=True):
        own = _keep_outputs(layer, section, kept_of(layer.index))
        inputs = kept_of(layer.sources[0])
        if layer in channels.makers and not inputs.all():
            own["weights"] = _keep_inputs(own["weights"], getattr(layer.opt, "groups", 1), inputs)
        state |= {f"layers.{layer.index}.{name}": tensor for name, tensor in own.items()}
    return _rebuilt(net, sections, state)


@torch.no_grad()
def prune(net: Network, amount: float = 0.3, by: str = "magnitude") -> Network:
    """A pruned copy, at step 0. `amount` is the share that goes from each layer.

        slim = darknet.prune(net, 0.3, by="channel")

    By "magnitude" the smallest kernel weights become 0, and training keeps them so. By "channel" the weakest channels
    are removed, together with those that shortcuts, routes and groups tie to them.
    """
    if not 0 <= amount < 1:
        raise DarknetError(f"the amount to prune is a share from 0 to below 1, not {amount}")
    if by not in ("magnitude", "channel"):
        raise DarknetError(f"pruning is by magnitude or by channel, not by {by}")
    return _by_magnitude(net, amount) if by == "magnitude" else _by_channel(net, amount)
