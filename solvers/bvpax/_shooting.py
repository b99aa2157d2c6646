"""Multiple shooting, with segments that diffrax integrates."""

from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from bvpax._method import Accuracy, Linearised, Method, Stages
from bvpax._piecewise import Local, Points
from bvpax._system import Field, Vector
from solvekit import lobatto_rule

_DEGREE = 6


class MultipleShooting(Method):
    """Integrate across each segment of the mesh, and make the pieces meet.

    Segments are split until no mode grows much across one, and until the polynomial through seven
    integrated points in each, which is the dense output, meets the tolerance.

    Attributes:
        solver: any diffrax solver for ODEs. One without an error estimate gets it by halving.
        steps: if given, the number of equal steps from each of those points to the next, in place
            of adaptive ones. The method then has the order of the solver.
        max_steps: from one point to the next. A segment that needs more is split.
    """

    solver: diffrax.AbstractSolver = eqx.field(default_factory=diffrax.Tsit5)
    steps: int | None = eqx.field(static=True, default=None)
    max_steps: int = eqx.field(static=True, default=128)

    def __check_init__(self) -> None:
        if not isinstance(self.solver, diffrax.AbstractSolver):
            raise TypeError(f"solver must be one such as diffrax.Tsit5(), not {self.solver!r}.")
        if self.max_steps < 1 or (self.steps is not None and self.steps < 1):
            raise ValueError("steps and max_steps must be 1 or more.")

    @property
    def points(self) -> Points:
        return tuple(lobatto_rule(_DEGREE + 1)[0].tolist())

    @property
    def largest_growth(self) -> float:
        return 1e3

    def floats(self, size: int) -> int:
        return (2 * _DEGREE + 10) * size * (size + 10)

    def _integrate(self, field: Field, start: Vector, accuracy: Accuracy) -> Stages:
        """The values at the points after the first; NaN from where the integration fails."""
        solver, dtype = self.solver, start.dtype
        controller: Any = diffrax.PIDController(accuracy.relative, accuracy.relative)
        if self.steps is not None:
            controller = diffrax.StepTo(np.linspace(0, 1, self.steps + 1, dtype=dtype))
        elif not isinstance(solver, diffrax.AbstractAdaptiveSolver):
            solver = diffrax.HalfSolver(solver)

        def piece(z: Vector, ends: Array) -> tuple[Vector, Vector]:
            def scaled(u: Any, both: Array, _: None) -> Array:
                # Just inside the segment, where a singular term is finite and a jump has one side.
                s = jnp.clip(ends[0] + u * (ends[1] - ends[0]), margin, 1 - margin)
                z, nudged = both * accuracy.floor
                slope, change = jax.jvp(lambda z: field(s, z), (z,), (nudged,))
                change = lax.stop_gradient(jnp.where(jnp.isfinite(change), change, 0))
                return (ends[1] - ends[0]) * jnp.stack([slope, change]) / accuracy.floor

            # A small perturbation goes along, so that the steps are stable for a fast mode that
            # the solution lacks. Otherwise the Jacobian would grow where the problem decays.
            nudge = 100 * accuracy.relative * np.cos(np.arange(len(z))).astype(dtype)
            margin, finite = 4 * jnp.finfo(dtype).eps, jnp.all(jnp.isfinite(z))
            solution = diffrax.diffeqsolve(
                diffrax.ODETerm(scaled),
                solver,
                t0=jnp.zeros((), dtype),
                # After a failure no steps are taken, where NaN would take all of them.
                t1=jnp.asarray(finite | (self.steps is not None), dtype),
                dt0=None,
                y0=jnp.stack([z / accuracy.floor, nudge]),
                stepsize_controller=controller,
                adjoint=diffrax.ForwardMode(),
                max_steps=self.steps or self.max_steps,
                throw=False,
            )
            succeeded = solution.result == diffrax.RESULTS.successful
            z = jnp.where(succeeded, solution.ys[0, 0] * accuracy.floor, jnp.nan)  # pyright: ignore
            return z, z

        points = np.array(self.points, dtype)
        return lax.scan(piece, start, jnp.stack([points[:-1], points[1:]], axis=1))[1]

    def residual(self, field: Field, values: Local, accuracy: Accuracy) -> Stages:
        return values[1:] - self._integrate(field, values[0], accuracy)

    def linearise(
        self, field: Field, values: Local, accuracy: Accuracy, scale: Vector
    ) -> Linearised:
        def twice(start: Vector) -> tuple[Stages, Stages]:
            return (self._integrate(field, start, accuracy),) * 2  # pyright: ignore

        spread, reached = jax.jacfwd(twice, has_aux=True)(values[0])
        return Linearised(values[1:] - reached, spread, None, jnp.abs(spread) @ scale)

    def defect(self, field: Field, values: Local, edges: Array) -> Stages:
        """The interpolant's errors of slope at the ends, which are some forty times its largest
        error. They go to points from which nothing is integrated on.
        """
        return jnp.zeros_like(values[1:]).at[:2].set(self._missed(field, values, edges) / 30)
