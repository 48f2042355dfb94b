"""The cache of inner products between rows, against their definition."""

import numpy as np
from numpy.testing import assert_allclose

from sksvm.solvers.primal.row_products import RowProductCache


def test_gram_follows_the_rows_and_weights():
    random, cache = np.random.default_rng(0), RowProductCache()
    X, is_active = random.normal(size=(30, 12)), random.random(30) < 0.5
    for step in range(60):
        is_active ^= random.random(30) < (0.8 if step % 10 == 9 else 0.1)
        indices, weights = is_active.nonzero()[0], np.full(12, random.uniform(0.1, 10))
        weights[[-1, step // 20]] = random.uniform(20, 100, 2)
        scales = random.uniform(0.1, 10, len(indices))
        matrix = scales[:, None] * X[indices]

        actual = cache.compute_gram(matrix, indices, scales, weights)

        assert_allclose(actual, matrix * weights @ matrix.T, atol=1e-9)


def test_only_entering_rows_are_multiplied():
    X, cache = np.random.default_rng(0).normal(size=(5, 7)), RowProductCache()
    cache.compute_gram(X[:4], np.arange(4), np.ones(4), np.ones(7))
    actual = cache.compute_gram(np.zeros((4, 7)), np.arange(1, 5), np.ones(4), np.ones(7))
    assert_allclose(actual, np.pad(X[1:4] @ X[1:4].T, (0, 1)))
