"""The solvers lower for GPUs and TPUs, with full precision and no call back to the host."""

import re

import jax
import jax.numpy as jnp
import pytest

import bvpax
import geodesics as geo


def smooth(inputs):
    return geo.solve(geo.Problem(inputs, inputs, activation="tanh"), throw=False).objective


def large_layers(inputs):
    """With a draft, a subsample and chunks."""
    problem = geo.Problem(*[jnp.tile(inputs, (2000, 1))] * 2, width=100)
    return geo.solve(problem, method=geo.Layers(20, "adaptive"), throw=False).objective


def boundary_value(inputs):
    def slope(t, y, scale):
        return jnp.stack([y[1], scale * jnp.sinh(y[0])])

    def conditions(ya, yb, _):
        return jnp.stack([ya[0], yb[0] - 1])

    ts = jnp.linspace(0, 1, len(inputs), dtype=inputs.dtype)
    return bvpax.solve(slope, conditions, ts, inputs, inputs[0, 0], throw=False).error


def lowered(function):
    exported = jax.export.export(jax.jit(function), platforms=("cuda", "tpu"))
    return exported(jax.ShapeDtypeStruct((8, 2), jnp.float32)).mlir_module()


@pytest.mark.parametrize("function", [smooth, large_layers, boundary_value])
def test_a_solve_lowers_without_callbacks_and_at_full_precision(function):
    with jax.enable_x64(False):
        program = lowered(function)
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv|infeed|outfeed)", program)
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_a_callback_would_be_noticed():
    with pytest.raises((NotImplementedError, ValueError), match=r"callback|multi-platform"):
        lowered(lambda x: jax.pure_callback(abs, x, x))
