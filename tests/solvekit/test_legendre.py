import numpy as np
import pytest
from scipy.special import eval_sh_legendre

from solvekit import gauss_rule, gauss_tableau, legendre_basis, lobatto_rule


@pytest.mark.parametrize("degree", [0, 1, 5])
def test_the_basis_is_scipys_normalised(degree):
    s, k = np.linspace(0, 1, 7), np.arange(degree + 1)
    expected = np.sqrt(2 * k + 1) * eval_sh_legendre(k, s[:, None])
    np.testing.assert_allclose(legendre_basis(s, degree), expected, atol=1e-13)


@pytest.mark.parametrize(("rule", "exact_to"), [(gauss_rule(4), 7), (lobatto_rule(5), 7)])
def test_rules_are_exact_to_their_degree_and_no_further(rule, exact_to):
    nodes, weights = rule
    errors = [abs(weights @ nodes**k - 1 / (k + 1)) for k in range(exact_to + 2)]
    assert max(errors[:-1]) < 1e-14 < errors[-1]


@pytest.mark.parametrize("stages", [1, 2, 6])
def test_the_tableau_integrates_polynomials_up_to_each_node(stages):
    nodes, _ = gauss_rule(stages)
    for k in range(stages):
        integrals = nodes ** (k + 1) / (k + 1)
        np.testing.assert_allclose(gauss_tableau(stages) @ nodes**k, integrals, atol=1e-14)
