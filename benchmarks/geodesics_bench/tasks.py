"""Tasks of many kinds and of realistic size, posed with ReLU and the default weight decay."""

from collections.abc import Callable

import numpy as np

import geodesics as geo
from geodesics_bench.problems import Samples, tanh_task, teacher


def _standardised(values: Samples) -> Samples:
    return (values - values.mean(axis=0)) / values.std(axis=0)


def arm(samples: int = 300) -> tuple[Samples, Samples]:
    """From the angles of three joints to six functions of the hand's place in the plane."""
    angles = np.random.default_rng(1).uniform(-1.2, 1.2, (1000, 3))[:samples]
    bearings, lengths = np.cumsum(angles, axis=1), np.array([1, 0.8, 0.6])
    x, y = np.cos(bearings) @ lengths, np.sin(bearings) @ lengths
    targets = [x, y, x * y, np.sin(x), np.cos(y), np.exp(-(x**2 + y**2) / 4)]
    return angles / angles.std(axis=0), _standardised(np.transpose(targets))


def _arm() -> "geo.Problem":
    return geo.Problem(*arm(), 8)


def _teacher() -> "geo.Problem":
    inputs, targets, *_ = teacher(10, 3)
    return geo.Problem(inputs[:500], targets[:500], 16, 0.01, width=16)


def _periodic() -> "geo.Problem":
    inputs = np.random.default_rng(2).uniform(-1, 1, (400, 4))
    phases = 3 * np.c_[inputs[:, 0] + inputs[:, 1], inputs[:, 2]]
    targets = np.c_[np.sin(phases), np.cos(phases)]
    return geo.Problem(_standardised(inputs), _standardised(targets), 8, width=6)


def _products() -> "geo.Problem":
    inputs = np.random.default_rng(3).standard_normal((1000, 6))
    return geo.Problem(inputs, _standardised(inputs[:, :3] * inputs[:, 3:]), 6, width=8)


def _noise() -> "geo.Problem":
    inputs, signal = tanh_task(5, 200, seed=4)
    noise = np.random.default_rng(4).standard_normal(signal.shape)
    return geo.Problem(inputs, _standardised(_standardised(signal) + 0.3 * noise), 4)


def _rings() -> "geo.Problem":
    inputs = np.random.default_rng(5).standard_normal((600, 5))
    labels = np.digitize(np.hypot(inputs[:, 0], inputs[:, 1]), [0.9, 1.5])
    return geo.Problem(inputs, labels, 4, loss="cross_entropy")


def _diabetes() -> "geo.Problem":
    """The table of Efron, Hastie, Johnstone and Tibshirani, as scikit-learn ships it."""
    from sklearn.datasets import load_diabetes

    inputs, progression = map(np.asarray, load_diabetes(return_X_y=True))
    return geo.Problem(_standardised(inputs), _standardised(progression), 8)


def _wine() -> "geo.Problem":
    """The UCI wines (Aeberhard and Forina), as scikit-learn ships them."""
    from sklearn.datasets import load_wine

    inputs, labels = map(np.asarray, load_wine(return_X_y=True))
    return geo.Problem(_standardised(inputs), labels, 6, loss="cross_entropy")


def _roll() -> "geo.Problem":
    turn, height = np.random.default_rng(6).uniform(0, 1, (2, 2000))
    angle = np.pi * (1.5 + 2 * turn)
    inputs = np.c_[angle * np.cos(angle), height, angle * np.sin(angle)]
    targets = np.c_[turn, height, turn * height]
    return geo.Problem(_standardised(inputs), _standardised(targets), 12, width=6)


def _deep() -> "geo.Problem":
    inputs, targets = tanh_task(8, 100, seed=7)
    return geo.Problem(inputs, _standardised(targets), 24)


TASKS: dict[str, Callable[[], "geo.Problem"]] = {
    "arm": _arm,
    "teacher": _teacher,
    "periodic": _periodic,
    "products": _products,
    "noise": _noise,
    "rings": _rings,
    "diabetes": _diabetes,
    "wine": _wine,
    "roll": _roll,
    "deep": _deep,
}
