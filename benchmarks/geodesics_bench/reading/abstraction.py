"""The theory of abstraction beside trained networks, and the score along geodesics."""

import jax
import numpy as np
from matplotlib.axes import Axes

import geodesics as geo
from geodesics import abstraction_dynamics as theory
from geodesics._figures import style
from geodesics_bench.harness import Findings, Row

X_MODES, Y_MODES = np.array([1, 2, 1.5, 1, 0.5]), np.array([0.5, 4, 1, 0.5, 0])


def features_with(modes: np.ndarray, cell_size: int = 1) -> np.ndarray:
    return np.asarray(theory.kernel_with(np.sqrt(modes), cell_size))


def scores(layers: object, cell_size: int = 1) -> np.ndarray:
    labels = theory.design(cell_size)
    return np.array([geo.abstraction(features, *labels) for features in np.asarray(layers)])


def wide_start(width: int, scale: float = 0.01, seed: int = 0) -> np.ndarray:
    """Nearly Gaussian weights, with WᵀW/width exactly `scale`·I."""
    return (width * scale) ** 0.5 * np.linalg.qr(
        np.random.default_rng(seed).normal(size=(width, 4))
    ).Q


def _linear(axes: Axes) -> list[Row]:
    t, rows = np.geomspace(0.01, 1e4, 121), []
    X, Y = features_with(X_MODES, 2), features_with(Y_MODES, 2)
    for scale, colour in zip((1e-4, 1, 100), (style.BLUE, style.GREEN, style.ORANGE), strict=True):
        exact = theory.score(theory.linear_flow(X_MODES, Y_MODES, t, scale=scale)[:, 0])
        trained = scores(theory.trained_layers(X, Y, [scale**0.5 * np.eye(8)], t[::8])[0], 2)
        axes.semilogx(t, exact, color=colour, label=f"$\\kappa$ = {scale:g}")
        axes.plot(t[::8], trained, "o", color=colour, markersize=3)
        rows.append(
            {
                "case": f"linear, κ = {scale:g}",
                "largest gap": float(np.abs(exact[::8] - trained).max()),
            }
        )
    style.reference_line(axes, float(theory.terminal_score(X_MODES, Y_MODES)[0]), "terminal law")
    axes.set(xlabel="training time", ylabel="$\\alpha$ of a linear layer")
    style.legend_above(axes, 4)
    return rows


def _nonlinear(axes: Axes, width: int) -> list[Row]:
    t, rows = np.geomspace(0.03, 10, 49), []
    X, Y = features_with(X_MODES), features_with(Y_MODES)
    for name, phi, colour in (
        ("erf", theory.Erf(), style.BLUE),
        ("ReLU", theory.LeakyReLU(), style.RED),
    ):
        closure = theory.score(theory.closure_flow(X_MODES, Y_MODES, t, phi)[1])
        (Z,) = theory.trained_layers(X, Y, [wide_start(width)], t[::4], nonlinearity=phi, tol=1e-5)
        trained = scores(phi(Z))
        axes.semilogx(t, closure, color=colour, label=name)
        axes.plot(t[::4], trained, "o", color=colour, markersize=3)
        rows.append(
            {"case": f"{name} closure", "largest gap": float(np.abs(closure[::4] - trained).max())}
        )
    axes.set(xlabel="training time", ylabel="$\\alpha$ after a nonlinear layer")
    style.legend_above(axes, 2)
    return rows


def _along_geodesics(axes: Axes, effort: float) -> list[Row]:
    p, rows = np.linspace(0, 1, 41), []
    X, Y = features_with(X_MODES), features_with(Y_MODES)
    cases = ("identity", 2, 4, style.BLUE), ("relu", 2, 8, style.ORANGE), ("relu", 8, 8, style.RED)
    for activation, depth, width, colour in cases:
        problem = geo.Problem(
            X, Y, depth, 0.001, width=width, activation=activation, bias=activation == "relu"
        )
        g = geo.solve(problem, method=geo.Direct(effort), key=jax.random.key(0))
        found = np.arctanh(scores(g.A(p)))
        name = f"{'ReLU' if problem.bias else 'linear'}, D = {depth}"
        axes.plot(p, found, color=colour, label=name)
        gap = np.abs(found - np.interp(p, [0, 1], found[[0, -1]])).max()
        rows.append(
            {"case": f"arctanh α from a line; {name}; {g.outcome}", "largest gap": float(gap)}
        )
    axes.set(xlabel="depth $p$", ylabel="arctanh $\\alpha$ along a geodesic")
    style.legend_above(axes, 3)
    return rows


def run(width: int = 4000, effort: float = 1) -> Findings:
    figure, panels = geo.panels(3)
    rows = _linear(panels[0]) + _nonlinear(panels[1], width) + _along_geodesics(panels[2], effort)
    return Findings(rows, figures={"abstraction": figure})
