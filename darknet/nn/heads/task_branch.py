"""A section that follows a detector's heads, and gives each of their predictions a mask, keypoints or an angle."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, replace
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from darknet.common.errors import DarknetError, ShapeError
from darknet.common.shape import Shape
from darknet.formats.options import option
from darknet.graph.decoding import Decode, DecodeCells, class_scores
from darknet.graph.ir import Node
from darknet.graph.stages import Nms
from darknet.graph.task_decoding import DecodeTask
from darknet.graph.values import BOX
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.heads.anchor_free import AnchorFree
from darknet.nn.heads.anchor_free_loss import Cells, cells_of
from darknet.nn.heads.base import Head
from darknet.nn.layers.base import Context, LayerOptions
from darknet.nn.layers.convolutional import Convolutional
from darknet.nn.layers.loss_layer import Loss, LossLayer, Target, flattened_and_joined
from darknet.nn.losses.assignment import split_truth
from darknet.nn.losses.task_aligned import Assignment, Truths, assign_cells
from darknet.nn.ops.arrays import TORCH, pair

Losses = dict[LossLayer, Loss]
_TOP_K = 4  # of an anchor head's predictions, for each truth
# The branch's terms are means, with gains that suit an anchor-free head. Other losses have other scales.
_BESIDE_YOLOV5, _FOR_EACH_DARKNET_TRUTH = 0.03, 0.3


@dataclass(frozen=True, kw_only=True)
class BranchOptions(LayerOptions):
    layers: tuple[int, ...] = option(MISSING, "A map for each input that the heads decode, in the same order.")


class Labels(NamedTuple):
    """A mini-batch's truths, as (batch, truths, ...) in fractions of the input."""

    boxes: Tensor
    label: Tensor
    is_real: Tensor
    points: Tensor  # x, y and visibility


class Matches(NamedTuple):
    """The predictions that train on a truth, one in each row."""

    picture: Tensor
    truth: Tensor
    raw: Tensor  # the branch's values
    places: Tensor  # the cell's column and row
    strides: Tensor
    score: Tensor  # that the assignment aims at


class TaskBranch(LossLayer):
    """It measures the heads' losses too: their truths lack its points, and their assignment is its own."""

    task: ClassVar[Any]
    in_c_darknet = False
    passes_deltas_on = False
    measures_heads = True
    loss_part_names: tuple[str, ...]
    loss_parts: Sequence[Tensor] = ()

    def __init__(self, opt: Any, ctx: Context, **form: Any) -> None:
        """`form` has the further fields of its decoders."""
        super().__init__(opt, ctx)
        heads = [layer for layer in ctx.layers if isinstance(layer, Head)]
        levels = [(head, source) for head in heads for source in head.decoded_sources]
        if not heads or not all(isinstance(head.decoder, DecodeCells) for head in heads):
            raise ctx.error("must follow the network's [yolo], [region] or [anchor_free] layers")
        if len({(type(head), head.opt.classes) for head in heads}) > 1:
            raise ctx.error("needs heads of one kind, with the same classes")
        if any(isinstance(layer, TaskBranch) for layer in ctx.layers):
            raise ctx.error("follows another task's section; a network has one task")
        if len(opt.layers) != len(levels):
            raise ctx.error(f"layers= names {len(opt.layers)} maps, but the heads decode {len(levels)}", "layers")
        self.sources = tuple(ctx.resolve("layers", own) for own in opt.layers)
        self.head_sources = [source for _, source in levels]
        self._head_indices = [head.index for head, _ in levels]
        self._entries = [head.decoder.entries_per_cell for head, _ in levels]  # type: ignore[attr-defined]
        values = max(ctx.layers[self.sources[0]].out_shape.c // self._entries[0], 1)
        self.levels = [DecodeTask(head.opt.classes, head.decoder, self.task, values, **form) for head, _ in levels]
        for op, entries, own, theirs in zip(self.levels, self._entries, self.sources, self.head_sources, strict=True):
            shape, wanted = ctx.layers[own].out_shape, ctx.layers[theirs].out_shape._replace(c=entries * values)
            if shape != wanted:
                raise ctx.error(f"layer {own} gives {shape}, but its head's input calls for {wanted}", "layers")
            try:
                op.row_count(shape._replace(c=shape.c + ctx.layers[theirs].out_shape.c))
            except ShapeError as error:
                raise ctx.error(str(error), "layers") from None
            if self.task != "masks" and isinstance(feeder := ctx.layers[own], Convolutional):
                feeder.weights.detach().mul_(0.1)  # an untrained branch starts out near its cell, and level

    @property
    def cost_adds_up(self) -> bool:
        return True

    @property
    def decoders(self) -> list[Decode]:
        """For the maps that `decoder_inputs` gives."""
        return list(self.levels)

    def nms_from(self, of_heads: Nms) -> Nms:
        return replace(of_heads, task=self.task)

    def describe(self) -> str:
        return " ".join(map(str, self.sources))

    def output_shape(self, *inputs: Shape) -> Shape:
        return Shape(sum(x.size for x in inputs))

    def forward(self, *inputs: Tensor) -> Tensor:
        return flattened_and_joined(inputs)

    def decoder_inputs(self, outputs: Mapping[int, Any], join: Any) -> list[Any]:
        """From layers' outputs by index: each head's input joined to the branch's, and then any prototypes."""
        pairs = zip(self.head_sources, self.sources, strict=False)
        return [
            *(join([outputs[one] for one in pair]) for pair in pairs),
            *map(outputs.get, self.sources[len(self.levels) :]),
        ]

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        return inputs[0]  # which nothing reads

    def for_anchors(self, labels: Labels, target: Target) -> Labels:
        """The truths that an anchor head's boxes train on."""
        return labels

    def rotated_targets(self, raw: Tensor, labels: Labels, target: Target) -> tuple[Tensor, Truths] | None:
        """For an anchor-free head whose boxes this branch turns: the angles, and the rotated truths."""
        return None

    def loss_terms(self, matches: Matches, labels: Labels, maps: Sequence[Tensor], target: Target) -> list[Tensor]:
        """The parts of the branch's loss, with their gains. Each is a mean over one or more matches."""
        raise NotImplementedError

    def _labels(self, target: Target, rows: int, head: Head) -> Labels:
        truth = target.truth
        if truth.dim() != 3 or truth.shape[2] < 8 or (truth.shape[2] - 5) % 3:
            wanted = f"({rows}, objects, 5 + 3 x points): a box, its class, and x, y and visibility for each point"
            raise DarknetError(f"the truths for [{self.kind}] must be {wanted}; got {tuple(truth.shape)}")
        boxes, label, is_real = split_truth(truth[..., :5], rows, head.opt.classes, getattr(head, "class_map", None))
        points = F.pad(truth[..., 5:], (0, 0, 0, 1))[:, : label.shape[1]].unflatten(2, (-1, 3))
        return Labels(boxes, label, is_real, points)

    def _levels_of(self, heads: Iterable[Head]) -> list[int]:
        indices = {head.index for head in heads}
        return [level for level, index in enumerate(self._head_indices) if index in indices]

    def _cells(self, heads: Iterable[Head], target: Target, like: Tensor) -> Cells:
        """One for each of these heads' rows."""
        shapes = [self.input_shapes[level] for level in self._levels_of(heads) for _ in range(self._entries[level])]
        cells = cells_of([(x.w, x.h) for x in shapes], target.size, like)
        return cells._replace(second_stride=cells.strides.amin(0) * 2)

    def _anchor_head_losses(
        self, heads: Mapping[Head, Tensor], labels: Labels, target: Target
    ) -> tuple[Losses, Assignment, Tensor]:
        """The heads' own losses, the predictions that would win each truth, and the factor on the branch's loss."""
        first = next(iter(heads))
        labels = self.for_anchors(labels, target)
        own_label = torch.where(labels.is_real, F.pad(target.truth[..., 4], (0, 1))[:, : labels.label.shape[1]], -1)
        boxes = replace(target, truth=torch.cat([labels.boxes, own_label[..., None]], 2))
        rows = torch.cat([head.decode(y, target.size) for head, y in heads.items()], 1)
        size = pair(target.size, rows).repeat(2)
        truths = Truths(labels.boxes * size, labels.label, labels.is_real)
        cells = self._cells(heads, target, rows)
        centres = (cells.places + 0.5) * cells.strides
        scores = class_scores(rows).clamp_min(1e-6)
        assignment = assign_cells(rows[..., BOX] * size, scores, centres, truths, cells.second_stride, _TOP_K, False)
        if first.cost_adds_up:
            scale = rows.new_tensor(_BESIDE_YOLOV5 * len(rows))
        else:
            scale = _FOR_EACH_DARKNET_TRUTH * labels.is_real.sum()
        return first.losses_with(heads, boxes), assignment, scale  # type: ignore[arg-type]

    def _group_losses(self, heads: Mapping[Head, Tensor], y: Tensor, target: Target) -> tuple[Losses, Tensor]:
        """For heads that share an assignment: their losses, and the parts of the branch's under autograd."""
        head, of_head = next(iter(heads.items()))
        rows, maps = len(y), self.as_inputs(y)
        labels = self._labels(target, rows, head)
        raw = torch.cat([self.levels[level].raw_values(TORCH, maps[level]) for level in self._levels_of(heads)], 1)
        if isinstance(head, AnchorFree):  # whose cost may depend on the branch's angles
            boxes, scale = replace(target, truth=target.truth[..., :5]), y.new_tensor(rows)
            of_head = of_head.detach().requires_grad_()
            cost, assignment = head.differentiable_cost(of_head, boxes, self.rotated_targets(raw, labels, target))
            (-cost).backward(inputs=[y, of_head], retain_graph=True)
            losses: Losses = {head: (head.as_inputs(cast("Tensor", of_head.grad)), cost.detach())}
        else:
            with torch.no_grad():
                losses, assignment, scale = self._anchor_head_losses(heads, labels, target)
        picture, row = assignment.target.nonzero(as_tuple=True)
        if not len(row):
            return losses, 0 * y[0, 0].expand(len(self.loss_part_names))
        cells = self._cells(heads, target, y)
        truth, score = assignment.truth[picture, row], assignment.target[picture, row]
        matches = Matches(picture, truth, raw[picture, row], cells.places[row], cells.strides[row], score)
        return losses, scale * torch.stack(self.loss_terms(matches, labels, maps, target))

    def losses_with(self, outputs: Mapping[LossLayer, Tensor], target: Target) -> Losses:
        heads = {layer: y for layer, y in outputs.items() if isinstance(layer, Head)}
        # Anchor heads share one assignment, and each anchor-free head has its own.
        groups: list[dict[Head, Tensor]] = [{head: y} for head, y in heads.items() if isinstance(head, AnchorFree)]
        groups = groups or [heads]
        with torch.enable_grad():
            y = outputs[self].detach().requires_grad_()
            of_heads, parts = zip(*(self._group_losses(group, y, target) for group in groups), strict=True)
            terms = torch.stack(parts).sum(0)
            (-terms.sum()).backward(inputs=[y])
        self.loss_parts = list(terms.detach())
        own = self.as_inputs(cast("Tensor", y.grad)), terms.detach().sum()
        return {layer: loss for losses in of_heads for layer, loss in losses.items()} | {self: own}
