"""Rows that are read in place, against rows that are copied."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import sksvm
from sksvm.kernels.gram import StoredGram
from sksvm.solvers.dual.problem import DualProblem
from sksvm.solvers.dual.retention import borrow_retained_rows, mark_contiguous_subproblems
from sksvm.solvers.losses import HingeLoss
from tests.conftest import make_classification_data
from tests.optimality import compute_violation


def create_problem(samples, offsets):
    gram = StoredGram(np.eye(6), 1e4, positions=np.array([2, 3, 4, 5, 1, 0]))
    loss = HingeLoss.from_labels(np.ones(len(samples)), np.ones(len(samples)))
    return DualProblem.from_loss(gram, np.array(samples), np.array(offsets), loss, False)


def test_consecutive_positions_are_read_in_place():
    problem = create_problem([0, 1, 2, 4, 5, 0, 2, 5, 4], [0, 3, 5, 7, 9])
    assert mark_contiguous_subproblems(problem).tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    ("samples", "offsets", "expected_bytes"),
    [([0, 1, 2], [0, 3], 0), ([0, 1, 3], [0, 3], 72), ([0, 2, 1, 3], [0, 2, 4], 0)],
)
def test_only_a_single_scattered_problem_retains_stored_rows(samples, offsets, expected_bytes):
    problem = create_problem(samples, offsets)
    problem.gram.retain_rows()
    with borrow_retained_rows(problem, np.arange(len(offsets) - 1)):
        assert problem.gram.free_bytes == 1e4 - expected_bytes


def test_matrix_that_exceeds_the_cache_is_solved_with_or_without_gaps():
    X, y = make_classification_data(600)
    K, model = rbf_kernel(X), sksvm.SVC(kernel="precomputed", C=10, cache_size=0.5)
    assert compute_violation(model.fit(K, y), K, y) <= model.tol
    # A sample without weight leaves a gap in the rows.
    kept = np.arange(600) != 300
    actual = model.fit(K, y, kept.astype(float)).decision_function(K)
    expected = model.fit(K[kept][:, kept], y[kept]).decision_function(K[:, kept])
    np.testing.assert_allclose(actual, expected, atol=1e-2)
