"""The backend on torch: for CUDA, for other types than float32, and for a CPU that has no C kernels."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from darknet.backends.protocol import GraphFor, HeadRows, Outputs, ProgramCache, Selected, Thresholds
from darknet.backends.torch import nms as torch_nms
from darknet.backends.torch.cuda_graph import Replay
from darknet.backends.torch.devices import refuse_forked_cuda
from darknet.backends.torch.program import PreparedWeights, RunLayer, TorchProgram
from darknet.backends.torch.resize import resize_pictures
from darknet.common.devices import half_name
from darknet.common.errors import warn
from darknet.common.shape import Shape, Size, input_size
from darknet.graph.decoding import Decode, DecodeRegion
from darknet.graph.model_graph import split_off_decoders
from darknet.graph.operations import LayerCall
from darknet.graph.stages import Nms, Resize
from darknet.graph.values import Floats, Pixels
from darknet.nn.half_precision import has_sound_fp16
from darknet.nn.ops.arrays import TORCH, pair
from darknet.runtime.threads import make_forks_safe

TensorFunction = Callable[..., list[Tensor]]
_HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}


class TorchOutputs(Outputs):
    """Outputs that stay as tensors. From a device, only what passes the threshold is copied to the host."""

    def __init__(
        self,
        maps: Sequence[Tensor],
        decoders: Sequence[Decode],
        input_size: Size,
        selectors: ProgramCache[TensorFunction],
    ) -> None:
        super().__init__(maps, decoders, input_size)
        self._selectors = selectors

    def arrays(self) -> list[Floats]:
        return [x.float().cpu().numpy() for x in self.maps]

    def rows(self, thresh: float) -> list[list[HeadRows]]:
        return super().rows(thresh) if self.maps[0].is_cpu else self.rows_on_device(thresh)

    def rows_on_device(self, thresh: float) -> list[list[HeadRows]]:
        by_picture: list[list[HeadRows]] = [[] for _ in self.maps[0]]
        for op, x in zip(self.decoders, self.maps, strict=True):
            decoded = op.all_rows(TORCH, x.float(), Shape(*x.shape[1:]), self.input_size)
            for own, rows in zip(by_picture, decoded, strict=True):
                own.append(HeadRows(op, op.gated(rows, thresh).cpu().numpy()))
        return by_picture

    def select(self, picture: int, nms: Nms, thresholds: Thresholds, share: tuple[float, float]) -> Selected | None:
        return None if self.maps[0].is_cpu else self.select_on_device(picture, nms, thresholds, share)

    def select_on_device(
        self, picture: int, nms: Nms, thresholds: Thresholds, share: tuple[float, float]
    ) -> Selected | None:
        """Decodes and runs NMS on the device. A crowded picture, a class tree and other tasks are left to the host."""
        if nms.task != "boxes" or any(isinstance(op, DecodeRegion) and op.tree for op in self.decoders):
            return None
        maps = [x[picture : picture + 1] for x in self.maps]

        def new_selector() -> TensorFunction:
            function = partial(torch_nms.select, self.decoders, self.input_size, nms, thresholds)
            return Replay(function) if maps[0].is_cuda else function

        selector = self._selectors.get((self.input_size, nms, thresholds), 0, new_selector)
        table = selector(pair(share, maps[0].new_empty(0, dtype=torch.float32)), *maps)[0].cpu().numpy()
        if not table[0, torch_nms.EXACT]:
            return None
        kept = table[table[:, torch_nms.KEPT] > 0]
        labels, box_ids = (kept[:, column].astype(int) for column in (torch_nms.CLASS, torch_nms.BOX_ID))
        return Selected(kept[:, :4], kept[:, torch_nms.SCORE], labels, box_ids)


class TorchBackend:
    """Runs graphs with torch. Inputs and results are in `dtype`; with `half`, the arithmetic is in 16 bits."""

    can_share_threads = False

    def __init__(
        self,
        graph_for: GraphFor,
        device: torch.device,
        half: bool | str = False,
        dtype: torch.dtype = torch.float32,
        run_layer: RunLayer | None = None,
    ) -> None:
        name = half_name(half)
        if name and device.type == "cpu":
            warn("half precision on a CPU needs the C kernels and a float32 network, so it is not used")
            name = None
        if name == "fp16" and not has_sound_fp16(device):
            name = None
        make_forks_safe()
        self.programs = ProgramCache[tuple[TensorFunction, list[Decode]]]()
        self._graph_for = graph_for
        self.device = device
        self._dtype = dtype
        self._working_dtype = _HALVES[name] if name else dtype
        self._run_layer = run_layer
        self._prepared: PreparedWeights = {}
        self._selectors = ProgramCache[TensorFunction]()
        self.description = f"torch on {device}" + (f", {name}" if name else "")

    def _compile(self, shape: Shape) -> tuple[TensorFunction, list[Decode]]:
        graph, decoders = split_off_decoders(self._graph_for(shape))
        program = TorchProgram(graph, self.device, self._working_dtype, self._prepared, self._run_layer)
        calls_a_layer = any(isinstance(node.op, LayerCall) for node in graph.nodes)  # which may keep state, or wait
        return (Replay(program) if self.device.type == "cuda" and not calls_a_layer else program), decoders

    def resize(self, pictures: Sequence[Pixels], op: Resize) -> Tensor:
        refuse_forked_cuda(self.device)
        return resize_pictures(pictures, op, self.device)

    @torch.no_grad()
    def forward(self, batch: Tensor | Floats, thresh: float | None = None) -> TorchOutputs:
        refuse_forked_cuda(self.device)
        x = torch.as_tensor(batch).to(self.device, self._dtype)
        program, decoders = self.programs.get(x.shape, x.numel(), lambda: self._compile(Shape(*x.shape[1:])))
        return TorchOutputs(program(x), decoders, input_size(x.shape), self._selectors)
