from collections.abc import Sequence
from dataclasses import MISSING, dataclass

from torch import Tensor

from darknet.formats.options import option
from darknet.graph.decoding import Decode
from darknet.graph.task_decoding import Prototypes
from darknet.nn.heads.task_branch import BranchOptions, Labels, Matches, TaskBranch
from darknet.nn.layers.base import Context
from darknet.nn.layers.loss_layer import Target
from darknet.nn.layers.registry import register_layer
from darknet.nn.losses.masks import mask_loss, owners_of


@register_layer("masks")
class Masks(TaskBranch):
    """Gives each of the heads' boxes a mask: the sum of the prototypes, weighted by its coefficients, above 0.

    Each input has a coefficient for every prototype and anchor. C Darknet has no such section.
    """

    @dataclass(frozen=True, kw_only=True)
    class Options(BranchOptions):
        prototypes: int = option(MISSING, "The layer that gives them, usually at a quarter of the input's size.")
        mask_gain: float = option(7.5, "The factor on the masks' cross-entropy.", least=0)
        margin: float = option(0.0, "Training: the prototypes' cells around a box that count too.", least=0, most=64)

    opt: Options
    task = "masks"
    loss_part_names = ("mask",)

    def __init__(self, opt: Options, ctx: Context) -> None:
        super().__init__(opt, ctx)
        self.sources += (ctx.resolve("prototypes", opt.prototypes),)
        shape, wanted = ctx.layers[self.sources[-1]].out_shape, self.levels[0].values
        if shape.flat or shape.c != wanted:
            raise ctx.error(f"the prototypes are {shape}, but the coefficients call for {wanted} maps", "prototypes")

    @property
    def decoders(self) -> list[Decode]:
        return [*self.levels, Prototypes(self.levels[0].classes)]

    def loss_terms(self, matches: Matches, labels: Labels, maps: Sequence[Tensor], target: Target) -> list[Tensor]:
        prototypes = maps[-1]
        owners = owners_of(
            labels.points[..., :2], labels.boxes, labels.is_real, (prototypes.shape[3], prototypes.shape[2])
        )
        total = mask_loss(
            matches.raw, matches.picture, matches.truth, labels.boxes, prototypes, owners, self.opt.margin
        )
        return [self.opt.mask_gain * total / len(matches.raw)]
