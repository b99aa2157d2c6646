import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import geodesics as geo
from geodesics import fields

X = np.arange(12.0).reshape(4, 3)
Y = X[:, :2] ** 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"targets": Y[:3]}, "inputs has 4 rows but targets has 3"),
        ({"inputs": np.where(X == 5, np.nan, X)}, r"inputs has 1 NaN.*\[1, 2\]"),
        ({"targets": np.where(Y == 0, np.inf, Y)}, "targets has 1 NaN or infinite"),
        ({"inputs": np.ma.masked_values(X, 5)}, "inputs has 1 masked"),
        ({"inputs": list(np.ma.masked_greater(X, 9))}, "inputs has 2 masked"),
        ({"targets": [0, 1, np.ma.masked, 2]}, "targets has 1 masked"),
        ({"sample_weights": np.ma.masked_equal([1, 9, 1, 1], 9)}, "sample_weights has 1 masked"),
        ({"inputs": pd.DataFrame(X).astype("Int64").replace(5, pd.NA)}, "1 (missing|NaN)"),
        ({"targets": [0, None, 1, 2]}, "targets has 1 missing"),
        ({"inputs": 2**62 + np.arange(4)}, "float64 would keep 1 of its 4"),
        ({"inputs": pd.DataFrame({"t": 2**62 + np.arange(4), "x": X[:, 0]})}, "Column 't'"),
        ({"inputs": 10**9 + np.arange(4), "targets": Y.astype("f4")}, "float32 would keep"),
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


STEPS = np.arange(60)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (1.7e9 + STEPS, "would keep 1 of its 60 distinct values"),
        (-3e8 - 7.0 * STEPS, "would keep 14 of its 60"),
        (1.7e15 + STEPS, "would keep 1 of"),
        (1 + 1e-10 * STEPS, "would keep 1 of"),
        (5 * 10**12 + STEPS, "would keep 1 of"),
        (1e39 * STEPS, "too large for float32"),
        (1e-44 * STEPS, "too small for float32"),
    ],
)
def test_a_column_that_float32_would_destroy_is_refused(column, message):
    table = np.stack([STEPS, column], axis=1)
    with jax.enable_x64(False):
        model = geo.FiniteLeakyResNet.init(2, 1, 1.0, 2, key=jax.random.key(0))
        for call in (
            lambda: geo.Problem(table, STEPS),
            lambda: geo.Problem(STEPS, table),
            lambda: model.activations(table),
        ):
            with pytest.raises(ValueError, match=f"Column 1 of .*{message}.*JAX_ENABLE_X64=1"):
                call()


@pytest.mark.parametrize(
    "column",
    [
        np.ma.masked_values(0.1 * STEPS, -9999),
        np.full(60, 1.7e9 + 1),
        np.diff(np.linspace(0, 1, 61)),  # constant but for rounding
        np.exp(-4.0 * STEPS),  # only the tail underflows
        1.7e9 + 3600.0 * STEPS,
        1e7 + STEPS,  # close together, but exact
        10**10 * STEPS,  # beyond int32
        STEPS > 30,
    ],
)
def test_harmless_rounding_is_accepted(column):
    with jax.enable_x64(False):
        problem = geo.Problem(column, STEPS)
    np.testing.assert_array_equal(problem.inputs[:, 0], np.asarray(column, "f4"))


def test_models_and_fields_refuse_masked_entries():
    key, point = jax.random.key(0), np.ma.masked_values([1.0, -9999], -9999)
    model = geo.LeakyResNet.init(2, 1, 1.0, key=key)
    field = fields.ExplicitField.init(2, [3], key=key)
    for call in (
        model,
        field,
        lambda point: model.activations([point], 0.5),
        lambda point: fields.fit_denoiser(field, [point, point], 0.1, key=key),
        lambda point: fields.ImplicitField([[point]], [1.0]),
        fields.GaussianMixture([[0, 0]], 1.0).log_density,
    ):
        with pytest.raises(ValueError, match="masked entries"):
            call(point)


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


def test_oversized_settings_are_refused_by_name():
    key, labels = jax.random.key(0), np.arange(10**6)
    with pytest.raises(ValueError, match="intervals must be at most 10,000"):
        geo.solve(geo.Problem(X, Y), method=geo.Direct(intervals=10**5))
    with pytest.raises(MemoryError, match="1,000,000 classes"):
        geo.Problem(labels, labels, loss="cross_entropy")
    with pytest.raises(MemoryError, match="width or intervals"):
        geo.LeakyResNet.init(2, 2, 1.0, key=key, width=10**6)
    with pytest.raises(MemoryError, match="width or layers"):
        geo.FiniteLeakyResNet.init(2, 2, 1.0, 10**9, key=key, width=100)


def test_defaults_follow_the_data_and_the_loss():
    regression = geo.Problem(pd.DataFrame(X), pd.DataFrame(Y))
    assert (regression.width, regression.depth) == (3, 8)
    assert regression.weight_decay == pytest.approx(0.01 * Y.var(axis=0).mean())
    classes = geo.Problem(X.astype("f4"), [0, 4, 1, 0], loss="cross_entropy")
    assert (classes.width, classes.depth, classes.dtype) == (5, 1, jnp.float32)
    assert classes.weight_decay == pytest.approx(0.001)
    assert geo.Problem([1, 2], [3, 3]).weight_decay == 0.01


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_a_problem_of_numpy_arrays_compiles_nothing(dtype, compilations):
    inputs, labels = np.arange(69).reshape(23, 3).astype(dtype), np.arange(23) % 7
    geo.Problem(inputs, labels, activation=geo.Softplus(4))
    geo.Problem(inputs, labels, 2, 0.1, loss="cross_entropy", sample_weights=labels)
    geo.Problem(inputs, np.eye(7)[labels], loss="cross_entropy")
    assert not compilations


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
