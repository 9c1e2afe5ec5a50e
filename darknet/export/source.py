"""The network and the names that an export is made from."""

import copy

from darknet.infer.model import Names, class_names, names_beside
from darknet.nn.lowering import class_count
from darknet.nn.network import Network


def inference_copy(net: Network) -> Network:
    """A copy in float32 on the CPU, in eval mode, that takes one time step at a time."""
    net = copy.deepcopy(net).cpu().float().eval()
    net.time_steps = 1
    return net


def names_to_store(net: Network, names: Names, guess: bool = False) -> list[str]:
    """The class names that were given or came with the network, or none. `guess` falls back on COCO's or numbers."""
    if not (guess or names or net.names or names_beside(net.path)):
        return []
    return [name.encode(errors="replace").decode() for name in class_names(names, class_count(net), net)]
