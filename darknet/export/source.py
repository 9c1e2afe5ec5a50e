"""The network and the names that an export is made from."""

import copy
from pathlib import Path

from darknet.data.class_set import ClassSet
from darknet.formats.class_names import is_renumbered
from darknet.formats.data_file import DataFile
from darknet.graph.ir import Graph
from darknet.infer.model_names import Names, class_names, names_beside, names_given_data
from darknet.nn.layers.recurrent import Recurrent
from darknet.nn.lowering import called_layers, class_count
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg


def inference_copy(net: Network) -> Network:
    """A copy in float32 on the CPU, in eval mode, that takes one time step at a time."""
    net = copy.deepcopy(net).cpu().float().eval()
    net.time_steps = 1
    return net


def with_keys(net: Network, **keys: object) -> Network:
    """A copy of the network with other keys in [net], such as its size. None removes a key."""
    sections = net.sections()
    assert sections.front is not None
    for key, value in keys.items():
        if value is None:
            sections.front.options.pop(key, None)
        else:
            sections.front.options[key] = str(value)
    copy = parse_network_cfg(sections, net.dialect).eval()
    copy.load_state_dict(net.state_dict())
    copy.names = net.names
    return copy


def names_to_store(net: Network, names: Names, guess: bool = False) -> list[str]:
    """The class names that were given or came with the network, or none. `guess` falls back on COCO's or numbers."""
    if not (guess or names is not None or net.names or names_beside(net.path)):
        return []
    return [name.encode(errors="replace").decode() for name in class_names(names, class_count(net), net)]


def names_from_data(net: Network, data: DataFile | None) -> Path | list[str] | None:
    """The names that a data set gives an export, unless they would renumber its classes."""
    if not data:
        return None
    if net.head_layers:
        return names_given_data(data, class_count(net), net) if data.listed_names() else None
    labels = ClassSet(data.path).labels(shown=True)
    return None if is_renumbered(net.names, labels) else labels or None


def require_no_called_layers(net: Network, graph: Graph, holder: str) -> None:
    """Refuses the layers that only torch can run. `holder` is the kind of file, as in "an engine file"."""
    for layer in called_layers(net, graph):
        cause = "it carries state between calls" if isinstance(layer, Recurrent) else "its class has no `lower`"
        raise layer.cfg_error(f"cannot be held in {holder}, since {cause}; run it from the cfg and weights")
