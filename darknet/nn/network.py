"""A cfg's layers as one torch module."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn

from darknet.common.choices import Task
from darknet.common.dialect import DIALECTS, Dialect
from darknet.common.errors import DarknetError, PathLike, ShapeError, warn
from darknet.common.limits import MAX_VALUES
from darknet.common.shape import Shape, Size, input_size
from darknet.formats.cfg import SectionList, cfg_from_text
from darknet.formats.net_options import NetOptions
from darknet.formats.weights import Header, read_header
from darknet.graph.decoding import join_rows
from darknet.graph.task_decoding import rows_of_all
from darknet.nn import backprop, weights_io
from darknet.nn.heads.base import Head
from darknet.nn.heads.task_branch import TaskBranch
from darknet.nn.layers.affine import Affine
from darknet.nn.layers.base import Layer
from darknet.nn.layers.cost import Cost
from darknet.nn.layers.loss_layer import LossLayer
from darknet.nn.layers.recurrent import Recurrent
from darknet.nn.layers.route import Route
from darknet.nn.ops.arrays import TORCH
from darknet.nn.optim.lr_schedule import learning_rate
from darknet.nn.train_step import Stepper

_LAID_OUT_BY_DIALECT = ("gru", "lstm")  # equal sizes in both, so a mix-up would not show


def shape_after(layer: Layer, shapes: Mapping[int, Shape]) -> Shape:
    shape = Shape(*layer.output_shape(*(shapes[source] for source in layer.sources)))
    if shape.size > MAX_VALUES:
        raise ShapeError(f"is too large: its output is {shape}, where the limit is {MAX_VALUES:,} values")
    return shape


def explain(error: ShapeError, index: int, layers: Sequence[Layer], shapes: Mapping[int, Shape]) -> str:
    """The error of layer `index`, with the route to blame if one of unequal sizes feeds it."""
    before = layers[index - 1] if index else None
    if isinstance(before, Route) and len({shapes[source][1:] for source in before.sources}) > 1:
        joined = " and ".join(f"layer {source} ({shapes[source]})" for source in before.sources)
        fix = "check its layers=, and that width and height are multiples of the network's stride (usually 32)"
        return f"needs a picture, but the [route] on line {before.line} joins {joined}, which differ in size; {fix}"
    return str(error)


def infer_shapes(layers: Sequence[Layer], x: Shape) -> dict[int, Shape]:
    """Every layer's output for an input of shape x."""
    shapes = {-1: x}
    for layer in layers:
        try:
            shapes[layer.index] = shape_after(layer, shapes)
        except ShapeError as error:
            cause = explain(error, layer.index, layers, shapes)
            raise DarknetError(f"with an input of {x}, [{layer.kind}] {cause}", layer.cfg_path, layer.line) from None
    return shapes


def _quiet_tracer() -> AbstractContextManager[object]:
    """Silences torch.jit's tracer, which warns whenever a size is read.

    Our reads only check the input, or hold for as long as the picture's size does.
    """
    stack = ExitStack()
    stack.enter_context(warnings.catch_warnings())
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    return stack


class Network(nn.Module):
    """A cfg's layers as a torch module. `parse_network_cfg` makes one.

        net = darknet.parse_network_cfg("my.cfg")
        net.load_weights("my.weights")
        rows = net.eval()(x)             # x is (batch, 3, height, width) RGB, from 0 to 1
        net.train().loss(x, truth).backward()

    `layers` has a `Layer` for each section, `options` what [net] says, and `seen` the count of rows trained on.
    """

    if TYPE_CHECKING:
        layers: Sequence[Layer]

    def __init__(
        self, layers: list[Layer], options: NetOptions, dialect: Dialect, path: str, reason: str | None
    ) -> None:
        super().__init__()
        self.layers = cast("Sequence[Layer]", nn.ModuleList(layers))
        self.options, self.path = options, path
        self.names: list[str] = []  # of the classes, if the network came with them
        self.cfg_text = ""
        self.seen = 0  # training rows so far
        self.dialect_rules = dialect
        self.dialect_reason = reason  # why that dialect was taken; None if the cfg fits both
        self.header = Header(dialect.version)  # of the weights file that was loaded last
        self._time_steps = options.time_steps
        self._shapes = {options.shape: infer_shapes(layers, options.shape)}
        self._head_indices = [layer.index for layer in layers if isinstance(layer, Head)]
        self._branch_index = next((layer.index for layer in layers if isinstance(layer, TaskBranch)), None)
        if self._branch_index is not None and self._branch_index < self._head_indices[-1]:
            raise layers[self._branch_index].cfg_error("must follow all of the detection layers")
        self._last = max((layer.index for layer in layers if not isinstance(layer, Cost)), default=0)
        self.accelerator = backprop.Accelerator()
        for layer in layers[: backprop.frozen_layers(layers, options)]:
            for module in layer.modules():
                if isinstance(module, Affine):
                    module.frozen = options.freeze_statistics

    @property
    def dialect(self) -> str:
        """Whose Darknet it follows: "alexeyab" or "pjreddie"."""
        return self.dialect_rules.name

    @property
    def input_shape(self) -> Shape:
        """The channels, height and width that the cfg states."""
        return self.options.shape

    @property
    def iteration(self) -> int:
        """Updates so far, as Darknet counts them: the rows that it has trained on, over the cfg's batch."""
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
    def head_layers(self) -> list[Head]:
        """The detection layers, in order."""
        return [cast("Head", self.layers[index]) for index in self._head_indices]

    @property
    def task_branch(self) -> TaskBranch | None:
        """The layer that gives a detector masks, keypoints or rotated boxes."""
        return None if self._branch_index is None else cast("TaskBranch", self.layers[self._branch_index])

    @property
    def task(self) -> Task:
        """What a detector gives for each object: "boxes", "masks", "keypoints" or "rotated"."""
        return self.task_branch.task if self.task_branch else "boxes"

    def decoder_inputs(self, x: Tensor) -> list[Tensor]:
        """Runs a batch, and returns the maps that the detection layers turn into rows."""
        sources = [source for head in self.head_layers for source in head.decoded_sources]
        if not (branch := self.task_branch):
            return self.outputs_of(x, sources) if sources else []
        sources += branch.sources
        return branch.decoder_inputs(
            dict(zip(sources, self.outputs_of(x, sources), strict=True)), partial(torch.cat, dim=1)
        )

    @property
    def output_layer(self) -> Layer:
        """The last layer that is not a [cost]."""
        return self.layers[self._last]

    @property
    def weights_device(self) -> torch.device:
        """The device that the weights are on; the CPU for a network that has no tensors."""
        return next((tensor.device for tensor in chain(self.parameters(), self.buffers())), torch.device("cpu"))

    # Running

    def shapes_for(self, x: Shape) -> dict[int, Shape]:
        """Each layer's output shape by index, for an input of shape x. Raises DarknetError if that does not fit."""
        if (shapes := self._shapes.get(x)) is None:
            shapes = infer_shapes(self.layers, x)
            self._shapes = {self.input_shape: self._shapes[self.input_shape], x: shapes}
        return shapes

    def as_batch(self, x: Tensor) -> Tensor:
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
        return x.reshape(x.shape[0], *shape.dims)

    def outputs_of(self, x: Tensor, wanted: Iterable[int]) -> list[Tensor]:
        """Runs a batch, and returns the outputs of the layers with these indices."""
        if not (torch.compiler.is_compiling() or torch.jit.is_tracing()):  # which would record the check as well
            self.shapes_for(Shape(*x.shape[1:]))
        keep = list(wanted)
        values = backprop.walk(self.layers, x, backprop.call_layer, keep)
        return [values[index] for index in keep]

    def layer_outputs(self, x: Tensor) -> list[Tensor]:
        """Every layer's output."""
        return [y.contiguous() for y in self.outputs_of(self.as_batch(x), range(len(self.layers)))]

    def forward(self, x: Tensor) -> Tensor:
        """The last output that is not a [cost].

        For a detector in eval mode it is the decoded rows instead, (batch, rows, 5 + classes): cx, cy, w and h as
        fractions, objectness, classes. They run by detection layer, anchor, row and column. In training mode it is
        the last detection layer's output alone, from which the others get no gradient; train with `loss`.
        A mask's coefficients, the keypoints or the angle follow the classes.
        """
        with _quiet_tracer() if torch.jit.is_tracing() else nullcontext():
            x = self.as_batch(x)
            if self._head_indices and not self.training:
                return self.decode_heads(self.decoder_inputs(x), input_size(x.shape))
            return self.as_result(self.outputs_of(x, [self._last])[0])

    def decode_heads(self, maps: Sequence[Tensor], size: Size) -> Tensor:
        """The rows of `forward`, from the maps of `decoder_inputs` and the input's width and height."""
        if self.task_branch:
            return rows_of_all(TORCH, self.task_branch.decoders, maps, size)
        heads, parts, start = self.head_layers, [], 0
        for head in heads:
            end = start + len(head.decoded_sources)
            parts.append(head.rows_from(maps[start:end], size))
            start = end
        return join_rows(TORCH, parts, [head.opt.classes for head in heads])

    def as_result(self, y: Tensor) -> Tensor:
        """The output layer's output in the form that `forward` gives it."""
        return y.flatten(1) if self.output_layer.gives_vector else y.contiguous()

    # Training

    @cached_property
    def stepper(self) -> Stepper:
        """Makes the updates of `train_step`, and holds the state between them."""
        return Stepper(self.options)

    def train(self, mode: bool = True) -> "Network":
        if not mode:
            self.accelerator.release_memory()
        return super().train(mode)

    def learning_rate(self, iteration: int) -> float:
        """The rate of that update, counted from 1, by the cfg's policy and burn-in."""
        return learning_rate(self.options, iteration)

    def lr_scheduler(self, optimizer: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LRScheduler:
        """The cfg's policy and burn-in, with the optimiser's own rates in place of `learning_rate`.

        Call its `step` after each update, not each epoch. It starts at update 1, whatever `iteration` is.
        """
        options = self.options if self.options.learning_rate else replace(self.options, learning_rate=1.0)
        return torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda done: learning_rate(options, done + 1) / options.learning_rate
        )

    def _checked_batch(self, x: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        x, truth = self.as_batch(x), torch.as_tensor(truth)
        if not any(isinstance(layer, LossLayer) and layer.has_loss for layer in self.head_layers or self.layers):
            raise DarknetError("there is no loss to train on; end the cfg with [yolo], [softmax] or [cost]", self.path)
        if len(truth) != len(x):
            raise DarknetError(f"the batch has {len(x)} rows but its truth has {len(truth)}")
        self.shapes_for(Shape(*x.shape[1:]))
        return x, truth

    def loss(self, x: Tensor, truth: Tensor) -> Tensor:
        """The loss of all the loss layers, as a scalar for a training loop of your own.

            optimizer.zero_grad()
            net.loss(x, truth).backward()
            optimizer.step()

        It takes what `train_step` takes, and has the value that it returns. Its gradients are those that `train_step`
        updates by: the batch's mean, or with `sum_gradients=1` its sum. In eval mode it gives a validation loss.
        """
        x, truth = self._checked_batch(x, truth)
        options = self.options
        if self.training and options.subdivisions > 1 and 2 * len(x) <= options.batch * self._time_steps:
            cause = (
                f"the cfg cuts each batch into {options.subdivisions} mini-batches, which leaves batch norm few rows"
            )
            warn(f"{cause}; for your own batch size, set subdivisions=1", self.path)
        loss = self.stepper.loss(self, x, truth)
        self.seen += len(x) if self.training and loss.requires_grad else 0
        return loss

    def train_step(self, x: Tensor, truth: Tensor, *, by_layer: bool = False) -> float:
        """One update from a whole batch, split by `subdivisions`. Returns the loss that Darknet prints.

            loss = net.train_step(x, truth)  # x is (batch, 3, height, width) RGB, from 0 to 1

        Box truths are (batch, boxes, 5): cx, cy, w, h, class, ending at the first cx of 0. A batch whose loss is not
        finite leaves the network as it was. `by_layer` steps through every layer's hooks, with the same result.
        """
        x, truth = self._checked_batch(x, truth)
        if not self.training:
            self.train()
        rows, usual = len(x) * self.stepper.processes, self.options.update_batch * self._time_steps
        if rows != usual:
            effect = f"the learning rate's schedule and `iteration` count {usual} rows as one update, not each call"
            warn(f"train_step got {rows} rows, but {effect}; set the cfg's batch to match", self.path)
        loss = self.stepper(self, x, truth, by_layer)
        self.seen += rows if math.isfinite(loss) else 0
        return loss

    # Files

    def sections(self) -> SectionList:
        """A new copy of the cfg that the network was built from."""
        return cfg_from_text(self.cfg_text, self.path)

    def weights_size(self) -> int:
        """The size in bytes of this network's .weights file, including the 20-byte header."""
        return weights_io.file_size(self.layers)

    def _require_known_order(self, path: PathLike) -> None:
        """Refuses a file that another dialect has written, if the cfg fits both and a mix-up would not show."""
        is_guessed = self.dialect_reason is None and any(layer.kind in _LAID_OUT_BY_DIALECT for layer in self.layers)
        if is_guessed and read_header(path, self.dialect_rules).version != self.dialect_rules.version:
            other = next(name for name in DIALECTS if name != self.dialect)
            cause = f"the dialects store gru and lstm in different orders, and this file looks like {other}'s"
            raise DarknetError(f"{cause}; name its dialect, as with -dialect {other}", path)

    def load_weights(self, path: PathLike, *, partial: bool = False) -> int:
        """Read a .weights file and return how many layers it filled. `partial` accepts one that ends between layers."""
        self._require_known_order(path)
        self.header, filled = weights_io.load(self.layers, path, partial)
        self.seen = self.header.seen
        self.reset_state()
        return filled

    def weights_bytes(self, cutoff: int | None = None) -> bytes:
        """The content of the .weights file that `save_weights` would write."""
        return b"".join(weights_io.file_pieces(list(self.layers)[:cutoff], replace(self.header, seen=self.seen)))

    def save_weights(self, path: PathLike, *, cutoff: int | None = None) -> None:
        """Write a .weights file, of the first `cutoff` layers only if that is given."""
        weights_io.save(list(self.layers)[:cutoff], replace(self.header, seen=self.seen), path)

    def extra_repr(self) -> str:
        return f"{self.path}, {self.input_shape}, {self.dialect}"

    if TYPE_CHECKING:

        def __call__(self, x: Tensor) -> Any: ...
