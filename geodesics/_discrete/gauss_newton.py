"""The Gauss–Newton matrix of J/(λD): the identity, plus a few hundred stiff directions.

It is G = I + Sᵀ Q S, where S is the answer of A(1) to a change of U, and Q = ∇²C/(λD). The change
acts at one point of each interval: a layer's start, or the middle of a continuous interval. A
sample's row of S is then one outer product on each interval, which makes the sketch cheap.
"""

from collections.abc import Callable
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from geodesics._discrete.passes import Nodes, Path
from geodesics._discrete.schemes import Euler, RungeKutta4, State
from geodesics._discrete.sketch import sketch_rows, sketching_momenta
from geodesics._model.chunks import averaged, drawn, gathered, of_chunk
from geodesics._model.dynamics import features
from geodesics._model.problem import Problem
from solvekit import OuterRows, Sketch

Change = Float[Array, "capacity 1 w columns"]  # of U, times the root of its interval's length

COPIES = 16  # a product, and an adaptive step of A and B, keep many more arrays than a gradient
_MOST_ROWS = 1024  # of the sketch, which finds about half as many directions


class GaussNewton(eqx.Module):
    """Every method takes a time that is linear in the number of samples, and works in chunks."""

    problem: Problem
    path: Path  # with one step for each layer, or two for each interval
    roots: Float[Array, " steps"]  # of the interval's length where a change acts, and else zero
    finite: bool = eqx.field(static=True)

    def __init__(self, problem: Problem, path: Path, finite: bool) -> None:
        roots = jnp.sqrt(path.mesh.lengths)
        self.problem, self.finite = problem, finite
        self.path = path if finite else path.bisected()
        self.roots = roots if finite else jnp.stack([0 * roots, roots], axis=1).ravel()

    def __call__(self, change: Change) -> Change:
        def on_chunk(chunk: Problem) -> Change:
            return self._pull(chunk, *self._answer(chunk, change))

        return change - averaged(on_chunk, self.problem, COPIES)

    def momentum_change(self, change: Change) -> State:
        """What a change of the weights does to B(1), to first order."""

        def on_chunk(chunk: Problem, share: ArrayLike) -> tuple[None, State]:
            return None, self._answer(chunk, change)[1] * share

        return gathered(on_chunk, self.problem)[1]

    def pull(self, last: State) -> Change:
        """B σ(A)ᵀ where the changes act, for the momenta that end in `last`."""

        def on_chunk(chunk: Problem, share: ArrayLike, B: State) -> tuple[Change, None]:
            return self._pull(chunk, self._forward(chunk)[1], of_chunk(chunk, share, B)), None

        return gathered(on_chunk, self.problem, last)[0]

    def sketch(self, key: PRNGKeyArray) -> Sketch:
        """From one backward pass, in which each of some samples has a random output direction."""
        some = drawn(self.problem, sketch_rows(self.problem, _MOST_ROWS), key)
        final, states = self._forward(some)
        last = sketching_momenta(some, final, key)
        factors = self._backward(some, states, last, lambda B, inputs: (B[None], inputs[None]))
        return Sketch.of(OuterRows(*factors, jnp.ones((1, 1), some.dtype)))

    @property
    def _stride(self) -> int:
        return 1 if self.finite else 2

    def _step(self, chunk: Problem, i: Array, A: State, push: ArrayLike) -> State:
        """A step, with `push` added to A where a change acts."""
        given = self.path.coefficients[i], chunk.depth * self.path.mesh.lengths[i], chunk.activation
        if self.finite:
            return Euler().forward(A, *given)[0] + push
        return RungeKutta4().forward(A + push, *given)[0]

    def _forward(self, chunk: Problem, change: Change | None = None) -> tuple[State, Nodes]:
        def cross(i: Array, A: State) -> tuple[State, State]:
            if change is None:
                return self._step(chunk, i, A, 0), A
            W = chunk.depth * self.roots[i] * change[i // self._stride, 0]
            return self._step(chunk, i, A, W @ features(A, chunk.activation, chunk.bias)), A

        return self.path.mesh.scan(cross, chunk.initial_state())

    def _answer(self, chunk: Problem, change: Change) -> tuple[Nodes, State]:
        """The states, and the change of B(1)."""

        def last_momentum(change: Change) -> tuple[State, Nodes]:
            final, states = self._forward(chunk, change)
            return chunk.final_momentum(final), states

        none = jnp.zeros(change.shape, change.dtype)  # `zeros_like` would bring a sharding along
        _, answer, states = jax.jvp(last_momentum, (none,), (change,), has_aux=True)
        return states, answer

    def _backward[Row](
        self, chunk: Problem, states: Nodes, last: State, row: Callable[[State, Array], Row]
    ) -> Row:
        """`row` of the two factors of B σ(A)ᵀ, for each interval."""

        def cross(i: Array, B: State) -> tuple[State, Row]:
            A = states[i]
            B, pushed = jax.vjp(partial(self._step, chunk, i), A, jnp.zeros_like(A))[1](B)
            return B, row(self.roots[i] * pushed, features(A, chunk.activation, chunk.bias))

        _, rows = self.path.mesh.scan(cross, last, reverse=True)
        return jax.tree.map(lambda each: each[self._stride - 1 :: self._stride], rows)

    def _pull(self, chunk: Problem, states: Nodes, last: State) -> Change:
        return self._backward(chunk, states, last, lambda B, inputs: (B @ inputs.T)[None])
