"""The softplus references by general solvers: SciPy's `solve_bvp`, and IPOPT through CasADi.

Samples are columns. Both start with A on the line from X to Y, SciPy with B = 0 and IPOPT with
W = D·I. Both can approach the problem by continuation.
"""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple

import casadi
import numpy as np
from numpy.polynomial import Polynomial
from scipy.integrate import solve_bvp
from scipy.special import expit

from geodesics_bench.problems import tanh_task

SHARPNESS, WEIGHT_DECAY = 4, 0.01
MOST_SECONDS = 60


def _features(A: np.ndarray) -> np.ndarray:
    """σ(A) for (..., w, n), with its row of ones."""
    values = np.logaddexp(0, SHARPNESS * A) / SHARPNESS
    return np.concatenate([values, np.ones_like(values[..., :1, :])], axis=-2)


class System(NamedTuple):
    """The Hamiltonian system, with A and B flattened into the rows of y."""

    X: np.ndarray
    Y: np.ndarray
    depth: float
    decay: float
    deadline: float = np.inf

    def split(self, y: np.ndarray) -> np.ndarray:
        return y.T.reshape(-1, 2, *self.X.shape).swapaxes(0, 1)

    def slope(self, _: np.ndarray, y: np.ndarray) -> np.ndarray:
        A, B = self.split(y)
        S = _features(A)
        U = B @ S.mT
        dA, dB = U @ S - A, B - expit(SHARPNESS * A) * (U[..., :-1].mT @ B)
        return self.depth * np.stack([dA, dB], axis=1).reshape(len(A), -1).T

    def jacobian(self, _: np.ndarray, y: np.ndarray) -> np.ndarray:
        """With K = σᵀσ and G = BᵀB, dA/dp = D (B K − A) and dB/dp = D (B − σ′ ⊙ σ(A) G)."""
        if time.monotonic() > self.deadline:
            raise TimeoutError
        A, B = self.split(y)
        (w, n), S, slope = self.X.shape, _features(A), expit(SHARPNESS * A)
        neurons, samples, eye = np.eye(w), np.eye(n), np.eye(w * n)

        def block(subscripts: str, *factors: np.ndarray) -> np.ndarray:
            return np.einsum(f"{subscripts}->miajb", *factors).reshape(-1, w * n, w * n)

        G, V = B.mT @ B, B @ S[:, :-1].mT
        AA = block("mib,mja,mjb", B, S[:, :-1], slope) - eye
        AA += block("mij,mja,ab", V, slope, samples)
        AB = block("ij,mab", neurons, S.mT @ S)
        bend = SHARPNESS * slope * (1 - slope) * (V.mT @ B)
        BA = -block("ij,mia,mib,mab", neurons, slope, slope, G) - bend.reshape(-1, w * n, 1) * eye
        return self.depth * np.block([[AA, AB], [BA, -AA.mT]]).transpose(1, 2, 0)

    @property
    def stiffness(self) -> float:
        return 2 / (self.decay * self.X.shape[1])

    def conditions(self, ya: np.ndarray, yb: np.ndarray) -> np.ndarray:
        A, B = np.split(yb, 2)
        return np.append(ya[: len(A)] - self.X.ravel(), B / self.stiffness + A - self.Y.ravel())

    def conditions_jacobian(self, *_: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        eye = np.eye(self.X.size)
        return np.kron([[1, 0], [0, 0]], eye), np.kron([[0, 0], [1, 1 / self.stiffness]], eye)

    def objective(self, ps: np.ndarray, curve: Callable) -> float:
        points, weights = np.polynomial.legendre.leggauss(3)
        A, B = self.split(curve((ps[:-1, None] + np.diff(ps)[:, None] * (points + 1) / 2).ravel()))
        squares = np.sum((B @ _features(A).mT) ** 2, axis=(1, 2))
        norm = squares @ np.outer(np.diff(ps), weights / 2).ravel()
        error = self.split(curve(ps[-1:]))[0, 0] - self.Y
        return float(np.sum(error**2) / self.X.shape[1] + self.decay * self.depth / 2 * norm)


def _stages(depth: float, count: int) -> list[tuple[float, float]]:
    """Depths and weight decays: the weight decay falls at depth 1, and then the depth grows."""
    if not count:
        return [(depth, WEIGHT_DECAY)]
    decays = np.geomspace(1, WEIGHT_DECAY, count + 1).tolist()
    depths = np.geomspace(1, depth, count + 1)[1:].tolist() if depth > 1 else []
    return [(1.0, decay) for decay in decays] + [(each, WEIGHT_DECAY) for each in depths]


def with_scipy(width: int, samples: int, depth: float, stages: int, tol: float) -> float:
    """J, or NaN if a stage fails or time runs out. The stages on the way are solved roughly."""
    deadline = time.monotonic() + MOST_SECONDS
    X, Y = (side.T for side in tanh_task(width, samples))
    ps = np.linspace(0, 1, 11)
    y = np.vstack([np.outer(X, 1 - ps) + np.outer(Y, ps), np.zeros((X.size, len(ps)))])
    *rough, last = _stages(depth, stages)
    objective = np.nan
    for setting, accuracy in [*((each, 0.03) for each in rough), (last, tol)]:
        system = System(X, Y, *setting, deadline)
        found = None
        with np.errstate(all="ignore"), contextlib.suppress(TimeoutError):
            found = solve_bvp(
                system.slope,
                system.conditions,
                ps,
                y,
                fun_jac=system.jacobian,
                bc_jac=system.conditions_jacobian,
                tol=accuracy,
                max_nodes=300,
            )
        if found is None or not found.success:
            return np.nan
        ps, y, objective = found.x, found.y, system.objective(found.x, found.sol)
    return objective


class Transcription:
    """The problem for IPOPT: A and W/D at the Gauss points of a mesh that is finer at its ends.

    Building it is the counterpart of compiling. It has exact sparse first and second derivatives.
    """

    def __init__(self, width: int, samples: int, intervals: int, degree: int) -> None:
        X, Y = (side.T for side in tanh_task(width, samples))
        points, weights = np.polynomial.legendre.leggauss(degree)
        points, weights = (points + 1) / 2, weights / 2
        integrals = [Polynomial.fit(points, row, degree - 1).integ() for row in np.eye(degree)]
        even = np.linspace(0, 1, intervals + 1)
        nodes = (even + (1 - np.cos(np.pi * even)) / 2) / 2

        depth, decay = casadi.SX.sym("depth"), casadi.SX.sym("decay")
        left, norm, unknowns, guess, equations = casadi.SX(X), 0, [], [], []

        def unknown(value: np.ndarray) -> casadi.SX:
            symbol = casadi.SX.sym("x", *value.shape)
            unknowns.append(casadi.vec(symbol))
            guess.append(value.ravel(order="F"))
            return symbol

        for start, length in zip(nodes, np.diff(nodes), strict=False):
            As = [unknown(X + p * (Y - X)) for p in start + length * points]
            Us = [unknown(np.eye(width, width + 1)) for _ in points]
            moves = []
            for A, U, weight in zip(As, Us, weights, strict=True):
                S = casadi.log1p(casadi.exp(SHARPNESS * A)) / SHARPNESS
                moves.append(depth * length * (U @ casadi.vertcat(S, np.ones((1, samples))) - A))
                norm += length * weight * casadi.sumsqr(U)
            right = unknown(X + (start + length) * (Y - X))
            for A, s in zip([*As, right], [*points, 1], strict=True):
                reached = sum(m * (F(s) - F(0)) for m, F in zip(moves, integrals, strict=True))
                equations.append(casadi.vec(left + reached - A))
            left = right

        problem = {
            "x": casadi.vertcat(*unknowns),
            "p": casadi.vertcat(depth, decay),
            "f": casadi.sumsqr(left - Y) / samples + decay * depth / 2 * norm,
            "g": casadi.vertcat(*equations),
        }
        quiet = {
            "print_level": 0,
            "sb": "yes",
            "tol": 1e-7,
            "max_iter": 300,
            "max_wall_time": MOST_SECONDS,
        }
        options = {"print_time": False, "show_eval_warnings": False, "ipopt": quiet}
        self.solver = casadi.nlpsol("geodesic", "ipopt", problem, options)
        self.guess = np.concatenate(guess)

    def solve(self, depth: float, stages: int = 0) -> float:
        """J, or NaN on failure. The depth grows to its own over `stages` stages after the first."""
        found = {"x": self.guess, "lam_g": 0, "f": np.nan}
        for each in np.geomspace(depth, depth / 2**stages, stages + 1)[::-1]:
            start = {"x0": found["x"], "lam_g0": found["lam_g"]}
            found = self.solver(**start, p=(each, WEIGHT_DECAY), lbg=0, ubg=0)
        return float(found["f"]) if self.solver.stats()["success"] else np.nan
