"""Numerical parts for solvers to stand on, which know nothing of what is being solved."""

from solvekit._conjugate_gradients import Iterate, conjugate_gradients
from solvekit._sketch import OuterRows, Sketch

__all__ = ["Iterate", "OuterRows", "Sketch", "conjugate_gradients"]
