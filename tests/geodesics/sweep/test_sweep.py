"""Sweeps in this process: what they hold, how they compile, and how they fail."""

import jax
import numpy as np
import optax
import pytest
import xarray as xr

import geodesics as geo
from geodesics._analysis.directions import directions
from geodesics._base.files import read_arrays, write_arrays
from geodesics._rank.fit import Fit
from geodesics._sweep import workers
from geodesics_bench.problems import SOFTPLUS_REFERENCES, tanh_task, teacher

LAYERS = geo.Layers(6, restarts=1)
TEST = tanh_task(2, 50, seed=3)


def small(activation="tanh", **options):
    return geo.Problem(*tanh_task(2, 4), 2.0, 0.01, activation=activation, **options)


@pytest.fixture(scope="module")
def swept(softplus_problem):
    grid = {"depth": [8, 1, 4], "weight_decay": [0.01, 1.0]}
    return geo.sweep(softplus_problem(), **grid, held_out=TEST, keep_paths=True)


def test_the_points_are_the_reference_minima(swept):
    assert swept.objective.dims == ("depth", "weight_decay")
    assert (swept.width, swept.seed) == (2, 0) and swept.attrs["complete"]
    for depth in (1, 4, 8):
        point = swept.sel(depth=depth, weight_decay=0.01)
        (J, rank) = SOFTPLUS_REFERENCES[2, 4, depth]
        assert point.certified and point.outcome == "certified" and point.seconds > 0
        assert point.objective == pytest.approx(J, rel=1e-6)
        assert point.rank_range.values == pytest.approx([rank, rank], abs=2e-5)
        assert -2 * point.hamiltonian / depth == pytest.approx(rank, abs=2e-5)
    assert swept.collapsed.sel(depth=8).values.tolist() == [False, True]
    assert swept.spectral_rank.sel(depth=8).values.tolist() == [1, 0]


def test_a_kept_path_is_the_geodesic_that_was_measured(swept, scipy_check, tmp_path):
    geo.save_sweep(swept, tmp_path / "sweep.nc")
    stored = geo.load_sweep(tmp_path / "sweep.nc")
    xr.testing.assert_identical(stored, swept)
    g = geo.geodesic_at(stored, depth=8, weight_decay=0.01)
    point = swept.isel(depth=0, weight_decay=0)
    truth = scipy_check(g.problem, g.weights, "softplus4")
    assert g.certified and truth.stationarity < 1e-6
    assert truth.objective == pytest.approx(point.objective.item(), rel=1e-9)
    np.testing.assert_allclose(g.B(0.3), truth.B(0.3), atol=1e-6)
    error = np.mean(np.sum((jax.vmap(g.model)(TEST[0]) - TEST[1]) ** 2, axis=1))
    assert point.test_error == pytest.approx(float(error), rel=1e-5)
    costs = [
        geo.cost_of_identity(truth.A(p), activation=geo.Softplus(4))
        for p in g.weights.mesh.nodes[:-1].tolist()
    ]
    assert point.min_cost_of_identity == pytest.approx(float(min(costs)), rel=1e-6)
    with pytest.raises(ValueError, match="load_sweep"):
        geo.load(tmp_path / "sweep.nc")
    with pytest.raises(ValueError, match="which weight_decay"):
        geo.geodesic_at(stored, depth=8)
    with pytest.raises(ValueError, match="no depth 3"):
        geo.geodesic_at(stored, depth=3, weight_decay=0.01)


def test_a_sweep_its_report_and_the_diagnostics_give_one_number_for_each_measure(swept, tmp_path):
    for depth in (1, 8):  # the shallow path has no bottleneck, so it matters where one looks
        where = {"depth": depth, "weight_decay": 0.01}
        g, point = geo.geodesic_at(swept, **where), swept.sel(where)
        along = geo.diagnose(g, p=0.1)
        assert point.min_cost_of_identity == pytest.approx(float(along.min_cost_of_identity))
        assert point.spectral_rank == along.spectral_rank == np.sum(spectrum_of(g) > 0.5)
    for source in (g, swept):
        geo.write_report(source, tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert f"<td>{float(point.min_cost_of_identity):.2f}</td>" in page


def test_a_rank_estimate_gives_the_sweeps_numbers_for_the_same_path():
    point = geo.sweep(small(), method=LAYERS, keep_paths=True)
    g = geo.geodesic_at(point)
    evidence = Fit(g, directions(g), errors=np.zeros(2)).evidence
    assert evidence["min_cost_of_identity"] == pytest.approx(float(point.min_cost_of_identity))
    assert evidence["spectral_rank"] == point.spectral_rank == np.sum(spectrum_of(g) > 0.5)
    np.testing.assert_allclose(evidence["weight_spectrum"], spectrum_of(g))
    middle = [geo.cost_of_identity(g.A(p), 1e-5, activation="tanh") for p in (2 / 6, 3 / 6, 4 / 6)]
    assert evidence["narrowest_cost_of_identity"] == pytest.approx(float(min(middle)))


def spectrum_of(g):
    return np.linalg.svdvals(g.W(0.5)[:, :-1]) / float(g.problem.depth)


def test_small_data_in_a_folder_of_version_1_is_measured_as_new_points_are(tmp_path):
    inputs, targets = tanh_task(2, 4)
    problem = geo.Problem(inputs, targets / 100, 2.0, 1e-6, activation="tanh")
    new = geo.sweep(problem, method=LAYERS, folder=tmp_path)
    (file,) = tmp_path.glob("D*.npz")
    values, arrays = read_arrays(file, "a point")
    del values["relative_gamma"]
    write_arrays(file, values | {"min_cost_of_identity": 0.01}, arrays, tmp_path / ".partial")
    resumed = geo.sweep(problem, method=LAYERS, folder=tmp_path)
    assert resumed.seconds == new.seconds and resumed.relative_gamma < 1e-6
    assert resumed.min_cost_of_identity == pytest.approx(float(new.min_cost_of_identity))


def test_a_neighbour_leads_to_a_minimum_that_one_start_misses(softplus_problem):
    method, depths = geo.Direct(restarts=0), [1.0, 2.0, 4.0, 8.0]
    found = geo.sweep(softplus_problem(seed=5), depth=depths, method=method)
    alone = [
        geo.solve(softplus_problem(depth, seed=5), method=method).objective for depth in depths
    ]
    gained = found.start.values != "alone"
    assert found.certified.all() and gained.any()
    assert np.all(found.objective.values[gained] < 0.998 * np.array(alone)[gained])
    np.testing.assert_array_equal(found.objective[~gained], np.array(alone)[~gained])


def test_batches_compile_once_and_match_single_solves(compilations):
    def in_batches(**grid):
        compilations.clear()
        found = geo.sweep(small(), **grid, method=LAYERS, batch_size=3)
        return found, len(compilations)

    assert in_batches(depth=[1, 2, 3])[1] > 0
    found, count = in_batches(depth=[1.5, 3, 4.5, 5], weight_decay=[0.003, 0.05], seed=[5])
    assert count == 0
    for point in found.stack(point=["depth", "weight_decay", "seed"]).objective:
        posed = geo.Problem(
            *tanh_task(2, 4), point.depth.item(), point.weight_decay.item(), activation="tanh"
        )
        alone = geo.solve(posed, method=LAYERS, key=jax.random.key(5))
        assert alone.certified and point <= alone.objective * (1 + 1e-9)
    assert found.certified.all()


def test_a_point_that_fails_leaves_its_batch_alone():
    options = {"method": LAYERS, "batch_size": 3}
    mixed = geo.sweep(small(), weight_decay=[0.01, 1e308, 1e-307], depth=[1e-300, 2], **options)
    clean = geo.sweep(small(), weight_decay=[0.01, 0.02, 0.03], depth=[2], **options)
    assert mixed.outcome[0].values.tolist() == ["certified", "failed", "approximate"]
    assert mixed.reason[0, 1] == "non finite" and mixed.objective[0, 1].isnull()
    assert mixed.certified[1, 0] and mixed.objective[1, 0] == clean.objective[0, 0]


def test_a_point_that_crashes_is_recorded_and_tried_again(monkeypatch, tmp_path):
    def crashing(study, batch, look):
        if any(point.depth == 3 for point in batch.points):
            raise MemoryError("no room")
        return solved(study, batch, look)

    solved, options = workers.solved, {"method": LAYERS, "batch_size": 3, "folder": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr(workers, "solved", crashing)
        found = geo.sweep(small(), depth=[2, 3, 4], **options)
    assert found.outcome.values.tolist() == ["certified", "failed", "certified"]
    assert found.reason[1] == "MemoryError: no room" and found.objective[1].isnull()
    assert geo.sweep(small(), depth=[2, 3, 4], **options).certified.all()


def test_widths_classes_and_single_precision():
    X = np.float32(tanh_task(2, 30)[0])
    labels = np.digitize(X[:, 0], [-0.5, 0.5])
    problem = geo.Problem(X, labels, 1.1, activation="tanh", loss="cross_entropy")
    held_out = X[labels < 2] + np.float32(0.2), labels[labels < 2]
    options = {"method": geo.Layers(3, restarts=0), "held_out": held_out, "keep_paths": True}
    found = geo.sweep(problem, width=[3, 4], **options)
    assert (found.depth, found.weight_decay) == (1.1, 0.001)
    g = geo.geodesic_at(found, width=3)
    assert g.finite and g.W(0.5).shape == (3, 4) and g.objective.dtype == np.float32
    for name, (inputs, truth) in {"train_error": (X, labels), "test_error": held_out}.items():
        wrong = np.mean(jax.vmap(g.model)(inputs).argmax(axis=1) != truth)
        assert found[name][0] == pytest.approx(float(wrong), abs=1e-6)
    assert found.test_error[0] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": []}, "list of numbers"),
        ({"depth": "2,4"}, "list of numbers"),
        ({"depth": [2, -1]}, "depth must be positive"),
        ({"weight_decay": [0.1, np.nan]}, "weight_decay must be positive"),
        ({"depth": [2, 2.0]}, "twice"),
        ({"width": [1, 4]}, "below the data's"),
        ({"seed": [0.5]}, "whole number"),
        ({"seed": range(2000), "depth": range(1, 2000)}, "Split it"),
        ({"depth": [2, 6], "method": LAYERS}, "more layers"),
        ({"held_out": tanh_task(3, 4)}, "held_out has 3 inputs"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        geo.sweep(small(), **options, folder=tmp_path / "points")
    assert not (tmp_path / "points").exists()


def test_a_width_that_cannot_fit_is_refused_and_leaves_the_folder_free(tmp_path):
    with pytest.raises(MemoryError, match="Lower the width"):
        geo.sweep(small(), width=[2, 50_000], method=LAYERS, folder=tmp_path)
    assert not list(tmp_path.glob("*.npz"))
    assert geo.sweep(small(), width=[2], method=LAYERS, folder=tmp_path).certified.all()


@pytest.mark.slow
def test_a_batch_goes_through_all_phases_together(softplus_problem):
    found = geo.sweep(softplus_problem(), depth=[1, 4, 8], batch_size=3)
    expected = [SOFTPLUS_REFERENCES[2, 4, depth][0] for depth in (1, 4, 8)]
    assert found.certified.all()
    np.testing.assert_allclose(found.objective, expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [geo.Layers(12, effort=0.05), geo.Layers(12, optimizer=optax.adam(0.001), epochs=50)]
)
def test_a_batch_with_a_draft_or_with_optax_matches_single_solves(method):
    data = teacher(20, 3, samples=500).single_precision()
    problems = [geo.Problem(*data[:2], depth, 0.03, width=100) for depth in (3, 6)]
    found = geo.sweep(problems[0], depth=[3, 6], method=method, batch_size=2, warm_start=False)
    alone = [geo.solve(problem, method=method).objective for problem in problems]
    np.testing.assert_allclose(found.objective, alone, rtol=0.01)


def test_the_figures_draw_the_sweep(swept):
    _, (left, right) = geo.panels(2)
    seeds = xr.concat(
        [swept, swept.assign(hamiltonian=2 * swept.hamiltonian).assign_coords(seed=1)],
        "seed",
        "all",
    )
    geo.plot_rank(seeds.sel(weight_decay=0.01), left)
    ranks = np.array([SOFTPLUS_REFERENCES[2, 4, depth][1] for depth in (1, 4, 8)])
    np.testing.assert_allclose(left.lines[1].get_xydata(), np.c_[[1, 4, 8], 1.5 * ranks], atol=1e-4)
    assert left.collections[0].get_paths()[0].vertices[:, 1].min() == pytest.approx(
        2 * ranks[0], abs=1e-4
    )
    geo.plot_collapse(swept, right)
    hatched = {tuple(np.add(patch.get_xy(), 0.5)) for patch in right.patches}
    assert hatched == {(x, y) for x, y in np.argwhere(swept.collapsed.sortby("depth").values)}
    with pytest.raises(ValueError, match=r"sweep.sel\(weight_decay=0.01\)"):
        geo.plot_rank(swept, left)
