"""Probes of many layers, against scikit-learn's logistic regression at equal accuracy."""

import itertools

import jax
import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

import geodesics as geo
from geodesics_bench.harness import Row
from geodesics_bench.races.timing import race
from geodesics_bench.reading.classifiers import glorot, leaky_relu, mnist

PENALTY = 0.01


def scikit_objective(
    features: np.ndarray, labels: np.ndarray, tol: float, solver: str = "lbfgs"
) -> float:
    """With two classes it has one row of weights, the difference of our two."""
    scaled = features - features.mean(axis=0)
    scaled /= np.sqrt(np.mean(scaled**2))
    classes, codes = np.unique(labels, return_inverse=True)
    penalty = PENALTY / 2 if len(classes) == 2 else PENALTY
    model = LogisticRegression(solver=solver, tol=tol, max_iter=10_000)
    model.set_params(alpha=penalty * len(labels))
    logits = model.fit(scaled, codes).decision_function(scaled)
    logs = log_softmax(np.c_[0 * logits, logits] if logits.ndim == 1 else logits, axis=1)
    return float(-logs[range(len(codes)), codes].mean() + penalty / 2 * np.sum(model.coef_**2))


def run(layers: int = 32, repeats: int = 3) -> list[Row]:
    """An untrained MLP of width 128, on 5,000 digits. All stop at a gradient of 1e-6."""
    (pixels, labels), keys = mnist(), jax.random.split(jax.random.key(0), layers)
    states = itertools.accumulate(
        keys,
        lambda h, key: leaky_relu(h @ glorot(key, h.shape[1], 128)),
        initial=jax.numpy.asarray(pixels),
    )
    features = np.array(list(states)[1:])

    def scikit(solver: str) -> np.ndarray:
        return np.array([scikit_objective(each, labels, 1e-6, solver) for each in features])

    rivals = {
        "probe_layers": lambda: np.array([p.objective for p in geo.probe_layers(features, labels)]),
        "scikit-learn, lbfgs": lambda: scikit("lbfgs"),
        "scikit-learn, newton-cg": lambda: scikit("newton-cg"),
    }
    timings = race(rivals, repeats)
    ours = timings["probe_layers"]
    return [
        {"side": side, "layers": layers}
        | timing.row()
        | {"times ours": timing.median / ours.median}
        | {"largest |objective − ours|": float(np.abs(timing.result - ours.result).max())}
        for side, timing in timings.items()
    ]


def growth(samples: int) -> Row:
    """The whole analysis of two layers of 128 features, with a context."""
    rng = np.random.default_rng(0)
    concept, context = rng.integers(2, size=(2, samples))
    layers = rng.standard_normal((2, samples, 128), np.float32) + np.float32(0.1) * concept[
        :, None
    ].astype("float32")
    timing = race({"analysis": lambda: geo.analyze_layers(layers, concept, context)}, 1)["analysis"]
    return {"samples": samples, "median s": timing.median}
