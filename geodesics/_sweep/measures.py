"""What a sweep keeps of each geodesic."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from geodesics._analysis.diagnostics import bottleneck
from geodesics._base.outcome import Reason
from geodesics._io.storage import fields_of
from geodesics._model.chunks import averaged
from geodesics._model.dynamics import through_layers
from geodesics._model.energies import default_gamma
from geodesics._model.integrate import State, through_intervals
from geodesics._model.problem import Problem
from geodesics._model.weights import WeightPath
from geodesics._result.certificate import Certificate
from geodesics._result.geodesic import Geodesic
from geodesics._result.path_certificate import accuracy_for

Rows = tuple[Array, Array]  # inputs and targets


class Record(NamedTuple):
    """The result of a job, in plain values and NumPy arrays."""

    values: dict
    weights: WeightPath | None = None

    @classmethod
    def broken(cls, error: BaseException) -> "Record":
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        return cls({"outcome": "failed", "reason": cause})

    @property
    def objective(self) -> float:
        return self.values.get("objective", np.inf)

    @property
    def certified(self) -> bool:
        return self.values.get("certified", False)

    @property
    def has_path(self) -> bool:
        return "objective" in self.values

    @property
    def worth_following(self) -> bool:
        """Every search tries a collapsed path for itself."""
        return self.has_path and not self.values["collapsed"]

    def beats(self, other: "Record") -> bool:
        return self.objective < other.objective and self.certified >= other.certified


def certificate_in(values: Mapping[Any, Any], finite: bool, dtype: DTypeLike) -> Certificate:
    names = [field.name for field in dataclasses.fields(Certificate) if field.name != "finite"]
    return Certificate(**{name: np.asarray(values[name], dtype) for name in names}, finite=finite)  # pyright: ignore


def from_momenta(values: Mapping[Any, Any], depth: Any, finite: bool) -> dict[str, np.ndarray]:
    """H and the range of −2H/D as today's certificate gives them, from a sweep's stored values."""
    H = np.asarray(values["unchecked_hamiltonian"])
    certificate = certificate_in(values, finite, H.dtype)
    with jax.enable_x64():  # a sweep opens in any precision, and keeps its own
        found = {
            "hamiltonian": certificate.if_resolved(H),
            "rank_range": certificate.rank_range(H, depth),
        }
    return {name: np.asarray(value, H.dtype) for name, value in found.items()}


class Measures(NamedTuple):
    values: dict[str, Array]
    reason: Array
    certificate: Certificate
    weights: WeightPath

    def record(self, seconds: float) -> Record:
        """Of one geodesic, whose arrays are on the host."""
        reason, certificate = Reason(int(self.reason)), self.certificate
        values = {"outcome": reason.outcome, "reason": reason.label, "seconds": seconds}
        if not math.isfinite(self.values["objective"]):
            return Record(values)
        numbers = self.values | fields_of(certificate)
        values |= {name: np.asarray(value).tolist() for name, value in numbers.items()}
        values["certified"] = reason is Reason.CERTIFIED
        used = np.count_nonzero(self.weights.lengths)
        weights = WeightPath(self.weights.lengths[:used], self.weights.coefficients[:used])
        return Record(values, weights)


def _error(problem: Problem, final: State) -> Float[Array, ""]:
    if problem.loss == "mse":
        return problem.cost(final)
    wrong = jnp.argmax(problem.outputs(final), axis=0) != jnp.argmax(problem.targets, axis=1)
    return jnp.where(jnp.all(jnp.isfinite(final)), problem.shares @ wrong, jnp.nan)


def _test_error(geodesic: Geodesic, held_out: Rows) -> Float[Array, ""]:
    weights = geodesic.weights

    def on_chunk(chunk: Problem) -> Array:
        start, given = chunk.initial_state(), (chunk.depth, chunk.activation)
        if geodesic.finite:
            layers = weights.coefficients[:, 0], weights.mesh.lengths
            return _error(chunk, through_layers(start, *layers, *given)[0])
        return _error(chunk, through_intervals(start, weights, *given, accuracy_for(chunk, 1))[0])

    equal = jnp.ones(len(held_out[0]), geodesic.problem.dtype)
    return averaged(on_chunk, geodesic.problem.with_samples(*held_out, equal))


def measured(geodesic: Geodesic, held_out: Rows | None) -> Measures:
    problem, weights, trajectory = geodesic.problem, geodesic.weights, geodesic.trajectory
    gamma = default_gamma(problem)
    values = {
        "objective": geodesic.objective,
        "train_error": _error(problem, trajectory.final),
        "hamiltonian": geodesic.hamiltonian,
        "unchecked_hamiltonian": geodesic.unchecked_hamiltonian,
        "rank_range": geodesic.rank_range,
        "collapsed": geodesic.collapsed,
        "relative_gamma": gamma,
    } | bottleneck(geodesic, gamma)
    if held_out:
        values["test_error"] = _test_error(geodesic, held_out)
    return Measures(values, geodesic.outcome.code, geodesic.certificate, weights)
