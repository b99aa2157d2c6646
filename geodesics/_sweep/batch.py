"""Run jobs of one shape together: one `vmap` on each of this process's devices."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array

from geodesics._base import checks
from geodesics._base.deadline import deadline_in
from geodesics._base.outcome import Reason
from geodesics._base.progress import Display
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from geodesics._result.geodesic import network_of
from geodesics._result.momenta import with_fitted_momenta
from geodesics._search.arguments import chain
from geodesics._search.direct import Direct, Minimiser
from geodesics._search.host import searched
from geodesics._search.layers import Layers
from geodesics._search.method import Method, Run, Status
from geodesics._search.pace import Pace
from geodesics._search.plan import Plan
from geodesics._search.record import Phase
from geodesics._search.starts import Given
from geodesics._sweep.grid import Point
from geodesics._sweep.measures import Measures, Record, Rows, measured
from solvekit import Optimise, kernel, replace

_COPIES = 3  # of a member's state, since `vmap` keeps the old one to mask each loop's changes
_MOST_MEMBERS = 256
_AXIS = "points"


class Start(NamedTuple):
    """A neighbour's path, and the J to beat from there."""

    weights: WeightPath
    depth: Any
    rival: Any


class Member(NamedTuple):
    depth: Any
    weight_decay: Any
    seed: Any
    start: Start | None


class Study(eqx.Module):
    """All that the points of a sweep share."""

    problem: Problem
    held_out: Rows | None
    method: Direct | Layers
    tol: float

    def problem_at(self, point: Point) -> Problem:
        depth, decay = (np.asarray(value, self.problem.dtype) for value in point[:2])
        return replace(self.problem.narrowed(point.width), depth=depth, weight_decay=decay)

    def search_at(self, point: Point) -> Method:
        return chain(self.method, self.problem_at(point), self.tol)[0]

    def plan_at(self, point: Point) -> Plan:
        """Points with equal plans have one shape."""
        problem = self.problem_at(point)
        if isinstance(self.method, Direct):
            return self.method.plan(problem)
        return Plan.finite(problem, self.method.steps)

    @property
    def exchanges(self) -> bool:
        """Whether the method can try a start, and give it up."""
        return isinstance(getattr(self.method, "search", self.method), Minimiser)


def room(study: Study, point: Point) -> tuple[int, int]:
    """How many of this process's devices to use, and how many members of this shape on each."""
    needed, devices = study.search_at(point).memory(study.problem_at(point)), jax.local_devices()
    checks.fits_in_memory(needed, devices[:1])
    members = checks.device_memory(devices[0]) // (_COPIES * needed)
    if devices[0].platform == "cpu":  # its devices share one memory, and `vmap` gains it nothing
        return int(np.clip(members, 1, len(devices))), 1
    return len(devices), int(np.clip(members, 1, _MOST_MEMBERS))


@dataclasses.dataclass(frozen=True)
class Batch:
    points: list[Point]
    starts: Sequence[Start | None]


def _begun(study: Study, search: Method, member: Member) -> Run:
    problem = replace(study.problem, depth=member.depth, weight_decay=member.weight_decay)
    key = jax.random.key(member.seed)
    if not (member.start and isinstance(search, Minimiser)):
        return search.begin(problem, None, study.tol, key)
    weights, depth, rival = member.start
    network = network_of(replace(problem, depth=depth), weights, isinstance(study.method, Layers))
    return search.challenging(problem, Given.of(network, problem), rival, study.tol, key)


def _prepared(study: Study, search: Method, member: Member) -> Run:
    return _begun(study, search, member).allocated()


def _stepped(_: Study, __: Method, given: tuple[Run, Array]) -> tuple[Run, Array]:
    run = given[0].stepped(given[1])
    return run, run.done


def _adopted(_: Study, __: Method, run: Run) -> Run:
    return run.adopted().allocated()


_measured = kernel(measured)


def _finished(study: Study, _: Method, run: Run) -> Measures:
    return _measured(with_fitted_momenta(run.result()), study.held_out)


def _for_each(
    function: Callable, study: Study, search: Method, members: Any, mesh: Mesh, _large: bool
) -> Any:
    def on_device(members: Any) -> Any:
        if len(jax.tree.leaves(members)[0]) > 1:
            return jax.vmap(partial(function, study, search))(members)
        found = function(study, search, jax.tree.map(lambda leaf: leaf[0], members))
        return jax.tree.map(lambda leaf: leaf[None], found)  # with none of `vmap`'s masks

    spec = PartitionSpec(_AXIS)
    mapped = jax.shard_map(on_device, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return mapped(members)


_mapped = kernel(_for_each, lambda *given: Optimise.FULLY if given[-1] else Optimise.QUICKLY)


class _Together(NamedTuple):
    """The runs of a batch, as one for the host's driver."""

    call: Callable[[Callable, Any], Any]  # applies one of the functions above to each member
    runs: Run
    members: int
    state: Status

    def status(self) -> Status:
        return self.state

    def advanced(self, evaluations: int) -> "_Together":
        given = self.runs, np.full(self.members, evaluations, np.int32)
        runs, done = self.call(_stepped, given)
        state = self.state._replace(evaluations=self.state.evaluations + evaluations)
        if np.all(jax.device_get(done)):
            if runs.drafting:
                runs = self.call(_adopted, runs)
            else:
                state = state._replace(phase=Phase.DONE)
        return self._replace(runs=runs, state=state)

    def stopped(self, _: Reason) -> "_Together":
        return self  # the watcher raises first


def _ended(run: Any, problem: Problem, look: Callable[[], None]) -> Any:
    with deadline_in(None) as deadline:
        run = searched(run, Pace(problem, deadline, Display(False)), watch=lambda _: look())
        look()
    return run


def solved(study: Study, batch: Batch, look: Callable[[], None]) -> list[Record]:
    """`look` is called about once a second, and may raise."""
    began, first, dtype = time.monotonic(), batch.points[0], study.problem.dtype
    members = [
        Member(dtype.type(depth), dtype.type(decay), np.uint32(seed), start)
        for (depth, decay, _, seed), start in zip(batch.points, batch.starts, strict=True)
    ]
    study = jax.tree.map(
        lambda leaf: jnp.asarray(leaf) if eqx.is_array(leaf) else leaf,
        replace(study, problem=study.problem_at(first)),
    )
    if len(members) == 1:
        found = [_alone(study, study.search_at(first), members[0], look)]
    else:
        found = _together(study, first, members, look)
    seconds = (time.monotonic() - began) / len(set(batch.points))
    return [each.record(seconds) for each in found]


def _alone(study: Study, search: Method, member: Member, look: Callable[[], None]) -> Measures:
    """With the programs of `solve`, and like it with more room if the mesh fills up."""
    run = _ended(_begun(study, search, member), study.problem, look)
    return jax.device_get(_finished(study, search, run))


def _together(
    study: Study, first: Point, members: list[Member], look: Callable[[], None]
) -> list[Measures]:
    level, devices = study.plan_at(first).first, jax.local_devices()
    if isinstance(study.method, Direct):  # a traced depth cannot choose the capacity
        study = replace(study, method=dataclasses.replace(study.method, intervals=level.capacity))
    search, large = study.search_at(first), level.is_large(study.problem)
    used = max(count for count in range(1, len(devices) + 1) if len(members) % count == 0)
    mesh = Mesh(devices[:used], (_AXIS,))

    def call(function: Callable, given: Any) -> Any:
        return _mapped(function, study, search, given, mesh, large)

    runs = call(_prepared, jax.tree.map(lambda *x: np.stack(x), *members))
    work = level.typical_work(study.problem)
    status = Status(Phase.EXPLORE, "", 0, np.inf, 0, work, 0, (1, True))
    ended = _ended(_Together(call, runs, len(members), status), study.problem, look)
    found = jax.device_get(call(_finished, ended.runs))
    return [jax.tree.map(lambda leaf, i=i: leaf[i], found) for i in range(len(members))]
