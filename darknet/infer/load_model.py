"""From a user's arguments to a model. Only a new cfg, a GPU, or a CPU without the C kernels makes it load torch."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from darknet.backends.cpu import CpuBackend
from darknet.backends.host import torch_module
from darknet.backends.int8 import INT8_IS_SIMULATED
from darknet.backends.protocol import Backend, GraphFor
from darknet.common.devices import Device, gpu_number, half_name, is_surely_the_cpu, require_int8_options
from darknet.common.errors import DarknetError, PathLike, require_torch, warn
from darknet.formats.catalogue import official_weights
from darknet.formats.runs import ENGINE_SUFFIX, ONNX_SUFFIX, is_checkpoint, model_of_run, model_suffix
from darknet.formats.stock import stock_name
from darknet.graph.engine_file import load_engine
from darknet.graph.ir import Graph
from darknet.graph.mixed_precision import has_int8
from darknet.graph.model_graph import class_count, graph_for_shape, split_model
from darknet.graph.stages import Nms, Resize
from darknet.infer.calibration import Int8Source, calibration_pictures, is_given
from darknet.infer.compiling import CompiledNetwork, calibrated_once, compiled_network
from darknet.infer.graph_cache import digest_of
from darknet.infer.model import Model
from darknet.infer.model_names import names_of_weights
from darknet.runtime.library import active_kernels
from darknet.runtime.threads import shorten_openmp_spinning

if TYPE_CHECKING:
    from darknet.nn.network import Network


def _torch_backend(graph_for: GraphFor, device: Device, half: bool | str = False, stored_half: bool = False) -> Backend:
    target = torch_module("devices").choose_device(device)
    return torch_module("backend").TorchBackend(graph_for, target, half or (stored_half and target.type == "cuda"))


def _backend_for(network: Graph, path: str, device: Device, half: bool | str, stored_half: bool) -> Backend:
    graph_for = partial(graph_for_shape, network, path)
    kernels = active_kernels() if device is None or gpu_number(device) is None else None
    if kernels is None:
        if has_int8(network):
            warn(INT8_IS_SIMULATED, path)
        return _torch_backend(graph_for, "cpu" if device is None else device, half, stored_half)
    backend = CpuBackend(graph_for, kernels, half=bool(half_name(half)) or stored_half, int8=has_int8(network))
    try:
        backend.program_for((1, *network.input.shape), True, is_lazy=True)  # a model that is too large is refused now
    except DarknetError as error:
        raise DarknetError(str(error), path) from None
    return backend


def _with_letter_box(resize: Resize, letter_box: bool | None) -> Resize:
    return resize if letter_box is None else replace(resize, mode="letterbox" if letter_box else "stretch")


def open_engine_file(
    path: str,
    device: Device = None,
    letter_box: bool | None = None,
    half: bool | str = False,
    int8: Int8Source | None = None,
) -> Model:
    """The model in a .dkengine file. The options are those of `Detector`."""
    digest = None if int8 is None else digest_of(path)
    model, names, stored_half, _ = load_engine(path)
    resize, network, result = split_model(model)
    resize = _with_letter_box(resize, letter_box)
    came_as_int8 = has_int8(network)
    if int8 is not None and came_as_int8:
        warn("this file is calibrated for INT8 already, and runs as it is", path)
    elif int8 is not None:
        network = calibrated_once(model, [digest], calibration_pictures(int8, resize))
    backend = _backend_for(network, path, device, half, stored_half)
    return Model(path, resize, backend, result, class_count(model), names, came_as_int8=came_as_int8)


def _open_onnx_file(path: str, provider: str | None, device: Device, letter_box: bool | None, half: bool) -> Model:
    from darknet.backends.onnx.backend import OnnxBackend

    backend = OnnxBackend(path, provider, device, half)
    stages, resize = backend.stages, _with_letter_box(backend.stages.resize, letter_box)
    selection = backend.form.selection
    if backend.form.preprocess and resize != stages.resize:
        raise DarknetError("it resizes pictures by itself; export it again to change how", path)
    return Model(
        path,
        resize,
        backend,
        stages.result,
        stages.classes,
        backend.names,
        own_score=selection.thresh if selection else None,
    )


def _reopenable(open_file: Callable[[str], Model], path: str) -> Model:
    """Opens the file, and records how, so that a pickled copy of the model can open it again."""
    return replace(open_file(path), reopen=partial(_reopenable, open_file, str(Path(path).absolute())))


def _model_of_graph(compiled: CompiledNetwork, int8_graph: Graph | None, half: bool, **fields: Any) -> Model:
    notes = compiled.stored.notes
    graph_for = compiled.graph_for if int8_graph is None else partial(graph_for_shape, int8_graph, notes["path"])
    is_int8 = int8_graph is not None and has_int8(int8_graph)
    kernels = active_kernels()
    return Model(
        path=notes["path"],
        backend=CpuBackend(graph_for, kernels, None, half, is_int8) if kernels else _torch_backend(graph_for, "cpu"),
        result=compiled.result,
        classes=class_count(compiled.stored.model),
        reopen=partial(_model_of_graph, compiled, int8_graph, half, **fields),
        open_network=compiled.network,
        layers=notes["layers"],
        dialect_line=notes["dialect_line"],
        **fields,
    )


def _open_compiled(
    compiled: CompiledNetwork, weights: PathLike | None, letter_box: bool | None, half: bool, int8: Int8Source | None
) -> Model:
    stored, resize, int8_graph = compiled.stored, _with_letter_box(compiled.resize, letter_box), None
    if int8 is not None:
        digests = [stored.notes["key"], *stored.notes["digests"]]
        int8_graph = calibrated_once(stored.model, digests, calibration_pictures(int8, resize))
    names = names_of_weights(stored.notes["path"], weights, class_count(stored.model)) if weights else stored.names
    return _model_of_graph(compiled, int8_graph, half, resize=resize, names=names)


def _open_network(
    source: PathLike | Network,
    weights: PathLike | None,
    device: Device,
    dialect: str | None,
    letter_box: bool | None,
    half: bool | str,
    int8: Int8Source | None,
) -> Model:
    """Files that are to run on the C kernels become a graph, which the cache may hold. All else runs in an Engine."""
    require_torch("a cfg needs it; without it, run an engine file from `darknet_cli export`")
    shorten_openmp_spinning()
    opened: CompiledNetwork | Network | None = None
    if isinstance(source, str | os.PathLike) and is_surely_the_cpu(device) and active_kernels():
        weights = official_weights(source) if weights is None and stock_name(Path(source)) else weights
        opened = compiled_network(source, weights, dialect) if weights or is_checkpoint(source) else None
    if isinstance(opened, CompiledNetwork):
        return _open_compiled(opened, weights, letter_box, bool(half_name(half)), int8)
    from darknet.infer.load_network import model_of, ready_network

    net = ready_network(source, weights, dialect, device) if opened is None else opened
    return model_of(net, letter_box, half, int8, owns_network=net is not source)


def _open_export(
    path: str, device: Device, letter_box: bool | None, half: bool | str, int8: Int8Source | None, provider: str | None
) -> Model:
    if model_suffix(path) == ENGINE_SUFFIX:
        return _reopenable(partial(open_engine_file, device=device, letter_box=letter_box, half=half, int8=int8), path)
    options: dict[str, Any] = {"provider": provider, "device": device, "letter_box": letter_box, "half": bool(half)}
    return _reopenable(partial(_open_onnx_file, **options), path)


def load_model(
    source: PathLike | Network,
    weights: PathLike | None,
    device: Device,
    *,
    as_detector: bool | None,
    dialect: str | None = None,
    letter_box: bool | None = None,
    half: bool | str = False,
    int8: Int8Source | None = None,
    provider: str | None = None,
) -> Model:
    """Loads a cfg with its weights, a checkpoint, a run's folder, a Network, an engine file or an ONNX file.

    The arguments are those of `Detector`, whose `backend` is ONNX Runtime's `provider` here. With `as_detector`
    None, a file may hold either kind.
    """
    if isinstance(source, str | os.PathLike) and (trained := model_of_run(source)):
        source, weights = trained[0], weights or trained[1]
    suffix = model_suffix(source)
    if provider and suffix != ONNX_SUFFIX:
        raise DarknetError(f"the backend {provider} runs .onnx files; make one with `darknet_cli export`")
    if not is_given(int8):
        int8 = None
    elif suffix == ONNX_SUFFIX:
        raise DarknetError("an ONNX file cannot be calibrated; export it again with -int8", str(source))
    else:
        require_int8_options(half, device)
        device = "cpu" if isinstance(source, str | os.PathLike) else device
    if suffix is None:
        model = _open_network(source, weights, device, dialect, letter_box, half, int8)
        model = replace(model, weights=Path(weights).absolute() if weights else None)
    else:
        path = os.fspath(cast("PathLike", source))
        if weights is not None:
            raise DarknetError(f"an {'engine' if suffix == ENGINE_SUFFIX else 'ONNX'} file takes no weights", path)
        if dialect is not None:
            warn(f"the dialect was fixed by the export, so {dialect} has no effect; export it again with that", path)
        model = _open_export(path, device, letter_box, half, int8, provider)
    if isinstance(model.result, Nms) and as_detector is False:
        raise DarknetError("this is a detector, not a classifier; use `darknet_cli detector`", model.path)
    if as_detector and not isinstance(model.result, Nms):
        cause = "this is a classifier, or else no detector: it has no [yolo], [region] or [detection]"
        raise DarknetError(f"{cause}; use `darknet_cli classify`", model.path)
    return model
