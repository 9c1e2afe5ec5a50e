from dataclasses import MISSING, dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from darknet.common.dialect import AB, PJ
from darknet.common.errors import ShapeError
from darknet.common.shape import Shape
from darknet.formats.options import choices, option
from darknet.graph.composites import Resample
from darknet.graph.ir import Node
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.base import Context, Layer, LayerOptions, activation_option
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.activations import activate

_WEIGHTS = choices("none", "per_feature", "per_layer", "per_channel")
_NORMALIZATIONS = choices("none", "relu", "avg_relu", "softmax")


class UnequalSizesError(ShapeError):
    """A shortcut between maps of different sizes, in the dialect that has none."""


@register_layer("shortcut")
class Shortcut(Layer):
    """Adds earlier layers to the previous one, as far as their channels go."""

    @dataclass(frozen=True, kw_only=True)
    class Options(LayerOptions):
        from_: tuple[int, ...] = option(MISSING, "The layers to add; negative numbers count back.", key="from")
        activation: str = activation_option("linear")
        alpha: float = option(1.0, "The factor on the previous layer.", only=PJ)
        beta: float = option(1.0, "The factor on the added layer.", only=PJ)
        weights_type: str = option("none", "Learn a weight for each input.", choices=_WEIGHTS, only=AB)
        weights_normalization: str = option("none", "Make the weights sum to 1.", choices=_NORMALIZATIONS, only=AB)

    opt: Options

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        if not opt.from_:
            raise ctx.error("from= names no layer", "from")
        self.sources += tuple(ctx.resolve("from", reference) for reference in opt.from_)
        channels = ctx.shape.c if opt.weights_type == "per_channel" else 1
        weighted = opt.weights_type != "none"
        self.weights = nn.Parameter(torch.ones(len(self.sources), channels, dtype=torch.float32)) if weighted else None

    def output_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        for index, other in zip(self.sources[1:], inputs[1:], strict=True):
            if other[1:] == x[1:]:
                continue
            problem = f"cannot add layer {index} ({other}) to {x}"
            if x.flat or other.flat or (other.w // x.w, x.w // other.w) != (other.h // x.h, x.h // other.h):
                raise ShapeError(f"{problem}; check from=, and that width and height are multiples of the strides")
            if not self.dialect.shortcut_resamples:
                raise UnequalSizesError(f"{problem}: only the {PJ} dialect adds maps of different sizes; check from=")
        return x

    def flops(self, *inputs: Shape) -> int:
        return inputs[0].size * (len(inputs) - 1) * (1 if self.weights is None else 2)

    def describe(self) -> str:
        return f"{' '.join(map(str, self.sources[1:]))} {self.opt.activation}"

    def stored(self) -> list[Tensor]:
        return [] if self.weights is None else [self.weights.view(-1)]

    def _shares(self, weights: Tensor) -> Tensor:
        if self.opt.weights_normalization == "none":
            return weights
        softmax = self.opt.weights_normalization == "softmax"
        positive = (weights - weights.amax(0)).exp() if softmax else weights.clamp_min(0.001)
        return positive / (1e-4 + positive.sum(0))

    def _add(self, x: Tensor, other: Tensor) -> Tensor:
        alpha, beta = self.opt.alpha, self.opt.beta
        if x.shape == other.shape:
            return torch.add(x if alpha == 1 else alpha * x, other, alpha=beta)
        # The larger map is sampled at whole steps, and what is not reached keeps its value, without alpha.
        here = [slice(None), slice(min(x.shape[1], other.shape[1]))]
        there = list(here)
        for own, its in zip(x.shape[2:], other.shape[2:], strict=True):
            count, step, sample = min(own, its), max(own // its, 1), max(its // own, 1)
            here.append(slice(0, count * step, step))
            there.append(slice(0, count * sample, sample))
        y = x.clone()
        y[tuple(here)] = alpha * x[tuple(here)] + beta * other[tuple(there)]
        return y

    def forward(self, *inputs: Tensor) -> Tensor:
        terms = list(inputs)
        if self.weights is not None:
            channels, spatial = inputs[0].shape[1], (1,) * (inputs[0].dim() - 2)
            fitted = [F.pad(x, (0, 0) * len(spatial) + (0, channels - x.shape[1])) for x in inputs]
            terms = [x * share.view(-1, *spatial) for x, share in zip(fitted, self._shares(self.weights), strict=True)]
        y = terms[0]
        for term in terms[1:]:
            y = self._add(y, term)
        return activate(self.opt.activation, y)

    def _lower_add(self, g: GraphBuilder, y: Node, other: Node) -> Node:
        alpha, common = self.opt.alpha, min(y.shape.c, other.shape.c)
        front, other = g.slice(y, 0, common), g.slice(other, 0, common)
        if other.shape == front.shape:
            front = g.affine(front, alpha)
        else:
            if alpha != 1:  # which counts only where something is added
                reached = g.emit(Resample(), g.affine(other, 0, 1), front)
                front = g.multiply(front, g.affine(reached, alpha - 1, 1))
            other = g.emit(Resample(), other, front)
        added = g.add(front, g.affine(other, self.opt.beta))
        return added if common == y.shape.c else g.concat([added, g.slice(y, common, y.shape.c - common)])

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        terms = list(inputs)
        if self.weights is not None:
            for index, (x, share) in enumerate(zip(inputs, self._shares(self.weights), strict=True)):
                common = min(x.shape.c, inputs[0].shape.c)
                terms[index] = g.affine(g.slice(x, 0, common), share[:common])
        y = terms[0]
        for term in terms[1:]:
            y = self._lower_add(g, y, term)
        return g.activate(y, self.opt.activation)
