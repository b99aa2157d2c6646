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
from geodesics._model.chunks import per_device
from geodesics._model.compiling import for_data, for_passes
from geodesics._model.dynamics import through_layers
from geodesics._model.problem import Problem
from geodesics._model.steps import Steps, mesh_of
from geodesics._model.weights import layers_near_identity
from geodesics._result.certify import reason_for
from geodesics._result.geodesic import Geodesic, assemble
from geodesics._result.history import History
from geodesics._result.layer_certificate import verify_layers
from geodesics._result.pieces import Pieces
from geodesics._result.unchecked import Best
from geodesics._search.kernels import weights_of
from geodesics._search.layerwise import Layout, Matrices, Objective, layout, stacked, updated
from geodesics._search.method import Method, Run, Status
from geodesics._search.record import Phase
from geodesics._search.snapshot import Snapshot
from geodesics._search.starts import Given
from solvekit import Mesh, Optimise, kernel, norm, on_host, replace, when, xp

_RECORDS = 250  # rows of the history
_STORED = "matrices", "optimizer_states", "order", "limit"  # for a resumed run to be exact
_ADAPT_EVERY = 10  # updates
_ADAPTATION_RATE = 0.05  # a share of the way, since the weights have to keep up with the steps


class TrainingRun(Run):
    method: "Training"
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
    geodesic: Geodesic | None = None

    @property
    def path(self) -> Path:
        return _path(self.mesh, self.matrices)

    @property
    def done(self) -> Bool[Array, ""]:
        return self.updates >= self.limit

    def stepped(self, evaluations: ArrayLike) -> "TrainingRun":
        run, due = _advanced(self, xp.asarray(evaluations, np.int32))
        return when(due, _recorded, run)

    def advanced(self, evaluations: int) -> "TrainingRun":
        return self.stepped(np.int32(evaluations))

    def certified(self, pieces: Pieces | None) -> "TrainingRun":
        return replace(self, geodesic=self.result())

    def result(self) -> Geodesic:
        if self.geodesic:
            return self.geodesic
        problem, tol = self.problem, on_host(self.tol)
        weights = weights_of(self.path, problem.depth)
        verified = verify_layers(problem, weights, None, 0 * tol, tol)
        reason = on_host(reason_for(problem, verified, self.reason))
        return assemble(problem, weights, verified, reason, self.history)

    def status(self) -> Status:
        updates, limit, history = on_host((self.updates, self.limit, self.history))
        phase = Phase.DONE if self.geodesic else Phase.EXPLORE if updates < limit else Phase.CERTIFY
        (layers, *_), batches = self.matrices.shape, len(self.order)
        work = Level.of_layers(self.problem, self.method.steps).work(self.problem, layers) / batches
        epoch, J = updates / batches, float(history.objective[history.stages - 1])
        text, share = f"epoch {int(epoch)}, J = {J:.6g}", epoch / sum(self.method.epochs)
        step = (1 + batches) * work  # the history takes all samples
        return Status(phase, text, float(share), J, int(updates), work, step, (layers, True))

    def best(self) -> Best:
        return Best(self.path, 0 * on_host(self.tol), self.history, finite=True)

    def stopped(self, reason: Reason) -> "TrainingRun":
        return replace(self, limit=self.updates, reason=np.int32(reason))

    def snapshot(self) -> Snapshot:
        stage, path = {"phase": "train", "evaluations": self.updates}, self.path
        parts = {name: getattr(self, name) for name in _STORED}
        return Snapshot.of(stage, path, path, self.history, **parts)

    def resumed(self, snapshot: Snapshot) -> "TrainingRun":
        """Any part of an optimiser's state that no longer fits starts afresh."""
        path = snapshot.paths[0]
        run = replace(
            self, mesh=path.mesh, matrices=path.coefficients[:, 0], history=snapshot.history
        )
        parts = {name: snapshot.leafwise(name, getattr(run, name)) for name in _STORED}
        return replace(run, updates=np.int32(snapshot.stage["evaluations"]), **parts)


class Training(Method):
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

    def begin(
        self, problem: Problem, given: Given | None, tol: float, key: PRNGKeyArray
    ) -> TrainingRun:
        start = given and given.layers(problem, self.steps, on_host(problem.depth))
        return _recorded(_begun(self, problem, start, problem.dtype.type(tol), key))

    def memory(self, problem: Problem) -> int:
        level = Level.of_layers(problem, self.steps)
        nodes = level.capacity * per_device(problem, problem.samples) * problem.width
        return problem.dtype.itemsize * (12 * level.size + 8 * nodes)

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


@partial(kernel, optimise=lambda _, problem, *__: for_data(problem))
def _begun(
    method: Training, problem: Problem, start: Path | None, tol: Array, key: PRNGKeyArray
) -> TrainingRun:
    steps, (batches, size) = method.steps, method.batches(problem)
    start_key, key = jax.random.split(key)
    if start is None:
        mesh = steps.first(problem.dtype)
        shape = steps.layers, problem.width, problem.bias
        matrices = layers_near_identity(*shape, start_key, problem.dtype)
    else:
        mesh, matrices = start.mesh, start.coefficients[:, 0]
    states = tuple(optimizer.init(matrices) for optimizer in method.arranged(problem))
    return TrainingRun(
        method=method,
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


def _recorded(run: TrainingRun) -> TrainingRun:
    """With J of all samples in the history. Training that has diverged ends here."""
    row = _row(run.problem, run.path, run.updates)
    row, history, limit = on_host((row, run.history, run.limit))
    return replace(run, history=history.appended(row), limit=limit * xp.isfinite(row.objective))


@partial(kernel, optimise=for_passes)
def _row(problem: Problem, path: Path, updates: Array) -> History:
    _, value, gradient = evaluate(problem, Euler(), path)
    depth, decay = problem.depth, problem.weight_decay
    standing = value * decay * depth, norm(gradient) / path.size(depth)
    return History(updates, jnp.int32(0), path.mesh.count, depth, decay, *standing)


def _shuffled(run: TrainingRun) -> TrainingRun:
    order = jax.random.permutation(jax.random.fold_in(run.key, run.updates), run.order.ravel())
    return replace(run, order=order.reshape(run.order.shape))


def _batch(run: TrainingRun) -> tuple[Problem, Array | float]:
    """The next samples, and the factor that makes their cost average to C over an epoch."""
    problem, batches = run.problem, len(run.order)
    if batches == 1:
        return problem, 1.0
    chosen = run.order[run.updates % batches]
    shares = problem.shares.at[chosen].get(mode="fill", fill_value=0)
    rows = problem.inputs[chosen], problem.targets[chosen], jnp.where(shares.any(), shares, 1)
    return problem.with_samples(*rows), batches * jnp.sum(shares)


def _updated(run: TrainingRun) -> TrainingRun:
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
        wanted = run.method.steps.demand(batch, mesh, jnp.concatenate([states, final[None]]))
        return mesh_of(mesh.lengths / wanted**_ADAPTATION_RATE)

    matrices, states = _descended(run, objective)
    mesh = run.mesh
    if run.method.steps.adaptive:
        mesh = when((run.updates + 1) % _ADAPT_EVERY == 0, adapted, mesh)
    return replace(
        run, matrices=matrices, mesh=mesh, optimizer_states=states, updates=run.updates + 1
    )


def _descended(run: TrainingRun, objective: Objective) -> tuple[Matrices, tuple]:
    """One update, by the optimiser whose turn it is."""
    evaluated = jax.value_and_grad(objective)(run.matrices)
    optimizers = run.method.arranged(run.problem)

    def by(turn: int) -> tuple[Any, tuple]:
        states = list(run.optimizer_states)
        given = objective, run.matrices, states[turn], evaluated
        matrices, states[turn] = updated(optimizers[turn], *given)
        return matrices, tuple(states)

    turn = jnp.sum(run.updates >= len(run.order) * np.cumsum(run.method.epochs))
    return lax.switch(turn, [partial(by, turn) for turn in range(len(run.method.epochs))])


@kernel
def _advanced(run: TrainingRun, evaluations: Array) -> tuple[TrainingRun, Bool[Array, ""]]:
    """The run after more updates, and whether a row of the history is due."""
    spacing = -(-len(run.order) * sum(run.method.epochs) // _RECORDS)
    pause = jnp.minimum(run.updates + evaluations, (run.updates // spacing + 1) * spacing)
    pause = jnp.minimum(pause, run.limit)
    run = lax.while_loop(lambda run: run.updates < pause, _updated, run)
    due = (run.updates % spacing == 0) | (run.updates == run.limit)
    return run, due & (evaluations > 0)


@partial(kernel, optimise=lambda _, matrices: Optimise.for_size(matrices.size))
def _path(mesh: Mesh, matrices: Matrices) -> Path:
    return Path.from_coefficients(mesh, matrices[:, None])
