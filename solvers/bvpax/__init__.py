"""An adaptive, differentiable solver for two-point boundary-value problems in JAX."""

from bvpax._collocation import Collocation
from bvpax._result import RESULTS, SolveError
from bvpax._shooting import MultipleShooting
from bvpax._solution import Solution, Stats
from bvpax._solve import continuation, solve
from solvekit import Mesh, gauss_rule, gauss_tableau, legendre_basis, lobatto_rule

__all__ = [
    "RESULTS",
    "Collocation",
    "Mesh",
    "MultipleShooting",
    "Solution",
    "SolveError",
    "Stats",
    "continuation",
    "gauss_rule",
    "gauss_tableau",
    "legendre_basis",
    "lobatto_rule",
    "solve",
]
