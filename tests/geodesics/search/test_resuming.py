"""Solves that are killed, refused, crowded out or short of disk lose nothing."""

import json
import os
import resource
import shutil
import signal
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
import xarray as xr
from typer.testing import CliRunner

import geodesics as geo
from geodesics._cli.app import app
from geodesics._search import checkpoint as _checkpoint
from geodesics._search import host as _host
from geodesics._search import plan
from geodesics._search.record import Phase
from geodesics._search.settings import settings_of
from geodesics_bench.problems import tanh_task

DATA = Path(__file__).parents[1] / "data"
COMMON = "--targets", "c,d", "--activation", "tanh", "--layers", "6", "--width", "2", "--json"
LAYERS = geo.Layers(6)


def invoked(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def small(seed=0, **options):
    return geo.Problem(*tanh_task(2, 4, seed), 2.0, 0.01, **{"activation": "tanh"} | options)


def test_a_killed_solve_goes_on_to_the_same_result(table, killed, tmp_path):
    checkpoint, command = tmp_path / "state.npz", ("solve", table, *COMMON, "--depth", "2")
    invoked(*command, "--out", tmp_path / "unbroken.nc")
    command += "--checkpoint", checkpoint, "--out", tmp_path / "resumed.nc"
    rival = killed(
        command, lambda: checkpoint.exists() and np.load(checkpoint)["record.evaluations"]
    )
    assert "Another run is using" in rival.stderr and not (tmp_path / "resumed.nc").exists()
    assert invoked(*command).exit_code == 0
    xr.testing.assert_identical(
        *(xr.load_dataset(tmp_path / n) for n in ("unbroken.nc", "resumed.nc"))
    )


def interrupted_after(rounds, monkeypatch, evaluations=150):
    """Short rounds, and Ctrl-C after so many of them. It gives the evaluations before each."""
    seen = []

    def short_round(run, status, *_):
        seen.append(status.evaluations)
        if len(seen) == rounds:
            os.kill(os.getpid(), signal.SIGINT)
        return run.advanced(evaluations)

    monkeypatch.setattr(_host, "_round", short_round)
    return seen


@pytest.mark.parametrize(
    "method",
    [geo.Direct(restarts=1), geo.Layers(6, optimizer=optax.adam(0.01), epochs=2000, batch_size=3)],
)
@pytest.mark.usefixtures("as_from_a_terminal")
@pytest.mark.filterwarnings("ignore:Ctrl-C ended the solve")
def test_slices_of_a_solve_add_up_to_an_unbroken_one(
    method, softplus_problem, monkeypatch, tmp_path
):
    problem, options = softplus_problem(), {"method": method, "checkpoint": tmp_path / "state"}
    whole, firsts = geo.solve(problem, method=method), []
    for rounds in (2, 3, None):
        seen = interrupted_after(rounds, monkeypatch)
        g = geo.solve(problem, **options)
        firsts.append(seen[0])
        assert (g.outcome.reason == "interrupted") == (rounds is not None)
    assert 0 == firsts[0] < firsts[1] < firsts[2]
    jax.tree.map(
        np.testing.assert_array_equal, (g.weights, g.history), (whole.weights, whole.history)
    )


COARSE_ADAM = optax.adam(0.01, mu_dtype=jax.numpy.bfloat16)


@pytest.mark.parametrize(
    "optimizers",
    [
        [optax.noisy_sgd(0.01, key=0), COARSE_ADAM, optax.contrib.muon(0.01)],
        pytest.param(
            [
                optax.noisy_sgd(0.01, key=jax.random.key(3, impl="rbg")),
                optax.sgd(0.01, 0.5, accumulator_dtype=jax.numpy.float16),
                optax.chain(
                    optax.clip_by_global_norm(1), optax.inject_hyperparams(optax.lamb)(0.01)
                ),
            ],
            marks=pytest.mark.thorough,
        ),
    ],
)
@pytest.mark.usefixtures("as_from_a_terminal")
@pytest.mark.filterwarnings("ignore:Ctrl-C")
def test_an_optimizer_resumes_with_its_keys_and_dtypes(optimizers, monkeypatch, tmp_path):
    method = geo.Layers(6, optimizer=optimizers, epochs=[10, 10, 10])
    whole, firsts = geo.solve(small(), method=method), []
    for rounds in (5, 10, 10, None):  # once in each optimiser's turn
        seen = interrupted_after(rounds, monkeypatch, 1)
        g = geo.solve(small(), method=method, checkpoint=tmp_path / "state")
        firsts.append(seen[0])
    assert firsts == [0, 5, 15, 25]
    np.testing.assert_array_equal(g.model.weights, whole.model.weights)


def test_a_checkpoint_tells_rules_for_matrices_apart(tmp_path):
    def trained(**options):
        method = geo.Layers(6, optimizer=optax.contrib.muon(0.01, **options), epochs=60)
        return geo.solve(stored_problem(), method=method, checkpoint=tmp_path / "state")

    trained()
    with pytest.raises(ValueError, match="other optimizers"):
        trained(beta=0.9)


def test_settings_may_be_numpy_and_jax_scalars(tmp_path):
    plain = geo.Layers(6, irregularity=0.5, restarts=1, epochs=500)
    options = {"irregularity": np.float32(0.5), "sharpen": np.True_, "epochs": np.int16(500)}
    method = geo.Layers(np.int64(6), restarts=jax.numpy.int32(1), **options)
    for each in (method, plain):  # the second resumes the first
        assert geo.solve(small(), method=each, checkpoint=tmp_path / "state").certified
        assert geo.sweep(small(), depth=[2], method=each, folder=tmp_path / "points").certified
    direct = geo.Direct(np.float32(1), np.int64(0), np.int32(64), np.True_)
    assert json.loads(json.dumps(settings_of(small(), direct, 1e-6)))["intervals"] == 64


@pytest.mark.slow
def test_a_solve_resumes_on_an_enlarged_mesh(softplus_problem, monkeypatch, tmp_path):
    monkeypatch.setattr(plan, "_capacity", lambda _: 6)
    first, again = (geo.solve(softplus_problem(), checkpoint=tmp_path / "state") for _ in range(2))
    assert first.certified and len(first.weights.lengths) > 6 and again.objective == first.objective


def test_a_checkpoint_is_for_one_solve(tmp_path):
    def trained(problem=None, rate=0.01, **options):
        rates = optax.piecewise_constant_schedule(0.01, {40: rate / 0.01})
        method = geo.Layers(6, optimizer=optax.adam(rates), epochs=50)
        return geo.solve(
            problem or small(), method=method, checkpoint=tmp_path / "state", **options
        )

    trained()
    others = {
        "optimizers": {"rate": 0.02},
        "key": {"key": jax.random.key(1)},
        "data": {"problem": small(1)},
    }
    for name, options in others.items():
        with pytest.raises(ValueError, match=f"other {name}"):
            trained(**options)
    (tmp_path / "state").write_text("something else of mine")
    with pytest.raises(ValueError, match="not a checkpoint"):
        trained()
    assert (tmp_path / "state").read_text() == "something else of mine"


def test_a_disk_that_fills_up_does_not_cost_a_solve_its_result(monkeypatch, tmp_path):
    def then_full(*arguments):
        write(*arguments)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))

    whole = geo.solve(small(), method=LAYERS)
    write, limits = _checkpoint.write_arrays, resource.getrlimit(resource.RLIMIT_FSIZE)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="The solve goes on"):
        patch.setattr(_checkpoint, "write_arrays", then_full)
        try:
            g = geo.solve(small(), method=LAYERS, checkpoint=tmp_path / "state")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    resumed = geo.solve(small(), method=LAYERS, checkpoint=tmp_path / "state")
    assert g.objective == whole.objective == resumed.objective


def stored_problem():
    rows = np.array([[0.1, 1.2], [-0.9, 0.3], [0.7, -0.8], [-0.4, -1.1]])
    targets = np.array([[-0.55, -0.3], [-0.79, -0.49], [0.83, 0.53], [0.25, 0.13]])
    return geo.Problem(rows, targets, 4.0, 0.01, activation=geo.Softplus(4))


def test_version_1_of_a_checkpoint_resumes_with_optax(monkeypatch, tmp_path):
    """Both files are from update 20."""
    optimizers = [COARSE_ADAM, optax.noisy_sgd(0.01, key=0)]
    method = geo.Layers(6, optimizer=optimizers, epochs=[30, 30])
    problem, seen = stored_problem(), interrupted_after(None, monkeypatch)
    older = shutil.copy(DATA / "checkpoint-1-optax.npz", tmp_path)
    stored = dict(np.load(older))
    g = geo.solve(problem, method=method, checkpoint=older, callback=lambda _: True)
    assert seen[0] == 20 and g.history.evaluations[-1] == 21

    def objective(matrices):
        model = eqx.tree_at(lambda model: model.weights, g.model, 4 * matrices)
        errors = jax.vmap(model)(problem.inputs) - problem.targets
        return (errors**2).sum() / 4 + 0.01 * model.penalty()

    # Releases of JAX round bfloat16 differently, so an unbroken run is no reference. Adam is.
    mu, nu = (stored[f"optimizer_states.0.0.{name}"] for name in ("mu", "nu"))
    state = optax.ScaleByAdamState(20, mu.view(jax.numpy.bfloat16).astype(float), nu)
    step, _ = optax.scale_by_adam().update(jax.grad(objective)(stored["matrices"]), state)
    np.testing.assert_allclose(g.model.weights, 4 * (stored["matrices"] - 0.01 * step), atol=1e-3)
    assert len(geo.solve(problem, method=method, checkpoint=older).history.objective) == 61

    method = geo.Layers(6, optimizer=optax.contrib.muon(0.01), epochs=60)
    older = shutil.copy(DATA / "checkpoint-1-muon.npz", tmp_path)
    seen.clear()
    with pytest.warns(UserWarning, match="a matrix for each layer"):
        g = geo.solve(stored_problem(), method=method, checkpoint=older)
    assert seen[0] == 20 and g.objective < g.history.objective[20]


@pytest.mark.thorough
@pytest.mark.usefixtures("as_from_a_terminal")
@pytest.mark.filterwarnings("ignore:Ctrl-C ended the solve")
def test_settling_with_a_sketch_resumes_exactly_and_stores_no_samples(monkeypatch, tmp_path):
    problem, method = geo.Problem(*tanh_task(2, 64), 4, 0.01), geo.Direct(restarts=0)
    whole = geo.solve(problem, method=method)
    older = shutil.copy(DATA / "checkpoint-1-settling.npz", tmp_path)
    seen = interrupted_after(None, monkeypatch, 5000)
    migrated = geo.solve(problem, method=method, checkpoint=older)
    assert seen[0] > 500 and migrated.objective == pytest.approx(float(whole.objective), rel=1e-3)

    def until_between_sketches(run, *_):
        run = run.advanced(3)
        if (
            run.record.phase == Phase.SETTLE
            and run.optimiser
            and run.optimiser.descent.evaluations > 5
        ):
            monkeypatch.undo()
            os.kill(os.getpid(), signal.SIGINT)
        return run

    monkeypatch.setattr(_host, "_round", until_between_sketches)
    geo.solve(problem, method=method, checkpoint=tmp_path / "state")
    with np.load(tmp_path / "state") as stored:
        assert stored["optimiser.descent.evaluations"] > stored["optimiser.anchored"]
        assert not any(np.isin(problem.inputs, stored[name]).any() for name in stored.files)
    resumed = geo.solve(problem, method=method, checkpoint=tmp_path / "state")
    np.testing.assert_array_equal(resumed.weights.coefficients, whole.weights.coefficients)
