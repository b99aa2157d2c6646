"""Numerical parts for solvers to stand on, which know nothing of what is being solved."""

from solvekit._conjugate_gradients import Iterate, conjugate_gradients
from solvekit._control import (
    choose,
    first,
    frozen,
    repeat,
    replace,
    select,
    typed_like,
    when,
    with_dtype,
)
from solvekit._kernels import Optimise, full_precision, kernel, precisely, rehearsing, tracing
from solvekit._lanczos import Eigenpair, least_eigenpair
from solvekit._lbfgs import Descent, Memory, Metric, Point, minimise, norm
from solvekit._legendre import gauss_rule, gauss_tableau, legendre_basis, lobatto_rule
from solvekit._mesh import Mesh
from solvekit._numpy import is_traced, namespace, on_device, on_host, xp
from solvekit._sketch import OuterRows, Sketch

__all__ = [
    "Descent",
    "Eigenpair",
    "Iterate",
    "Memory",
    "Mesh",
    "Metric",
    "Optimise",
    "OuterRows",
    "Point",
    "Sketch",
    "choose",
    "conjugate_gradients",
    "first",
    "frozen",
    "full_precision",
    "gauss_rule",
    "gauss_tableau",
    "is_traced",
    "kernel",
    "least_eigenpair",
    "legendre_basis",
    "lobatto_rule",
    "minimise",
    "namespace",
    "norm",
    "on_device",
    "on_host",
    "precisely",
    "rehearsing",
    "repeat",
    "replace",
    "select",
    "tracing",
    "typed_like",
    "when",
    "with_dtype",
    "xp",
]
