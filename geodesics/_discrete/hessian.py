"""The objective around a given path, in a form that can be differentiated further."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from geodesics._discrete.passes import Passes, Path, Variables, for_path, per_interval
from geodesics._discrete.schemes import Euler, Gauss, Scheme
from geodesics._model.activations import smoothed
from geodesics._model.chunks import averaged
from geodesics._model.compiling import for_passes
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from solvekit import Eigenpair, kernel, least_eigenpair, replace, xp

# A test for convergence would watch the values alone, and their derivatives can lag behind.
_SWEEPS = 30
_LEAST_DEGREE = 3


def differentiable_scheme(degree: int) -> Scheme:
    return Gauss(degree, sweeps=_SWEEPS) if degree else Euler()


def differentiable(path: Path) -> Path:
    """With a degree whose scheme is accurate enough for second derivatives."""
    return path.resized(path.mesh.capacity, path.degree and max(path.degree, _LEAST_DEGREE))


def path_of(weights: WeightPath, depth: Array, finite: bool) -> Path:
    path = Path.from_weights(weights, depth)
    return path if finite else differentiable(path.resized(path.mesh.capacity, max(path.degree, 1)))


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


@partial(kernel, optimise=for_passes)
def _product(problem: Problem, smoothing: Array, path: Path, direction: Variables) -> Variables:
    return hessian(problem, smoothing, path)(direction)


@partial(kernel, optimise=for_path)
def _noise(path: Path) -> Variables:
    noise = jax.random.normal(jax.random.key(0), path.variables.shape, path.variables.dtype)
    return noise * per_interval(path.mesh.active)


def least_curvature(problem: Problem, smoothing: Array, path: Path) -> Eigenpair:
    tol = 1e-5 if problem.dtype == jnp.float64 else 1e-3
    return least_eigenpair(partial(_product, problem, smoothing, path), _noise(path), tol)


def is_downhill(curvature: Array, stationarity: Array) -> Bool[Array, ""]:
    """Along a symmetry the curvature is zero, but only to within the path's own error."""
    return curvature < -xp.clip(30 * stationarity, 1e-4, 0.1)
