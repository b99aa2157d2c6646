"""Run jobs of one shape together: one `vmap` on each of this process's devices."""

import dataclasses
import math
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
from geodesics._discrete.level import Level
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from geodesics._result.geodesic import network_of
from geodesics._result.momenta import with_fitted_momenta
from geodesics._search.direct import Direct, Minimiser
from geodesics._search.layers import Layers
from geodesics._search.method import Method, State
from geodesics._search.plan import Plan
from geodesics._search.solve import chain
from geodesics._sweep.grid import Point
from geodesics._sweep.measures import Measures, Record, Rows, measured
from solvekit import Optimise, is_traced, kernel, replace

_ROUND_SECONDS = 1.0  # of compiled work between looks at the keyboard
_LONGEST_ROUND = 10**4  # evaluations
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
            return self.method.plan(problem, warm=False)
        return Plan(Level.of_layers(problem, self.method.steps), None, warm=False)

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


def _begun(study: Study, search: Method[State], member: Member) -> State:
    problem = replace(study.problem, depth=member.depth, weight_decay=member.weight_decay)
    state = search.init(problem, None, study.tol, jax.random.key(member.seed))
    return search.allocated(state) if is_traced(state) else state


def _challenging(study: Study, search: Method[State], given: tuple[State, Start]) -> State:
    state, (weights, depth, rival) = given
    there = replace(study.problem, depth=depth)
    network = network_of(there, weights, finite=isinstance(study.method, Layers))
    return search.challenger(state, replace(network, depth=depth), rival)


def _advanced(_: Study, search: Method[State], given: tuple[State, Array]) -> State:
    return search.advance(*given)


def _standing(_: Study, search: Method[State], state: State) -> tuple[Array, Array]:
    return search.done(state), search.phase(state)


_measured = kernel(measured)


def _finished(study: Study, search: Method[State], state: State) -> Measures:
    return _measured(with_fitted_momenta(search.finish(state)), study.held_out)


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


class _Runner(NamedTuple):
    call: Callable[[Callable, Any], Any]  # applies one of the functions above to each member
    devices: int
    look: Callable[[], None]
    roomy: Callable[[Any], Any] = lambda state: state  # with larger shapes, if it needs them

    def searched(self, members: Member) -> Any:
        state = self.call(_begun, members._replace(start=None))
        if members.start:
            state = self.call(_challenging, (state, members.start))
        return self.ended(state)

    def ended(self, state: Any) -> Any:
        evaluations, phases = 20.0, self._phases(state)
        while np.any(phases < np.inf):
            self.look()
            # A phase runs for all members on a device if one needs it, so those ahead wait.
            rows, before = phases.reshape(self.devices, -1), time.monotonic()
            behind = (rows == rows.min(axis=1, keepdims=True)).reshape(phases.shape)
            state = self.call(_advanced, (state, np.int32(math.ceil(evaluations)) * behind))
            state = self.roomy(state)
            phases = self._phases(state)
            growth = np.clip(_ROUND_SECONDS / (time.monotonic() - before), 0.5, 4)
            evaluations = min(evaluations * growth, _LONGEST_ROUND)
        return state

    def _phases(self, state: Any) -> np.ndarray:
        done, phases = jax.device_get(self.call(_standing, state))
        return np.where(done, np.inf, phases)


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

    def call(function: Callable, given: Any) -> Any:
        return function(study, search, given)

    def roomy(state: Any) -> Any:
        return search.enlarged(state) if search.cramped(state) else state

    state = _Runner(call, 1, look, roomy).searched(jax.tree.map(jnp.asarray, member))
    return jax.device_get(call(_finished, state))


def _together(
    study: Study, first: Point, members: list[Member], look: Callable[[], None]
) -> list[Measures]:
    level, devices = study.plan_at(first).coarse, jax.local_devices()
    if isinstance(study.method, Direct):  # a traced depth cannot choose the capacity
        study = replace(study, method=dataclasses.replace(study.method, intervals=level.capacity))
    search, large = study.search_at(first), level.is_large(study.problem)
    used = max(count for count in range(1, len(devices) + 1) if len(members) % count == 0)
    mesh = Mesh(devices[:used], (_AXIS,))

    def call(function: Callable, given: Any) -> Any:
        return _mapped(function, study, search, given, mesh, large)

    state = _Runner(call, used, look).searched(jax.tree.map(lambda *x: np.stack(x), *members))
    found = jax.device_get(call(_finished, state))
    return [jax.tree.map(lambda leaf, i=i: leaf[i], found) for i in range(len(members))]
