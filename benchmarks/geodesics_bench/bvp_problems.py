"""23 problems of Cash and Mazzia's Test Set for BVP Solvers, under its numbers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

PI = np.pi


class BoundaryProblem(NamedTuple):
    """
    Attributes:
        slope: (t, y, ε, xp) → the components of y′, where xp is NumPy or jax.numpy.
        ends: (ε, xp) → the first component at both ends.
        exact: (t, ε) → the first component, where it has a closed form.
        zeros: the other components that vanish at both ends.
    """

    slope: Callable[..., list]
    interval: tuple[float, float]
    ends: Callable[..., tuple]
    easy: float
    hard: float
    exact: Callable[..., np.ndarray] | None = None
    size: int = 2
    zeros: tuple[int, ...] = ()

    def conditions(self, ya: Any, yb: Any, eps: Any, xp: Any) -> list:
        left, right = self.ends(eps, xp)
        return [ya[0] - left, yb[0] - right, *(y[k] for y in (ya, yb) for k in self.zeros)]

    def guess(self, eps: float) -> tuple[np.ndarray, np.ndarray]:
        """Eleven nodes, and on them the straight line, its slope, and zeros."""
        ts, (left, right) = np.linspace(*self.interval, 11), self.ends(eps, np)
        rows = np.zeros((11, self.size))
        rows[:, 0], rows[:, 1] = np.linspace(left, right, 11), (right - left) / (ts[-1] - ts[0])
        return ts, rows


def _second_order(
    curvature: Callable,
    interval: tuple[float, float],
    ends: Callable | tuple[float, float],
    easy: float,
    hard: float,
    exact: Callable | None = None,
) -> BoundaryProblem:
    """From y″ as a function of (t, y, y′, ε, xp)."""
    return BoundaryProblem(
        lambda t, y, e, xp: [y[1], curvature(t, y[0], y[1], e, xp)],
        interval,
        ends if callable(ends) else lambda e, xp: ends,
        easy,
        hard,
        exact,
    )


def _cosine(t: np.ndarray, e: float) -> np.ndarray:
    return np.cos(PI * t)


def _forcing(t: Any, e: Any, xp: Any) -> Any:
    return (1 + e * PI**2) * xp.cos(PI * t)


def _convection(t: Any, y: Any, v: Any, e: Any, xp: Any) -> Any:
    speed = 2 + xp.cos(PI * t)
    return (y - speed * (v + PI * xp.sin(PI * t)) - _forcing(t, e, xp)) / e


def _reaction(t: Any, y: Any, v: Any, e: Any, xp: Any) -> Any:
    return (y - _forcing(t, e, xp)) / e


def _burgers(ends: tuple[float, float]) -> BoundaryProblem:
    return _second_order(lambda t, y, v, e, xp: (y - y * v) / e, (0, 1), ends, 0.1, 1e-3)


def _layer(distance: np.ndarray, length: float, e: float) -> np.ndarray:
    """Solves ε y″ = y, with 1 at no distance and 0 at `length`."""
    near, far = np.exp(-distance / e**0.5), np.exp((distance - 2 * length) / e**0.5)
    return (near - far) / -np.expm1(-2 * length / e**0.5)


def _shock(t: np.ndarray, e: float) -> np.ndarray:
    from scipy.special import erf

    return 1 + erf(t / np.sqrt(2 * e)) / erf(1 / np.sqrt(2 * e))


def _airy(t: np.ndarray, e: float) -> np.ndarray:
    from scipy import special

    def basis(t: np.ndarray) -> np.ndarray:
        return np.stack(special.airy(t / np.cbrt(e))[::2], axis=-1)

    return basis(t) @ np.linalg.solve(basis(np.array([-1.0, 1.0])), np.ones(2))


def _dawson(t: np.ndarray, e: float) -> np.ndarray:
    from scipy import special

    def even(t: Any) -> np.ndarray:
        u = t / np.sqrt(2 * e)
        return np.exp((t**2 - 1) / (2 * e)) * (1 - 2 * u * special.dawsn(u))

    return t / 2 + 1.5 * even(t) / even(1.0)


def _bratu(t: np.ndarray, e: float) -> np.ndarray:
    from scipy import optimize

    # The two roots meet at 4.7987.
    theta: Any = optimize.brentq(
        lambda x: x - np.sqrt(2 * e) * np.cosh(x / 4), 0, 4.7987, xtol=1e-14
    )
    return -2 * np.log(np.cosh((t - 0.5) * theta / 2) / np.cosh(theta / 4))


def _beam(t: Any, state: Any, e: Any, xp: Any) -> list:
    y, angle, moment, shear = state
    load = (y - 1) * xp.cos(angle) - moment * (1 / xp.cos(angle) + e * shear * xp.tan(angle))
    return [xp.sin(angle), moment, -shear / e, load / e]


def _swirl(t: Any, state: Any, e: Any, xp: Any) -> list:
    y, v, z, z1, z2, z3 = state
    return [v, (y * z1 - z * v) / e, z1, z2, z3, -(z * z3 + y * v) / e]


# fmt: off
PROBLEMS = {
    1: _second_order(
        lambda t, y, v, e, xp: y / e, (0, 1), (1, 0), 1e-2, 1e-8, lambda t, e: _layer(t, 1, e)),
    2: _second_order(
        lambda t, y, v, e, xp: v / e, (0, 1), (1, 0), 1e-2, 1e-5,
        lambda t, e: np.expm1((t - 1) / e) / np.expm1(-1 / e)),
    3: _second_order(_convection, (-1, 1), (-1, -1), 1e-2, 1e-6, _cosine),
    5: _second_order(
        lambda t, y, v, e, xp: (t * (v + PI * xp.sin(PI * t)) + y - _forcing(t, e, xp)) / e,
        (-1, 1), (-1, -1), 1e-2, 1e-6, _cosine),
    8: _second_order(
        lambda t, y, v, e, xp: -v / e, (0, 1), (1, 2), 1e-2, 1e-5,
        lambda t, e: 1 + np.expm1(-t / e) / np.expm1(-1 / e)),
    10: _second_order(
        lambda t, y, v, e, xp: -t * v / e, (-1, 1), (0, 2), 1e-2, 1e-7,
        _shock),
    11: _second_order(_reaction, (-1, 1), (-1, -1), 1e-2, 1e-8, _cosine),
    12: _second_order(
        _reaction, (-1, 1), (-1, 0), 1e-2, 1e-8, lambda t, e: _cosine(t, e) + _layer(1 - t, 2, e)),
    13: _second_order(
        _reaction, (-1, 1), lambda e, xp: (0, xp.expm1(-2 / e**0.5)), 1e-2, 1e-8,
        lambda t, e: _cosine(t, e) + np.exp(-(t + 1) / e**0.5)),
    15: _second_order(lambda t, y, v, e, xp: t * y / e, (-1, 1), (1, 1), 1e-2, 1e-4, _airy),
    17: _second_order(
        lambda t, y, v, e, xp: -3 * e * y / (e + t**2) ** 2, (-0.1, 0.1),
        lambda e, xp: (-0.1 / (e + 0.01) ** 0.5, 0.1 / (e + 0.01) ** 0.5), 1e-3, 1e-7,
        lambda t, e: t / np.sqrt(e + t**2)),
    18: _second_order(
        lambda t, y, v, e, xp: -v / e, (0, 1), lambda e, xp: (1, xp.exp(-1 / e)), 1e-2, 1e-5,
        lambda t, e: np.exp(-t / e)),
    21: _second_order(
        lambda t, y, v, e, xp: (y + y**2 - xp.exp(-2 * t / e**0.5)) / e, (0, 1),
        lambda e, xp: (1, xp.exp(-1 / e**0.5)), 1e-2, 1e-8, lambda t, e: np.exp(-t / e**0.5)),
    22: _second_order(lambda t, y, v, e, xp: -(v + y**2) / e, (0, 1), (0, 0.5), 0.1, 1e-4),
    23: _second_order(lambda t, y, v, e, xp: xp.sinh(y / e) / e, (0, 1), (0, 1), 0.2, 0.05),
    25: _burgers((-1 / 3, 1 / 3)),
    27: _burgers((1, 1 / 3)),
    28: _burgers((1, 1.5)),
    29: _burgers((0, 1.5)),
    31: BoundaryProblem(_beam, (0, 1), lambda e, xp: (0, 0), 0.1, 1e-3, size=4, zeros=(2,)),
    33: BoundaryProblem(_swirl, (0, 1), lambda e, xp: (-1, 1), 0.1, 1e-4, size=6, zeros=(2, 3)),
    34: _second_order(lambda t, y, v, e, xp: -e * xp.exp(y), (0, 1), (0, 0), 1, 3.5, _bratu),
    35: _second_order(lambda t, y, v, e, xp: (t * v - y) / e, (-1, 1), (1, 2), 0.1, 1e-2, _dawson),
}

# Where there is no closed form: the second component at 0, and y at 1/4 and 1/2, for the easy and
# the hard ε. They fix the branch, which is the one that continuation from the easy ε reaches.
REFERENCE_VALUES = {
    22: ((8.63336639, 0.750768899, 0.690962295), (9998.8861, 0.800060186, 0.666692247)),
    23: ((0.0457504614, 0.0146584397, 0.0554373962), (1.64877e-8, 6.11721e-8, 9.07916e-6)),
    25: ((0.808541737, -0.151348497, 0), (1, -0.0834559923, 0)),
    27: ((-6.89686595, 0.309245256, 0.188028648), (-506.228963, 2.79899e-5, 0.000107577)),
    28: ((-3.33675008, 0.810886413, 1.00522748), (-374.805927, 0.75, 1)),
    29: ((3.05670333, 0.643234775, 0.990077452), (127.369084, 0.75, 1)),
    31: ((0.355619102, 0.07405152, 0.101245802), (0.433736237, 0.0806481522, 0.108313299)),
    33: ((2.0236682, -0.497577336, 0), (43.4079536, -0.00142738109, 0)),
}
# fmt: on
