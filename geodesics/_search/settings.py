"""What a run depends on, in plain values, so that it resumes only with the same."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from geodesics._base.files import plain
from geodesics._base.shards import digest
from geodesics._model.activations import probed
from geodesics._model.problem import Problem
from geodesics._search.method import Method

Settings = dict[str, Any]


def data_digest(problem: Problem) -> str:
    return digest(problem.inputs, problem.targets, problem.sample_weights)


def settings_of(problem: Problem, method: Method, tol: float) -> Settings:
    """All but the depth, the weight decay and the width, which a sweep varies."""
    activation = probed(problem.activation, problem.dtype)[1]
    return plain(method.settings(problem)) | {
        "data": data_digest(problem),
        "dtype": problem.dtype.name,
        "loss": problem.loss,
        "bias": problem.bias,
        "activation": {"probe": np.asarray(activation).tolist()},
        "tol": tol,
    }


def key_numbers(key: jax.Array) -> list[int]:
    return np.asarray(jax.random.key_data(key)).tolist()


def _same(ours: Any, theirs: Any) -> bool:
    """A probe stands for a function, whose values another machine may round otherwise."""
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return ours == theirs
    ours, theirs = (np.array(side["probe"]) for side in (ours, theirs))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-5, 1e-7, equal_nan=True)


def require_same(ours: Settings, stored: Settings, place: Path) -> None:
    names = [name for name in ours | stored if not _same(ours.get(name), stored.get(name))]
    if not names:
        return

    def described(name: str) -> str:
        was = stored.get(name)
        return name if was is None or len(str(was)) > 60 else f"{name} (it had {was})"

    raise ValueError(
        f"{place} belongs to a run with other {', '.join(map(described, names))}. "
        "Use the same to resume it, or choose another place to start anew."
    )
