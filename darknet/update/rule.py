"""Darknet's SGD and Adam, on gradients that are summed over the batch."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class UpdateArgs:
    """What a layer's `update` hook is told."""

    learning_rate: float
    batch: int  # the rows that the gradients are summed over
    momentum: float = 0.9
    decay: float = 0.0
    adam: bool = False
    b1: float = 0.9
    b2: float = 0.999
    eps: float = 1e-6


@dataclass(frozen=True)
class Slot:
    """A parameter with its settings and its optimiser state, which the layer owns."""

    parameter: Tensor
    state: dict[str, Tensor]
    rate: float  # a multiplier
    clip: float

    @property
    def is_kernel(self) -> bool:
        """Kernels, matrices and the like, as opposed to biases and scales."""
        return self.parameter.dim() > 1

    def moment(self, name: str) -> Tensor:
        known = self.state.get(name)
        self.state[name] = torch.zeros_like(self.parameter) if known is None else known.to(self.parameter)
        return self.state[name]


def _sgd(slots: list[Slot], gradients: list[Tensor], rate: float, args: UpdateArgs) -> None:
    momenta = [slot.moment("momentum") for slot in slots]
    torch._foreach_mul_(momenta, args.momentum)
    torch._foreach_add_(momenta, gradients)
    torch._foreach_add_([slot.parameter for slot in slots], momenta, alpha=-rate / args.batch)


def _adam(slots: list[Slot], gradients: list[Tensor], rate: float, args: UpdateArgs) -> None:
    from torch.optim.adam import adam

    adam(
        [slot.parameter for slot in slots],
        gradients,
        [slot.moment("mean") for slot in slots],
        [slot.moment("square") for slot in slots],
        [],
        [slot.state.setdefault("steps", torch.zeros(())) for slot in slots],
        foreach=True,
        amsgrad=False,
        beta1=args.b1,
        beta2=args.b2,
        lr=rate,
        weight_decay=0.0,
        eps=args.eps,
        maximize=False,
    )


@torch.no_grad()
def apply_update(slots: Iterable[Slot], args: UpdateArgs) -> None:
    """Step the parameters, in as few calls as their settings allow, and clear their gradients."""
    groups: dict[tuple[float, bool], list[Slot]] = {}
    for slot in slots:
        groups.setdefault((slot.rate, slot.is_kernel or args.adam), []).append(slot)
    for (multiplier, decays), group in groups.items():
        parameters = [slot.parameter for slot in group]
        # A parameter that got no gradient still decays and coasts on its momentum.
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        if decays and args.decay:
            torch._foreach_add_(gradients, parameters, alpha=args.decay * args.batch)
        (_adam if args.adam else _sgd)(group, gradients, args.learning_rate * multiplier, args)
        for slot in group:
            slot.parameter.grad = None
            if slot.clip and slot.is_kernel:
                slot.parameter.clamp_(-slot.clip, slot.clip)
