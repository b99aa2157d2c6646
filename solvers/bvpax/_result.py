"""How a solve ended."""

import equinox as eqx


class RESULTS(eqx.Enumeration):
    """Compare with `==`, also in a batch. `RESULTS[result]` is the advice."""

    successful = "The estimated error is within the tolerance."
    no_convergence = (
        "Newton's method did not converge, even by way of easier problems. There may be no "
        "solution. If there is one, give a better guess, or reach it with `continuation`."
    )
    node_limit = (
        "The tolerance needs more nodes than max_nodes allows, so the result is unreliable. "
        "Raise max_nodes, or raise tol."
    )
    non_finite = (
        "f or bc is not finite at the guess. Check args, ts and the guess for NaN, and choose a "
        "guess inside the domain of f."
    )
    singular = (
        "The problem is singular or too ill-conditioned for this precision: it has no solution, "
        "many, or one that rounding hides. Check that the conditions fix the solution; an "
        "eigenvalue belongs in `unknowns`, with a condition for the amplitude and a non-zero guess."
    )
    precision = (
        "The tolerance is beyond the precision in use. Raise tol or, if this is float32, solve in "
        "float64: set JAX_ENABLE_X64=1 and pass float64 arrays."
    )
    invalid_mesh = "ts must be finite, and strictly increasing or strictly decreasing."


NAMES = (
    "successful",
    "no_convergence",
    "node_limit",
    "non_finite",
    "singular",
    "precision",
    "invalid_mesh",
)


class SolveError(RuntimeError):
    """A solve failed. With `throw=False` it returns its result instead."""
