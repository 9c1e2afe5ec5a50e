"""The backend of one of our ONNX files, on ONNX Runtime. No torch."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.backends import host
from darknet.backends.onnx.session import Profile, has_cuda_provider, open_session
from darknet.backends.onnx.stages import Stages, stages_from_json
from darknet.backends.protocol import HeadRows, Outputs
from darknet.common.devices import Device, gpu_number, is_mps
from darknet.common.errors import DarknetError, ShapeError, warn
from darknet.common.shape import Size
from darknet.formats.files import reading
from darknet.formats.onnx_metadata import Form, Metadata, lacks_metadata, read_metadata
from darknet.graph.decoding import Decode
from darknet.graph.stages import Nms, Resize
from darknet.graph.values import Floats, Indices, Pixels
from darknet.media.pictures import size_of_picture
from darknet.media.preprocess import with_channels_for
from darknet.runtime.library import active_kernels

_LARGEST_PICTURE, _USUAL_PICTURE = (4320, 7680), (720, 1280)
_USUAL_NMS = 0.45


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


def _fits_metadata(session: Any, form: Form, stages: Stages) -> bool:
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
        return [shape[2:] for shape in shapes] == [[5 + stages.classes]]
    sides = shapes[0][1:]
    return len(shapes) == 1 and (not all(isinstance(side, int) for side in sides) or math.prod(sides) == stages.classes)


class _DecodedOutputs(Outputs):
    """The outputs of a model that decodes its own boxes. `maps` has one array of rows for each picture."""

    def __init__(self, rows: Sequence[Floats], decoder: Decode, input_size: Size, floor: float, path: str) -> None:
        super().__init__(rows, [decoder], input_size)
        self._floor = floor
        self._path = path

    def rows(self, thresh: float) -> list[list[HeadRows]]:
        if thresh < self._floor:
            warn(f"it holds its own NMS, which drops scores below {self._floor}", self._path)
        (op,) = self.decoders
        return [[HeadRows(op, rows[rows[:, 4] > thresh] if op.has_objectness_gate else rows)] for rows in self.maps]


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
        # Another provider's options depend on the metadata, which only a session can read.
        self._session = open_session(data, "cpu", path, optimise=name in ("cpu", None))
        metadata = read_metadata(self._session.get_modelmeta().custom_metadata_map, path)
        self.form, self.names = metadata.form, metadata.names
        self.stages = _read_stages(metadata, self._session, path)
        if not _fits_metadata(self._session, self.form, self.stages):
            raise lacks_metadata(path)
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

    def to_host(self, batch: Floats) -> Floats:
        return batch

    def _run(self, given: NDArray[Any]) -> list[NDArray[Any]]:
        """Runs the model on a single item, since its batch size may be fixed, and keeps any recurrent state."""
        try:
            results = self._session.run(None, {"input": np.ascontiguousarray(given[None]), **self._states})
        except Exception as error:  # its errors have no common base
            raise DarknetError(f"ONNX Runtime failed: {str(error).strip()[:300]}", self._path) from None
        count = len(results) - len(self._states)
        self._states = dict(zip(self._states, results[count:], strict=True))
        return [result[0] for result in results[:count]]

    def _rows_of_selection(self, results: list[NDArray[Any]], unit: Size) -> Floats:
        """The final boxes as rows, in the model's order and with an objectness of 1. A box with several classes is
        one row."""
        count = results[0]
        xyxy, scores, labels = (result[:count] for result in results[1:])
        low, high = xyxy[:, :2] / np.array(unit, np.float32), xyxy[:, 2:] / np.array(unit, np.float32)
        rows = np.zeros((count, 5 + self.stages.classes), np.float32)
        rows[:, :4], rows[:, 4] = np.concatenate([(low + high) / 2, high - low], 1), 1
        first_row_of: dict[bytes, int] = {}
        for index, (box, column) in enumerate(zip(xyxy, 5 + labels, strict=True)):
            first = first_row_of.setdefault(box.tobytes(), index)
            is_free = rows[first, column] == 0  # clipping can make two boxes of one class the same
            rows[first if is_free else index, column] = scores[index]
        return rows[rows[:, 5:].any(axis=1)]

    def _rows(self, given: NDArray[Any]) -> Floats:
        results, resize = self._run(given), self.stages.resize
        unit = size_of_picture(given) if self.form.preprocess else resize.size
        rows = self._rows_of_selection(results, unit) if self.form.selection else results[0]
        if self.form.preprocess:
            rows[:, :4] = resize.boxes_in_input(rows[:, :4], unit)
        return rows

    def forward(self, batch: Sequence[Pixels] | Floats) -> Outputs:
        decoders, size = self.stages.decoders, self.stages.resize.size
        if self.form.raw or not decoders:
            return Outputs([np.stack(maps) for maps in zip(*map(self._run, batch), strict=True)], decoders, size)
        floor = self.form.selection.thresh if self.form.selection else 0
        return _DecodedOutputs([self._rows(given) for given in batch], decoders[-1], size, floor, self._path)

    def suppress(self, boxes: Floats, scores: Floats, classes: Indices, thresh: float, op: Nms) -> Indices:
        if own := self.form.selection:
            if thresh not in (own.nms, _USUAL_NMS):
                warn(f"it holds its own NMS, whose threshold is {own.nms}", self._path)
            thresh = 0
        return host.suppress(boxes, scores, classes, thresh, op, self._kernels)
