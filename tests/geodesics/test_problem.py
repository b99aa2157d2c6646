import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import geodesics as geo

X = np.arange(12.0).reshape(4, 3)
Y = X[:, :2] ** 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"targets": Y[:3]}, "inputs has 4 rows but targets has 3"),
        ({"inputs": np.where(X == 5, np.nan, X)}, r"inputs has 1 NaN.*\[1, 2\]"),
        ({"targets": np.where(Y == 0, np.inf, Y)}, "targets has 1 NaN or infinite"),
        ({"inputs": X[:0], "targets": Y[:0]}, "no rows"),
        ({"inputs": X[:, :0]}, "no columns"),
        ({"inputs": X[..., None]}, "Flatten"),
        ({"inputs": [[1, 2], [3]]}, "rectangular"),
        ({"inputs": X + 1j}, "real numbers"),
        ({"targets": list("abab")}, "Encode text"),
        ({"inputs": X.astype("f2"), "targets": Y.astype("f2")}, "float32 or float64"),
        ({"width": 2}, "at least 3"),
        ({"depth": 0}, "depth must be positive"),
        ({"depth": np.nan}, "depth must be positive"),
        ({"depth": [1, 2]}, "one number"),
        ({"weight_decay": -1}, "weight_decay must be positive"),
        ({"weight_decay": np.inf}, "weight_decay must be positive"),
        ({"activation": "gelu"}, "relu, softplus, tanh, identity"),
        ({"activation": jax.nn.softmax}, "each entry alone"),
        ({"loss": "hinge"}, "Unknown loss"),
        ({"sample_weights": [1, 1]}, "one weight for each"),
        ({"sample_weights": [1, 1, 1, -1]}, "non-negative"),
        ({"sample_weights": [0, 0, 0, 0]}, "at least one"),
        ({"loss": "cross_entropy"}, "sum to 1"),
        ({"loss": "cross_entropy", "targets": [0, 1, -1, 0]}, "whole numbers from 0"),
        ({"loss": "cross_entropy", "targets": [0, 1, 0.5, 0]}, "whole numbers from 0"),
        ({"loss": "cross_entropy", "targets": [0, 1, 10**8, 0]}, "largest label"),
    ],
)
def test_a_bad_problem_names_the_cause(changes, message):
    def build():
        return geo.Problem(**{"inputs": X, "targets": Y} | changes)

    for caller in (build, jax.jit(build)):
        with pytest.raises(ValueError, match=message):
            caller()


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("f4", {"tol": 1e-8}, "JAX_ENABLE_X64=1"),
        ("f8", {"tol": 1e-17}, "beyond float64"),
        ("f8", {"tol": 0}, "between 0 and 1"),
        ("f8", {"max_seconds": 0}, "max_seconds must be positive"),
        ("f8", {"init": geo.LeakyResNet.init(2, 2, 1.0, key=jax.random.key(0))}, "same width"),
    ],
)
def test_bad_options_name_the_cause(dtype, options, message):
    with pytest.raises(ValueError, match=message):
        geo.solve(geo.Problem(X.astype(dtype), Y.astype(dtype)), **options)


@pytest.mark.parametrize("options", [{"width": 200_000}, {"depth": 1e9}])
def test_a_problem_that_cannot_fit_is_refused(options):
    with pytest.raises(MemoryError, match=r"needs about .* GB"):
        geo.solve(geo.Problem(X, Y, **options))


def test_defaults_follow_the_data_and_the_loss():
    regression = geo.Problem(pd.DataFrame(X), pd.DataFrame(Y))
    assert (regression.width, regression.depth) == (3, 8)
    assert regression.weight_decay == pytest.approx(0.01 * Y.var(axis=0).mean())
    classes = geo.Problem(X.astype("f4"), [0, 4, 1, 0], loss="cross_entropy")
    assert (classes.width, classes.depth, classes.dtype) == (5, 1, jnp.float32)
    assert classes.weight_decay == pytest.approx(0.001)
    assert geo.Problem([1, 2], [3, 3]).weight_decay == 0.01


def test_importing_loads_no_jax_and_changes_no_setting():
    script = """
import sys, geodesics, geodesics._cli.app
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
[getattr(geodesics, name) for name in geodesics.__all__]
assert before.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
