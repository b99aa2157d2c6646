"""Legendre polynomials on [0, 1], and the quadrature and collocation rules built on them."""

import functools

import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import legendre

Rule = tuple[Float[np.ndarray, " points"], Float[np.ndarray, " points"]]

_leggauss = functools.cache(legendre.leggauss)


def legendre_basis[Points: (np.ndarray, Array)](s: Points, degree: int) -> Points:
    """The polynomials up to `degree` at `s`, orthonormal on [0, 1], along a new last axis."""
    xp = s.__array_namespace__()
    x = 2 * s - 1
    values = [xp.ones_like(x), x]
    for k in range(1, degree):
        values.append(((2 * k + 1) * x * values[k] - k * values[k - 1]) / (k + 1))
    return xp.stack([(2 * k + 1) ** 0.5 * values[k] for k in range(degree + 1)], axis=-1)


def gauss_rule(points: int) -> Rule:
    """Nodes and weights on [0, 1] that are exact up to degree 2·points − 1."""
    nodes, weights = _leggauss(points)
    return (nodes + 1) / 2, weights / 2


def lobatto_rule(points: int) -> Rule:
    """Nodes and weights on [0, 1], both ends included, exact up to degree 2·points − 3."""
    last = legendre.Legendre.basis(points - 1)
    nodes = np.concatenate([[-1.0], np.sort(last.deriv().roots().real), [1.0]])
    return (nodes + 1) / 2, 1 / (points * (points - 1) * last(nodes) ** 2)


def gauss_tableau(stages: int) -> Float[np.ndarray, "stages stages"]:
    """The Runge–Kutta matrix of collocation at `gauss_rule(stages)`, of order 2·stages."""
    nodes, weights = gauss_rule(stages)
    integrals = nodes[:, None] * (weights @ legendre_basis(np.outer(nodes, nodes), stages - 1))
    return integrals @ legendre_basis(nodes, stages - 1).T * weights
