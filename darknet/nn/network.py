"""A cfg's layers as one torch module."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from darknet.common.dialect import DIALECTS, Dialect
from darknet.common.errors import DarknetError, PathLike, warn
from darknet.common.shape import Shape, Size
from darknet.formats.cfg import SectionList, cfg_from_text
from darknet.formats.net_options import NetOptions
from darknet.formats.weights import Header
from darknet.graph.ir import Graph
from darknet.nn import backprop, weights_io
from darknet.nn.heads.base import Head
from darknet.nn.layers.affine import Affine
from darknet.nn.layers.base import Layer
from darknet.nn.layers.cost import Cost
from darknet.nn.layers.loss_layer import LossLayer
from darknet.nn.layers.recurrent import Recurrent
from darknet.nn.optim.lr_schedule import learning_rate
from darknet.nn.shape_inference import infer_shapes
from darknet.nn.train_step import Stepper, size_of

_LAID_OUT_BY_DIALECT = ("gru", "lstm")  # equal sizes in both, so a mix-up would not show


class Network(nn.Module):
    """Made by `parse_network_cfg`."""

    if TYPE_CHECKING:
        layers: Sequence[Layer]

    def __init__(
        self, layers: list[Layer], options: NetOptions, dialect: Dialect, path: str, reason: str | None
    ) -> None:
        super().__init__()
        self.layers = cast("Sequence[Layer]", nn.ModuleList(layers))
        self.options, self.path = options, path
        self.names: list[str] = []  # of the classes, if the network came with them
        self._cfg_text = ""
        self.seen = 0  # training rows so far
        self._dialect, self._dialect_reason = dialect, reason
        self._header = Header(dialect.version)
        self._time_steps = options.time_steps
        self._training_passes = 0  # batch norm moves its statistics without telling autograd
        self._shapes = {options.shape: infer_shapes(layers, options.shape)}
        self._head_indices = [layer.index for layer in layers if isinstance(layer, Head)]
        self._last = max((layer.index for layer in layers if not isinstance(layer, Cost)), default=0)
        self._stepper = Stepper(options)
        for layer in layers[: backprop.frozen_layers(layers, options)]:
            for module in layer.modules():
                if isinstance(module, Affine):
                    module.frozen = True

    @property
    def dialect(self) -> str:
        return self._dialect.name

    @property
    def input_shape(self) -> Shape:
        return self.options.shape

    @property
    def iteration(self) -> int:
        """Updates so far."""
        return self.seen // (self.options.update_batch * self._time_steps)

    @property
    def time_steps(self) -> int:
        """How many steps the rows of one call hold, for recurrent layers."""
        return self._time_steps

    @time_steps.setter
    def time_steps(self, steps: int) -> None:
        if steps < 1:
            raise DarknetError(f"time_steps must be at least 1, not {steps}")
        self._time_steps = steps
        for layer in self.layers:
            if isinstance(layer, Recurrent):
                layer.time_steps = steps

    def reset_state(self) -> None:
        """Start the recurrent layers from zero again."""
        for layer in self.layers:
            layer.reset_state()

    @property
    def _heads(self) -> list[Head]:
        return [cast("Head", self.layers[index]) for index in self._head_indices]

    @property
    def _device(self) -> torch.device:
        return next((tensor.device for tensor in self._tensors()), torch.device("cpu"))

    def _tensors(self) -> Iterator[Tensor]:
        yield from self.parameters()
        yield from self.buffers()

    # Running

    def _shapes_for(self, x: Shape) -> dict[int, Shape]:
        if (shapes := self._shapes.get(x)) is None:
            shapes = infer_shapes(self.layers, x)
            self._shapes = {self.input_shape: self._shapes[self.input_shape], x: shapes}
        return shapes

    def _checked(self, x: Tensor) -> Tensor:
        """The input as a batch of pictures, or of vectors for a flat network."""
        shape = self.input_shape
        if not isinstance(x, Tensor) or not x.is_floating_point():
            found = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise DarknetError(f"the network takes a float tensor with values from 0 to 1, not {found}", self.path)
        if x.dim() == 4 and x.shape[1] == shape.c and not shape.flat and x.numel():
            return x
        if x.dim() < 2 or not len(x) or x[0].numel() != shape.size or not (shape.flat or x.dim() == 2):
            wanted = f"(rows, {shape.c})" if shape.flat else f"(batch, {shape.c}, height, width)"
            raise DarknetError(f"the network takes {wanted}, not {tuple(x.shape)}", self.path)
        return x.reshape(len(x), *shape.dims)

    def _outputs(self, x: Tensor, wanted: Iterable[int]) -> list[Tensor]:
        if not torch.compiler.is_compiling():
            self._shapes_for(Shape(*x.shape[1:]))
            self._training_passes += self.training
        keep = list(wanted)
        values = backprop.walk(self.layers, x, backprop.call_layer, keep)
        return [values[index] for index in keep]

    def layer_outputs(self, x: Tensor) -> list[Tensor]:
        """Every layer's output."""
        return [y.contiguous() for y in self._outputs(self._checked(x), range(len(self.layers)))]

    def forward(self, x: Tensor) -> Tensor:
        """The last output that is not a [cost].

        For a detector in eval mode it is the decoded rows instead, (batch, rows, 5 + classes): cx, cy, w and h as
        fractions, objectness, classes. They run by detection layer, anchor, row and column.
        """
        x = self._checked(x)
        if self._head_indices and not self.training:
            return self._decode(self._outputs(x, self._head_indices), size_of(x))
        return self._result(self._outputs(x, [self._last])[0])

    def _decode(self, outputs: Sequence[Tensor], size: Size) -> Tensor:
        parts = [head.decode(y, size) for head, y in zip(self._heads, outputs, strict=True)]
        width = max(part.shape[2] for part in parts)
        return torch.cat(
            [part if part.shape[2] == width else F.pad(part, (0, width - part.shape[2])) for part in parts], 1
        )

    def _result(self, y: Tensor) -> Tensor:
        return y.flatten(1) if self.layers[self._last].gives_vector else y.contiguous()

    @torch.no_grad()
    def _lower(self, x: Shape) -> Graph:
        """Inference as a graph, whose outputs are the detection layers' inputs, or else the network's result."""
        self._shapes_for(x)
        graph = Graph(x)
        nodes = {-1: graph.input}
        for layer in self.layers:
            graph.layer = layer.index
            nodes[layer.index] = layer.lower(graph, *(nodes[source] for source in layer.sources))
        graph.outputs = [nodes[head.sources[0]] for head in self._heads] or [nodes[self._last]]
        return graph

    # Training

    def train(self, mode: bool = True) -> "Network":
        if not mode:
            self._stepper.pool.clear()
        return super().train(mode)

    def learning_rate(self, iteration: int) -> float:
        return learning_rate(self.options, iteration)

    def train_step(self, x: Tensor, truth: Tensor, *, by_layer: bool = False) -> float:
        """One update from a whole batch, split by `subdivisions`. Returns the loss that Darknet prints.

        Box truths are (batch, boxes, 5): cx, cy, w, h, class, ending at the first cx of 0. A batch whose loss is not
        finite leaves the network as it was. `by_layer` steps through every layer's hooks, with the same result.
        """
        x, layers = self._checked(x), list(self.layers)
        if not any(isinstance(layer, LossLayer) for layer in layers):
            raise DarknetError("there is no loss to train on; end the cfg with [yolo], [softmax] or [cost]", self.path)
        truth = torch.as_tensor(truth)
        if len(truth) != len(x):
            raise DarknetError(f"the batch has {len(x)} rows but its truth has {len(truth)}")
        self._shapes_for(Shape(*x.shape[1:]))
        if not self.training:
            self.train()
        self._training_passes += 1
        loss = self._stepper(layers, self.options, x, truth, self.seen, self._time_steps, by_layer)
        self.seen += len(x) * self._stepper.processes if math.isfinite(loss) else 0
        return loss

    # Files

    def sections(self) -> SectionList:
        """A new copy of the cfg that the network was built from."""
        return cfg_from_text(self._cfg_text, self.path)

    def weights_size(self) -> int:
        """The bytes of a .weights file with the 20-byte header."""
        return weights_io.file_size(self.layers)

    def load_weights(self, path: PathLike, *, partial: bool = False) -> int:
        """Read a .weights file and return how many layers it filled. `partial` accepts one that ends between layers."""
        self._header, filled = weights_io.load(self.layers, path, partial)
        self.seen = self._header.seen
        self.reset_state()
        unsure = self._dialect_reason is None and self._header.version != self._dialect.version
        if unsure and any(layer.kind in _LAID_OUT_BY_DIALECT for layer in self.layers):
            other = next(name for name in DIALECTS if name != self.dialect)
            cause = f"the dialects store gru and lstm in different orders, and this file looks like {other}'s"
            warn(f"read as {self.dialect}, but {cause}; if so, ask for the dialect {other}", path)
        return filled

    def save_weights(self, path: PathLike, *, cutoff: int | None = None) -> None:
        """Write a .weights file, of the first `cutoff` layers only if that is given."""
        weights_io.save(list(self.layers)[:cutoff], replace(self._header, seen=self.seen), path)

    def extra_repr(self) -> str:
        return f"{self.path}, {self.input_shape}, {self.dialect}"

    if TYPE_CHECKING:

        def __call__(self, x: Tensor) -> Any: ...
