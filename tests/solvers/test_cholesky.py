"""The blocked Cholesky factorization, against LAPACK's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from sksvm.solvers.cholesky import solve_cholesky, try_cholesky
from sksvm.threads import limit_blas_threads


def make_definite_matrix(size):
    rows = np.random.default_rng(size).normal(size=(size, 20))
    return rows @ rows.T + np.eye(size)


@pytest.mark.parametrize("size", [1, 383, 384, 385, 800])
def test_factor_equals_lapack_on_any_number_of_threads(size):
    matrix, factors = make_definite_matrix(size), []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count), limit_blas_threads():
            factors.append(try_cholesky(matrix))
    assert_array_equal(*factors)
    assert_allclose(np.tril(factors[0]), np.linalg.cholesky(matrix), atol=1e-11)
    assert_allclose(matrix @ solve_cholesky(factors[0], np.ones(size)), 1, atol=1e-10)


@pytest.mark.parametrize(("size", "index"), [(10, 9), (400, 0), (400, 200), (400, 399)])
def test_indefinite_matrix_has_no_factor(size, index):
    matrix = make_definite_matrix(size)
    matrix[index, index] = -1
    assert try_cholesky(matrix, must_be_accurate=False) is None


def test_cancelled_pivot_is_inaccurate():
    matrix = np.array([[1, 1], [1, 1 + 1e-14]])
    assert try_cholesky(matrix) is None
    assert_allclose(try_cholesky(matrix, must_be_accurate=False)[1, 1], 1e-7, rtol=0.01)


def test_mismatched_shapes_are_rejected():
    with pytest.raises(ValueError, match="rhs has 3 entries"):
        solve_cholesky(np.eye(2), np.ones(3))
    with pytest.raises(ValueError, match="reshape"):
        try_cholesky(np.ones((3, 2)))
