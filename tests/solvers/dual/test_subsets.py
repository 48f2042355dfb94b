"""Decomposition of problems that are far larger than a working set."""

import threading

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import sksvm
from sksvm.kernels import gram, shared
from sksvm.solvers.dual import decomposition
from tests.conftest import KERNEL_MODELS, make_classification_data, make_data_for
from tests.optimality import compute_violation


@pytest.mark.parametrize("model", KERNEL_MODELS, ids=repr)
def test_nested_subsets_meet_tol(model, monkeypatch):
    monkeypatch.setattr(decomposition, "_MIN_ENTERING_COUNT", 32)
    monkeypatch.setattr(decomposition, "_NESTING_RATIO", 4)
    monkeypatch.setattr(gram, "_MAX_UNDIVIDED_BYTES", 0)
    sizes, create_certificate = set(), decomposition.DualCertificate
    monkeypatch.setattr(
        decomposition,
        "DualCertificate",
        lambda problem, state: (
            sizes.add(len(problem.samples)) or create_certificate(problem, state)
        ),
    )
    X, y = make_data_for(model, 2400)
    model = clone(model).set_params(shrinking=False).fit(X, y)
    assert min(sizes) < 2400 / 8
    assert compute_violation(model, X, y) <= model.tol


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_more_free_variables_than_the_cache_holds(kernel):
    X, y = make_classification_data(1500, n_features=100)
    model = sksvm.SVC(C=100, kernel=kernel, cache_size=1).fit(X, y)
    assert 8 * (abs(model.dual_coef_) < 100).sum() ** 2 > 4 * 2**20
    assert compute_violation(model, X, y) <= model.tol


@pytest.mark.parametrize(("cache_size", "is_repeated"), [(10, True), (50, False)])
def test_class_pairs_that_exceed_their_quota_are_repeated(cache_size, is_repeated, monkeypatch):
    monkeypatch.setattr(decomposition, "_MIN_ENTERING_COUNT", 128)
    monkeypatch.setattr(gram, "_MAX_UNDIVIDED_BYTES", 8 * 256**2)
    monkeypatch.setattr(shared, "_has_memory", lambda *_: False)
    solves, solve = [], decomposition.Decomposition.solve
    barrier = threading.Barrier(2, timeout=60)

    def solve_concurrently(*arguments):
        solves.append(None)
        try:
            return solve(*arguments)
        finally:
            # The first two solves hold their memory until both end, however they are scheduled.
            if len(solves) <= 2:
                barrier.wait()

    monkeypatch.setattr(decomposition.Decomposition, "solve", solve_concurrently)
    X, y = make_classification_data(1500, n_features=60, n_classes=3)
    model = sksvm.SVC(C=10, cache_size=cache_size)
    with threadpool_limits(2):
        actual = clone(model).fit(X, y)
    assert (len(solves) > 3) == is_repeated
    with threadpool_limits(1):
        expected = clone(model).fit(X, y)
    assert_array_equal(actual.dual_coef_, expected.dual_coef_)
    assert compute_violation(actual, X, y) <= model.tol
