"""bvpax against SciPy's `solve_bvp` on the boundary-value test set, at equal true error.

Each side gets the loosest tolerance that reaches the error, and SciPy gets analytic Jacobians.
"""

import functools
import statistics
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
import sympy

import bvpax
from geodesics_bench import bvp_runs as runs
from geodesics_bench.bvp_problems import PROBLEMS
from geodesics_bench.harness import Findings, Row
from geodesics_bench.races.timing import race, timed

ERRORS = 1e-6, 1e-8
_TOLERANCES = 10 ** -np.arange(1, 10.1, 0.5)
_BATCH_NODES = 129


@functools.cache
def jacobians(number: int) -> Callable[[float], dict[str, Callable]]:
    """For an ε, the `fun_jac` and `bc_jac` that SymPy derives."""
    problem, (t, eps) = PROBLEMS[number], sympy.symbols("t eps", real=True)
    y, yb = (sympy.symbols(f"{name}:{problem.size}", real=True) for name in ("y", "z"))
    functions = SimpleNamespace(**vars(sympy) | {"expm1": lambda x: sympy.exp(x) - 1})
    matrix = sympy.Matrix(problem.slope(t, y, eps, functions)).jacobian(y)
    entries = sympy.lambdify((t, y, eps), list(matrix), cse=True)
    conditions = sympy.Matrix(problem.conditions(y, yb, problem.easy, np))
    ends = [np.array(conditions.jacobian(end), float) for end in (y, yb)]

    def of_slope(eps: float, t: np.ndarray, y: np.ndarray) -> np.ndarray:
        values = np.empty((len(y) ** 2, len(t)))
        for row, entry in zip(values, entries(t, y, eps), strict=True):
            row[:] = entry
        return values.reshape(len(y), len(y), -1)

    return lambda eps: {"fun_jac": partial(of_slope, eps), "bc_jac": lambda *_: ends}


def _with_scipy(number: int, eps: float, tol: float) -> Any:
    return runs.with_scipy(number, eps, tol, None, **jacobians(number)(eps))


def _with_bvpax(number: int, eps: float, tol: float) -> bvpax.Solution:
    return runs.with_bvpax(number, eps, tol=tol)


def _loosest(
    solve: Callable, number: int, eps: float, errors: tuple[float, ...]
) -> dict[float, tuple[float, float]]:
    """For each error that is reached, the tolerance, and the true error with it."""
    found = {}
    for tol in _TOLERANCES.tolist():
        solution = solve(number, eps, tol)
        error = runs.error_of(number, eps, solution) if solution.success else np.inf
        found = {each: (tol, error) for each in errors if error <= each} | found
        if len(found) == len(errors):
            break
    return found


def single(number: int) -> list[Row]:
    problem, sides, rows = PROBLEMS[number], {"bvpax": _with_bvpax, "SciPy": _with_scipy}, []
    first, _ = timed(partial(_with_bvpax, number, problem.easy, runs.TOL))
    for eps in (problem.easy, problem.hard):
        if not (_with_scipy(number, eps, 1e-3).success and _with_bvpax(number, eps, 1e-3).success):
            continue
        settings = {side: _loosest(solve, number, eps, ERRORS) for side, solve in sides.items()}
        for goal in (goal for goal in ERRORS if all(goal in each for each in settings.values())):
            rivals = {s: partial(sides[s], number, eps, settings[s][goal][0]) for s in sides}
            timings = race(rivals, 7)
            for side, timing in timings.items():
                tol, error = settings[side][goal]
                timing = timing._replace(first=first) if side == "bvpax" else timing
                case = {"problem": number, "ε": eps, "goal": goal, "side": side, "tol": tol}
                ratio = {"times faster": timings["SciPy"].median / timing.median}
                rows.append(case | {"error": error} | timing.row() | ratio)
    return rows


def batched(number: int, members: int = 1000, goal: float = ERRORS[1]) -> list[Row]:
    """The easy ε and others up to twice as large. The errors are those at the easy one."""
    problem = PROBLEMS[number]
    epsilons = problem.easy * np.geomspace(1, 2, members)
    tol, their_tol = (
        _loosest(solve, number, problem.easy, (goal,))[goal][0]
        for solve in (_with_bvpax, _with_scipy)
    )

    @jax.jit
    @jax.vmap
    def ours(eps: float) -> bvpax.Solution:
        given = *runs.functions(number), *problem.guess(problem.easy), eps
        return bvpax.solve(*given, tol=tol, max_nodes=_BATCH_NODES, throw=False)

    rivals = {
        "bvpax": partial(ours, epsilons),
        "SciPy": lambda: [_with_scipy(number, eps, their_tol) for eps in epsilons],
    }
    timings = race(rivals, 3)
    batch, loop = (timing.result for timing in timings.values())
    firsts = jax.tree.map(lambda leaf: leaf[0], batch), loop[0]
    solved = int(batch.success.sum()), sum(each.success for each in loop)
    return [
        {"problem": number, "goal": goal, "side": side, "solved": count}
        | {"error": runs.error_of(number, problem.easy, first)}
        | timing.row()
        | {"times faster": timings["SciPy"].median / timing.median}
        for (side, timing), first, count in zip(timings.items(), firsts, solved, strict=True)
    ]


def medians(found: Findings) -> Findings:
    summary = {}
    for goal in sorted({row["goal"] for row in found.rows}, reverse=True):
        ratios = [
            r["times faster"] for r in found.rows if (r["side"], r["goal"]) == ("bvpax", goal)
        ]
        summary[f"times faster at {goal:g}"] = (
            f"{statistics.median(ratios):.2f} in the median of {len(ratios)}, "
            f"from {min(ratios):.2f} to {max(ratios):.1f}"
        )
    return Findings(summary=summary)
