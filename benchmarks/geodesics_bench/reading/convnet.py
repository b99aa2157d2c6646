"""Their second experiment: probes on a convolutional network, before and after training."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array

import geodesics as geo
from geodesics_bench.harness import Findings
from geodesics_bench.reading.classifiers import glorot, mnist, small_digits, trainer

NAMES = (
    "input",
    "conv 1",
    "ReLU 1",
    "pool 1",
    "conv 2",
    "ReLU 2",
    "pool 2",
    "dense",
    "ReLU 3",
    "logits",
)


def _layers(parameters: list, pixels: Array) -> list[Array]:
    side = round(pixels.shape[1] ** 0.5)
    layers = [pixels.reshape(-1, side, side, 1)]
    for W, b in parameters[:2]:
        z = (
            lax.conv_general_dilated(
                layers[-1], W, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            + b
        )
        side //= 2
        layers += [
            z,
            jax.nn.relu(z),
            jax.nn.relu(z).reshape(len(z), side, 2, side, 2, -1).max((2, 4)),
        ]
    (W, b), (V, c) = parameters[2:]
    z = layers[-1].reshape(len(pixels), -1) @ W + b
    return [*layers, z, jax.nn.relu(z), jax.nn.relu(z) @ V + c]


def _loss(parameters: list, pixels: Array, labels: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(
        _layers(parameters, pixels)[-1], labels
    ).mean()


def run(quick: bool = False) -> Findings:
    data, keys = small_digits() if quick else mnist(), jax.random.split(jax.random.key(0), 5)
    shapes = (5, 5, 1, 32), (5, 5, 32, 64), (data.pixels.shape[1] * 4, 512), (512, 10)
    parameters = [
        (
            glorot(key, *shape, positions=25 if len(shape) == 4 else 1),
            jnp.zeros(shape[-1], "float32"),
        )
        for key, shape in zip(keys, shapes, strict=False)
    ]
    optimizer, steps = optax.adam(0.001), 100 if quick else 300
    trained, _ = trainer(_loss, data, 64, optimizer)(
        (parameters, optimizer.init(parameters)), 0, steps, keys[4]
    )

    def reduced(parameters: list) -> dict[str, np.ndarray]:
        batches = np.array_split(data.pixels.astype("float32"), 20)
        parts = [
            list(map(geo.Reduction(), layers))
            for layers in map(partial(jax.jit(_layers), parameters), batches)
        ]
        return dict(zip(NAMES, map(np.concatenate, zip(*parts, strict=True)), strict=True))

    checkpoints = {0: reduced(parameters), steps: reduced(trained)}
    found = geo.analyze_layers(checkpoints, data.labels, held_out=data.held_out, progress=True)
    rows = [
        {"step": step, "model error": data.error(jnp.asarray(layers["logits"]))}
        | found.probe_error.sel(checkpoint=step).to_series().to_dict()
        for step, layers in checkpoints.items()
    ]
    summary = {"all converged": bool(found.probe_converged.all())}
    return Findings(
        rows, summary, {"probes-convnet": geo.plot_layers(found)}, {"probes-convnet": found}
    )
