"""bvpax beside SciPy on the test set, and the three methods beside each other on geodesics."""

import time

from geodesics_bench.harness import Row


def against_scipy(number: int) -> list[Row]:
    """Both ε of one problem. A success with a true error above the tolerance is a false one."""
    from geodesics_bench import bvp_runs as runs
    from geodesics_bench.bvp_problems import PROBLEMS

    def verdict(success: bool, error: float) -> str:
        return "failed" if not success else "solved" if error <= runs.TOL else "FALSE SUCCESS"

    problem, rows = PROBLEMS[number], []
    for eps in (problem.easy, problem.hard):
        ours, theirs = runs.with_bvpax(number, eps), runs.with_scipy(number, eps)
        error, their_error = (runs.error_of(number, eps, each) for each in (ours, theirs))
        rows.append(
            {
                "problem": number,
                "ε": eps,
                "bvpax": verdict(bool(ours.success), error),
                "nodes": int(ours.stats.nodes),
                "error": error,
                "SciPy": verdict(theirs.success, their_error),
                "its nodes": len(theirs.x),
                "its error": their_error,
            }
        )
    return rows


def three_methods(width: int, samples: int) -> list[Row]:
    import geodesics as geo
    from geodesics_bench.problems import tanh_task

    rows = []
    for depth in (1, 4, 8):
        problem = geo.Problem(*tanh_task(width, samples), depth, 0.01, activation=geo.Softplus(4))
        direct = geo.solve(problem)
        for method in (geo.Collocation(), geo.MultipleShooting()):
            start = time.perf_counter()
            geodesic = geo.solve(problem, method=method)
            rows.append(
                {
                    "width": width,
                    "samples": samples,
                    "depth": depth,
                    "method": type(method).__name__,
                    "outcome": str(geodesic.outcome),
                    "J / direct − 1": float(geodesic.objective / direct.objective - 1),
                    "drift": float(geodesic.certificate.drift),
                    "stationarity": float(geodesic.certificate.stationarity),
                    "solve seconds": time.perf_counter() - start,
                }
            )
    return rows
