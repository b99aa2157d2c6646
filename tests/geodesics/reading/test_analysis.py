"""The abstraction score, and the analysis of a whole network's layers."""

import itertools
import json

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import geodesics as geo
from geodesics import abstraction_dynamics as theory
from geodesics._cli.app import app
from geodesics._reading.cells import Design, Units
from geodesics._reading.measures import across_contexts

RNG = np.random.default_rng(0)


def noisy_cells(sizes, rng=RNG, width=50):
    """Their means have α = 0.6."""
    s, c = (np.repeat(factor, sizes) for factor in theory.design())
    means = np.pad(np.c_[2 * s, c, s * c], ((0, 0), (0, width - 3)))
    return means + rng.standard_normal(means.shape), s, c


def by_definition(Z, concept, context):
    """The score and the accuracy across contexts, with loops."""
    cosines, accuracies = [], []
    for s, t in itertools.combinations(set(concept), 2):
        for c, d in itertools.permutations(set(context), 2):
            cell = {(a, b): Z[(concept == a) & (context == b)] for a in (s, t) for b in (c, d)}
            mean = {key: rows.mean(axis=0) for key, rows in cell.items()}
            v, w = (mean[s, b] - mean[t, b] for b in (c, d))
            cosines.append(v @ w / np.linalg.norm(v) / np.linalg.norm(w))
            middle = (mean[s, c] + mean[t, c]) / 2
            accuracies += [
                np.mean((cell[s, d] - middle) @ v > 0),
                np.mean((cell[t, d] - middle) @ v < 0),
            ]
    return np.mean(cosines), np.mean(accuracies)


def test_many_valued_unbalanced_designs_follow_the_definition():
    concept, context = RNG.choice(["a", "b", "c"], 200), RNG.integers(4, size=200)
    Z = (
        RNG.standard_normal((200, 6))
        + (concept == "a")[:, None] * RNG.standard_normal((4, 6))[context]
    )
    found = geo.abstraction(Z, concept, context), geo.cross_context_accuracy(Z, concept, context)
    np.testing.assert_allclose(found, by_definition(Z, concept, context), rtol=1e-12)
    Z += 3 * (concept[:, None] == np.array(list("abcabc")))
    for debias in (False, True):
        of_kernel = geo.abstraction(Z @ Z.T, concept, context, kernel=True, debias=debias)
        np.testing.assert_allclose(
            of_kernel, geo.abstraction(Z, concept, context, debias=debias), rtol=1e-10
        )


def test_three_factors():
    s, c, d = np.transpose(list(itertools.product([1, -1], repeat=3)))
    Z = np.c_[2 * s, s * c, s * d / 2**0.5, s * c * d / 2**0.5, c]
    found = geo.abstraction(Z, s > 0, np.c_[c, d]), theory.factor_score(4, 4 + 1 + 0.5 + 0.5, 3)
    np.testing.assert_allclose(found, 5 / 9, rtol=1e-12)


def test_noise_pulls_the_score_down_and_debiasing_restores_it():
    draws = [noisy_cells([5, 10, 20, 40]) for _ in range(2000)]
    features, labels = np.array([draw[0] for draw in draws]), draws[0][1:]
    means = [
        jax.vmap(lambda Z, d=d: geo.abstraction(Z, *labels, debias=d))(features).mean()
        for d in (False, True)
    ]
    np.testing.assert_allclose(means, [0.41, 0.61], atol=0.01)


def test_the_error_across_contexts_is_the_normal_tail():
    assert float(theory.transfer_error(0.6, 20**0.5, 1)) == pytest.approx(0.08986, abs=1e-5)
    Z, s, c = noisy_cells(200_000, width=3)
    assert float(1 - geo.cross_context_accuracy(Z, s, c)) == pytest.approx(0.090, abs=0.001)
    logistic = geo.cross_context_accuracy(Z[::100], s[::100], c[::100], probe="logistic")
    assert float(1 - logistic) == pytest.approx(0.09, abs=0.015)


@pytest.mark.parametrize("double", [True, False])
def test_the_score_survives_any_scale_and_is_nan_without_a_difference(double):
    s, c = theory.design(3)
    Z = np.c_[2 * s, 30 * c, s * c]
    with jax.enable_x64(double):
        for features in (1e-100 * Z, 1e9 + Z):
            assert float(geo.abstraction(features, s, c)) == pytest.approx(0.6, abs=1e-5)
        assert np.isnan(geo.abstraction(np.c_[0.1 * (s + s * c), 0.7 * c], s, c))


def test_a_kernel_keeps_its_score_under_an_offset_that_float32_would_not_survive():
    s, c = theory.design(3)
    Z = 1e5 + np.c_[2 * s, c, s * c]
    with jax.enable_x64(False):
        assert float(geo.abstraction(Z @ Z.T, s, c, kernel=True)) == pytest.approx(0.6, abs=1e-4)


def test_the_intervals_cover_what_repeated_samples_give():
    draws = [noisy_cells(20, np.random.default_rng(seed), 10) for seed in range(200)]
    units = Units.of(Design.of(*draws[0][1:]), np.arange(80))
    rows = [across_contexts(draw[0], units, 200, jax.random.key(0)) for draw in draws]
    for name, chance in (("abstraction", 0), ("cross_context_accuracy", 0.5)):
        typical = np.mean([r[name] for r in rows])
        (low, high) = np.transpose([r[f"{name}_interval"] for r in rows])
        assert 0.88 < np.mean((low <= typical) & (typical <= high)) < 0.995
        assert np.mean([r[f"{name}_shuffled"] for r in rows]) == pytest.approx(chance, abs=0.08)


Z, S, C = noisy_cells(25, width=6)
NAMES = np.where(S > 0, "cat", "dog")
LAYERS = {
    "noise": RNG.standard_normal((100, 6)),
    "cells": Z,
    "maps": np.tile(Z[:, None, None], (1, 2, 3, 1)),
}


@pytest.fixture(scope="module")
def analysis():
    return geo.analyze_layers(LAYERS, NAMES, C > 0, held_out=np.arange(100) % 2 == 0, reduce="pool")


def test_each_row_is_its_layers_own_measures(analysis, tmp_path):
    assert analysis.layer.values.tolist() == list(LAYERS) and analysis.probe_converged.all()
    assert analysis.dimension.values.tolist() == [6, 6, 24]
    row = analysis.sel(layer="cells")
    fitted = geo.probe(Z[1::2], S[1::2], held_out=(Z[::2], S[::2]))
    spectrum = np.linalg.svdvals(Z)
    expected = {
        "probe_error": fitted.test_error,
        "probe_objective": fitted.objective,
        "cost_of_identity": geo.cost_of_identity(Z),
        "stable_rank": spectrum.sum() ** 2 / np.sum(spectrum**2),
    } | dict(zip(("abstraction", "cross_context_accuracy"), by_definition(Z, S, C), strict=True))
    np.testing.assert_allclose([row[name] for name in expected], list(expected.values()), rtol=1e-8)
    low, high = analysis.probe_error_interval.T
    assert (
        low[0] < 0.5 < high[0]
        and low[1] <= row.probe_error < high[1] < 0.2 < row.probe_error_shuffled
    )
    analysis.to_netcdf(tmp_path / "layers.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "layers.nc"), analysis)


def test_checkpoints_share_their_draws_and_their_figure():
    found = geo.analyze_layers({0: [Z, LAYERS["noise"]], 500: [Z, Z]}, S, C)
    assert found.probe_error.dims == ("checkpoint", "layer") and found.checkpoint[1] == 500
    xr.testing.assert_equal(*(found.isel(checkpoint=k, layer=k, drop=True) for k in (0, 1)))
    panels = geo.plot_layers(found).axes
    assert len(panels) == 5
    np.testing.assert_array_equal(panels[1].lines[2].get_ydata(), found.abstraction[1])


@pytest.mark.thorough
def test_a_geodesic_its_network_and_its_arrays_are_read_alike():
    problem = geo.Problem(Z, S > 0, activation="tanh", loss="cross_entropy")
    for model in (
        geo.LeakyResNet.init(6, 2, 1.0, key=jax.random.key(0), activation="tanh", intervals=2),
        geo.FiniteLeakyResNet.init(6, 2, 1.0, 3, key=jax.random.key(0), activation="tanh"),
    ):
        g = geo.certify(problem, model)
        own, run = geo.analyze_layers(g, S), geo.analyze_layers(model, S, inputs=Z)
        arrays = geo.analyze_layers(g.A(own.p.values), S, activation="tanh")
        assert own.p.size == (4 if g.finite else 11) and "abstraction" not in own
        xr.testing.assert_allclose(own, run)
        xr.testing.assert_allclose(own.drop_vars("p"), arrays)
    padded = eqx.tree_at(lambda g: g.problem.sample_weights, g, np.arange(len(Z)) % 2.0)
    with pytest.raises(ValueError, match="have no weight"):
        geo.analyze_layers(padded, S)


def test_pytorchs_tensors_have_their_channels_first(analysis):
    torch = pytest.importorskip("torch")
    layers = {name: torch.tensor(array, requires_grad=True) for name, array in LAYERS.items()}
    layers["maps"] = layers["maps"].permute(0, 3, 1, 2)
    found = geo.analyze_layers(
        layers, NAMES, torch.tensor(C > 0), held_out=np.arange(100) % 2 == 0, reduce="pool"
    )
    xr.testing.assert_allclose(found, analysis)
    assert geo.probe(torch.tensor(Z).bfloat16(), torch.tensor(S)).converged


@pytest.mark.parametrize(
    ("source", "labels", "context", "message"),
    [
        ({"a": Z, "b": Z * np.nan}, S, None, "Layer 'b' has 600 NaN"),
        ([Z, Z[:50]], S, None, "Layer 1 has 50 rows, but there are 100 labels"),
        ([[Z], [Z[:50]]], S, None, "Layer 0 of checkpoint 1 has 50 rows"),
        ([[Z], [Z, Z]], S, None, "Checkpoint 1 has layers"),
        ({"a": Z}, S * 0, None, "layer 'a' .* only one class, 0"),
        ({"a": Z}, NAMES, S, "layer 'a' .* concept 'cat' and context -1 is empty"),
        ([Z], S, C[:90], "100 values, but context has 90"),
        ([np.ones((100, 9000))], S, None, "Layer 0 has 9,000 features"),
        ([np.ma.masked_greater(Z, 2)], S, None, "Layer 0 has .* masked"),
        ([Z], S, np.ma.masked_equal(np.c_[C, C], 1), "context has 100 masked"),
        (Z, S, None, "one layer"),
        ([], S, None, "no layer"),
    ],
)
def test_bad_input_names_the_layer_and_the_cause(source, labels, context, message):
    with pytest.raises(ValueError, match=message):
        geo.analyze_layers(source, labels, context)


def command(*arguments):
    return CliRunner().invoke(app, ["layers", *map(str, arguments)])


def test_the_command_reads_activations(tmp_path):
    for name in ("early", "late"):
        np.savez(
            tmp_path / f"{name}.npz", **{"$x_": Z, "hidden": Z**2}, Labels=NAMES, context=C, ids=S
        )
    files = "--out", tmp_path / "layers.nc", "--figure", tmp_path / "layers.png"
    result = command(tmp_path / "early.npz", tmp_path / "late.npz", *files, "--json")
    rows, expected = json.loads(result.stdout)["layers"], geo.analyze_layers([Z, Z**2], NAMES, C)
    assert [(r["checkpoint"], r["layer"]) for r in rows] == list(
        itertools.product(["early", "late"], ["$x_", "hidden"])
    )
    assert [r["probe_error"] for r in rows[:2]] == expected.probe_error.values.tolist()
    np.testing.assert_array_equal(xr.load_dataset(files[1]).abstraction[1], expected.abstraction)
    assert "ids" in result.stderr and files[3].stat().st_size > 10_000
    assert "no array 'kind'" in command(tmp_path / "early.npz", "--labels", "kind").stderr


def test_the_command_names_a_damaged_compressed_file(tmp_path):
    np.savez_compressed(path := tmp_path / "layers.npz", hidden=Z.round(1), labels=S)
    whole = path.read_bytes()
    path.write_bytes(whole[:70] + b"\xff" * 40 + whole[110:])
    result = command(path)
    assert isinstance(result.exception, SystemExit) and "layers.npz" in result.stderr


def test_the_command_reads_a_saved_run_on_its_own_samples_or_a_table(tmp_path):
    model = geo.FiniteLeakyResNet.init(6, 2, 1.0, 3, key=jax.random.key(0), activation="tanh")
    g = geo.certify(geo.Problem(Z, S > 0, activation="tanh", loss="cross_entropy"), model)
    g.save(run := tmp_path / "run.nc")
    table = pd.DataFrame(Z, columns=list("abcdef")).assign(Side=C)
    table.assign(Animal=np.where(S > 0, ["TIGER"] + ["tiger"] * 99, "wolf")).to_csv(
        tmp_path / "data.csv", sep=";", decimal=",", index=False
    )
    own = json.loads(command(run, "--json").stdout)["layers"]
    assert [row["p"] for row in own] == pytest.approx([0, 1 / 3, 2 / 3, 1])
    result = command(
        run, "--data", tmp_path / "data.csv", "--labels", "animal", "--context", "side", "--json"
    )
    scores = [row["abstraction"] for row in json.loads(result.stdout)["layers"]]
    np.testing.assert_allclose(scores, geo.analyze_layers(g, S, C).abstraction)
    assert "stable rank" in command(run).stdout and "--data" in command(run, "--labels", "x").stderr
