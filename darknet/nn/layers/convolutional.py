from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from darknet.common.dialect import AB, PJ, Dialect
from darknet.common.errors import ShapeError
from darknet.common.shape import Shape, slide
from darknet.formats.options import inert, option
from darknet.graph.composites import Sign
from darknet.graph.ir import Node
from darknet.graph.operations import require_map
from darknet.nn.graph_builder import GraphBuilder
from darknet.nn.layers.affine import Affine
from darknet.nn.layers.base import Context, Layer, LayerOptions, activation_option, new_parameter
from darknet.nn.layers.blur import Blur, antialiasing_option
from darknet.nn.layers.registry import register_layer
from darknet.nn.ops.activations import activate
from darknet.nn.ops.windows import convolve
from darknet.nn.optim.optimizer import Slot

_NOT_BUILT = "this GPU training trick is not implemented"


@dataclass(frozen=True, kw_only=True)
class KernelOptions(LayerOptions):
    """The keys that convolutional and deconvolutional share."""

    filters: int = option(1, "Output channels.", least=1)
    size: int = option(1, "The kernel's side.", least=1)
    stride: int = option(1, "The step between windows.", least=1)
    pad: bool = option(False, "Pad by size // 2, whatever `padding` says.")
    padding: int = option(0, "Zeros on each side.", least=0)
    batch_normalize: bool = option(False, "Batch normalisation in place of a plain bias.")
    activation: str = activation_option("logistic")

    @property
    def margin(self) -> int:
        return self.size // 2 if self.pad else self.padding


def new_kernel(dialect: Dialect, fan_in: int, *dims: int) -> nn.Parameter:
    kernel = new_parameter(*dims)
    spread = (2 / fan_in) ** 0.5
    with torch.no_grad():
        if dialect.normal_init:
            kernel.normal_(0, spread)
        else:
            kernel.uniform_(-spread, spread)
    return kernel


def _signs(x: Tensor) -> Tensor:
    return (x > 0).to(x.dtype) * 2 - 1


def _straight_through(value: Tensor, source: Tensor) -> Tensor:
    """`value`, with the gradient of `source`."""
    return value.detach() + (source - source.detach()) if source.requires_grad else value


@register_layer("convolutional", "conv")
class Convolutional(Layer):
    """Convolution, then a bias or batch norm, then the activation."""

    @dataclass(frozen=True, kw_only=True)
    class Options(KernelOptions):
        groups: int = option(1, "Channel groups; equal to the channels for a depthwise layer.", least=1)
        binary: bool = option(False, "Each filter becomes plus or minus its mean size.")
        xnor: bool = option(False, "Binary filters, and inputs of plus or minus 1.")
        flipped: bool = option(False, "The file holds the kernel with the filters last.")
        numload: int = option(0, "The file holds only this many filters.", least=0, only=PJ)
        stride_x: int | None = option(None, "The horizontal stride; `stride` if absent.", least=1, only=AB)
        stride_y: int | None = option(None, "The vertical stride; `stride` if absent.", least=1, only=AB)
        dilation: int = option(1, "The spacing of the kernel's taps; it scales the padding too.", least=1, only=AB)
        antialiasing: int = antialiasing_option()
        share_index: int | None = option(None, "Use the arrays of that convolutional layer.", only=AB)
        cbn: bool = option(False, "Turns on ordinary batch norm.", only=AB)
        bin_output: str = inert("it tunes the C program only", AB)
        assisted_excitation: str = inert(_NOT_BUILT, AB)
        sway: str = inert(_NOT_BUILT, AB)
        rotate: str = inert(_NOT_BUILT, AB)
        stretch: str = inert(_NOT_BUILT, AB)
        stretch_sway: str = inert(_NOT_BUILT, AB)
        angle: str = inert(_NOT_BUILT, AB, "15")
        grad_centr: str = inert(_NOT_BUILT, AB)
        reverse: str = inert(_NOT_BUILT, AB)
        coordconv: str = inert("Darknet's GPU build alone overwrites channels with coordinates", AB)

    opt: Options
    weights: nn.Parameter
    affine: Affine

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        require_map(ctx.shape)
        self.groups = opt.groups
        if opt.xnor and opt.groups > 1 and ctx.dialect.xnor_ignores_groups:
            ctx.warn("xnor=1 makes groups 1, as in Darknet", "groups")
            self.groups = 1
        if ctx.shape.c % self.groups or opt.filters % self.groups:
            sizes = f"the {ctx.shape.c} input channels and the {opt.filters} filters"
            raise ctx.error(f"groups={self.groups} must divide both {sizes}", "groups")
        self.dilation = opt.dilation if opt.size > 1 else 1
        if self.dilation > 1 and 2 * opt.margin != opt.size - 1:
            raise ctx.error("dilation needs an odd size and pad=1; Darknet reads out of bounds otherwise", "dilation")
        self.padding = opt.margin * self.dilation
        stride = (opt.stride_y or opt.stride, opt.stride_x or opt.stride)
        self.stride = (1, 1) if opt.antialiasing else stride

        dims = (opt.filters, ctx.shape.c // self.groups, opt.size, opt.size)
        normalize = opt.batch_normalize or opt.cbn
        if opt.share_index is None:
            self.weights = new_kernel(ctx.dialect, dims[1] * opt.size**2, *dims)
            self.affine = Affine(opt.filters, normalize, ctx)
        else:
            owner = ctx.layers[ctx.resolve("share_index", opt.share_index)]
            if not (
                isinstance(owner, Convolutional) and owner.weights.shape == dims and owner.affine.normalize == normalize
            ):
                alike = "a convolution with the same filters, size, input channels and batch_normalize"
                raise ctx.error(f"share_index={opt.share_index} must name {alike}", "share_index")
            self.weights, self.affine = owner.weights, owner.affine
        self.blur = Blur(opt.antialiasing, opt.filters, stride) if opt.antialiasing else None

    def _unblurred_shape(self, x: Shape) -> Shape:
        if x.flat or x.c != self.weights.shape[1] * self.groups:
            raise ShapeError(f"needs a picture of {self.weights.shape[1] * self.groups} channels, not {x}")
        return slide(x, self.opt.filters, (self.opt.size - 1) * self.dilation + 1, self.stride, 2 * self.padding)

    def output_shape(self, *inputs: Shape) -> Shape:
        shape = self._unblurred_shape(inputs[0])
        return self.blur.output_shape(shape) if self.blur else shape

    def flops(self, *inputs: Shape) -> int:
        return 2 * self.weights[0].numel() * self._unblurred_shape(inputs[0]).size

    def describe(self) -> str:
        rows, columns = self.blur.stride if self.blur else self.stride
        strides = str(columns) if rows == columns else f"{columns},{rows}"
        words = [f"{self.opt.size}x{self.opt.size}/{strides}"]
        if self.groups > 1:
            words.append(f"groups {self.groups}")
        if self.affine.normalize:
            words.append("bn")
        return " ".join([*words, self.opt.activation])

    def stored(self) -> list[Tensor]:
        if self.opt.share_index is not None:
            return []
        kernel = self.weights.permute(1, 2, 3, 0) if self.opt.flipped else self.weights
        return [self.affine.biases, *self.affine.statistics(), kernel]

    def arrays_to_load(self) -> list[Tensor]:
        count = self.opt.numload or None
        return [array[..., :count] if self.opt.flipped else array[:count] for array in super().arrays_to_load()]

    def parameter_slots(self) -> list[Slot]:
        return super().parameter_slots() if self.opt.share_index is None else []

    def effective_kernel(self) -> Tensor:
        """The weights, or in a binary layer their signs times each filter's mean size."""
        if not (self.opt.binary or self.opt.xnor):
            return self.weights
        size = self.weights.abs().mean((1, 2, 3), keepdim=True)
        return _straight_through(_signs(self.weights) * size, self.weights)

    def forward(self, x: Tensor) -> Tensor:
        if self.opt.xnor:
            x = _straight_through(_signs(x), F.hardtanh(x))
        bias = None if self.affine.normalize else self.affine.biases
        geometry = self.stride, self.padding, self.dilation, self.groups
        y = convolve(x, self.effective_kernel(), bias, *geometry, training=self.training)
        if self.opt.activation == "logistic" and y.dtype != self.weights.dtype:  # halves round to 1 far too soon
            y = y.to(self.weights.dtype)
        y = activate(self.opt.activation, self.affine(y) if bias is None else y)
        return y if self.blur is None else self.blur(y)

    def lower(self, g: GraphBuilder, *inputs: Node) -> Node:
        x = g.emit(Sign(), *inputs) if self.opt.xnor else inputs[0]
        y = g.conv(x, self.effective_kernel(), self.stride, self.padding, self.dilation, self.groups)
        y = g.activate(self.affine.lower(g, y), self.opt.activation)
        return self.blur.lower(g, y) if self.blur else y
