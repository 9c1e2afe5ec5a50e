"""Softmax over a tree of classes. Classes are on the last axis."""

import torch
from torch import Tensor, nn

from darknet.formats.tree import Tree


class Hierarchy(nn.Module):
    group: Tensor  # (classes,)
    lineage: Tensor  # (classes, depth): a class and its ancestors, padded with the index `classes`

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self.classes, self.groups = len(tree.parents), tree.groups[-1] + 1
        paths: list[list[int]] = []
        for index, parent in enumerate(tree.parents):
            paths.append([index, *(paths[parent] if parent >= 0 else [])])
        depth = max(map(len, paths))
        lineage = [path + [self.classes] * (depth - len(path)) for path in paths]
        self.register_buffer("group", torch.tensor(tree.groups), persistent=False)
        self.register_buffer("lineage", torch.tensor(lineage), persistent=False)

    def per_group(self, x: Tensor, reduce: str) -> Tensor:
        """For each class, the sum or maximum over its group."""
        index = self.group.expand_as(x)
        totals = x.new_zeros(*x.shape[:-1], self.groups).scatter_reduce(-1, index, x, reduce, include_self=False)
        return totals.gather(-1, index)

    def softmax(self, x: Tensor) -> Tensor:
        """Each class's probability given its parent."""
        e = (x - self.per_group(x.detach(), "amax")).exp()
        return e / self.per_group(e, "sum")

    def absolute(self, conditional: Tensor) -> Tensor:
        padded = nn.functional.pad(conditional, (0, 1), value=1.0)
        result = conditional
        for ancestors in self.lineage.T[1:]:
            result = result * padded[..., ancestors]
        return result

    def path(self, label: Tensor) -> Tensor:
        """(n, classes) masks of each label and its ancestors."""
        mask = torch.zeros(len(label), self.classes + 1, dtype=torch.bool, device=label.device)
        return mask.scatter_(1, self.lineage[label], True)[:, :-1]

    def descend(self, absolute: Tensor, thresh: float) -> Tensor:
        """For (n, classes), the class reached by taking the best child while the product along the way passes."""
        parent = nn.functional.pad(self.lineage, (0, 1), value=self.classes)[:, 1]
        at = parent.new_full((len(absolute),), self.classes)
        product = absolute.new_ones(len(absolute))
        for depth in range(self.lineage.shape[1]):
            best, child = torch.where(parent == at[:, None], absolute, -1).max(1)
            product = product * best.clamp_min(0)
            at = torch.where((product > thresh) | (depth == 0), child, at)
        return at
