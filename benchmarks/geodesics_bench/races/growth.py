"""How time and memory grow with the samples, on the standard task's teacher."""

import jax

import geodesics as geo
from geodesics._discrete.passes import Path, evaluate
from geodesics._discrete.schemes import Euler, RungeKutta4
from geodesics._discrete.setting import Setting
from geodesics._search.tuning import LAST_SMOOTHING
from geodesics_bench import problems
from geodesics_bench.harness import Row
from geodesics_bench.races.timing import race, timed


def run(network: str, samples: int, width: int = 100, effort: float = 1) -> Row:
    """A whole solve with the defaults, and then one iteration's gradient at its result."""
    data = problems.teacher(30, 3, samples=samples).single_precision()
    problem = geo.Problem(*data[:2], 7.0, 0.03, width=width)
    finite = network == "layers"
    method = geo.Layers(20, effort=effort) if finite else geo.Direct(effort=effort)
    seconds, geodesic = timed(lambda: geo.solve(problem, method=method))

    path = Path.from_weights(geodesic.weights, problem.depth)
    given = (
        Setting.of(problem, LAST_SMOOTHING).apply(problem),
        Euler() if finite else RungeKutta4(),
        path,
    )
    compiled = jax.jit(evaluate)
    gradient = race({"gradient": lambda: compiled(*given)}, 5)["gradient"].median
    intervals = len(geodesic.weights.lengths)
    return {
        "network": network,
        "width": width,
        "samples": samples,
        "intervals": intervals,
        "J": float(geodesic.objective),
        "test error": data.test_error(geodesic.model),
        "objective error": float(geodesic.certificate.objective_error),
        "shifted stationarity": float(geodesic.certificate.shifted_stationarity),
        "gradient s": gradient,
        "µs per sample and interval": 1e6 * gradient / (samples * intervals),
        "solve s": seconds,
    }
