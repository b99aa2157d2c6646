"""How abstraction is learnt (Yang, Saxe and Latham): modes, exact flows and laws.

Samples are rows. Two factors s and c make four cells, in the order ++, +−, −+, −−. A symmetric
kernel is given by its eigenvalues, in the order G, S, C, SC, I. Use float64.
"""

from geodesics.abstraction_dynamics._flows import (
    closure_flow,
    implicit_solution,
    kernel_flow,
    linear_flow,
)
from geodesics.abstraction_dynamics._geodesic import LinearGeodesic, linear_geodesic
from geodesics.abstraction_dynamics._laws import (
    factor_score,
    interpolated_score,
    plateau_time,
    score,
    terminal_score,
    transfer_error,
)
from geodesics.abstraction_dynamics._modes import MODES, design, kernel_with, modes_of, projectors
from geodesics.abstraction_dynamics._networks import trained_layers
from geodesics.abstraction_dynamics._nonlinear import Erf, LeakyReLU

__all__ = [
    "MODES",
    "Erf",
    "LeakyReLU",
    "LinearGeodesic",
    "closure_flow",
    "design",
    "factor_score",
    "implicit_solution",
    "interpolated_score",
    "kernel_flow",
    "kernel_with",
    "linear_flow",
    "linear_geodesic",
    "modes_of",
    "plateau_time",
    "projectors",
    "score",
    "terminal_score",
    "trained_layers",
    "transfer_error",
]
