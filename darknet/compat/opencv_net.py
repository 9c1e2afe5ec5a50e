"""OpenCV 4's dnn.Net for a Darknet network, on the Engine."""

import os
import tempfile
from collections.abc import Iterator, Sequence, Sized
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from darknet.backends import host
from darknet.backends.engine import Engine
from darknet.common.errors import DarknetError, warn
from darknet.formats.cfg import read_cfg
from darknet.graph.arrays import NUMPY
from darknet.graph.stages import Nms
from darknet.graph.values import BOX, CLASSES
from darknet.infer.model import Model
from darknet.infer.pipeline import DetectionPipeline
from darknet.nn.heads.base import Head
from darknet.nn.layers.base import Layer
from darknet.nn.lowering import class_count, resize_of, result_of
from darknet.nn.network import Network
from darknet.nn.opencv_rows import opencv_name, opencv_rows, pop_opencv_thresholds
from darknet.parse_network_cfg import parse_network_cfg

Floats = NDArray[np.float32]
_TYPES = {"convolutional": "Convolution", "maxpool": "Pooling", "route": "Concat", "shortcut": "Eltwise"}
_TARGET_CUDA, _TARGET_CUDA_FP16 = 6, 7


class _Index(int):
    """Scripts from before OpenCV 4.5.4 write `i[0]`, and later ones `i`."""

    def __getitem__(self, place: int) -> int:
        return [int(self)][place]


class Indices(np.ndarray[Any, Any]):
    """A flat int32 array whose items serve both."""

    def __getitem__(self, key: Any) -> Any:
        item: Any = super().__getitem__(key)
        return _Index(item) if isinstance(item, np.integer) else item

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))


def as_indices(values: Any) -> Indices:
    return np.asarray(values, np.int32).ravel().view(Indices)


def _as_file(source: Any, spare: Path) -> Path:
    """OpenCV takes a path, or the file's content."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    is_bytes = isinstance(source, bytes | bytearray | memoryview)
    spare.write_bytes(source if is_bytes else np.asarray(source).tobytes())
    return spare


def _is_given(source: Any) -> bool:
    """OpenCV's default is an empty path or buffer."""
    return source is not None and (not isinstance(source, Sized) or len(source) > 0)


class Net:
    def __init__(self, cfg: Any, weights: Any = None) -> None:
        with tempfile.TemporaryDirectory() as folder:
            sections = read_cfg(_as_file(cfg, Path(folder, "buffer.cfg")))
            self._limits = [pop_opencv_thresholds(section) for section in list(sections)[1:]]
            self.net: Network = parse_network_cfg(sections).eval()
            if _is_given(weights):
                self.net.load_weights(_as_file(weights, Path(folder, "buffer.weights")))
        self.net.time_steps = 1
        self._engine = Engine.owning(self.net)
        self._names = [opencv_name(layer, self.net) for layer in self.net.layers]
        self._outputs = [head.index for head in self.net.head_layers] or [self.net.output_layer.index]
        self._ticks = 0
        self.suppresses = True  # inside [region]
        self._blob: torch.Tensor | None = None

    def pipeline(self) -> DetectionPipeline:
        """Our own stages around this detector, which tile a large picture."""
        net, backend = self.net, self._engine
        return DetectionPipeline(Model(net.path, resize_of(net), backend, result_of(net), class_count(net), ()))

    def empty(self) -> bool:
        return False

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(self._names)

    def getLayerId(self, name: str) -> int:
        return self._names.index(name) + 1 if name in self._names else -1

    def getLayer(self, which: int | str) -> SimpleNamespace:
        if which == 0:  # the input, which has no names for a script to find
            return SimpleNamespace(name="_input", type="", outputNameToIndex=lambda name: -1)
        layer = self.net.layers[self._index(which if isinstance(which, str) else self._names[which - 1])]
        return SimpleNamespace(
            name=self._names[layer.index],
            type="Region" if isinstance(layer, Head) else _TYPES.get(layer.kind, layer.kind.title()),
        )

    def getUnconnectedOutLayers(self) -> Indices:
        return as_indices([index + 1 for index in self._outputs])

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._names[index] for index in self._outputs)

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The last pass's ticks; layers are not timed one by one."""
        return self._ticks, np.zeros(len(self._names))

    def setPreferableBackend(self, backendId: int) -> None:
        """The target alone decides."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """The Engine decides."""

    def enableFusion(self, fusion: bool) -> None:
        """The Engine decides."""

    def setPreferableTarget(self, targetId: int) -> None:
        on_gpu = targetId in (_TARGET_CUDA, _TARGET_CUDA_FP16)
        if on_gpu and not torch.cuda.is_available():
            warn("a CUDA target was asked for, and there is no GPU; as in OpenCV, the CPU is used")
            on_gpu = False
        self._engine = Engine.owning(
            self.net.to("cuda" if on_gpu else "cpu"), half=on_gpu and targetId == _TARGET_CUDA_FP16
        )

    def setInput(self, blob: NDArray[Any], name: str = "", scalefactor: float = 1.0, mean: Any = None) -> None:
        x = torch.from_numpy(np.array(blob, np.float32))
        if mean is not None:
            x -= torch.tensor([*np.ravel(mean), 0, 0, 0][: x.shape[1]], dtype=torch.float32).view(-1, 1, 1)
        self._blob = x if scalefactor == 1 else x * scalefactor

    def _index(self, name: str) -> int:
        if name not in self._names:
            outputs = ", ".join(self.getUnconnectedOutLayersNames())
            raise DarknetError(f"no layer is called {name}; the outputs are {outputs}", self.net.path)
        return self._names.index(name)

    def _rows(self, head: Head, inputs: Sequence[torch.Tensor], size: tuple[int, int]) -> Floats:
        floor, nms = self._limits[head.index]
        rows = opencv_rows(NUMPY, head.rows_from(inputs, size).cpu().numpy(), head, floor)
        if nms > 0 and self.suppresses:
            for boxes, own in zip(rows[..., BOX], rows[..., CLASSES], strict=True):
                box, label = own.nonzero()
                kept = host.suppress(boxes[box], own[box, label], label, nms, Nms())
                lost = np.setdiff1d(np.arange(len(box)), kept)
                own[box[lost], label[lost]] = 0
        return rows[0] if len(rows) == 1 else rows

    def _output(self, layer: Layer, x: torch.Tensor) -> Floats:
        """Of a layer that is no head."""
        net = self.net
        if layer is net.output_layer and not net.head_layers:
            y = self._engine(x)
        else:
            y = net.layer_outputs(x.to(net.weights_device))[layer.index]
        pooled = layer.kind in ("softmax", "avgpool") and not any(one.kind == "connected" for one in net.layers)
        return (y[:, :, None, None] if pooled and y.dim() == 2 else y).cpu().numpy()

    @torch.no_grad()
    def forward(self, outBlobNames: str | Sequence[str] | None = None, *, outputName: str | None = None) -> Any:
        """One array for a name or for none, which means the last output; a tuple for several."""
        if self._blob is None:
            raise DarknetError("there is no input yet; call setInput first")
        start = cv2.getTickCount()
        x = self._blob
        names = outputName or outBlobNames or self._names[self._outputs[-1]]
        wanted = [self._index(name) for name in ([names] if isinstance(names, str) else names)]
        maps = iter(self._engine.heads(x))
        heads = {head: [next(maps) for _ in head.decoded_sources] for head in self.net.head_layers}
        results = []
        for index in wanted:
            layer = self.net.layers[index]
            if isinstance(layer, Head):
                results.append(self._rows(layer, heads[layer], (x.shape[3], x.shape[2])))
            else:
                results.append(self._output(layer, x))
        self._ticks = cv2.getTickCount() - start
        return results[0] if isinstance(names, str) else tuple(results)
