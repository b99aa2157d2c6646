"""Train a finite network with optax, on all samples or in minibatches."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from geodesics._base.outcome import Reason
from geodesics._discrete.level import Level
from geodesics._discrete.passes import Path, evaluate
from geodesics._discrete.schemes import Euler
from geodesics._discrete.transfer import relayered
from geodesics._model.chunks import per_device
from geodesics._model.dynamics import through_layers
from geodesics._model.models import Network
from geodesics._model.problem import Problem
from geodesics._model.steps import Steps, mesh_of
from geodesics._model.weights import layers_near_identity
from geodesics._result.certify import reason_for
from geodesics._result.geodesic import Geodesic, assemble
from geodesics._result.history import History
from geodesics._result.layer_certificate import verify_layers
from geodesics._result.unchecked import Best
from geodesics._search.attempts import passes_of
from geodesics._search.layerwise import Layout, Matrices, Objective, layout, stacked, updated
from geodesics._search.method import Method
from solvekit import Mesh, kernel, replace, when

_RECORDS = 250  # rows of the history
_ADAPT_EVERY = 10  # updates
_ADAPTATION_RATE = 0.05  # a share of the way, since the weights have to keep up with the steps


class Run(eqx.Module):
    problem: Problem
    tol: Float[Array, ""]
    key: PRNGKeyArray
    matrices: Matrices  # W/D, so that a learning rate means the same at any depth
    mesh: Mesh
    optimizer_states: tuple
    order: Int[Array, "batches size"]  # this epoch's samples; numbers from n up are padding
    updates: Int[Array, ""]
    limit: Int[Array, ""]
    reason: Int[Array, ""]
    history: History

    @property
    def path(self) -> Path:
        return Path.from_coefficients(self.mesh, self.matrices[:, None])


class Training(Method[Run]):
    """Each optimiser in turn, for its number of epochs."""

    steps: Steps = eqx.field(static=True)
    optimizers: tuple[optax.GradientTransformation, ...] = eqx.field(static=True)
    epochs: tuple[int, ...] = eqx.field(static=True)
    batch_size: int | None = eqx.field(static=True)

    def batches(self, problem: Problem) -> tuple[int, int]:
        """How many an epoch has, and their size."""
        size = min(self.batch_size or len(problem.inputs), len(problem.inputs))
        return -(-len(problem.inputs) // size), size

    def layouts(self, problem: Problem) -> list[Layout]:
        shape = self.steps.layers, problem.width, problem.columns
        return [
            layout(each, jax.ShapeDtypeStruct(shape, problem.dtype)) for each in self.optimizers
        ]

    def arranged(self, problem: Problem) -> list[optax.GradientTransformationExtraArgs]:
        """The optimisers, made to take the stack of all layers."""
        pairs = zip(self.layouts(problem), self.optimizers, strict=True)
        return [arrange(optimizer) for arrange, optimizer in pairs]

    def init(self, problem: Problem, start: Network | None, tol: float, key: PRNGKeyArray) -> Run:
        return _init(self, problem, start, jnp.asarray(tol, problem.dtype), key)

    def advance(self, run: Run, evaluations: ArrayLike) -> Run:
        return _advance(self, run, jnp.asarray(evaluations, jnp.int32))

    def done(self, run: Run) -> Bool[Array, ""]:
        return run.updates >= run.limit

    def finish(self, run: Run) -> Geodesic:
        return _finish(run)

    def memory(self, problem: Problem) -> int:
        level = Level.of_layers(problem, self.steps)
        nodes = level.capacity * per_device(problem, problem.samples) * problem.width
        return problem.dtype.itemsize * (12 * level.size + 8 * nodes)

    def evaluations(self, run: Run) -> int:
        return int(run.updates)

    def evaluation_work(self, run: Run) -> float:
        level = Level.of_layers(run.problem, self.steps)
        return level.work(run.problem, float(level.capacity)) / len(run.order)

    def step_work(self, run: Run) -> float:
        return (1 + len(run.order)) * self.evaluation_work(run)  # the history takes all samples

    def best(self, run: Run) -> Best:
        return Best(run.path, 0 * run.tol, run.history, finite=True)

    def status(self, run: Run) -> tuple[str, float]:
        epoch, last = int(run.updates) / len(run.order), max(int(run.history.stages) - 1, 0)
        objective = np.asarray(run.history.objective)[last]
        return f"epoch {int(epoch)}, J = {objective:.6g}", epoch / sum(self.epochs)

    def stopped(self, run: Run, reason: Reason) -> Run:
        return replace(run, limit=run.updates, reason=jnp.int32(reason))

    def settings(self, problem: Problem) -> dict[str, Any]:
        layerwise = any(each is not stacked for each in self.layouts(problem))
        # A rule for matrices may hide its momentum unless the gradient turns.
        shape, turning = ((self.steps.layers, 2, 3), 0.5) if layerwise else ((1, 2, 3), 0.0)
        probes = [
            _probe(optimizer, epochs * self.batches(problem)[0], shape, turning)
            for optimizer, epochs in zip(self.arranged(problem), self.epochs, strict=True)
        ]
        plain = {"optimizers": {"probe": np.ravel(probes).tolist()}, "epochs": list(self.epochs)}
        return super().settings(problem) | plain | ({"layerwise": True} if layerwise else {})


def _probe(
    optimizer: optax.GradientTransformationExtraArgs,
    count: int,
    shape: tuple[int, int, int],
    turning: float,
) -> Matrices:
    """An optimiser hides its rates, but shows them in how far it follows a fleeing minimum."""
    start = jnp.ones(shape, jnp.float32)
    phases = jnp.arange(start.size, dtype=start.dtype).reshape(shape) ** 2

    def step(number: Array, carry: tuple[Matrices, Any]) -> tuple:
        direction = jnp.cumsum(start, -1) + turning * jnp.sin(phases + number % 19)

        def objective(matrices: Matrices) -> Array:
            return jnp.sum((matrices - (number + 2.0) * direction) ** 2) / 100

        return updated(optimizer, objective, *carry, jax.value_and_grad(objective)(carry[0]))

    return lax.fori_loop(0, count, step, (start, optimizer.init(start)))[0]


@kernel
def _init(
    method: Training, problem: Problem, start: Network | None, tol: Array, key: PRNGKeyArray
) -> Run:
    steps, (batches, size) = method.steps, method.batches(problem)
    start_key, key = jax.random.split(key)
    if start is None:
        mesh = steps.first(problem.dtype)
        shape = steps.layers, problem.width, problem.bias
        matrices = layers_near_identity(*shape, start_key, problem.dtype)
    else:
        path = relayered(passes_of(problem, start, steps.layers), steps, problem.depth)
        mesh, matrices = path.mesh, path.coefficients[:, 0]
    states = tuple(optimizer.init(matrices) for optimizer in method.arranged(problem))
    run = Run(
        problem=problem,
        tol=tol,
        key=key,
        matrices=matrices,
        mesh=mesh,
        optimizer_states=jax.tree.map(jnp.asarray, states),
        order=jnp.arange(batches * size, dtype=jnp.int32).reshape(batches, size),
        updates=jnp.int32(0),
        limit=jnp.int32(batches * sum(method.epochs)) * problem.valid,
        reason=jnp.int32(Reason.BUDGET),
        history=History.empty(problem.dtype),
    )
    return _recorded(run)


def _recorded(run: Run) -> Run:
    """With J of all samples in the history. Training that has diverged ends here."""
    problem, path = run.problem, run.path
    point = evaluate(problem, Euler(), path)
    row = History(
        evaluations=run.updates,
        attempt=jnp.int32(0),
        intervals=path.mesh.count,
        depth=problem.depth,
        weight_decay=problem.weight_decay,
        objective=point.value * problem.weight_decay * problem.depth,
        gradient=jnp.linalg.norm(point.gradient) / path.size(problem.depth),
    )
    limit = jnp.where(jnp.isfinite(row.objective), run.limit, 0)
    return replace(run, history=run.history.appended(row), limit=limit)


def _shuffled(run: Run) -> Run:
    order = jax.random.permutation(jax.random.fold_in(run.key, run.updates), run.order.ravel())
    return replace(run, order=order.reshape(run.order.shape))


def _batch(run: Run) -> tuple[Problem, Array | float]:
    """The next samples, and the factor that makes their cost average to C over an epoch."""
    problem, batches = run.problem, len(run.order)
    if batches == 1:
        return problem, 1.0
    chosen = run.order[run.updates % batches]
    shares = problem.shares.at[chosen].get(mode="fill", fill_value=0)
    batch = replace(
        problem,
        inputs=problem.inputs[chosen],
        targets=problem.targets[chosen],
        sample_weights=jnp.where(jnp.any(shares > 0), shares, 1),
    )
    return batch, batches * jnp.sum(shares)


def _updated(method: Training, run: Run) -> Run:
    if len(run.order) > 1:
        run = when(run.updates % len(run.order) == 0, _shuffled, run)
    (batch, factor), steps = _batch(run), run.mesh.lengths

    def forward(matrices: Matrices) -> tuple[Array, Array]:
        start = batch.initial_state()
        return through_layers(start, matrices, batch.depth * steps, 1, batch.activation)

    def objective(matrices: Matrices) -> Array:
        squared_norm = batch.depth**2 * steps @ jnp.sum(matrices**2, axis=(1, 2))
        return factor * batch.cost(forward(matrices)[0]) + batch.penalty(squared_norm)

    def adapted(mesh: Mesh) -> Mesh:
        final, states = forward(run.matrices)
        wanted = method.steps.demand(batch, mesh, jnp.concatenate([states, final[None]]))
        return mesh_of(mesh.lengths / wanted**_ADAPTATION_RATE)

    matrices, states = _descended(method, run, objective)
    mesh = run.mesh
    if method.steps.adaptive:
        mesh = when((run.updates + 1) % _ADAPT_EVERY == 0, adapted, mesh)
    return replace(
        run, matrices=matrices, mesh=mesh, optimizer_states=states, updates=run.updates + 1
    )


def _descended(method: Training, run: Run, objective: Objective) -> tuple[Matrices, tuple]:
    """One update, by the optimiser whose turn it is."""
    evaluated = jax.value_and_grad(objective)(run.matrices)
    optimizers = method.arranged(run.problem)

    def by(turn: int) -> tuple[Any, tuple]:
        states = list(run.optimizer_states)
        given = objective, run.matrices, states[turn], evaluated
        matrices, states[turn] = updated(optimizers[turn], *given)
        return matrices, tuple(states)

    turn = jnp.sum(run.updates >= len(run.order) * np.cumsum(method.epochs))
    return lax.switch(turn, [partial(by, turn) for turn in range(len(method.epochs))])


@kernel
def _advance(method: Training, run: Run, evaluations: Array) -> Run:
    spacing = -(-len(run.order) * sum(method.epochs) // _RECORDS)
    pause = jnp.minimum(run.updates + evaluations, (run.updates // spacing + 1) * spacing)
    pause = jnp.minimum(pause, run.limit)
    run = lax.while_loop(lambda run: run.updates < pause, partial(_updated, method), run)
    due = (run.updates % spacing == 0) | (run.updates == run.limit)
    return when(due & (evaluations > 0), _recorded, run)


@kernel
def _finish(run: Run) -> Geodesic:
    problem, weights = run.problem, run.path.weights(run.problem.depth)
    verified = verify_layers(problem, weights, None, jnp.zeros_like(run.tol), run.tol)
    reason = reason_for(problem, verified, run.reason)
    return assemble(problem, weights, verified, reason, run.history)
