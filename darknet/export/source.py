"""The network and the names that an export is made from."""

import copy
from pathlib import Path

from darknet.data.class_set import ClassSet
from darknet.formats.class_names import is_renumbered
from darknet.formats.data_file import DataFile
from darknet.infer.model import Names, class_names, names_beside, names_with_data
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


def names_from_data(net: Network, data: DataFile | None) -> Path | list[str] | None:
    """The names that a data set gives an export, unless they would renumber its classes."""
    if not data:
        return None
    if net.head_layers:
        return names_with_data(data, class_count(net), net) if data.listed_names() else None
    labels = ClassSet(data.path).labels(shown=True)
    return None if is_renumbered(net.names, labels) else labels or None
