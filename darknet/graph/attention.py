"""Self-attention over all the positions of a map."""

from collections.abc import Sequence
from dataclasses import dataclass

from darknet.common.shape import Shape
from darknet.graph.arrays import Array, Arrays
from darknet.graph.composites import Composite
from darknet.graph.operations import require, require_map


@dataclass(frozen=True, eq=False)
class Attention(Composite):
    """The first input has the values, head after head. The second has all heads' queries, and then all their keys."""

    heads: int
    input_counts = range(2, 3)

    def output_shape(self, *inputs: Shape) -> Shape:
        values, queries_and_keys = inputs
        require_map(values)
        same_size = values[1:] == queries_and_keys[1:]
        require(same_size, f"has values of {values}, but queries and keys of {queries_and_keys}")
        divides = self.heads > 0 and values.c % self.heads == 0
        require(divides, f"cannot share {values.c} values among {self.heads} heads")
        pairs = f"{queries_and_keys.c} channels into queries and keys for {self.heads} heads"
        require(queries_and_keys.c % (2 * self.heads) == 0, f"cannot cut {pairs}")
        return values

    def compute(self, xp: Arrays, inputs: Sequence[Array], shapes: Sequence[Shape]) -> Array:
        heads, key_size = self.heads, shapes[1].c // (2 * self.heads)
        values = xp.reshape(inputs[0], heads, shapes[0].c // heads, -1)
        both = xp.reshape(inputs[1], 2 * heads, key_size, -1)
        queries, keys = both[:, :heads] * key_size**-0.5, both[:, heads:]
        weights = xp.softmax(xp.matmul(xp.permute(queries, 0, 1, 3, 2), keys), -1)  # (batch, heads, to, from)
        mixed = xp.matmul(values, xp.permute(weights, 0, 1, 3, 2))
        return xp.reshape(mixed, shapes[0].c, *xp.sides(inputs[0], shapes[0]))
