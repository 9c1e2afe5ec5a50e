"""One of our ONNX files, in the place of a network and its Engine."""

import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from darknet.backends.onnx.session import Profile, default_backend, open_session
from darknet.common.errors import DarknetError, DarknetWarning, PathLike
from darknet.formats.files import reading, write_text
from darknet.formats.onnx_metadata import Metadata, read_metadata
from darknet.infer.load_model import Device, choose_device
from darknet.nn.heads.base import Head
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg

_LARGEST_PICTURE, _USUAL_PICTURE = (4320, 7680), (720, 1280)


def is_onnx(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".onnx"


def _backend_and_gpu(backend: str | None, device: Device) -> tuple[str, int]:
    if backend and device is None:
        return backend, 0
    target = choose_device(device)
    name = backend or default_backend(target)
    if device is not None and (target.type == "cpu") != (name == "cpu"):
        cause = f"the backend {name} does not run on" if backend else "ONNX Runtime here has no CUDA provider for"
        raise DarknetError(f"{cause} the device {device}; onnxruntime-gpu has the providers for GPUs")
    return name, target.index or 0


def _hollow_network(facts: Metadata) -> Network:
    """The cfg's layers, of which only the heads have values."""
    with warnings.catch_warnings(), torch.random.fork_rng([]), tempfile.TemporaryDirectory() as folder:
        for number, section in enumerate(facts.sections):
            if "tree" in section.options:
                tree_file = Path(folder, str(number))
                write_text(tree_file, facts.trees.get(section.options["tree"], ""))
                section.options["tree"] = str(tree_file)
        warnings.simplefilter("ignore", DarknetWarning)  # the export gave them
        net = parse_network_cfg(facts.sections, facts.dialect).eval()
    net.names = facts.names
    for layer in net.layers:
        layer.to("cpu" if isinstance(layer, Head) else "meta")
    return net


class Exported:
    def __init__(self, path: PathLike, backend: str | None, device: Device, half: bool) -> None:
        name, gpu = _backend_and_gpu(backend, device)
        if half and name != "tensorrt":
            fix = "export it with -half instead"
            raise DarknetError(f"only the backend tensorrt turns an ONNX file to half precision; {fix}")
        with reading(path, "ONNX file") as file:
            data = file.read()
        self._path = path
        # Another backend's options depend on the metadata, which only a session can read.
        self._session = open_session(data, "cpu", path, optimise=name == "cpu")
        self.facts = read_metadata(self._session.get_modelmeta().custom_metadata_map, path)
        self.net = _hollow_network(self.facts)
        if name != "cpu":
            form = self.facts.form
            self._session = open_session(data, name, path, gpu, half or form.half, form.int8, self._profile())
        self.backend = f"ONNX Runtime, {self._session.get_providers()[0]}"
        self._states = self._first_states()

    def _profile(self) -> Profile | None:
        """The shapes that we will feed, for TensorRT."""
        form = self.facts.form
        if form.preprocess:
            return {"min": (1, 1, 1, 3), "opt": (1, *_USUAL_PICTURE, 3), "max": (1, *_LARGEST_PICTURE, 3)}
        if form.free_batch and len(self._session.get_inputs()) == 1:
            return dict.fromkeys(("min", "opt", "max"), (1, *self.net.input_shape.dims))
        return None

    def _first_states(self) -> dict[str, NDArray[np.float32]]:
        states = {}
        for one in self._session.get_inputs()[1:]:
            layer = self.net.layers[int(one.name.split("_")[1])]  # from state_LAYER_NUMBER
            sides = layer.out_shape[1:] if len(one.shape) > 2 else ()
            states[one.name] = np.zeros((1, one.shape[1], *sides), np.float32)
        return states

    def __call__(self, given: NDArray[Any]) -> list[NDArray[Any]]:
        """A recurrent network's state is carried from call to call."""
        try:
            results = self._session.run(None, {"input": np.ascontiguousarray(given), **self._states})
        except Exception as error:  # its errors have no common base
            raise DarknetError(f"ONNX Runtime failed: {str(error).strip()[:300]}", self._path) from None
        count = len(results) - len(self._states)
        self._states = dict(zip(self._states, results[count:], strict=True))
        return results[:count]
