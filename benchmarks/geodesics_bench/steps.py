"""The paper's Figure 2: where to put a few layers."""

import numpy as np

import geodesics as geo
from geodesics_bench import problems
from geodesics_bench.harness import Findings

LAYERS = 4, 6, 8, 11, 14, 18, 22
RULES = "equidistant", "irregular", "adaptive"
_DEPTH, _WEIGHT_DECAY, _WIDTH = 3.0, 0.002, 40  # the paper gives only the depth
_DRAWN = 14  # the layers of the network whose paths are drawn


def run(layers: int, rule: str, seeds: int = 5, epochs: int = 2000) -> Findings:
    """Each seed draws a teacher and first weights, which are the same for every rule."""
    import jax

    found = Findings()
    for seed in range(seeds):
        data = problems.resnet_teacher(seed).single_precision()
        problem = geo.Problem(data.inputs, data.targets, _DEPTH, _WEIGHT_DECAY, width=_WIDTH)
        method = geo.Layers(layers, rule, epochs=epochs, restarts=0)  # pyright: ignore
        geodesic = geo.solve(problem, method=method, key=jax.random.key(seed))
        row = {"layers": layers, "steps": rule, "seed": seed, "J": float(geodesic.objective)}
        found.rows.append(row | {"test error": data.test_error(geodesic.model)})
        if (layers, seed) == (_DRAWN, 0):
            figure, (axes,) = geo.panels(1)
            geo.plot_paths(geodesic, axes).set_title(f"{layers} {rule} steps", pad=20)
            found.figures[f"figure2-paths-{rule}"] = figure
    return found


def compare(found: Findings) -> Findings:
    """Teachers differ far more than rules do, so each rule is set against equal steps by seed."""
    import pandas as pd

    table = pd.DataFrame(found.rows).set_index(["steps", "layers", "seed"]).to_xarray()
    changes = 100 * (table / table.sel(steps=RULES[0]) - 1)
    figure, panels = geo.panels(3)
    shown = [
        (table["test error"], "test error"),
        (changes["test error"], "change in test error from equal steps (%)"),
        (changes["J"], "change in $J$ from equal steps (%)"),
    ]
    for axes, (values, label) in zip(panels, shown, strict=True):
        for shift, rule, colour in zip(
            (-0.2, 0, 0.2), RULES, ("0.4", "#E69F00", "#0072B2"), strict=True
        ):
            mean, error = _mean_and_error(values.sel(steps=rule).values)
            axes.errorbar(
                table.layers + shift, mean, error, c=colour, fmt="o-", ms=4, lw=1, label=rule
            )
        axes.set(xlabel="layers $L$", ylabel=label, xticks=table.layers)
    panels[0].legend(frameon=False)

    summary = {}
    for rule in RULES[1:]:
        for name in ("test error", "J"):
            mean, error = _mean_and_error(changes[name].sel(steps=rule).mean("layers").values)
            verdict = (
                "no clear change" if abs(mean) < 2 * error else ("wins", "loses")[int(mean > 0)]
            )
            summary[f"{rule}, {name}"] = f"{mean:+.1f}% ± {error:.1f}%: {verdict}"
    return Findings(summary=summary, figures={"figure2": figure})


def _mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the seeds, which are the last axis."""
    return values.mean(axis=-1), values.std(axis=-1, ddof=1) / values.shape[-1] ** 0.5
