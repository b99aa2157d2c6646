"""Explicit and implicit fields learn the score of a mixture by denoising."""

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

import geodesics as geo
from geodesics import fields
from geodesics._figures import style
from geodesics_bench.harness import Findings

NOISE = 0.5
KINDS = {"explicit": fields.ExplicitField, "implicit": fields.ImplicitField}


def mixture(dtype: str = "float32") -> fields.GaussianMixture:
    return fields.GaussianMixture(np.array([[2, 0], [-1, 2], [-1, -2]], dtype), 0.5)


def _draw(axes: Axes, field: object, title: str) -> None:
    """The field as arrows, over its curl."""
    line = jnp.linspace(-4, 4, 85, dtype="float32")
    grid = jnp.stack(jnp.meshgrid(line, line), axis=-1)
    J = jax.vmap(jax.vmap(jax.jacfwd(field)))(grid)  # pyright: ignore[reportArgumentType]
    curl = axes.pcolormesh(
        line, line, J[..., 1, 0] - J[..., 0, 1], cmap="RdBu", vmin=-1, vmax=1, rasterized=True
    )
    axes.figure.colorbar(curl, ax=axes, label="curl", aspect=30)
    points = np.asarray(grid[::6, ::6]).reshape(-1, 2)
    moves = fields.denoise(field, points, NOISE) - points  # pyright: ignore[reportArgumentType]
    axes.quiver(*points.T, *np.asarray(moves).T, color="0.25", angles="xy")
    axes.plot(*mixture().means.T, "o", color=style.ORANGE)
    axes.set(title=title, aspect="equal")


def run(seeds: int = 3) -> Findings:
    data, noisy, rows = mixture(), mixture().with_noise(NOISE), []
    first, second, third = jax.random.split(jax.random.key(100), 3)
    clean, points = data.sample(first, 20_000), noisy.sample(second, 20_000)
    truth, (figure, panels) = jax.vmap(noisy.score)(points), geo.panels(2)
    for axes, (name, kind) in zip(panels, KINDS.items(), strict=True):
        for seed in range(seeds):
            start_key, key = jax.random.split(jax.random.key(seed))
            start = kind.init(2, (64, 64), key=start_key, dtype="float32")
            field = fields.fit_denoiser(start, data, NOISE, key=key)
            spectrum = np.linalg.svdvals(field.hidden.weights[0])
            values = {
                "loss": fields.denoising_loss(field, clean, NOISE, key=third),
                "true score's": fields.denoising_loss(noisy.score, clean, NOISE, key=third),
                "score error": jnp.sum((jax.vmap(field)(points) - truth) ** 2) / jnp.sum(truth**2),
                "asymmetry before": fields.asymmetry(start, points),
                "asymmetry": fields.asymmetry(field, points),
                "W₁'s s₂/s₁": spectrum[1] / spectrum[0],
            }
            rows.append({"network": name, "seed": seed} | {k: float(v) for k, v in values.items()})
            if seed == 0:
                _draw(axes, field, name)
    return Findings(rows, figures={"denoising": figure})
