import json

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy.stats import ortho_group
from sklearn.decomposition import PCA
from typer.testing import CliRunner

import geodesics as geo
from geodesics._cli.app import app
from geodesics._rank import fit
from geodesics._rank.data import prepare, regression_errors
from geodesics_bench.problems import teacher

pytestmark = pytest.mark.thorough

KEY = jax.random.key(0)


def sheet(samples=300):
    """Four targets on a curved sheet, which spans four dimensions and needs two."""
    inputs = np.random.default_rng(0).uniform(-1, 1, (samples, 4))
    u, v = inputs[:, 0] + inputs[:, 1], inputs[:, 2] - inputs[:, 3]
    return inputs, np.stack([u, v, abs(u), np.maximum(u + v, 0)], axis=1)


def moved(values, scale, seed):
    return scale * (values @ ortho_group.rvs(values.shape[1], random_state=seed) + 100)


@pytest.fixture(scope="module")
def estimate():
    return geo.estimate_rank(*sheet())


def test_a_curved_sheet_has_rank_two_where_pca_sees_four(estimate):
    assert (estimate.rank, estimate.low, estimate.high, estimate.confident) == (2, 2, 2, True)
    last = estimate.evidence.isel(depth=-1)
    assert np.allclose([last.hamiltonian_rank, last.min_cost_of_identity], 2, atol=0.5)
    assert last.spectral_rank == 2 and last.test_error < 0.01 < last.narrower_loss
    variance = sheet()[1].var(axis=0).sum()
    assert estimate.threshold == pytest.approx(float(last.threshold) * variance)
    assert estimate.pca_rank == 4 and str(estimate).startswith("Rank 2\n")
    shares = PCA().fit(sheet()[1]).explained_variance_ratio_
    assert np.allclose(estimate.baselines.pca_error[1:], 1 - np.cumsum(shares))


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_networks_see_the_same_data_however_it_is_shifted_turned_or_scaled(scale):
    inputs, targets, *_ = teacher(12, 3)
    plain = prepare(inputs, targets, 2000, KEY)
    other = prepare(moved(inputs, scale, 0), moved(targets, 7 / scale, 1), 2000, KEY)
    assert all(np.allclose(a, b, atol=1e-8) for a, b in zip(plain[:4], other[:4], strict=True))
    assert other.target_variance == pytest.approx(plain.target_variance * (7 / scale) ** 2)


def test_reduced_rank_regression_finds_a_linear_rank_through_noise():
    rng = np.random.default_rng(0)
    inputs, noise = rng.standard_normal((2, 5000, 6))
    targets = inputs * [2, 1, 0, 0, 0, 0] + noise
    errors = regression_errors(prepare(inputs, targets, 4000, KEY))
    assert np.allclose(11 * errors, [11, 7, 6, 6, 6, 6, 6], rtol=0.05)


def test_noise_gets_no_rank():
    noise = np.random.default_rng(1).standard_normal((300, 4))
    estimate = geo.estimate_rank(sheet()[0], noise)
    assert (estimate.rank, estimate.high, estimate.confident) == (0, 4, False)
    assert "noise" in estimate.message


def test_copies_of_noise_get_no_rank():
    inputs, targets = np.repeat(np.random.default_rng(3).standard_normal((2, 50, 4)), 6, axis=1)
    estimate = geo.estimate_rank(inputs, targets)
    assert (estimate.rank, estimate.confident) == (0, False)
    assert "60 held out in 10 groups" in str(estimate)


def test_a_column_in_a_small_unit_counts():
    inputs, targets = sheet()
    estimate = geo.estimate_rank(inputs, targets[:, :2] * [500, 0.3] + [4000, 40])
    assert estimate.rank == 2 and "each column of the targets was standardised" in str(estimate)


def test_an_interrupt_gives_the_evidence_so_far_as_a_range(monkeypatch):
    solve = fit.solve

    def interrupted(problem, **options):
        if problem.depth > 4:
            raise KeyboardInterrupt
        return solve(problem, **options)

    monkeypatch.setattr(fit, "solve", interrupted)
    estimate = geo.estimate_rank(*sheet())
    assert not estimate.confident and estimate.low <= 2 < estimate.high
    assert "disagrees" in estimate.message and "between" in str(estimate)


def test_constant_data_needs_no_network():
    inputs, targets = sheet()
    for data in ((inputs, 0 * targets + 0.1), (0 * inputs + 0.1, targets)):
        estimate = geo.estimate_rank(*data)
        assert estimate.rank == 0 and estimate.confident and "constant" in str(estimate)


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        (np.ones((10, 2)), np.ones(10), "at least 20 samples"),
        (np.ones((30, 2)), np.ones(31), "30 rows"),
        (np.ones((30, 2)), np.full(30, np.nan), "NaN"),
        (np.ma.masked_equal(np.eye(30), 1), np.ones(30), "30 masked"),
        (np.ones((30, 2)), ["a"] * 30, "real numbers"),
    ],
)
def test_bad_data_is_named(inputs, targets, message):
    with pytest.raises(ValueError, match=message):
        geo.estimate_rank(inputs, targets)


def test_the_command_standardises_mixed_units(tmp_path):
    table = pd.DataFrame(
        np.hstack(sheet()) * [1e4, 1, 1, 1e-3, 1, 1e5, 1, 1], columns=[*"abcdwxyz"]
    )
    table.to_csv(tmp_path / "data.csv", index=False)
    command = ["rank", str(tmp_path / "data.csv"), "--targets", "w,x,y,z", "--json"]
    result = CliRunner().invoke(app, [*command, "--figure", f"{tmp_path}/r.png"])
    answer = json.loads(result.stdout)
    assert (answer["rank"], answer["confident"], answer["pca_rank"]) == (2, True, 4)
    assert answer["evidence"][-1]["spectral_rank"] == 2 and answer["inputs"] == [*"abcd"]
    assert answer["standardized"] == "inputs and targets"
    assert imread(tmp_path / "r.png").std() > 0
    refused = CliRunner().invoke(app, [*command, "--max-samples", "5"])
    assert "at least 20" in refused.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "scale"), [(0, 1e-6), (0.5, 1e6)])
def test_a_turned_and_scaled_teacher_keeps_its_rank(noise, scale):
    inputs, targets, *_ = teacher(20, 3, seed=7)
    targets = targets + noise * np.random.default_rng(0).standard_normal(targets.shape)
    estimate = geo.estimate_rank(moved(inputs, scale, 0), moved(targets, 1 / scale, 1))
    assert estimate.rank == 3 and estimate.confident
