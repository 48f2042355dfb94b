"""Newton steps on a Hessian of one panel and of several."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

import sksvm


@pytest.mark.parametrize("sample_count", [1500, 1703, 3302], ids=["one", "two", "four"])
def test_interpolation_matches_a_linear_solve_in_few_blocks(sample_count):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(sample_count, 20)), random.normal(size=sample_count)
    # With no tube and no active bound, every variable is free and K @ coef = y.
    model = sksvm.SVR(C=1e4, epsilon=0, gamma=0.1, tol=1e-9, fit_intercept=False).fit(X, y)
    expected = np.linalg.solve(rbf_kernel(X, gamma=0.1), y)
    assert_allclose(model.dual_coef_[0], expected, atol=1e-7)
    # With a wrong product, the steps are rejected and blocks do their work.
    assert model.n_iter_ < 0.3 * sample_count

    coef = model.dual_coef_
    with threadpool_limits(1):
        assert_array_equal(model.fit(X, y).dual_coef_, coef)
