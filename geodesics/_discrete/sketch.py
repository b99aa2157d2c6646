"""A sketch of the Gauss–Newton matrix, as a preconditioner for descent with RK4 steps.

Samples meet only in W, so one backward pass gives a row of the matrix's root for each of them.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from geodesics._discrete.passes import Passes, Path
from geodesics._discrete.preconditioner import random_output_direction
from geodesics._discrete.schemes import RungeKutta4, Stages, State
from geodesics._model.chunks import drawn
from geodesics._model.dynamics import features
from geodesics._model.problem import Problem
from solvekit import OuterRows, Sketch, legendre_basis

_ROWS_PER_OUTPUT = 3  # of each sample, where there are few


def sketch_rows(problem: Problem, most: int) -> int:
    """A sketch finds about half as many directions as it has rows."""
    return min(_ROWS_PER_OUTPUT * problem.samples * problem.targets.shape[1], most)


def sketching_momenta(problem: Problem, final: State, key: PRNGKeyArray) -> State:
    """For each sample, a random B(1) whose B σ(A)ᵀ is its row of the sketch."""
    scale = jnp.sqrt(problem.depth / problem.weight_decay)
    return scale * random_output_direction(problem, final, key)


def path_sketch(problem: Problem, path: Path, rows: int, key: PRNGKeyArray) -> Sketch:
    """Its rows are the exact gradients of the steps: any others would miss the stiffest part."""
    some, scheme = drawn(problem, rows, key), RungeKutta4()
    passes, lengths, coefficients = Passes(some, scheme, path), path.mesh.lengths, path.coefficients

    def cross(i: Array, B: State) -> tuple[State, tuple[Stages, Stages]]:
        def step(A: State, pushes: Stages) -> tuple[State, Stages]:
            return scheme.staged(
                A, coefficients[i], some.depth * lengths[i], some.activation, pushes
            )

        pushes = jnp.zeros((len(scheme.POINTS), *B.shape), B.dtype)
        _, back, stages = jax.vjp(step, passes.states[i], pushes, has_aux=True)
        B, pushed = back(B)
        inputs = features(stages, some.activation, some.bias)
        return B, (pushed / (some.depth * jnp.sqrt(lengths[i])), inputs)

    _, factors = path.mesh.scan(cross, sketching_momenta(some, passes.final, key), reverse=True)
    mixing = legendre_basis(np.array(scheme.POINTS), scheme.degree).T
    return Sketch.of(OuterRows(*factors, jnp.asarray(mixing, some.dtype)))
