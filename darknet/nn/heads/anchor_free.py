import math
from collections.abc import Sequence
from dataclasses import MISSING, dataclass

import torch
from torch import Tensor

from darknet.common.errors import ShapeError
from darknet.common.shape import Shape, Size
from darknet.formats.cfg import Section
from darknet.formats.options import number_in, option
from darknet.graph.anchor_free import MAX_BINS, DecodeDistances
from darknet.graph.ir import Node
from darknet.graph.stages import Nms
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.heads.anchor_free_loss import assign, cells_of, loss_terms
from darknet.nn.heads.base import Head, HeadOptions
from darknet.nn.layers.base import Context, Layer
from darknet.nn.layers.convolutional import Convolutional
from darknet.nn.layers.loss_layer import Loss, Target, flattened_and_joined
from darknet.nn.layers.registry import register_layer
from darknet.nn.layers.route import Route
from darknet.nn.losses.assignment import split_truth
from darknet.nn.losses.task_aligned import Assignment, Truths
from darknet.nn.ops.arrays import TORCH, pair

_FIRST_SHARE, _LAST_SHARE = 0.8, 0.1  # of the one-to-many branch in the loss, over a run
_FIRST_DISTANCE = 2.0  # in cells
_OBJECTS = 5  # that an untrained level finds in a picture of 640 x 640


@register_layer("anchor_free")
class AnchorFree(Head):
    """The detection layer of YOLOv8 and later, over several inputs. It has no anchors and no objectness.

    Each input has 4 x `bins` channels for a box's distances from a cell, and then one for each class. It trains by
    task-aligned assignment. C Darknet has no such section.
    """

    @dataclass(frozen=True, kw_only=True)
    class Options(HeadOptions):
        layers: tuple[int, ...] = option(MISSING, "The inputs, finest first; negative numbers count back.")
        bins: int = option(
            16, "Each distance is a distribution over so many cells; 1 predicts it directly.", least=1, most=MAX_BINS
        )
        top_k: int = option(0, "Unless 0: train one cell for each object, and keep so many boxes with no NMS.", least=0)
        one_to_many: tuple[int, ...] = option((), "With top_k: a second branch's inputs, which only training uses.")
        random: float = option(0.0, "Multi-scale training: the largest factor on the size; 1 means 1.4.", least=0)
        box_gain: float = option(7.5, "The factor on the loss of 1 - CIoU.", least=0)
        cls_gain: float = option(0.5, "The factor on the class loss.", least=0)
        dfl_gain: float = option(1.5, "The factor on the distances' loss: DFL, or with one bin L1.", least=0)
        best_class: bool = option(False, "Detecting: a box keeps only its best class.")
        clip_boxes: bool = option(False, "Boxes are clipped to the picture.")
        nms_thresh: float = option(0.45, "The default of -nms.", least=0, most=1)

    opt: Options
    decoder: DecodeDistances
    in_c_darknet = False
    passes_deltas_on = False
    source_keys = ("layers", "one_to_many")
    class_rate_factor = 10  # with no objectness to inherit, those layers must also learn what an object is
    loss_part_names = ("box", "class", "distance")

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        if not opt.layers:
            raise ctx.error("layers= names no layer", "layers")
        if opt.one_to_many and (not opt.top_k or len(opt.one_to_many) != len(opt.layers)):
            raise ctx.error("one_to_many= needs top_k=, and as many inputs as layers= has", "one_to_many")
        named = [("layers", own) for own in opt.layers] + [("one_to_many", own) for own in opt.one_to_many]
        self.sources = tuple(ctx.resolve(key, reference) for key, reference in named)
        self.decoder = DecodeDistances(opt.classes, opt.bins)
        self.nms = Nms(best_class=opt.best_class, clip=opt.clip_boxes, top_k=opt.top_k, thresh=opt.nms_thresh)
        self.multi_scale = opt.random
        self._run_rows = ctx.net_options.max_batches * ctx.net_options.update_batch
        self.output_shape(*(ctx.layers[source].out_shape for source in self.sources))
        self.class_layers = [index for source in self.sources for index in self._init_biases(ctx.layers[source], ctx)]

    def _init_biases(self, source: Layer, ctx: Context) -> list[int]:
        """Sets the starting box and class biases of an input that is a convolution, or a route that joins some.

        Returns a list with the index of the convolution whose last filters are the classes; empty for other inputs.
        """
        feeders = [ctx.layers[index] for index in source.sources] if isinstance(source, Route) else [source]
        first, last = feeders[0], feeders[-1]
        if not (isinstance(first, Convolutional) and isinstance(last, Convolutional)):
            return []
        if last.opt.filters < self.opt.classes:
            return []
        cells = (640 * source.out_shape.w / max(ctx.net_options.width, 1)) ** 2
        first.affine.biases.detach()[: 4 * self.opt.bins] = _FIRST_DISTANCE
        last.affine.biases.detach()[-self.opt.classes :] = math.log(_OBJECTS / self.opt.classes / cells)
        return [last.index]

    @property
    def decoded_sources(self) -> tuple[int, ...]:
        return self.sources[: len(self.opt.layers)]

    @property
    def cost_adds_up(self) -> bool:
        return True

    @property
    def gains(self) -> dict[str, float]:
        return {key: getattr(self.opt, key) for key in ("box_gain", "cls_gain", "dfl_gain")}

    @classmethod
    def input_channels(cls, section: Section, classes: int) -> int:
        return 4 * int(number_in(section, "bins", cls.Options.bins)) + classes

    def describe(self) -> str:
        kind = ", one to one" if self.opt.top_k else ""
        return f"{super().describe()}, {' '.join(map(str, self.decoded_sources))}{kind}"

    def output_shape(self, *inputs: Shape) -> Shape:
        for x in inputs:
            self.decoder.row_count(x)
        if self.opt.one_to_many and inputs[: len(inputs) // 2] != inputs[len(inputs) // 2 :]:
            raise ShapeError("needs inputs of the same sizes in one_to_many= as in layers=")
        return Shape(sum(x.size for x in inputs))

    def forward(self, *inputs: Tensor) -> Tensor:
        return flattened_and_joined(inputs)

    def rows_from(self, inputs: Sequence[Tensor], size: Size) -> Tensor:
        return torch.cat([self.decoder.all_rows(TORCH, x, Shape(*x.shape[1:]), size) for x in inputs], 1)

    def lower_rows(self, g: GraphBuilder, *inputs: Node) -> list[Node]:
        return [g.emit(self.decoder, x) for x in inputs[: len(self.opt.layers)]]

    def _shares(self, seen: int) -> list[float]:
        """Each branch's weight in the loss. The one-to-one branch learns slowly, so the other leads at first."""
        if not self.opt.one_to_many:
            return [1]
        done = min(seen / self._run_rows, 1) if self._run_rows else 0
        many = _FIRST_SHARE + (_LAST_SHARE - _FIRST_SHARE) * done
        return [1 - many, many]

    def differentiable_cost(
        self, y: Tensor, target: Target, rotated: tuple[Tensor, Truths] | None = None
    ) -> tuple[Tensor, Assignment]:
        """The cost under autograd, and the first branch's assignment. As upstream, it is multiplied by the batch size.

        `rotated` has that branch's (batch, cells, 1) angles, and the rotated truths.
        """
        opt, rows, shapes = self.opt, len(y), self.input_shapes
        cells = cells_of([(x.w, x.h) for x in shapes[: len(opt.layers)]], target.size, y)
        boxes, label, is_real = split_truth(target.truth, rows, opt.classes)
        upright = Truths(boxes * pair(target.size, y).repeat(2), label, is_real)
        terms, assignments = y.new_zeros(len(self.gains)), []
        branches = y.reshape(rows, -1, shapes[0].c).split(len(cells.places), 1)
        for index, (branch, share) in enumerate(zip(branches, self._shares(target.seen - rows), strict=True)):
            angles, truths = rotated if rotated and index == 0 else (None, upright)
            assignments.append(assign(self.decoder, branch, cells, truths, bool(opt.top_k) and index == 0, angles))
            terms = terms + rows * share * loss_terms(self.decoder, branch, cells, truths, assignments[-1], angles)
        weighted = [gain * term for gain, term in zip(self.gains.values(), terms, strict=True)]
        self.loss_parts = [term.detach() for term in weighted]
        return torch.stack(weighted).sum(), assignments[0]

    def loss(self, y: Tensor, target: Target) -> Loss:
        with torch.enable_grad():
            cost, _ = self.differentiable_cost(y := y.detach().requires_grad_(), target)
            return self.as_inputs(torch.autograd.grad(-cost, y)[0]), cost.detach()
