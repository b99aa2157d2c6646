import jax.numpy as jnp
import pytest

from solvekit import _kernels as kernels


@pytest.mark.skipif(not kernels._MOST_MAPS.exists(), reason="only Linux limits memory maps")
def test_programs_are_dropped_only_when_their_memory_maps_near_the_limit(monkeypatch):
    cleared, double = [], kernels.kernel(lambda x: 2 * x)
    monkeypatch.setattr(kernels.jax, "clear_caches", lambda: cleared.append(True))
    for full, size, count in [(1, 1, 0), (1, 2, 0), (0, 3, 1), (0, 3, 2), (0, 3, 2)]:
        monkeypatch.setattr(kernels, "_FULL", full)
        assert double(jnp.ones(size)).sum() == 2 * size and len(cleared) == count
