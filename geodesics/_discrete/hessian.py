"""The objective around a given path, in a form that can be differentiated further."""

from collections.abc import Callable

import jax
from jaxtyping import Array

from geodesics._discrete.passes import Passes, Path, Variables
from geodesics._discrete.schemes import Euler, Gauss, Scheme
from geodesics._model.activations import smoothed
from geodesics._model.chunks import averaged
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from solvekit import replace

# A test for convergence would watch the values alone, and their derivatives can lag behind.
_SWEEPS = 30
_LEAST_DEGREE = 3


def differentiable_scheme(degree: int) -> Scheme:
    return Gauss(degree, sweeps=_SWEEPS) if degree else Euler()


def path_of(weights: WeightPath, depth: Array, finite: bool) -> Path:
    path = Path.from_weights(weights, depth)
    return path if finite else path.resized(path.mesh.capacity, max(path.degree, _LEAST_DEGREE))


def passes_along(problem: Problem, smoothing: Array, path: Path, reversible: bool) -> Passes:
    problem = replace(problem, activation=smoothed(problem.activation, smoothing))
    return Passes(problem, differentiable_scheme(path.degree), path, reversible)


def hessian(problem: Problem, smoothing: Array, path: Path) -> Callable[[Variables], Variables]:
    """Products with the Hessian of J in W, scaled so that the penalty's is the identity."""

    def gradient(variables: Variables) -> Variables:
        moved = Path(path.mesh, variables)
        return averaged(
            lambda chunk: passes_along(chunk, smoothing, moved, False).gradient(), problem
        )

    return lambda direction: jax.jvp(gradient, (path.variables,), (direction,))[1]
