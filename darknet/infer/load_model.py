"""From a user's arguments to a model. Only a cfg, a GPU, or a CPU without the C kernels makes it load torch."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from darknet.backends.cpu import CpuBackend
from darknet.backends.host import torch_module
from darknet.backends.protocol import Backend, GraphFor
from darknet.common.devices import Device, gpu_number, half_name
from darknet.common.errors import DarknetError, PathLike, ShapeError, require_torch, warn
from darknet.common.shape import Shape
from darknet.formats.model_files import ENGINE_SUFFIX, ONNX_SUFFIX, model_suffix
from darknet.graph.ir import Graph
from darknet.graph.sections import class_count, split_model, with_input_shape
from darknet.graph.stages import Nms, Resize
from darknet.infer.model import Model
from darknet.runtime.library import active_kernels

if TYPE_CHECKING:
    from darknet.nn.network import Network


def _graph_for(network: Graph, path: str, shape: Shape) -> Graph:
    try:
        return network if shape == network.input.shape else with_input_shape(network, shape)
    except ShapeError as error:
        raise DarknetError(f"with an input of {shape}, a layer {error}", path) from None


def _backend_for(graph_for: GraphFor, shape: Shape, path: str, device: Device, half: bool | str) -> Backend:
    kernels = active_kernels() if device is None or gpu_number(device) is None else None
    if kernels is None:
        target = torch_module("devices").choose_device(device if device is not None else "cpu")
        return torch_module("backend").TorchBackend(graph_for, target, half)
    backend = CpuBackend(graph_for, kernels, half=bool(half_name(half)))
    try:
        backend.program_for((1, *shape))  # so that a model that is too large is refused now
    except DarknetError as error:
        raise DarknetError(str(error), path) from None
    return backend


def _with_letter_box(resize: Resize, letter_box: bool | None) -> Resize:
    return resize if letter_box is None else replace(resize, mode="letterbox" if letter_box else "stretch")


def open_engine_file(
    path: str, device: Device = None, letter_box: bool | None = None, half: bool | str = False
) -> Model:
    from darknet.graph.engine_file import load_engine

    model, names = load_engine(path)
    resize, network, result = split_model(model)
    backend = _backend_for(partial(_graph_for, network, path), resize.shape, path, device, half)
    return Model(path, _with_letter_box(resize, letter_box), backend, result, class_count(model), names)


def _open_onnx_file(path: str, provider: str | None, device: Device, letter_box: bool | None, half: bool) -> Model:
    from darknet.backends.onnx.backend import OnnxBackend

    backend = OnnxBackend(path, provider, device, half)
    stages, resize = backend.stages, _with_letter_box(backend.stages.resize, letter_box)
    if backend.form.preprocess and resize != stages.resize:
        raise DarknetError("it resizes pictures by itself; export it again to change how", path)
    return Model(path, resize, backend, stages.result, stages.classes, backend.names)


def load_model(
    source: PathLike | Network,
    weights: PathLike | None,
    device: Device,
    *,
    as_detector: bool,
    dialect: str | None = None,
    letter_box: bool | None = None,
    half: bool | str = False,
    provider: str | None = None,
) -> Model:
    """The arguments are those of `Detector`, whose `backend` is ONNX Runtime's `provider` here."""
    suffix = model_suffix(source)
    if provider and suffix != ONNX_SUFFIX:
        raise DarknetError(f"the backend {provider} runs .onnx files; make one with `darknet_cli export`")
    if suffix is None:
        require_torch("a cfg needs it; without it, run an engine file from `darknet_cli export`")
        from darknet.infer.load_network import model_of, ready_network

        return model_of(ready_network(source, weights, dialect, device), as_detector, letter_box, half)
    path = os.fspath(cast("PathLike", source))
    if weights is not None:
        raise DarknetError(f"an {'engine' if suffix == ENGINE_SUFFIX else 'ONNX'} file takes no weights", path)
    if dialect is not None:
        warn(f"the dialect was fixed by the export, so {dialect} has no effect; export it again with that", path)
    if suffix == ENGINE_SUFFIX:
        model = open_engine_file(path, device, letter_box, half)
    else:
        model = _open_onnx_file(path, provider, device, letter_box, bool(half))
    if isinstance(model.result, Nms) and not as_detector:
        raise DarknetError("this is a detector, not a classifier; use `darknet_cli detector`", path)
    if as_detector and not isinstance(model.result, Nms):
        raise DarknetError("this is a classifier, not a detector; use `darknet_cli classify`", path)
    return model
