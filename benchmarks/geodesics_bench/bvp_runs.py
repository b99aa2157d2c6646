"""Solve a problem of the test set with bvpax or SciPy, and measure the true error."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_bvp

import bvpax
from geodesics_bench.bvp_problems import PROBLEMS

TOL = 1e-6


@functools.cache
def functions(number: int) -> tuple[Callable, Callable]:
    """f and bc for bvpax: the same objects every time, so that they compile once."""
    problem = PROBLEMS[number]
    return (
        lambda t, y, eps: problem.slope(t, y, eps, jnp),
        lambda ya, yb, eps: problem.conditions(ya, yb, eps, jnp),
    )


def with_bvpax(number: int, eps: float, **options: Any) -> bvpax.Solution:
    guess = PROBLEMS[number].guess(eps)
    return bvpax.solve(*functions(number), *guess, float(eps), throw=False, **options)


def with_scipy(
    number: int, eps: float, tol: float = TOL, guess: tuple | None = None, **options: Any
) -> Any:
    problem = PROBLEMS[number]
    ts, rows = guess or problem.guess(eps)
    with np.errstate(all="ignore"):
        return solve_bvp(
            lambda t, y: np.array(problem.slope(t, y, eps, np)),
            lambda ya, yb: np.array(problem.conditions(ya, yb, eps, np)),
            ts,
            rows.T,
            tol=tol,
            max_nodes=100_000,
            **options,
        )


@functools.cache
def truth(number: int, eps: float) -> Callable[[np.ndarray], np.ndarray]:
    """y: the closed form, or else SciPy's by continuation from the easy ε, to 1e-8."""
    problem = PROBLEMS[number]
    if problem.exact is not None:
        return functools.partial(problem.exact, e=eps)
    guess = None
    stages = int(6 * abs(np.log10(eps / problem.easy)) + 8 * (eps != problem.easy)) + 1
    for stage in np.geomspace(problem.easy, eps, stages):
        solution = with_scipy(number, stage, 1e-4, guess)
        guess = solution.x, solution.y.T
    solution = with_scipy(number, eps, 1e-8, guess)
    if not solution.success:
        raise RuntimeError(f"SciPy found no reference for problem {number}: {solution.message}")
    return lambda t: solution.sol(t)[0]


def true_error(number: int, eps: float, nodes: Any, y: Callable) -> float:
    """The largest |error| / (1 + |y|), on an even grid and at ten points in every interval."""
    inside = np.interp(np.arange(10 * len(nodes) - 9) / 10, np.arange(len(nodes)), nodes)
    ts = np.append(np.linspace(nodes[0], nodes[-1], 2001), inside)
    exact = truth(number, eps)(ts)
    return float(np.max(np.abs(np.asarray(y(ts)) - exact) / (1 + np.abs(exact))))


def error_of(number: int, eps: float, solution: Any) -> float:
    """The true error of either side's solution, whatever it claims."""
    if isinstance(solution, bvpax.Solution):
        return true_error(number, eps, solution.ts, lambda t: solution.evaluate(t)[:, 0])
    return true_error(number, eps, solution.x, lambda t: solution.sol(t)[0])
