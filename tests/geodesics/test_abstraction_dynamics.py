"""The theory of abstraction against tabulated values and really trained networks."""

import jax
import numpy as np
import pytest
from scipy.integrate import quad_vec

import geodesics as geo
from geodesics import abstraction_dynamics as theory
from geodesics_bench.reading.abstraction import X_MODES as x
from geodesics_bench.reading.abstraction import Y_MODES as y
from geodesics_bench.reading.abstraction import features_with, scores, wide_start

ERF, RELU, LEAKY = theory.Erf(), theory.LeakyReLU(), theory.LeakyReLU(0.2)
X2, Y2 = features_with(x, 2), features_with(y, 2)
X1, Y1 = features_with(x), features_with(y)
QUARTERS = np.array([0.25, 0.5, 0.75])


def assert_digits(found, expected, digits):
    np.testing.assert_allclose(found, expected, rtol=0, atol=10.0**-digits)


def kernel_score(K):
    return geo.abstraction(K, *theory.design(len(K) // 4), kernel=True)


def test_the_modes_of_the_reference_kernels():
    K = theory.kernel_with(x, 2)
    assert_digits(K[0, [0, 1, 2, 4, 6]], [0.9375, 0.4375, 0.0625, -0.0625, -0.1875], 12)
    assert_digits([theory.score(x), kernel_score(K), theory.score(y)], [1 / 3, 1 / 3, 7 / 9], 12)
    assert_digits(theory.terminal_score(x, y), [0.6], 12)
    order = np.random.default_rng(0).permutation(8)
    modes, distance = theory.modes_of(K[order][:, order], *(f[order] for f in theory.design(2)))
    assert_digits([*modes, distance], [*x, 0], 12)


def test_any_kernel_is_projected_orthogonally():
    Z = np.random.default_rng(0).standard_normal((8, 5))
    modes, distance = theory.modes_of(K := Z @ Z.T)
    missed = K - theory.kernel_with(modes, 2)
    assert_digits(np.tensordot(theory.projectors(2), missed, 2), 0, 12)
    assert_digits(distance, np.linalg.norm(missed) / np.linalg.norm(K), 12)


def test_the_flow_its_integral_and_a_trained_network_agree():
    t = np.array([1, 10, 100, 1e4, 1e6])
    expected = [0.983165, 0.802838, 0.644341, 0.603527, 0.600341]
    flowed, implicit = theory.linear_flow(x, y, t)[:, 0], theory.implicit_solution(x, y, t)[:, 0]
    (Z,) = theory.trained_layers(X2, Y2, [0.1 * np.eye(8)], t)
    for found in (theory.score(flowed), theory.score(implicit), scores(Z, 2)):
        assert_digits(found, expected, 6)
    assert_digits(implicit[1, [1, 3]], [15.62833, 1.70915], 5)
    np.testing.assert_allclose(flowed, implicit, rtol=1e-8)
    np.testing.assert_allclose(theory.implicit_solution(x, y, 0.0), [0.01 * x], rtol=1e-14)


@pytest.mark.parametrize(
    ("ridge", "decay", "expected"), [(1, 0.1, 0.730714), (0.1, 0.01, 0.610929), (1, 0.6, 1)]
)
def test_weight_decay_moves_the_limit(ridge, decay, expected):
    t, options = np.linspace(0, 3000, 5), {"ridge": ridge, "weight_decay": decay}
    (q,) = theory.linear_flow(x, y, t, **options)[-1]
    assert_digits(q, np.maximum(np.sqrt(ridge * x * y / decay) - ridge, 0), 6)
    trained = scores(theory.trained_layers(X2, Y2, [0.1 * np.eye(8)], t, **options)[0], 2)
    assert_digits([theory.score(q), trained[-1]], expected, 6)


@pytest.mark.parametrize(("gain", "expected"), [(1e-4, 0.6), (3, 0.341180)])
def test_joint_training_obeys_the_law_only_from_a_small_start(gain, expected):
    (Z,) = theory.trained_layers(X2, Y2, [gain * np.eye(8)], [200.0], ridge=0, readout=0 * X2)
    assert_digits(scores(Z, 2), expected, 6)


def test_rich_starts_overshoot_and_linger():
    def along(t, scale):
        return np.asarray(theory.score(theory.linear_flow(x, y, t, scale=scale)[:, 0]))

    t = np.geomspace(0.1, 1e8, 40_001)
    peaks = [along(t, scale).max() for scale in (1e-4, 0.01, 1, 100)]
    assert_digits(peaks, [0.999766, 0.983165, 0.675113, 0.600046], 6)
    t = np.linspace(0, 40, 40_001) + 1e-9
    above = [
        np.interp(0.99, a[::-1][: -a.argmax()], t[::-1][: -a.argmax()])
        - np.interp(0.99, a[: a.argmax()], t[: a.argmax()])
        for a in (along(t, scale) for scale in (1e-4, 1e-8, 1e-12))
    ]
    assert_digits(above, [6.194, 16.024, 25.547], 3)
    predicted = theory.plateau_time(x, y, 1e-12) - theory.plateau_time(x, y, 1e-8)
    assert above[2] - above[1] == pytest.approx(float(predicted), rel=0.05)


def test_three_layers_follow_the_depth_law():
    t, options = np.array([10, 1e6]), {"scale": 0.5**6, "layers": 3}
    expected = [[0.706104, 0.887954, 0.959926], [0.477600, 0.600013, 0.699573]]
    trained = [scores(Z, 2) for Z in theory.trained_layers(X2, Y2, [0.5 * np.eye(8)] * 3, t)]
    flows = (
        theory.score(f(x, y, t, **options)) for f in (theory.linear_flow, theory.implicit_solution)
    )
    for found in (*flows, np.transpose(trained)):
        assert_digits(found, expected, 6)
    assert_digits(
        theory.interpolated_score(1 / 3, trained[2][0], [1 / 3, 2 / 3]), expected[0][:2], 6
    )
    assert_digits(theory.terminal_score(x, y, 3), [0.477592, 0.6, 0.699558], 6)
    decayed = theory.trained_layers(X2, Y2, [0.5 * np.eye(8)] * 3, [0, 10], weight_decay=0.1)[2][1]
    assert_digits(
        theory.modes_of(decayed @ decayed.T)[0],
        theory.linear_flow(x, y, [0, 10], weight_decay=0.1, **options)[1, 2],
        7,
    )


def test_the_flow_of_a_kernel_without_symmetry_is_a_trained_networks():
    X, Y, W = np.random.default_rng(0).standard_normal((3, 5, 5))
    (Z,) = theory.trained_layers(X, Y, [W], 3.0, weight_decay=0.1)
    Q = theory.kernel_flow(X @ X.T, Y @ Y.T, X @ W.T @ W @ X.T, 3.0, weight_decay=0.1)
    assert_digits(Q, Z @ Z.T, 8)


@pytest.mark.parametrize(("leak", "costs"), [(0, (0.401440, 5.12553)), (2, (14.204216, 18.92831))])
def test_a_linear_geodesic_obeys_the_law_only_if_its_ends_are_aligned(leak, costs):
    aligned = theory.linear_geodesic(X1, Y1, leak, starts=1)
    assert_digits(
        [*scores(aligned.A(QUARTERS)), aligned.cost], [0.477592, 0.6, 0.699558, costs[0]], 6
    )
    s, c = theory.design()
    e, f = s / 2, s * c / 2
    turn = np.eye(4) + np.outer(f - e, e) - np.outer(e + f, f)
    turned = theory.linear_geodesic(X1, Y1 @ turn.T, leak)
    assert_digits(
        [*scores(turned.A(QUARTERS)), turned.cost], [0.44505, 0.61649, 0.73253, costs[1]], 5
    )
    assert_digits(quad_vec(lambda p: np.sum(turned.W(p) ** 2), 0, 1)[0], costs[1], 5)


def test_arctanh_of_the_score_is_linear_along_a_solved_geodesic():
    g = geo.solve(geo.Problem(X1, Y1, 2.0, 0.01, activation="identity", bias=False))
    p = np.linspace(0, 1, 9)
    found = scores(g.A(p))
    assert g.certified and found[-1] > 0.7
    assert_digits(found, theory.interpolated_score(1 / 3, found[-1], p), 6)


@pytest.mark.parametrize(
    ("phi", "expected"), [(ERF, 0.573140), (RELU, 0.509834), (LEAKY, 0.556276)]
)
def test_a_wide_layer_attenuates_a_symmetric_kernels_score(phi, expected):
    Q = theory.kernel_with([1, 4, 1, 1, 0.5], 2)
    assert_digits(kernel_score(phi.kernel(Q)), expected, 6)
    H = phi(np.random.default_rng(0).multivariate_normal(np.zeros(8), Q, 400_000))
    np.testing.assert_allclose(H.T @ H / len(H), phi.kernel(Q), atol=0.01)
    modes = np.exp(np.random.default_rng(0).uniform(-4, 4, (2000, 5)))
    after = jax.vmap(lambda Q: kernel_score(phi.kernel(Q)))(theory.kernel_with(modes, 2))
    assert np.all(np.abs(after) <= np.abs(theory.score(modes)) + 1e-12)


def test_attenuation_fails_without_symmetry():
    Z = np.array([[2.0, 1, 1, 1], [1, 2, 1, 1]])
    Q = Z.T @ Z
    assert_digits(
        [kernel_score(K) for K in (Q, ERF.kernel(Q), RELU.kernel(Q))], [0, -0.78206, 0.11604], 5
    )


@pytest.mark.parametrize("phi", [ERF, LEAKY])
def test_the_slopes_are_the_kernels_derivative(phi):
    Z, M = np.random.default_rng(0).standard_normal((2, 4, 4))
    Q, M = Z @ Z.T, M + M.T
    first, second = phi.slopes(Q)
    expected = jax.grad(lambda Q: (M * phi.kernel(Q)).sum())(Q)
    assert_digits(M * first + np.diag(np.sum(M * second, axis=1)), expected, 10)


@pytest.mark.parametrize(
    ("phi", "modes", "t", "options", "expected"),
    [
        (ERF, (x, y), [1, 10], {}, [[0.9884, 0.9938], [0.9870, 0.9894]]),
        (RELU, (x, y), [1, 10], {}, [[0.9635, 0.9697], [0.9039, 0.7434]]),
        (ERF, (x, y), [0.1, 0.1], {"ridge": 1e-4, "scale": 1e-6}, [0.6094]),
        (ERF, (x, y), [1e4, 1e4], {}, [0.9389]),
        (RELU, ([1, 1, 10, 10], [0, 1, 0, 0]), [1e4, 1e4], {}, [-0.9993, -0.4668]),
        (RELU, ([1, 1, 1, 20], [0, 1, 0, 0]), [1e4, 1e4], {}, [0.9955, 0.9946]),
    ],
)
def test_the_gaussian_closure(phi, modes, t, options, expected):
    for q, value in zip(theory.closure_flow(*modes, t, phi, **options), expected, strict=False):
        assert_digits(theory.score(q), value, 4)


def test_the_closure_of_whole_kernels_is_that_of_their_modes():
    Kx, Ky = theory.kernel_with(x), theory.kernel_with(y)
    Q = theory.kernel_flow(Kx, Ky, 0.01 * Kx, 1.0, nonlinearity=RELU)
    assert_digits(kernel_score(Q), 0.9635, 4)


def test_a_real_relu_network_leaves_the_closure_and_can_defy_attenuation():
    def trained(X, Y, t):
        (Z,) = theory.trained_layers(X, Y, [wide_start(4000)], t, nonlinearity=RELU, tol=1e-4)
        return np.c_[scores(Z), scores(RELU(Z))]

    np.testing.assert_allclose(trained(X1, Y1, [1, 10]), [[0.94, 0.88], [0.81, 0.54]], atol=0.05)
    found = trained(features_with([1, 1, 1, 4]), features_with([0, 1, 0, 0]), [10, 10])
    np.testing.assert_allclose(found[0], [0.29, 0.66], atol=0.05)


@pytest.mark.parametrize("phi", [ERF, LEAKY])
def test_the_closure_is_exact_while_the_neurons_are_gaussian(phi):
    """At this scale the nonlinearity matters at once. The tolerance is the sampling error."""
    (Z,) = theory.trained_layers(
        X1, Y1, [wide_start(200_000, 0.5)], 1e-3, nonlinearity=phi, tol=1e-6
    )
    growth = theory.modes_of(Z @ Z.T / 200_000)[0][:4] - 0.5 * x[:4]
    predicted = theory.closure_flow(x, y, [0, 1e-3], phi, scale=0.5)[0][1, :4] - 0.5 * x[:4]
    assert np.linalg.norm(growth - predicted) < 0.01 * np.linalg.norm(predicted)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.linear_flow([1, 2, 3], y, 1.0), "eigenvalues for G, S"),
        (lambda: theory.linear_flow(-x, y, 1.0), "non-negative"),
        (lambda: theory.linear_flow(x, y, -1.0), "t must be"),
        (lambda: theory.linear_flow(x, y, 1.0, ridge=0), "ridge must be positive"),
        (lambda: theory.modes_of(np.eye(5), [0, 0, 1, 1, 1], [0, 1, 0, 1, 1]), "equal cells"),
        (lambda: theory.trained_layers(X1, Y1, [np.eye(3)], 1.0), "do not chain"),
        (lambda: theory.linear_geodesic(np.eye(3), -np.eye(3)), "reflect"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
