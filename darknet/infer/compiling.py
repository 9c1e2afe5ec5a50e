"""From a cfg with its weights, or a checkpoint, to a model's graph: out of the cache, or else through torch."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from darknet.backends.int8 import CalibrationPictures, calibrated
from darknet.common.errors import DarknetError, PathLike, ShapeError, recording_warnings, warn
from darknet.common.plugins import active_plugins
from darknet.common.shape import Shape
from darknet.formats.paths import find_for_cfg
from darknet.formats.runs import is_checkpoint
from darknet.formats.stock import find_cfg
from darknet.graph.engine_file import StoredEngine
from darknet.graph.ir import Graph
from darknet.graph.model_graph import model_graph, split_model, with_input_shape
from darknet.infer.graph_cache import cache_is_usable, digest_of, key_for, load_entry, store_entry
from darknet.runtime.library import active_kernels

if TYPE_CHECKING:
    from darknet.nn.network import Network

_KEYS_OF_FILES = ("tree", "map")


def _has_users_code() -> bool:
    """Whether a layer may be built by code that no key covers."""
    registry = getattr(sys.modules.get("darknet.nn.layers.registry"), "REGISTRY", {})
    return bool(active_plugins) or any(not entry.layer.__module__.startswith("darknet.") for entry in registry.values())


def _warn_again(stored: StoredEngine) -> None:
    for message in stored.notes["warnings"]:
        warn(message)


class NetworkFiles(NamedTuple):
    """A cfg with its weights, or a checkpoint."""

    path: Path
    weights: PathLike | None
    dialect: str | None

    def digests(self, named: Sequence[str] = ()) -> list[str | None]:
        """Of these files, and then of those that the cfg names."""
        own = [self.path] if self.weights is None else [self.path, self.weights]
        return [*map(digest_of, own), *self.named_digests(named)]

    def named_digests(self, named: Sequence[str]) -> list[str | None]:
        return [digest_of(find_for_cfg(self.path, name)) for name in named]


class CompiledNetwork:
    """The model graph of some files. It opens their Network only for what the graph cannot do."""

    def __init__(self, stored: StoredEngine, files: NetworkFiles, network: Network | None = None) -> None:
        self.stored = stored
        self.resize, self.graph, self.result = split_model(stored.model)
        self._files = NetworkFiles(
            files.path.absolute(), files.weights and Path(files.weights).absolute(), files.dialect
        )
        self._network = network

    def __reduce__(self) -> tuple[object, ...]:
        return CompiledNetwork, (self.stored, self._files)

    def network(self) -> Network:
        """Raises DarknetError if the files no longer hold what the graph was made from."""
        if self._network is None:
            from darknet.infer.load_network import ready_network

            network, notes = ready_network(*self._files, "cpu"), self.stored.notes
            if self._files.digests(notes["named_files"]) != notes["digests"]:
                raise DarknetError("the model's files have changed since it was opened; open it again", network.path)
            self._network = network
        return self._network

    def graph_for(self, shape: Shape) -> Graph:
        try:
            return self.graph if shape == self.graph.input.shape else with_input_shape(self.graph, shape)
        except ShapeError:  # the layers may take that size all the same, and otherwise name the cfg's line
            from darknet.nn.lowering import lower_network

            return lower_network(self.network(), shape)


def _compile(files: NetworkFiles, digests: list[str | None], key: str) -> CompiledNetwork | Network:
    from darknet.formats.cfg import read_cfg
    from darknet.infer.load_network import graph_to_store, ready_network, unusual_dialect_line

    with recording_warnings() as warnings:
        sections = None if is_checkpoint(files.path) else read_cfg(files.path)
        named = [own.options[name] for own in sections or () for name in _KEYS_OF_FILES if own.options.get(name)]
        digests = [*digests, *files.named_digests(named)]
        net = ready_network(sections or files.path, files.weights, files.dialect, "cpu")
        if (graph := graph_to_store(net)) is None:
            return net
    notes: dict[str, object] = {
        "key": key,
        "named_files": named,
        "digests": digests,
        "warnings": warnings,
        "path": net.path,
        "layers": len(net.layers),
        "dialect_line": unusual_dialect_line(net),
    }
    stored = StoredEngine(graph, [] if sections else net.names, notes=notes)
    if files.digests(named) == digests:  # or else one was written while it was read
        store_entry(key, stored)
    return CompiledNetwork(stored, files, net)


def compiled_network(path: PathLike, weights: PathLike | None, dialect: str | None) -> CompiledNetwork | Network | None:
    """None where the cache cannot be used, and the Network if it turns out to have no graph that can be stored."""
    files = NetworkFiles(Path(path) if is_checkpoint(path) else find_cfg(Path(path)), weights, dialect)
    if _has_users_code() or not cache_is_usable():
        return None
    digests = files.digests()
    if (key := key_for(digests, *map(str, files))) is None:  # the paths count, since warnings name them
        return None
    stored = load_entry(key)
    if stored and [*digests, *files.named_digests(stored.notes["named_files"])] == stored.notes["digests"]:
        _warn_again(stored)
        return CompiledNetwork(stored, files)
    return _compile(files, digests, key)


def calibrated_once(model: Graph, digests: Sequence[str | None], pictures: CalibrationPictures) -> Graph:
    """The INT8 network of a model graph that was made from contents with these digests."""
    resize, network, result = split_model(model)
    kernels, seen = active_kernels(), [digest_of(picture) for picture in pictures.pictures]
    key = key_for([*digests, *seen], "int8", pictures.resize, kernels and kernels.name)
    if key and (stored := load_entry(key)):
        _warn_again(stored)
        return split_model(stored.model)[1]
    with recording_warnings() as warnings:
        network = calibrated(network, pictures)
    if key and seen == [digest_of(picture) for picture in pictures.pictures]:
        store_entry(key, StoredEngine(model_graph(network, resize, result), [], notes={"warnings": warnings}))
    return network
