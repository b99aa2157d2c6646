"""A stage: one descent, on one mesh, at one depth, weight decay and smoothing. It can be paused."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from geodesics._discrete.level import Level
from geodesics._discrete.passes import Passes, Path, Variables, evaluate
from geodesics._discrete.preconditioner import Preconditioner, kronecker_preconditioner
from geodesics._discrete.refinement import MeshErrors, estimate_errors
from geodesics._discrete.schemes import Euler, Scheme
from geodesics._discrete.sketch import Sketching
from geodesics._model.activations import smoothed
from geodesics._model.chunks import survey
from geodesics._model.problem import Problem
from solvekit import Descent, Mesh, Metric, minimise, replace, select, when

# Evaluations between preconditioners. A bold stage begins with fewer, as its path changes fast.
_REFRESH_EVERY, _FIRST_BOLD_REFRESH = 50, 12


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


class Inspection(NamedTuple):
    """A stage's weights with twice the steps, and what that shows its mesh to miss."""

    halved: Passes  # of a survey
    objective: Float[Array, ""]
    errors: MeshErrors


class _Either(NamedTuple):
    """The second metric if `switched`, and otherwise the first. Only that one is computed."""

    first: Metric
    second: Metric
    switched: Bool[Array, ""]

    def __call__(self, gradient: Variables) -> Variables:
        return when(self.switched, self.second, when(~self.switched, self.first, gradient))

    def squared_norm(self, gradient: Variables) -> Float[Array, ""]:
        norm = jnp.zeros((), gradient.dtype)
        norm = when(~self.switched, lambda _: self.first.squared_norm(gradient), norm)
        return when(self.switched, lambda _: self.second.squared_norm(gradient), norm)


class Stage(eqx.Module):
    scheme: Scheme
    setting: Setting
    mesh: Mesh
    descent: Descent
    preconditioner: Preconditioner
    refresh_at: Int[Array, ""]
    limit: Int[Array, ""]  # on evaluations
    target: Float[Array, ""]  # for `gradient`
    sketching: Sketching | None  # for the preconditioner that takes over while the search settles
    bold: bool = eqx.field(static=True)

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
        descent = Descent.at(x, level.pairs)
        limit, target = jnp.asarray(limit).astype(jnp.int32), jnp.asarray(target, x.dtype)
        return cls(
            level.scheme,
            setting,
            path.mesh,
            descent,
            Preconditioner.empty(x),
            zero,
            limit,
            target,
            Sketching.at(setting.apply(problem), path, level.rows) if level.rows else None,
            level.bold,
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

    def passes(self, problem: Problem) -> Passes:
        """Of a survey."""
        return Passes(survey(self.setting.apply(problem)), self.scheme, self.path)

    def inspected(self, problem: Problem) -> Inspection:
        """A finite network misses nothing, and keeps its steps."""
        if isinstance(self.scheme, Euler):
            none = jnp.zeros_like(self.mesh.lengths)
            return Inspection(self.passes(problem), self.objective, MeshErrors(none, none))
        problem = self.setting.apply(problem)
        halved = Passes(survey(problem), self.scheme, self.path.bisected())
        return Inspection(halved, *estimate_errors(problem, self.path, halved))

    def evaluated(self, problem: Problem, move: ArrayLike = 0) -> "Stage":
        path = Path(self.mesh, self.descent.point.x + move)
        point = evaluate(self.setting.apply(problem), self.scheme, path)
        return replace(self, descent=self.descent._replace(point=point))

    def calmed(self, problem: Problem) -> "Stage":
        """Without the jitter in stiff directions, which J hardly shows but which swamps B."""
        old = self.descent.point
        new = self.evaluated(problem, self.descent.memory.calming(old.gradient)).descent.point
        calmer = jnp.linalg.norm(new.gradient) < jnp.linalg.norm(old.gradient)
        return replace(self, descent=self.descent._replace(point=select(calmer, new, old)))

    def run(
        self, problem: Problem, evaluations: Array, key: PRNGKeyArray, settling: ArrayLike = False
    ) -> "Stage":
        """Descend for about so many evaluations. Where it is paused does not change the result."""
        spent, posed = self.descent.evaluations, self.setting.apply(problem)
        due, sketching = spent >= self.refresh_at, self.sketching
        sketched = jnp.asarray(settling) & (sketching is not None)

        def factored(_: Preconditioner) -> Preconditioner:
            passes = self.passes(problem)
            return kronecker_preconditioner(passes, jax.random.fold_in(key, spent), self.bold)

        metric = preconditioner = when(due & ~sketched, factored, self.preconditioner)
        if sketching is not None:
            sketching = when(due, lambda old: old.moved(self.descent.point.x, spent), sketching)
            stale = sketched & (due | sketching.empty)
            sketching = when(stale, lambda old: old.built(posed, self.mesh, key), sketching)
            metric = _Either(preconditioner, sketching.sketch, sketched)
        soonest = _FIRST_BOLD_REFRESH if self.bold else _REFRESH_EVERY
        refresh_at = jnp.where(
            due, spent + jnp.clip(spent, soonest, _REFRESH_EVERY), self.refresh_at
        )
        pause_at = jnp.minimum(refresh_at, spent + evaluations)
        descent = minimise(
            lambda x: evaluate(posed, self.scheme, Path(self.mesh, x)),
            metric,
            self.descent,
            lambda now: replace(self, descent=now).finished | (now.evaluations >= pause_at),
        )
        stage = replace(self, descent=descent, preconditioner=preconditioner, refresh_at=refresh_at)
        return replace(stage, sketching=sketching)
