import signal
import subprocess
import sys
import time
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.special import eval_sh_legendre, expit, softmax
from typer.testing import CliRunner

import geodesics as geo
from geodesics._cli.app import app
from geodesics_bench.problems import tanh_task

NUMPY_ACTIVATIONS = {  # value and slope
    "softplus4": (lambda z: np.logaddexp(0, 4 * z) / 4, lambda z: expit(4 * z)),
    "relu": (lambda z: np.maximum(z, 0), lambda z: z > 0),
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "sin": (np.sin, np.cos),
}


def _integrate_with_scipy(problem, weights, activation, tol=1e-12):
    """The path and its certificate from the weights alone, sharing no code with the library."""
    sigma, slope = NUMPY_ACTIVATIONS[activation]
    X, Y, shares = (
        np.asarray(a, float) for a in (problem.inputs, problem.targets, problem.sample_weights)
    )
    shares = shares[:, None] / shares.sum()
    D, decay, w, d = float(problem.depth), float(problem.weight_decay), problem.width, Y.shape[1]
    lengths, coefficients = np.asarray(weights.lengths, float), np.asarray(weights.coefficients)
    nodes = np.append(0, np.cumsum(lengths[lengths > 0])) / lengths.sum()
    spans, k = list(pairwise(nodes)), np.arange(coefficients.shape[1])

    def W(i, p):
        s = (p - nodes[i]) / (nodes[i + 1] - nodes[i])
        return np.tensordot(np.sqrt(2 * k + 1) * eval_sh_legendre(k, s), coefficients[i], 1)

    def features(A):
        return np.c_[sigma(A), np.ones((len(A), int(problem.bias)))]

    def dense(field, span, start):
        solution = solve_ivp(
            lambda p, y: field(p, y.reshape(start.shape)).ravel(),
            span,
            start.ravel(),
            "DOP853",
            rtol=tol,
            atol=tol / 10,
            dense_output=True,
        )
        return lambda p: solution.sol(p).reshape(start.shape)

    A, As, Bs = np.pad(X, ((0, 0), (0, w - X.shape[1]))), [], {}
    for i, span in enumerate(spans):
        As.append(dense(lambda p, A, i=i: features(A) @ W(i, p).T - D * A, span, A))
        A = As[i](span[1])
    if problem.loss == "mse":
        cost, gradient = np.sum(shares * (A[:, :d] - Y) ** 2), 2 * (A[:, :d] - Y)
    else:
        probabilities = softmax(A[:, :d], axis=1)
        cost, gradient = -np.sum(shares * Y * np.log(probabilities)), probabilities - Y
    B = np.pad(-shares * gradient / decay, ((0, 0), (0, w - d)))
    norm = residual = mean = 0
    H = []
    for i, (left, right) in reversed(list(enumerate(spans))):

        def backward(p, B, i=i):
            return D * B - slope(As[i](p)) * (B @ W(i, p)[:, :w])

        Bs[i] = dense(backward, (right, left), B)
        B = Bs[i](left)
        for x, share in zip(*np.polynomial.legendre.leggauss(20), strict=True):
            p, dp = left + (right - left) * (x + 1) / 2, share * (right - left) / 2
            product = Bs[i](p).T @ features(As[i](p))
            norm += dp * np.sum(W(i, p) ** 2)
            residual += dp * np.sum((W(i, p) - D * product) ** 2)
            overlap = np.sum(As[i](p) * Bs[i](p))
            mean += dp * (np.sum(W(i, p) * (product - W(i, p) / (2 * D))) - D * overlap)
            H.append(D / 2 * np.sum(product**2) - D * overlap)

    def interval(p):
        return min(np.searchsorted(nodes, p, "right") - 1, len(spans) - 1)

    return SimpleNamespace(
        objective=cost + decay / (2 * D) * norm,
        stationarity=np.sqrt(residual) / max(np.sqrt(norm), 1),
        hamiltonian=np.mean(H),
        mean_hamiltonian=mean,
        drift=np.ptp(H) / max(D / 2, abs(np.mean(H))),
        A=lambda p: As[interval(p)](p),
        B=lambda p: Bs[interval(p)](p),
        W=lambda p: W(interval(p), p),
    )


@pytest.fixture(scope="session")
def scipy_check():
    return _integrate_with_scipy


@pytest.fixture(scope="session")
def softplus_problem():
    """Problems of one shape share their compiled programs, so most tests use these."""

    def build(depth=4.0, decay=0.01, seed=0, width=2, samples=4, **options):
        data = tanh_task(width, samples, seed)
        return geo.Problem(*data, depth, decay, activation=geo.Softplus(4), **options)

    return build


@pytest.fixture(scope="session")
def solved(softplus_problem):
    return geo.solve(softplus_problem())


@pytest.fixture
def as_from_a_terminal():
    """A test runner in the background starts with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "data.csv"
    pd.DataFrame(np.hstack(tanh_task(2, 5)), columns=list("abcd")).to_csv(path, index=False)
    return path


@pytest.fixture
def killed():
    """Start a command and kill it once a condition holds. Just before, a rival tries the same."""

    def run(command, once):
        command, deadline = list(map(str, command)), time.monotonic() + 300
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-m", "geodesics", *command], **pipes) as process:
            try:
                while not once():
                    assert process.poll() is None, process.communicate()
                    assert time.monotonic() < deadline
                    time.sleep(0.002)
                process.send_signal(signal.SIGSTOP)
                return CliRunner().invoke(app, command)
            finally:
                process.kill()

    return run
