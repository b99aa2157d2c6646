"""Their third experiment: 128 layers; plain, with auxiliary heads, and with a long skip."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import xarray as xr
from jax import lax
from jaxtyping import Array, Float

import geodesics as geo
from geodesics._figures import style
from geodesics_bench.harness import Findings
from geodesics_bench.reading.classifiers import glorot, leaky_relu, mnist, small_digits, trainer

LAYERS, HEAD_EVERY, BRIDGED = 128, 16, 65
LISTED = 1, 16, 32, 64, 65, 96, 128


class Network(NamedTuple):
    first: Array
    weights: Array  # of the layers from the second on
    biases: Array
    bridge: Array | None
    heads: geo.AuxiliaryHeads  # the last is the model's own

    def layers(self, pixels: Array) -> Float[Array, "128 n w"]:
        def layer(h: Array, given: tuple) -> tuple[Array, Array]:
            W, b, bridged = given
            h = leaky_relu(h @ W + b + bridged * skipped)
            return h, h

        skipped = 0 if self.bridge is None else pixels @ self.bridge
        h = leaky_relu(pixels @ self.first + self.biases[0])
        given = self.weights, self.biases[1:], jnp.arange(2, LAYERS + 1) == BRIDGED
        return jnp.concatenate([h[None], lax.scan(layer, h, given)[1]])

    def read(self, layers: Array) -> Array:
        """Those that have a head."""
        return layers[HEAD_EVERY - 1 :: HEAD_EVERY][-len(self.heads.bias) :]

    def loss(self, pixels: Array, labels: Array) -> Array:
        return self.heads.loss(self.read(self.layers(pixels)), labels)


def run(variant: str, quick: bool = False, seed: int = 0) -> Findings:
    data, width, steps = (
        (small_digits(), 32, (0, 2000)) if quick else (mnist(), 128, (0, 500, 3000))
    )
    keys, pixels = jax.random.split(jax.random.key(seed), 5), data.pixels.astype("float32")
    heads = LAYERS // HEAD_EVERY if variant == "auxiliary" else 1
    network: Any = Network(
        first=glorot(keys[0], pixels.shape[1], width),
        weights=glorot(keys[1], LAYERS - 1, width, width),
        biases=jnp.zeros((LAYERS, width), "float32"),
        bridge=glorot(keys[2], pixels.shape[1], width) if variant == "skip" else None,
        heads=geo.AuxiliaryHeads.init(heads, width, 10, key=keys[3], dtype="float32"),
    )
    optimizer = optax.adam(optax.cosine_decay_schedule(0.001, steps[-1]) if quick else 0.0003)
    train, state = trainer(Network.loss, data, 32, optimizer), (network, optimizer.init(network))
    rows, errors, test = [], [], data.held_out
    probed = np.array(LISTED) if quick else np.arange(1, LAYERS + 1)
    for before, step in zip((0, *steps), steps, strict=False):
        state = train(state, before, step, keys[4])
        layers = np.asarray(jax.jit(Network.layers)(state[0], pixels))
        chosen = layers[probed - 1]
        probes = geo.probe_layers(
            chosen[:, ~test], data.labels[~test], held_out=(chosen[:, test], data.labels[test])
        )
        errors.append({layer: float(p.test_error) for layer, p in zip(probed, probes, strict=True)})
        model = data.error(state[0].heads(state[0].read(layers))[-1])
        row = {"variant": variant, "seed": seed, "step": step, "model error": model}
        row |= {f"layer {layer}": errors[-1][layer] for layer in LISTED}
        rows.append(row | {"not converged": sum(not p.converged for p in probes)})
    table = xr.DataArray([list(e.values()) for e in errors], {"step": list(steps), "layer": probed})
    return Findings(rows, datasets={f"probes-deep-{variant}": xr.Dataset({"probe_error": table})})


def draw(found: Findings) -> Findings:
    figure, panels = geo.panels(len(found.datasets))
    for axes, (name, dataset) in zip(panels, found.datasets.items(), strict=True):
        for errors, colour in zip(
            dataset.probe_error, (style.GREY, style.ORANGE, style.BLUE), strict=False
        ):
            axes.plot(errors.layer, errors, color=colour, label=f"step {errors.step.item()}")
        axes.set(
            xlabel="layer", ylabel="held-out probe error", ylim=(0, 1), title=name.split("-")[-1]
        )
    panels[0].legend(frameon=False)
    return Findings(figures={"probes-deep": figure})
