"""The choice between the dual and the primal solver."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import sksvm
from sksvm.solvers import selection
from sksvm.solvers.primal import driver
from tests.conftest import make_classification_data
from tests.optimality import compute_violation


@pytest.fixture
def selected_solvers(monkeypatch):
    """The results of select_solver, in order."""
    selected, select_solver = [], selection.select_solver
    monkeypatch.setattr(
        selection,
        "select_solver",
        lambda *arguments: selected.append(select_solver(*arguments)) or selected[-1],
    )
    return selected


@pytest.mark.parametrize(
    ("shape", "class_count", "expected"),
    [
        ((256, 5), 2, "dual"),
        ((257, 5), 2, "primal"),
        ((700, 5), 3, "dual"),
        ((701, 5), 3, "primal"),
        ((1500, 50), 3, "dual"),
        ((2001, 100), 3, "primal"),
    ],
)
def test_solver_follows_the_shape(shape, class_count, expected, selected_solvers, monkeypatch):
    X, y = np.random.default_rng(0).normal(size=shape), np.arange(shape[0]) % class_count
    X[np.arange(len(y)), y] += 6
    if expected == "dual":
        monkeypatch.delattr(driver.PrimalSolver, "solve")
    else:
        monkeypatch.delattr(selection, "solve_risk_dual")
    model = sksvm.SVC(kernel="linear", multi_class="ovr").fit(X, y)
    assert selected_solvers[0] == expected
    assert compute_violation(model, X, y) <= model.tol
    assert model.score(X, y) > 0.98


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
@pytest.mark.parametrize("verbose", [False, True])
def test_solver_does_not_depend_on_the_batches(multi_class, verbose, selected_solvers):
    # With verbose=True, each batch has one subproblem.
    X, y = make_classification_data(600, 3, 20)
    sksvm.SVC(kernel="linear", multi_class=multi_class, verbose=verbose).fit(X, y)
    assert set(selected_solvers) == {"dual"}


@pytest.mark.parametrize(("row_count", "expected"), [(1, "dual"), (200, "primal")])
def test_typical_norm_selects_the_solver(row_count, expected, selected_solvers):
    X, y = make_classification_data(200, 5, 20)
    X[:row_count, 0] *= 1e4
    model = sksvm.SVC(kernel="linear", C=10).fit(X, y)
    assert selected_solvers[0] == expected
    assert compute_violation(model, X, y) <= model.tol


@pytest.mark.parametrize(("feature_count", "expected"), [(59, "primal"), (60, "dual")])
def test_wide_data_selects_the_dual_solver_at_large_c(feature_count, expected, selected_solvers):
    X, y = 1e3 * np.random.default_rng(0).normal(size=(60, feature_count)), np.arange(60) % 2
    model = sksvm.SVC(kernel="linear", C=100).fit(X, y)
    assert selected_solvers[0] == expected
    assert compute_violation(model, X, y) <= model.tol


@pytest.mark.parametrize(
    ("shape", "storage", "C", "expected"),
    [
        ((300, 300), np.array, 0.1, "dual"),
        ((300, 300), np.array, 0.05, "primal"),
        ((300, 299), np.array, 0.1, "primal"),
        ((300, 300), sp.csr_array, 0.1, "primal"),
        ((1000, 1001), np.array, 0.1, "dual"),
        ((1001, 1001), np.array, 0.1, "primal"),
    ],
)
def test_wide_dense_data_has_a_higher_limit(shape, storage, C, expected, selected_solvers):
    X, y = storage(np.random.default_rng(0).normal(size=shape)), np.arange(shape[0]) % 2
    model = sksvm.SVC(kernel="linear", C=C).fit(X, y)
    assert selected_solvers[0] == expected
    assert compute_violation(model, X, y) <= model.tol


def test_dual_solver_certifies_the_gap_of_a_hard_margin(monkeypatch):
    monkeypatch.delattr(driver.PrimalSolver, "solve")
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 2000)), random.normal(size=300)
    model = sksvm.LinearSVR(C=1e4).fit(X, y)
    # With this C, the solution is the interpolant of least norm.
    expected = np.linalg.lstsq(X - X.mean(axis=0), y)[0]
    assert_allclose(model.coef_, expected, atol=1e-8)
    assert model.duality_gap_ <= model.tol * model.objective_


@pytest.mark.parametrize("class_count", [2, 3])
def test_primal_solver_continues_from_the_dual_iterate(class_count, monkeypatch):
    random, start_objectives, solve = np.random.default_rng(0), [], driver.PrimalSolver.solve
    X = random.normal(size=(60, 200)) * np.logspace(-2, 4, 200)
    monkeypatch.setattr(
        driver.PrimalSolver,
        "solve",
        lambda solver, point: (
            start_objectives.append(solver.problem.compute_objective(point.x))
            or solve(solver, point)
        ),
    )
    model = sksvm.LinearSVC(loss="hinge", C=1e4)
    model.fit(X, np.arange(60) % class_count)
    # Zero weights would give an objective of over 6,000.
    assert 0 < max(start_objectives) < 1


@pytest.mark.parametrize(
    ("class_sizes", "expected"),
    [((500, 500, 300), {"dual"}), ((501, 500, 300), {"primal"})],
)
def test_largest_class_pair_selects_the_solver(class_sizes, expected, selected_solvers):
    y = np.repeat(np.arange(3), class_sizes)
    X = np.random.default_rng(0).normal(size=(len(y), 50)) + 3 * np.eye(3, 50)[y]
    model = sksvm.SVC(kernel="linear").fit(X, y)
    assert set(selected_solvers) == expected
    assert compute_violation(model, X, y) <= model.tol


def test_class_pairs_do_not_each_keep_a_copy_of_their_samples(selected_solvers):
    y = np.repeat(np.arange(16), 501)
    X = np.random.default_rng(0).normal(size=(len(y), 150)) + 8 * np.eye(16, 150)[y]
    tracemalloc.start()
    with threadpool_limits(2):
        sksvm.SVC(kernel="linear").fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(selected_solvers) == {"primal"}
    # The samples of all pairs are 15 copies of X.
    assert peak_bytes < 6 * X.nbytes
