"""Shared kernel matrices against scikit-learn's pairwise kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from sksvm.kernels.builtin import BuiltinKernel
from sksvm.kernels.gram import StoredGram
from sksvm.kernels.shared import (
    Subproblems,
    cache_matrix,
    compute_shared_gram,
    take_samples,
)

KERNEL, SAMPLE_COUNT = BuiltinKernel("rbf", 0.2), 400
MATRIX_BYTES = 8 * SAMPLE_COUNT**2
IS_USED = np.ones(SAMPLE_COUNT, bool)


def make_samples():
    random = np.random.default_rng(0)
    return random.normal(size=(SAMPLE_COUNT, 4)), random.integers(5, size=SAMPLE_COUNT)


def test_fold_reads_the_values_of_its_samples():
    (X, labels), random = make_samples(), np.random.default_rng(1)
    X[-20:], labels[-20:] = X[:20], labels[:20]
    cache_bytes = 2 * MATRIX_BYTES
    shared = compute_shared_gram(KERNEL, X, labels, IS_USED, IS_USED, True, cache_bytes)
    assert shared.matrix.nbytes == cache_bytes - shared.free_bytes == 8 * 380**2
    fold = random.permutation(len(X))[:300]
    gram, expected = take_samples(shared, fold), rbf_kernel(X[fold], gamma=0.2)
    assert_allclose(gram.compute_submatrix(np.arange(300)), expected, atol=1e-13)
    rows, columns, coef = np.arange(50, 200), np.arange(0, 300, 2), random.normal(size=150)
    assert_allclose(gram.matvec(rows, columns, coef), expected[rows][:, columns] @ coef, atol=1e-12)


def test_samples_that_are_read_in_place_need_no_memory_for_copies():
    (X, labels), rows = make_samples(), np.arange(SAMPLE_COUNT)
    uncached = KERNEL.build_gram(X, rows, 2.5 * MATRIX_BYTES, False)
    assert cache_matrix(uncached, rows, Subproblems(np.array([400]), labels), 6) is uncached
    assert isinstance(cache_matrix(uncached, rows, solve_count=6), StoredGram)


def test_nothing_is_stored_in_a_small_cache():
    X, labels = make_samples()
    assert not compute_shared_gram(KERNEL, X, labels, IS_USED, IS_USED, True, MATRIX_BYTES)


def test_training_samples_of_one_fold_are_consecutive_in_the_order_of_a_fit():
    X, labels = make_samples()
    X[-20:], labels[-20:] = X[:20], labels[:20]
    is_training = np.arange(SAMPLE_COUNT) >= 100
    shared = compute_shared_gram(KERNEL, X, labels, is_training, ~is_training, False, 1e8)
    first, _ = KERNEL.group_duplicates(X[100:], np.arange(300), labels[100:].astype(float))
    assert shared.positions[100 + first].tolist() == list(range(300))


@pytest.mark.parametrize(
    ("sizes", "solve_count", "cache_fraction", "is_stored"),
    [
        ([40] * 190, 1, 2, True),
        ([40] * 190, 1, 1, False),
        ([100] * 3, 1, 2, False),
        ([400], 1, 4, False),
        ([400], 6, 4, True),
        ([400], 6, 2.5, False),
    ],
)
def test_values_are_stored_if_solves_repeat_them(sizes, solve_count, cache_fraction, is_stored):
    (X, labels), rows = make_samples(), np.arange(SAMPLE_COUNT)
    uncached = KERNEL.build_gram(X, rows, cache_fraction * MATRIX_BYTES, False)
    gram = cache_matrix(uncached, rows, Subproblems(np.array(sizes), labels), solve_count)
    assert isinstance(gram, StoredGram) == is_stored
    assert_allclose(gram.compute_submatrix(rows), rbf_kernel(X, gamma=0.2), atol=1e-13)
