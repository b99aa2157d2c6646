"""Where a finite network puts its layers."""

import dataclasses
import operator
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from geodesics._model.problem import Problem
from solvekit import Mesh, xp

Rule = Literal["equidistant", "irregular", "adaptive"]

# With ρ·D above 1, the skip 1 − ρD is negative. A layer that flips a direction's sign then carries
# it for less than the cost of identity, and from 2 on for free, which would hide the rank.
_LONGEST_STEP = 1.0
IRREGULARITY = 0.9


def mesh_of(lengths: Float[Array | np.ndarray, " layers"]) -> Mesh:
    ends = xp.cumsum(lengths)
    return Mesh(xp.pad(ends / ends[-1], (1, 0)), xp.asarray(np.int32(len(lengths)))[()])


@dataclasses.dataclass(frozen=True)
class Steps:
    """A number of layers, and the rule for their steps ρ."""

    layers: int
    rule: Rule
    irregularity: float = IRREGULARITY

    def __post_init__(self) -> None:
        if operator.index(self.layers) < 1:
            raise ValueError(f"A network needs at least one layer, not {self.layers}.")
        if self.rule not in get_args(Rule):
            raise ValueError(f"Unknown steps {self.rule!r}. Use {', '.join(get_args(Rule))}.")
        if not 0 <= self.irregularity < 4:
            raise ValueError(f"irregularity must lie in [0, 4), not {self.irregularity}.")

    @property
    def adaptive(self) -> bool:
        return self.rule == "adaptive"

    def first(self, dtype: DTypeLike) -> Mesh:
        """The steps before any training. Only adaptive ones change later."""
        position = np.arange(1, self.layers + 1, dtype=dtype) / self.layers
        bend = self.irregularity * (self.rule == "irregular")
        return mesh_of(1 + bend * (1 / 4 - np.abs(position - 1 / 2)))

    def demand(
        self, problem: Problem, mesh: Mesh, nodes: Float[Array, "intervals+1 w n"], rate: float = 1
    ) -> Float[Array, " intervals"]:
        """How many layers each interval needs, for every layer to change A by the same share.

        A `rate` below 1 asks to go only part of the way from the mesh's own intervals.
        """

        def norms(states: Array) -> Array:
            return jnp.sqrt(jnp.sum(states**2, axis=1) @ problem.shares)

        moves = jnp.nan_to_num(norms(jnp.diff(nodes, axis=0)) / norms(nodes[1:]), posinf=0)
        moves = (moves + 1e-6 * mesh.lengths) ** rate  # the sum is for a path that stands still
        longest = jnp.maximum(_LONGEST_STEP / problem.depth, 1.25 / self.layers)
        fewest = mesh.lengths / longest

        def shared(_: int, wanted: Array) -> Array:
            """The layers that the slow intervals leave over, in proportion to the moves."""
            fast = wanted >= fewest
            return moves * (self.layers - jnp.sum(fewest * ~fast)) / jnp.sum(moves * fast)

        return jnp.maximum(lax.fori_loop(0, 10, shared, fewest), fewest)

    def along(
        self, problem: Problem, mesh: Mesh, nodes: Float[Array, "intervals+1 w n"], rate: float = 1
    ) -> Mesh:
        """The steps for a path whose activations at the nodes of `mesh` are given."""
        if not self.adaptive:
            return jax.tree.map(jnp.asarray, self.first(problem.dtype))
        return mesh.resampled(self.layers, self.demand(problem, mesh, nodes, rate))
