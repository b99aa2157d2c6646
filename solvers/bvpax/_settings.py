"""The method, the tolerance and the room for nodes, with their defaults."""

import operator

import equinox as eqx
import jax.numpy as jnp
import psutil
from jaxtyping import Array, ArrayLike, Bool

from bvpax._method import Method
from bvpax._piecewise import Piecewise
from bvpax._start import Start
from bvpax._system import Scalar
from solvekit import is_traced

_DEFAULT_TOLERANCE = {"float32": 1e-3, "float64": 1e-6}
_LEAST_TOLERANCE = 30  # in units of rounding
_USUAL_INTERVALS, _FEWEST_INTERVALS = 1024, 64
_USUAL_FLOATS, _MOST_FLOATS = 3e7, 3e8
_ENLARGEMENT = 32


def _floats(start: Start, method: Method) -> int:
    """For each interval."""
    return method.floats(start.size)


class Settings(eqx.Module):
    method: Method
    tol: Scalar
    capacity: int = eqx.field(static=True)  # even

    @classmethod
    def choose(
        cls, start: Start, method: Method, tol: ArrayLike | None, max_nodes: int | None
    ) -> "Settings":
        dtype = start.ts.dtype
        if not isinstance(method, Method):
            raise TypeError(f"method must be Collocation() or MultipleShooting(), not {method!r}.")
        tol = _DEFAULT_TOLERANCE[dtype.name] if tol is None else tol
        if jnp.ndim(tol) or not (is_traced(tol) or 0 < float(tol) < 1):  # pyright: ignore
            raise ValueError(f"tol must be one number between 0 and 1, not {tol}.")
        floats = _floats(start, method)
        if max_nodes is None:
            affordable = min(max(int(_USUAL_FLOATS / floats), _FEWEST_INTERVALS), _USUAL_INTERVALS)
            # Room to halve the given mesh, and then to refine it.
            max_nodes = max(affordable, 3 * len(start.ts)) + 1
        if operator.index(max_nodes) < 3:
            raise ValueError(f"max_nodes must be at least 3, not {max_nodes}.")
        needed, available = max_nodes * floats * dtype.itemsize, psutil.virtual_memory().total
        if needed > available:
            raise MemoryError(
                f"{max_nodes} nodes of this system need about {needed / 1e9:,.0f} GB, of "
                f"{available / 1e9:,.0f} GB. Lower max_nodes, or use MultipleShooting(), which "
                "needs a third of the memory of Collocation()."
            )
        return cls(method, jnp.asarray(tol, dtype), (max_nodes - 1) // 2 * 2)

    @property
    def is_attainable(self) -> Bool[Array, ""]:
        return self.tol >= _LEAST_TOLERANCE * jnp.finfo(self.tol.dtype).eps

    def first_curve(self, start: Start) -> Piecewise:
        return start.curve(self.method.points, self.capacity)

    def enlarged(self, start: Start) -> "Settings | None":
        """With far more room, if memory allows."""
        most = int(_MOST_FLOATS / _floats(start, self.method)) // 2 * 2
        capacity = min(_ENLARGEMENT * self.capacity, most)
        return Settings(self.method, self.tol, capacity) if capacity > self.capacity else None
