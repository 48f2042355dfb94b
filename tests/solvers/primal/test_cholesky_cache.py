"""The updated Cholesky factor, against a dense solve."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sksvm.kernels.rows import RowMatrix
from sksvm.solvers.primal.cholesky_cache import CholeskyCache
from sksvm.solvers.primal.gram_cache import GramCache

ROW_COUNT, FEATURE_COUNT = 150, 96


class System:
    """A factorized system whose weights and diagonal a test changes in place."""

    def __init__(self, random, storage=np.array, has_intercept=True, weight=1.0, max_entry=1.0):
        X = random.normal(size=(ROW_COUNT, FEATURE_COUNT)).round()
        self.A = np.c_[X, np.ones((ROW_COUNT, int(has_intercept)))]
        self.weights = weight * (np.arange(ROW_COUNT) < 90)
        self.diagonal = np.ones(self.A.shape[1])
        rows = RowMatrix(storage(X), has_intercept)
        self.gram = GramCache(rows, self.weights, np.zeros(0, np.intp))
        self.cache = CholeskyCache(self.gram, max_entry)
        self.factorize()

    def factorize(self):
        self.gram.count_changes()
        assert self.cache.factorize_matrix(self.diagonal)

    def assert_solves(self, rhs):
        matrix = self.A.T @ (self.weights[:, None] * self.A) + np.diag(self.diagonal)
        actual, expected = rhs.copy(), np.linalg.solve(matrix, rhs)
        self.cache.solve_system(actual)
        assert_allclose(actual, expected, atol=1e-6 * np.abs(expected).max())


@given(
    st.integers(0, 1000),
    st.sampled_from([np.array, sp.csr_array]),
    st.booleans(),
    st.sampled_from([1e-3, 1.0, 1e4]),
    st.lists(st.integers(0, 10), min_size=1, max_size=2),
)
def test_updates_follow_the_weights(seed, storage, has_intercept, weight, change_counts):
    random = np.random.default_rng(seed)
    system, expected_count = System(random, storage, has_intercept, weight), 0
    for count in change_counts:
        rows = random.choice(ROW_COUNT, count, replace=False)
        system.weights[rows] = weight - system.weights[rows]
        system.diagonal[-1] *= 0.01
        expected_count += count + 1
        assert system.cache.update_factor(system.diagonal)
        assert system.cache.update_count == expected_count
        system.assert_solves(random.normal(size=len(system.diagonal)))


@pytest.mark.parametrize("change_counts", [[13], [12, 12, 9]], ids=["at once", "in total"])
def test_many_changes_need_a_new_factor(change_counts):
    system, results = System(np.random.default_rng(0)), []
    for count in change_counts:
        system.weights[-count:] += 1.0
        results.append(system.cache.update_factor(system.diagonal))
    assert results == [True] * (len(results) - 1) + [False]
    # The rejected update has left the factor out of date.
    assert not system.cache.update_factor(system.diagonal)
    system.factorize()
    system.assert_solves(np.ones(len(system.diagonal)))


@pytest.mark.parametrize("row", [0, -1], ids=["removal", "insertion"])
def test_update_that_would_cancel_digits_is_rejected(row):
    system = System(np.random.default_rng(0), weight=1e9)
    system.weights[row] = 1e9 - system.weights[row]
    assert not system.cache.update_factor(system.diagonal)


def test_factor_with_an_extreme_entry_is_reused_but_not_updated():
    system = System(np.random.default_rng(0), max_entry=1e9)
    assert system.cache.update_factor(system.diagonal)
    system.weights[-1] = 1.0
    assert not system.cache.update_factor(system.diagonal)
