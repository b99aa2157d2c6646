"""A solve that runs out of time, or is interrupted, keeps its path and says what it left out."""

import signal
import time

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

import geodesics as geo
from geodesics._analysis import minima as _minima
from geodesics._base import deadline as _deadline
from geodesics._base.files import read_arrays
from geodesics._base.progress import Display
from geodesics._rank import fit
from geodesics._result import pieces as _pieces
from geodesics._result.unchecked import rough_outputs
from geodesics._search import host as _host
from geodesics._search import pace as _pace
from geodesics_bench.problems import tanh_task

pytestmark = pytest.mark.usefixtures("as_from_a_terminal")


@pytest.fixture
def in_pieces(monkeypatch):
    """Of three samples each, however small the problem."""
    monkeypatch.setattr(_pieces, "_LONG", 0)
    monkeypatch.setattr(_pieces, "_ENTRIES", 0)
    monkeypatch.setattr(_pieces, "_FEWEST_SAMPLES", 3)


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(_deadline, "_INTERRUPT_GRACE", -1)
    monkeypatch.setattr(_pace, "NEGLIGIBLE_WORK", 0)


def signal_at(monkeypatch, words, number=signal.SIGINT):
    """Send it once, when the progress first has those words. It gives all that is shown."""
    shown = []

    def show(_, text, fraction):
        if words in text and not any(words in earlier for earlier in shown):
            signal.raise_signal(number)
        shown.append(text)

    monkeypatch.setattr(Display, "show", show)
    return shown


def test_a_certificate_in_pieces_is_the_whole_one(solved, in_pieces, monkeypatch, scipy_check):
    shown = signal_at(monkeypatch, "never")
    g = geo.solve(solved.problem)
    assert "certifying: 50% of the samples" in shown and g.certified
    assert g.objective == pytest.approx(float(solved.objective), rel=1e-10)
    scipy = scipy_check(g.problem, g.weights, "softplus4")
    assert g.hamiltonian == pytest.approx(scipy.hamiltonian, rel=1e-6)
    np.testing.assert_allclose(g.B(0.3), scipy.B(0.3), atol=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("finite", [False, True])
def test_momenta_fitted_in_pieces_are_the_whole_ones(finite, request):
    weights = np.array([1, 0, 2, 0, 0, 0, 1, 3.0])  # a piece with no weight, and one that overlaps
    problem = geo.Problem(*tanh_task(2, 8), 2.0, 0.01, sample_weights=weights)
    rough = geo.solve(problem, method=geo.Layers(6) if finite else None)
    problem = eqx.tree_at(lambda problem: problem.targets, problem, 1.01 * problem.targets)
    whole = geo.certify(problem, rough)
    request.getfixturevalue("in_pieces")
    pieced = geo.certify(problem, rough)
    assert whole.certificate.shift > 0 and pieced.certificate.shift > 0
    assert pieced.objective == pytest.approx(float(whole.objective), rel=1e-7)
    assert pieced.unchecked_hamiltonian == pytest.approx(
        float(whole.unchecked_hamiltonian), rel=1e-3
    )
    np.testing.assert_allclose(pieced.A(0.6), whole.A(0.6), atol=1e-7)
    np.testing.assert_allclose(pieced.B(0.6), whole.B(0.6), atol=1e-2 * np.abs(whole.B(0.6)).max())


def test_a_certificate_that_is_cut_short_certifies_nothing(
    solved, in_pieces, no_grace, monkeypatch, tmp_path
):
    shown = signal_at(monkeypatch, "certifying: 50%")
    with pytest.warns(UserWarning, match="Ctrl-C ended the solve"):
        g = geo.solve(solved.problem)
    assert shown[-1] == "certifying: 50% of the samples"
    g.save(tmp_path / "run.nc")
    for result in (g, geo.load(tmp_path / "run.nc")):
        assert str(result.outcome) == "approximate (interrupted)" and "unchecked" in str(result)
        assert not (result.certified or result.resolved or result.certificate.complete)
        assert np.isnan(result.hamiltonian) and np.isnan(result.certificate.objective_error)
        assert result.objective == pytest.approx(float(solved.objective), rel=1e-5)
        np.testing.assert_array_equal(result.W(0.4), solved.W(0.4))
        np.testing.assert_allclose(result.A(0.4), solved.A(0.4), atol=1e-7)
    assert geo.certify(g.problem, g).certified


@pytest.mark.thorough
def test_an_unchecked_result_serves_like_any_other(solved, no_grace, monkeypatch, tmp_path):
    signal_at(monkeypatch, "polishing")
    with pytest.warns(UserWarning, match="Ctrl-C"):
        g = geo.solve(solved.problem)
    assert not g.certificate.complete
    geo.write_report(g, tmp_path / "page.html")
    assert "no time to finish the certificate" in (tmp_path / "page.html").read_text()
    assert np.isnan(geo.diagnose(g).mean_hamiltonian)
    np.testing.assert_allclose(jax.vmap(g.to_layers(32))(g.problem.inputs), g.A(1), atol=0.02)
    assert geo.solve(g.problem, init=g).certified


@pytest.mark.parametrize("method", [None, geo.Layers(6, optimizer=optax.adam(0.01), epochs=2000)])
def test_a_solve_with_no_time_for_another_step_returns_the_stage_under_way(
    method, solved, no_grace, monkeypatch, scipy_check
):
    def short_round(run, status, *_):
        if status.evaluations > 600:
            signal.raise_signal(signal.SIGINT)
        return run.advanced(50)

    monkeypatch.setattr(_host, "_round", short_round)
    with pytest.warns(UserWarning, match="Ctrl-C"):
        g = geo.solve(solved.problem, method=method)
    assert not g.certificate.complete and g.finite == (method is not None)
    outputs = jax.vmap(g.model)(g.problem.inputs)
    penalty = g.problem.penalty(g.weights.squared_norm())
    assert g.objective == pytest.approx(float(g.problem.cost(outputs.T) + penalty), rel=1e-3)
    assert g.objective < 1.5 * solved.objective
    np.testing.assert_allclose(rough_outputs(g, g.problem.inputs[:3]), outputs[:3], atol=1e-3)


def test_the_clock_stops_for_compilation(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def slow_to_trace(x):
        now[0] += 3
        return x + 1

    def slow_to_compile(event, *_, **__):
        now[0] += 100 * ("backend_compile" in event)

    with _deadline.deadline_in(60, spent=5) as deadline:
        now[0] += 10
        jax.monitoring.register_scalar_listener(slow_to_compile)
        try:
            jax.jit(slow_to_trace)(1.0)
        finally:
            jax.monitoring.unregister_scalar_listener(slow_to_compile)
        assert now[0] == 113 and deadline.left == 60 - 5 - 10 - 3
        assert deadline.worked() == 10 and not deadline.overrun
        now[0] += deadline.left
        assert deadline.spare() > 0
        now[0] += 60 / 6
        assert deadline.overrun


def test_the_search_leaves_time_for_a_certificate_that_is_in_reach():
    problem = geo.Problem(*tanh_task(20, 20_000))
    with _deadline.deadline_in(200) as deadline:
        pace = _pace.Pace(problem, deadline, Display(False))
        needed = pace.checking(13, False)
        assert deadline.grace < needed and pace.searching(13, False) < 200 + deadline.grace - needed
        assert pace.searching(1300, False) > 190


def test_a_late_ctrl_c_is_not_lost(solved, monkeypatch):
    signal_at(monkeypatch, "fitting")
    with pytest.warns(UserWarning, match="Ctrl-C ended the solve. Its result is certified"):
        geo.solve(solved.problem)

    signal_at(monkeypatch, "fitting")
    monkeypatch.delattr(_minima, "drive")
    with pytest.warns(UserWarning, match="only the minima found so far"):
        assert len(geo.minima(solved.problem)) == 1


@pytest.mark.thorough
def test_a_late_ctrl_c_reaches_the_rank_estimate(monkeypatch):
    shown = signal_at(monkeypatch, "fitting")
    monkeypatch.setattr(fit, "_GRADIENTS", 20)
    monkeypatch.setattr(fit, "_FEWEST_GRADIENTS", 20)
    with pytest.raises(KeyboardInterrupt):
        geo.estimate_rank(*tanh_task(3, 60))
    assert shown.count("fitting the momenta") == 1


def test_sigterm_ends_a_program_once_its_checkpoint_is_written(solved, monkeypatch, tmp_path):
    def short_round(run, status, *_):
        return run.advanced(50)

    monkeypatch.setattr(_host, "_round", short_round)
    signal_at(monkeypatch, "start 2", signal.SIGTERM)
    with pytest.raises(SystemExit) as end:
        geo.solve(solved.problem, checkpoint=tmp_path / "state")
    assert end.value.code == 143 and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert read_arrays(tmp_path / "state", "")[0]["stage"]["attempt"] == 1
    monkeypatch.undo()
    resumed = geo.solve(solved.problem, checkpoint=tmp_path / "state")
    np.testing.assert_array_equal(resumed.weights.coefficients, solved.weights.coefficients)
