"""The fast inference path, from tensors to tensors."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknet.backends.int8 import CalibrationPictures
from darknet.backends.network import NetworkBackend
from darknet.common.errors import DarknetError
from darknet.common.shape import Shape
from darknet.graph.decoding import join_rows
from darknet.graph.values import Floats
from darknet.nn.network import Network
from darknet.nn.ops.arrays import TORCH

Calibration = Tensor | CalibrationPictures | None


class Engine:
    """Runs a network as `net.eval()` would, on the C kernels (CPU) or as a replayed graph (CUDA).

        rows = darknet.Engine(net)(x)

    It follows the network: any write to its weights, or another device, takes effect at the next call. That costs a
    pass over the weights each time. With `frozen`, it takes a copy of them as they are, and never looks again.

    `half` asks for 16-bit arithmetic: on a CPU integers or bfloat16, and on CUDA "fp16" (or True) or "bf16".
    `int8` is a (n, c, h, w) batch of typical inputs, on which 8-bit arithmetic for the CPU is calibrated.
    Inputs and results stay float32. Several threads may call it.
    """

    def __init__(
        self, net: Network, *, half: bool | str = False, int8: Calibration = None, frozen: bool = False
    ) -> None:
        if not isinstance(net, Network):
            raise DarknetError(f"an Engine takes a network from parse_network_cfg, not {type(net).__name__}")
        self._start(copy.deepcopy(net) if frozen else net, half, int8, frozen)

    @classmethod
    def owning(cls, net: Network, *, half: bool | str = False, int8: Calibration = None) -> "Engine":
        """A frozen Engine on a network that no one else holds, and that therefore need not be copied."""
        engine = cls.__new__(cls)
        engine._start(net, half, int8, frozen=True)  # noqa: SLF001
        return engine

    def _start(self, net: Network, half: bool | str, int8: Calibration, frozen: bool) -> None:
        self.net = net
        if int8 is None or isinstance(int8, CalibrationPictures):
            pictures: Sequence[Floats] | None = int8
        else:
            pictures = list(net.as_batch(int8).detach().to("cpu", torch.float32, copy=True).numpy())
        self.network_backend = NetworkBackend(net, half, pictures, watches_weights=not frozen)
        self._half, self._int8, self._frozen = half, pictures, frozen
        self._is_detector = bool(net.head_layers)

    def __repr__(self) -> str:
        return f"<Engine of {self.net.path}, on {self.backend}>"

    def refresh(self) -> None:
        """Compiles the network anew, which it otherwise does by itself when the weights have changed."""
        self.network_backend.refresh()

    @property
    def backend(self) -> str:
        """What runs the network, in words."""
        return self.network_backend.description

    @property
    def device(self) -> torch.device:
        """The device that it runs on, which is that of the network's weights."""
        return self.network_backend.device

    def heads(self, x: Tensor) -> list[Tensor]:
        """The inputs of the detection layers, in order, each (batch, c, h, w)."""
        if not self._is_detector:
            return []
        maps = map(torch.as_tensor, self.network_backend.forward(self.net.as_batch(x)).maps)
        return [y if y.dim() == 4 else y[:, :, None, None] for y in maps]

    def __call__(self, x: Tensor) -> Tensor:
        outputs = self.network_backend.forward(self.net.as_batch(x))
        maps = [torch.as_tensor(y) for y in outputs.maps]
        if not outputs.decoders:
            return self.net.as_result(maps[0])
        pairs = zip(outputs.decoders, maps, strict=True)
        parts = [op.all_rows(TORCH, y, Shape(*y.shape[1:]), outputs.input_size) for op, y in pairs]
        return join_rows(TORCH, parts, [op.classes for op in outputs.decoders])

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.net, self._half, self._int8, self._frozen)


def _restore(net: Network, half: bool | str, int8: CalibrationPictures | list[Floats] | None, frozen: bool) -> Engine:
    make_engine = Engine.owning if frozen else Engine
    return make_engine(net, half=half, int8=torch.from_numpy(np.stack(int8)) if isinstance(int8, list) else int8)
