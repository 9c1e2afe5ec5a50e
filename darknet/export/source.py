"""The network and the names that an export is made from."""

import copy

from darknet.infer.model import Names, class_names
from darknet.nn.lowering import class_count
from darknet.nn.network import Network


def inference_copy(net: Network) -> Network:
    """In float32 on the CPU, in eval mode, and one step at a time."""
    net = copy.deepcopy(net).cpu().float().eval()
    net.time_steps = 1
    return net


def names_to_store(net: Network, names: Names) -> list[str]:
    """A network that is no detector need not be a classifier either, so it gets no names by default."""
    if not (net.head_layers or names or net.names):
        return []
    return [name.encode(errors="replace").decode() for name in class_names(names, class_count(net), net)]
