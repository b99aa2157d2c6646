"""Linear classifier probes (Alain and Bengio)."""

import collections
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from geodesics._base import checks
from geodesics._base.arrays import AnyArray, library_for
from geodesics._base.leaks import spanning, warn_of_leaks
from geodesics._reading.arrays import Labels, as_features
from geodesics._reading.logistic import fitted
from geodesics._reading.scaling import Scaling
from solvekit import frozen, is_traced, precisely, replace

PENALTY = 0.01


class Probe(eqx.Module):
    """The best linear classifier of one layer's features.

    Attributes:
        weights, bias: for features that `scaling` has centred and scaled.
        objective: the mean cross-entropy, plus the penalty.
        train_error, test_error: shares of wrong labels. The second is None without `held_out`.
        balanced_train_error, balanced_test_error: the means of the classes' own errors. A guess
            gets 1 − 1/C in these, however rare a class is.
        converged: whether the gradient's largest entry is below `tol`. If not, the errors may
            overstate the layer's.
    """

    weights: Float[Array, "classes d"]
    bias: Float[Array, " classes"]
    scaling: Scaling
    objective: Float[Array, ""]
    train_error: Float[Array, ""]
    test_error: Float[Array, ""] | None
    balanced_train_error: Float[Array, ""]
    balanced_test_error: Float[Array, ""] | None
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]
    classes: tuple = eqx.field(static=True)

    @property
    def dimension(self) -> int:
        return self.weights.shape[-1]

    def logits(self, features: Any) -> Float[Array, "n classes"]:
        features = as_features(features, "features")
        if features.shape[1] != self.dimension:
            raise ValueError(
                f"This probe reads {self.dimension} features, not {features.shape[1]}."
            )
        return jax.device_put(_logits(self.scaling(features), self.weights, self.bias))

    def predict(self, features: Any) -> np.ndarray:
        """The labels, as they were given."""
        return np.array(self.classes, object)[np.asarray(self.logits(features)).argmax(axis=1)]

    def __str__(self) -> str:
        if is_traced(self) or self.objective.ndim:
            return repr(self)
        errors = {
            "training": (self.train_error, self.balanced_train_error),
            "held-out": (self.test_error, self.balanced_test_error),
        }
        listed = "".join(
            f"{side} error {plain:.4f} (balanced {balanced:.4f}), "
            for side, (plain, balanced) in errors.items()
            if plain is not None
        )
        ending = "converged" if self.converged else "NOT converged"
        return (
            f"Probe of {self.dimension} features: {listed}objective {self.objective:.6f}; "
            f"{ending} after {self.iterations} iterations"
        )


@precisely
def _logits(scaled: AnyArray, weights: AnyArray, bias: AnyArray) -> Float[AnyArray, "n classes"]:
    xp = library_for(scaled, weights)
    return scaled @ xp.asarray(weights).T + xp.asarray(bias)


def _errors(logits: Float[AnyArray, "n classes"], codes: Int[AnyArray, " n"]) -> tuple[Any, Any]:
    """Plain and balanced. Labels that the probe does not know are one more class."""
    xp = library_for(logits, codes)
    logits, members = xp.asarray(logits), codes == np.arange(-1, logits.shape[1])[:, None]
    wrong = (logits.argmax(axis=1) != codes).astype(logits.dtype)
    wrong = xp.where(xp.isfinite(logits).all(), wrong, xp.nan)
    misses, sizes = (members * wrong).sum(axis=1), members.sum(axis=1, dtype=logits.dtype)
    return wrong.mean(), xp.mean(misses / xp.maximum(sizes, 1), where=sizes > 0)


class Options(TypedDict, total=False):
    penalty: float
    tol: float
    max_iterations: int
    optimizer: Any
    classes: Sequence | None
    shrink: bool


def probe(
    features: Any,
    labels: Any,
    *,
    held_out: tuple[Any, Any] | None = None,
    init: Probe | None = None,
    **options: Unpack[Options],
) -> Probe:
    """Fit a linear classifier to frozen features, to convergence.

    It minimises the mean cross-entropy plus `penalty`·‖W‖²/2 on features that are centred and
    divided by one number, so shifting, rotating or scaling them changes nothing. Only
    values that dwarf all the others are first clipped or shrunk. It works under `jit`, `vmap` and
    `grad`, and sends no gradient into the features.

    Args:
        features: (N, ...), from NumPy, JAX or PyTorch. Further axes are flattened.
        labels: N values of any kind, with two or more classes.
        held_out: features and labels for `test_error`. It warns if they are copies or near copies
            of the training samples.
        init: a probe to start from, such as the last checkpoint's.
        options: as in `probe_layers`.
    """
    held_out = held_out and ({None: held_out[0]}, held_out[1])
    starts = init and {None: init}
    return probe_layers({None: features}, labels, held_out=held_out, init=starts, **options)[None]


def probe_layers(
    layers: Any,
    labels: Any,
    *,
    held_out: tuple[Any, Any] | None = None,
    init: Any = None,
    penalty: float = PENALTY,
    tol: float = 1e-6,
    max_iterations: int = 5000,
    optimizer: Any = None,
    classes: Sequence | None = None,
    shrink: bool = True,
) -> Any:
    """A `probe` for each layer, with one compiled call for all layers of one width.

    Args:
        layers: a sequence or a mapping of features. The result is a list or a dict to match, and
            the features in `held_out` and the probes in `init` come in the same form.
        penalty: ρ. Above zero, separable data has a minimum too.
        tol: for the gradient's largest entry.
        optimizer: an optax optimiser for full batches, instead of L-BFGS.
        classes: the labels' values, which are needed if the labels are traced.
        shrink: whether units or directions that dwarf all the others are brought down. If not, the
            probe reads little else, as is right for a bottleneck. Rare huge values are always
            clipped.
    """
    checks.non_negative("penalty", penalty)
    if not tol > 0 or operator.index(max_iterations) < 0:
        raise ValueError("tol must be positive, and max_iterations 0 or more.")
    labels = Labels.of(labels, "labels", classes)
    if not is_traced(labels.codes) and (labels.codes.min() < 0 or len(set(labels.codes)) < 2):
        raise ValueError(f"labels must hold two or more of the classes {classes}, and no other.")
    features = _by_name(layers, "", len(labels.codes))
    if not features:
        raise ValueError("There is no layer to probe.")
    tests = None if held_out is None else _held_out(*held_out, features, labels)

    groups, probes = collections.defaultdict(dict), {}
    for name, array in features.items():
        groups[array.shape, array.dtype][name] = array
    for group in groups.values():
        starts = None if init is None else [init[name] for name in group]
        found = _probes(
            list(group.values()), labels, starts, (penalty, tol, max_iterations), optimizer, shrink
        )
        probes |= zip(group, found, strict=True)
    if tests is not None:
        arrays, codes = tests
        probes = {name: _tested(found, arrays[name], codes) for name, found in probes.items()}
        sides = spanning([(array, arrays[name]) for name, array in features.items()])
        if not is_traced(sides, labels.codes, codes):
            both = np.r_[labels.codes, codes]
            is_test = np.arange(len(both)) >= len(labels.codes)
            warn_of_leaks(list(map(np.concatenate, sides)), is_test, both)
    ordered = {name: probes[name] for name in features}
    return ordered if isinstance(layers, Mapping) else list(ordered.values())


def _tested(found: Probe, features: Any, codes: Any) -> Probe:
    plain, balanced = jax.device_put(_errors(found.logits(features), codes))
    return replace(found, test_error=plain, balanced_test_error=balanced)


def _probes(
    layers: list,
    labels: Labels,
    init: list[Probe] | None,
    settings: tuple,
    optimizer: Any,
    shrink: bool,
) -> list[Probe]:
    """Of layers with one shape."""
    scalings = [Scaling.of(layer, shrink) for layer in layers]
    scaled = [scaling(layer) for scaling, layer in zip(scalings, layers, strict=True)]
    stack = library_for(scaled).stack(scaled)
    zeros = np.zeros((len(layers), len(labels.values), stack.shape[2] + 1), stack.dtype)
    starts = zeros if init is None else _starts(init, zeros)
    numbers = frozen(library_for(settings).array(settings, stack.dtype))
    fits = fitted(stack, labels.codes, starts, numbers, optimizer)
    fits = jax.tree.map(library_for(fits).asarray, fits)

    def finished(index: int) -> Probe:
        parameters, objective, converged, iterations = (values[index] for values in fits)
        weights, bias = parameters[:, :-1], parameters[:, -1]
        errors = _errors(_logits(stack[index], weights, bias), labels.codes)
        weights, bias, objective, converged, iterations, (plain, balanced) = jax.device_put(
            (weights, bias, objective, converged, iterations, errors)
        )
        return Probe(
            weights=weights,
            bias=bias,
            scaling=scalings[index],
            objective=objective,
            train_error=plain,
            test_error=None,
            balanced_train_error=balanced,
            balanced_test_error=None,
            iterations=iterations,
            converged=converged,
            classes=labels.values,
        )

    return list(map(finished, range(len(layers))))


def _held_out(layers: Any, labels: Any, training: dict, classes: Labels) -> tuple[dict, Any]:
    codes = Labels.of(labels, "the held-out labels", classes.values).codes
    features = _by_name(layers, " held-out", len(codes))
    if _widths(features) != _widths(training):
        raise ValueError(
            f"The held-out layers have widths {_widths(features)}, but the training layers "
            f"{_widths(training)}."
        )
    return features, codes


def named(layers: Any) -> dict:
    return dict(layers) if isinstance(layers, Mapping) else dict(enumerate(layers))


def _by_name(layers: Any, kind: str, samples: int) -> dict:
    def title(name: Any) -> str:
        return f"The{kind} array of features" if name is None else f"The{kind} layer {name!r}"

    return {k: frozen(as_features(v, title(k), samples)) for k, v in named(layers).items()}


def _widths(features: dict) -> Any:
    widths = {name: array.shape[1] for name, array in features.items()}
    return widths.get(None, widths)


def _starts(probes: list[Probe], like: np.ndarray) -> AnyArray:
    xp = library_for(probes)
    starts = [xp.column_stack([each.weights, each.bias]) for each in probes]
    if any(start.shape != like.shape[1:] for start in starts):
        raise ValueError("init must have as many classes and features as the probe to be fitted.")
    return frozen(xp.stack(starts).astype(like.dtype))
