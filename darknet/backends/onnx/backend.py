"""The backend of one of our ONNX files, on ONNX Runtime. No torch."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.backends import host
from darknet.backends.onnx.model_bytes import CHECKSUM_KEY, changed_since_export, verify_checksum, without_nms
from darknet.backends.onnx.session import Profile, has_cuda_provider, open_session
from darknet.backends.onnx.stages import Stages, stages_from_json
from darknet.backends.protocol import HeadRows, Outputs
from darknet.common.devices import Device, gpu_number, is_mps
from darknet.common.errors import DarknetError, ShapeError
from darknet.formats.files import reading
from darknet.formats.onnx_metadata import ExportOptions, Metadata, lacks_metadata, read_metadata
from darknet.graph.stages import Nms, Resize
from darknet.graph.task_decoding import Prototypes
from darknet.graph.values import BOX, Floats, Pixels
from darknet.media.pictures import size_of_picture, with_channels_for
from darknet.runtime.library import active_kernels

_LARGEST_PICTURE, _USUAL_PICTURE = (4320, 7680), (720, 1280)


def _provider_and_gpu(provider: str | None, device: Device) -> tuple[str | None, int]:
    """The provider's name and the GPU's number. A name of None means CUDA if that starts, and else the CPU."""
    if device is None:
        return provider or (None if has_cuda_provider() else "cpu"), 0
    if is_mps(device):
        raise DarknetError("ONNX Runtime does not run on the device mps; use the device cpu, or an engine file")
    gpu = gpu_number(device)
    name = provider or ("cuda" if gpu is not None and has_cuda_provider() else "cpu")
    if (gpu is None) != (name == "cpu"):
        cause = f"the backend {name} does not run on" if provider else "ONNX Runtime here has no CUDA provider for"
        raise DarknetError(f"{cause} the device {device}; onnxruntime-gpu has the providers for GPUs")
    return name, gpu or 0


def _read_stages(metadata: Metadata, session: Any, path: str) -> Stages:
    if "preprocessing" not in metadata.entries:
        raise DarknetError("this network takes flat vectors, not pictures", path)
    try:
        if metadata.version == 1:
            from darknet.backends.onnx.format_1 import stages_of_format_1

            return stages_of_format_1(metadata, session, path)
        return stages_from_json(metadata.decoded("stages"))
    except (ShapeError, LookupError, ValueError, TypeError, AttributeError, StopIteration, RecursionError):
        raise lacks_metadata(path) from None


def _fits_metadata(session: Any, form: ExportOptions, stages: Stages) -> bool:
    """Whether the model has the outputs and the states that the metadata speaks of."""
    shapes = [output.shape for output in session.get_outputs()]
    if stages.states:  # the last outputs are the new states
        shapes = shapes[: -len(stages.states)]
    if [one.name for one in session.get_inputs()[1:]] != list(stages.states):
        return False
    if isinstance(stages.result, Nms) != bool(stages.decoders) or not shapes:
        return False
    if form.selection:
        return [len(shape) for shape in shapes] == [1, 3, 2, 2]
    if form.raw:
        return len(shapes) == len(stages.decoders) and all(len(shape) in (2, 4) for shape in shapes)
    if stages.decoders:
        further = getattr(stages.decoders[0], "decoded_values", 0)
        prototypes = [[further]] if isinstance(stages.decoders[-1], Prototypes) else []
        return [shapes[0][2:], *(shape[1:2] for shape in shapes[1:])] == [[5 + stages.classes + further], *prototypes]
    sides = shapes[0][1:]
    return len(shapes) == 1 and (not all(isinstance(side, int) for side in sides) or math.prod(sides) == stages.classes)


class _DecodedOutputs(Outputs):
    """The outputs of a model that decodes its own boxes. For each picture, `maps` has its rows and any prototypes."""

    def rows(self, thresh: float) -> list[list[HeadRows]]:
        return [
            [HeadRows(op, op.gated(rows, thresh)) for op, rows in zip(self.decoders, own, strict=True)]
            for own in self.maps
        ]


class OnnxBackend:
    """Runs one of our ONNX files. A recurrent network's state is carried from call to call."""

    can_share_threads = False

    def __init__(self, path: str, provider: str | None, device: Device, half: bool) -> None:
        name, gpu = _provider_and_gpu(provider, device)
        if half and name != "tensorrt":
            fix = "export it with -half instead"
            raise DarknetError(f"only the backend tensorrt turns an ONNX file to half precision; {fix}")
        with reading(path, "ONNX file") as file:
            data = file.read()
        self._path = path
        has_checksum = verify_checksum(data, path)
        # Another provider's options depend on the metadata, which only a session can read.
        self._session = open_session(data, "cpu", path, optimise=name in ("cpu", None))
        metadata = read_metadata(self._session.get_modelmeta().custom_metadata_map, path)
        if CHECKSUM_KEY in metadata.entries and not has_checksum:
            raise changed_since_export(path)
        self.form, self.names = metadata.form, metadata.names
        self.stages = _read_stages(metadata, self._session, path)
        if not _fits_metadata(self._session, self.form, self.stages):
            raise lacks_metadata(path)
        if self.form.selection and isinstance(self.stages.result, Nms):
            data = without_nms(data, self.stages.classes, len(self.stages.states), path)
            self._session = open_session(data, "cpu", path, optimise=name in ("cpu", None))
            self.stages = self.stages._replace(result=replace(self.stages.result, thresh=self.form.selection.nms))
        if name is None:
            with suppress(DarknetError):
                self._session = open_session(data, "cuda", path)
        elif name != "cpu":
            self._session = open_session(data, name, path, gpu, half or self.form.half, self.form.int8, self._profile())
        self.description = f"ONNX Runtime, {self._session.get_providers()[0]}"
        self._states = {name: np.zeros(dims, np.float32) for name, dims in self.stages.states.items()}
        self._kernels = active_kernels()

    def _profile(self) -> Profile | None:
        """The shapes that we will feed, for TensorRT."""
        if self.form.preprocess:
            sides = {"min": (1, 1), "opt": _USUAL_PICTURE, "max": _LARGEST_PICTURE}
            return {name: (1, *own, self.stages.resize.picture_channels) for name, own in sides.items()}
        if self.form.free_batch and not self.stages.states:
            return dict.fromkeys(("min", "opt", "max"), (1, *self.stages.resize.shape))
        return None

    def resize(self, pictures: Sequence[Pixels], op: Resize) -> Sequence[Pixels] | Floats:
        if self.form.preprocess:
            return [with_channels_for(pixels, op) for pixels in pictures]
        return host.resize(pictures, op, self._kernels)

    def _run(self, given: NDArray[Any]) -> list[NDArray[Any]]:
        """Runs the model on a single item, since its batch size may be fixed, and keeps any recurrent state."""
        try:
            results = self._session.run(None, {"input": np.ascontiguousarray(given[None]), **self._states})
        except Exception as error:  # its errors have no common base
            raise DarknetError(f"ONNX Runtime failed: {str(error).strip()[:300]}", self._path) from None
        count = len(results) - len(self._states)
        self._states = dict(zip(self._states, results[count:], strict=True))
        return [result[0] for result in results[:count]]

    def _rows(self, given: NDArray[Any]) -> list[Floats]:
        rows, *prototypes = self._run(given)
        if self.form.preprocess:
            rows[:, BOX] = self.stages.resize.boxes_in_input(rows[:, BOX], size_of_picture(given))
        return [rows, *prototypes]

    def forward(self, batch: Sequence[Pixels] | Floats, thresh: float | None = None) -> Outputs:
        decoders, size = self.stages.decoders, self.stages.resize.size
        if self.form.raw or not decoders:
            return Outputs([np.stack(maps) for maps in zip(*map(self._run, batch), strict=True)], decoders, size)
        last = decoders[-2:] if isinstance(decoders[-1], Prototypes) else decoders[-1:]
        return _DecodedOutputs([self._rows(given) for given in batch], last, size)
