"""Alain and Bengio's first experiment: probes on an untrained MLP of 32 layers."""

import itertools

import jax
import numpy as np

import geodesics as geo
from geodesics._base.progress import tracked
from geodesics._figures import style
from geodesics_bench.harness import Findings
from geodesics_bench.reading.classifiers import glorot, leaky_relu

WIDTH, SAMPLES = 128, 1000
LISTED = 0, 1, 2, 4, 8, 16, 32


def _errors(seed: int, layers: tuple[int, ...]) -> list[tuple[float, float]]:
    first, second, third = jax.random.split(jax.random.key(seed), 3)
    inputs = jax.random.normal(first, (2 * SAMPLES, WIDTH))
    labels = inputs @ jax.random.normal(second, (WIDTH,)) > 0
    weights = glorot(third, 32, WIDTH, WIDTH)
    states = list(itertools.accumulate(weights, lambda h, W: leaky_relu(h @ W), initial=inputs))
    chosen = np.array([states[layer] for layer in layers])
    held_out = chosen[:, SAMPLES:], labels[SAMPLES:]
    probes = geo.probe_layers(chosen[:, :SAMPLES], labels[:SAMPLES], held_out=held_out)
    return [(float(each.train_error), float(each.test_error)) for each in probes]


def run(datasets: int = 100, layers: tuple[int, ...] = tuple(range(33))) -> Findings:
    errors = np.array([_errors(seed, layers) for seed in tracked(range(datasets), "datasets")])
    means, spreads = errors.mean(axis=0), errors.std(axis=0)
    figure, (axes,) = geo.panels(1)
    for side, (label, colour) in enumerate([("training", style.ORANGE), ("held out", style.BLUE)]):
        axes.errorbar(layers, means[:, side], spreads[:, side], c=colour, lw=1, label=label)
    style.reference_line(axes, 0.5, "chance")
    axes.set(xlabel="layer", ylabel="probe error", ylim=(0, 0.53))
    style.legend_above(axes, 3)
    rows = [
        {"layer": layer, "training error": train, "held-out error": test, "spread": spread[1]}
        for layer, (train, test), spread in zip(layers, means, spreads, strict=True)
        if layer in LISTED
    ]
    return Findings(rows, figures={"probes-untrained": figure})
