"""One of our ONNX files, in the place of a network and its Engine."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from darknet.backends.onnx_runtime import Profile, default_backend, open_session
from darknet.errors import DarknetError, DarknetWarning, PathLike
from darknet.formats.files import reading, write_text
from darknet.formats.onnx_metadata import read_metadata
from darknet.infer.loading import Device, choose_device
from darknet.layers.head import Head
from darknet.parse_network_cfg import parse_network_cfg

_LARGEST_PICTURE, _USUAL_PICTURE = (4320, 7680), (720, 1280)


def is_onnx(path: object) -> bool:
    return (isinstance(path, str) or hasattr(path, "__fspath__")) and Path(path).suffix.lower() == ".onnx"


class Exported:
    """`net` has the cfg's layers, but only its heads have values."""

    def __init__(self, path: PathLike, backend: str | None, device: Device, half: bool) -> None:
        target = choose_device(device) if device is not None or backend is None else None
        self._path, name = path, backend or default_backend(target or torch.device("cpu"))
        if device is not None and target and (target.type == "cpu") != (name == "cpu"):
            cause = f"the backend {name} does not run on" if backend else "ONNX Runtime here has no CUDA provider for"
            raise DarknetError(f"{cause} the device {device}; onnxruntime-gpu has the providers for GPUs")
        if half and name != "tensorrt":
            raise DarknetError(
                "only the backend tensorrt turns an ONNX file to half precision; export it with -half instead"
            )
        with reading(path, "ONNX file") as file:
            data = file.read()
        self._session = open_session(data, "cpu", path, optimise=name == "cpu")
        self.facts = facts = read_metadata(self._session.get_modelmeta().custom_metadata_map, path)
        with warnings.catch_warnings(), torch.random.fork_rng([]), tempfile.TemporaryDirectory() as folder:
            for number, section in enumerate(facts.sections):
                if "tree" in section.options:
                    write_text(file_name := f"{folder}/{number}", facts.trees.get(section.options["tree"], ""))
                    section.options["tree"] = file_name
            warnings.simplefilter("ignore", DarknetWarning)  # the export gave them
            self.net = parse_network_cfg(facts.sections, facts.dialect).eval()
        self.net.names = facts.names
        for layer in self.net.layers:
            layer.to("cpu" if isinstance(layer, Head) else "meta")
        if name != "cpu":
            gpu, form = (target and target.index) or 0, facts.form
            self._session = open_session(data, name, path, gpu, half or form.half, form.int8, self._profile())
        self.backend = f"ONNX Runtime, {self._session.get_providers()[0]}"
        self._states: dict[str, NDArray[np.float32]] = {}

    def _profile(self) -> Profile | None:
        """The shapes that we will feed, for TensorRT."""
        form, dims = self.facts.form, (1, *self.net.input_shape.dims)
        if form.preprocess:
            return {"min": (1, 1, 1, 3), "opt": (1, *_USUAL_PICTURE, 3), "max": (1, *_LARGEST_PICTURE, 3)}
        return (
            dict.fromkeys(("min", "opt", "max"), dims)
            if form.free_batch and len(self._session.get_inputs()) == 1
            else None
        )

    def __call__(self, given: NDArray[Any]) -> list[NDArray[Any]]:
        """A recurrent network's state is carried from call to call."""
        for one in self._session.get_inputs()[1:] if not self._states else ():
            sides = self.net.layers[int(one.name.split("_")[1])].out_shape[1:] if len(one.shape) > 2 else ()
            self._states[one.name] = np.zeros((1, one.shape[1], *sides), np.float32)
        try:
            results = self._session.run(None, {"input": np.ascontiguousarray(given), **self._states})
        except Exception as error:  # its errors have no common base
            raise DarknetError(f"ONNX Runtime failed: {str(error).strip()[:300]}", self._path) from None
        count = len(results) - len(self._states)
        self._states = dict(zip(self._states, results[count:], strict=True))
        return results[:count]
