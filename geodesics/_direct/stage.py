"""A stage: one descent, on one mesh, at one depth, weight decay and smoothing. It can be paused."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from bvpax import Mesh
from bvpax.control import replace, select, when
from geodesics._activations import smoothed
from geodesics._direct.discrete import Passes, Path
from geodesics._direct.lbfgs import Descent, Memory, Point, minimise
from geodesics._direct.plan import Level
from geodesics._direct.preconditioner import Preconditioner, kronecker_preconditioner
from geodesics._direct.refinement import MeshErrors, estimate_errors
from geodesics._direct.schemes import Euler, Scheme
from geodesics._problem import Problem

_REFRESH_EVERY = 50  # evaluations between preconditioners


class Setting(NamedTuple):
    """The values that continuation moves."""

    depth: Float[Array, ""]
    weight_decay: Float[Array, ""]
    smoothing: Float[Array, ""]

    def apply(self, problem: Problem) -> Problem:
        return replace(
            problem,
            depth=self.depth,
            weight_decay=self.weight_decay,
            activation=smoothed(problem.activation, self.smoothing),
        )


class Stage(eqx.Module):
    scheme: Scheme
    setting: Setting
    mesh: Mesh
    descent: Descent
    preconditioner: Preconditioner
    refresh_at: Int[Array, ""]
    limit: Int[Array, ""]  # on evaluations
    target: Float[Array, ""]  # for `gradient`

    @classmethod
    def begin(
        cls,
        problem: Problem,
        level: Level,
        setting: Setting,
        path: Path,
        limit: ArrayLike,
        target: ArrayLike,
    ) -> "Stage":
        x, zero = path.variables, jnp.int32(0)
        value, momentum = jnp.full((), jnp.inf, x.dtype), jnp.zeros_like(problem.initial_state())
        unevaluated = Point(x, value, jnp.zeros_like(x), momentum)
        descent = Descent(unevaluated, Memory.empty(level.pairs, x), zero, zero)
        limit, target = jnp.asarray(limit).astype(jnp.int32), jnp.asarray(target, x.dtype)
        return cls(
            level.scheme, setting, path.mesh, descent, Preconditioner.empty(x), zero, limit, target
        )

    @property
    def path(self) -> Path:
        return Path(self.mesh, self.descent.point.x)

    @property
    def objective(self) -> Float[Array, ""]:
        return self.descent.point.value * self.setting.depth * self.setting.weight_decay

    @property
    def gradient(self) -> Float[Array, ""]:
        return jnp.linalg.norm(self.descent.point.gradient) / self.path.size(self.setting.depth)

    @property
    def converged(self) -> Bool[Array, ""]:
        return self.gradient <= self.target

    @property
    def finished(self) -> Bool[Array, ""]:
        return self.converged | self.descent.stuck | (self.descent.evaluations >= self.limit)

    def halved(self, problem: Problem) -> tuple[Passes, MeshErrors]:
        """The same weights with twice the steps, and what that shows the mesh to miss.

        A finite network misses nothing, and keeps its steps.
        """
        if isinstance(self.scheme, Euler):
            none = jnp.zeros_like(self.mesh.lengths)
            return Passes(self.setting.apply(problem), self.scheme, self.path), MeshErrors(
                none, none
            )
        passes = Passes(self.setting.apply(problem), self.scheme, self.path.bisected())
        return passes, estimate_errors(self.path, passes, self.descent.point.aux)

    def calmed(self, problem: Problem) -> "Stage":
        """Without the jitter in stiff directions, which J hardly shows but which swamps B."""
        old = self.descent.point
        path = Path(self.mesh, old.x + self.descent.memory.calming(old.gradient))
        new = Passes(self.setting.apply(problem), self.scheme, path).point()
        calmer = jnp.linalg.norm(new.gradient) < jnp.linalg.norm(old.gradient)
        return replace(self, descent=self.descent._replace(point=select(calmer, new, old)))

    def run(self, problem: Problem, evaluations: Array, key: PRNGKeyArray) -> "Stage":
        """Descend for about so many evaluations. Where it is paused does not change the result."""
        problem = self.setting.apply(problem)

        def passes(x: Array) -> Passes:
            return Passes(problem, self.scheme, Path(self.mesh, x))

        def refresh(_: tuple) -> tuple[Point, Preconditioner, Array]:
            x, spent = self.descent.point.x, self.descent.evaluations
            here = passes(x)
            preconditioner = kronecker_preconditioner(here, jax.random.fold_in(key, spent))
            return here.point(), preconditioner, spent + _REFRESH_EVERY

        point, preconditioner, refresh_at = when(
            self.descent.evaluations >= self.refresh_at,
            refresh,
            (self.descent.point, self.preconditioner, self.refresh_at),
        )
        pause_at = jnp.minimum(refresh_at, self.descent.evaluations + evaluations)
        descent = minimise(
            lambda x: passes(x).point(),
            preconditioner,
            self.descent._replace(point=point),
            lambda now: replace(self, descent=now).finished | (now.evaluations >= pause_at),
        )
        return replace(self, descent=descent, preconditioner=preconditioner, refresh_at=refresh_at)
