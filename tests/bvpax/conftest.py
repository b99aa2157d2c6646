import jax.numpy as jnp
import pytest

import bvpax


@pytest.fixture(params=["collocation", pytest.param("shooting", marks=pytest.mark.slow)])
def method(request):
    return {"collocation": bvpax.Collocation, "shooting": bvpax.MultipleShooting}[request.param]()


@pytest.fixture(scope="session")
def line():
    """Eleven nodes, with the straight line between two values and its slope as the guess."""

    def build(ya=0.0, yb=0.0, a=0.0, b=1.0, dtype=float):
        slope = jnp.full(11, (yb - ya) / (b - a), dtype)
        values = jnp.linspace(ya, yb, 11, dtype=dtype)
        return jnp.linspace(a, b, 11, dtype=dtype), jnp.stack([values, slope], axis=1)

    return build
