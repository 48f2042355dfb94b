"""Fits that start in single precision, against an independent check in double precision."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import sksvm
from sksvm.kernels.builtin import BuiltinGram
from sksvm.kernels.gram import Approximation
from sksvm.solvers.dual import refinement
from tests.conftest import (
    KERNEL_MODELS,
    make_classification_data,
    make_data_for,
    make_regression_data,
)
from tests.optimality import compute_violation, iterate_subproblems, multiply_kernel
from tests.test_process import run_script


@pytest.fixture(autouse=True, scope="module")
def approximate_small_problems():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refinement, "_MIN_MATRIX_COST", 0)
        patch.setattr("sksvm.kernels.builtin._MAX_DENSIFIED_ENTRIES", 0)
        patch.setattr("sksvm.kernels.shared._has_memory", lambda *_: False)
        patch.setattr("sksvm.training.train._MAX_POLISHED_SAMPLES", 0)
        yield


@pytest.fixture
def solves(monkeypatch):
    """The precision of each solve, and whether it changed each subproblem."""
    records, solve = [], refinement.solve_subproblems

    def record_solve(problem, state, *arguments):
        initial = state.beta.copy()
        results = solve(problem, state, *arguments)
        is_changed = problem.reduce_by_subproblem(state.beta != initial, np.logical_or)
        records.append((problem.gram.dtype.name, is_changed.tolist()))
        return results

    monkeypatch.setattr(refinement, "solve_subproblems", record_solve)
    return records


@pytest.fixture
def coarse_approximation(monkeypatch):
    """Approximate by twice the gamma, which changes no entry by more than 0.25."""

    def create_approximation(exact):
        kernel = replace(exact.kernel, gamma=2 * exact.kernel.gamma)
        gram = BuiltinGram(kernel, exact.X, np.arange(len(exact.X)), exact.free_bytes)
        return Approximation(gram, np.full(len(exact.X), 0.25))

    monkeypatch.setattr(BuiltinGram, "create_approximation", create_approximation)
    monkeypatch.setattr(refinement, "_MAX_ENTRY_ERROR", 1.0)


def assert_certificate_is_exact(model, X, y):
    # The check has its own rounding error, in proportion to the coefficients.
    assert compute_violation(model, X, y) <= model.kkt_violation_.max() + 1e-12 * (1 + model.C)
    for index, (rows, signs, beta) in enumerate(iterate_subproblems(model, y)):
        values = multiply_kernel(model, X, rows, beta)
        atol = 1e-11 * (1 + model.C) * np.abs(beta).sum()
        assert_allclose(model.objective_[index], beta @ (values / 2 - signs), 0, atol)
        if len(model.classes_) == 2:
            loss = np.maximum(1 - signs * (values + model.intercept_[0]), 0).sum()
            expected = beta @ (values - signs) + model.C * loss
            assert_allclose(model.duality_gap_[0], expected, 0, atol)


@given(
    class_count=st.integers(2, 3),
    C=st.sampled_from([1e-3, 1.0, 100.0, 1e4]),
    gamma=st.sampled_from([1e-3, 0.2, 5.0]),
    tol=st.sampled_from([1e-2, 1e-3, 1e-5]),
    outlier=st.sampled_from([1.0, 10.0, 1e9]),
    storage=st.sampled_from([np.asarray, sp.csr_array]),
    seed=st.integers(0, 1000),
)
def test_certificate_is_in_double_precision(class_count, C, gamma, tol, outlier, storage, seed):
    X, y = make_classification_data(150, class_count, seed=seed)
    X[0, 0] = outlier
    model = sksvm.SVC(C=C, gamma=gamma, tol=tol).fit(storage(X), y)
    assert model.kkt_violation_.max() <= tol
    if outlier < 1e9:
        assert_certificate_is_exact(model, X, y)


@pytest.mark.parametrize("model", KERNEL_MODELS, ids=repr)
def test_default_tol_needs_no_step_in_double_precision(model, solves):
    X, y = make_data_for(model, 400)
    model = clone(model).fit(X, y)
    assert solves[:2] == [("float32", [True]), ("float64", [False])]
    assert compute_violation(model, X, y) <= model.tol


@pytest.mark.parametrize(("tol", "first_precision"), [(1e-5, "float32"), (1e-9, "float64")])
def test_tight_tol_is_finished_in_double_precision(tol, first_precision, solves):
    X, y = make_classification_data(400)
    model = sksvm.SVC(C=100, tol=tol).fit(X, y)
    assert solves[0] == (first_precision, [True])
    assert ("float64", [True]) in solves
    assert compute_violation(model, X, y) <= tol


def test_ill_conditioned_problem_takes_about_as_many_blocks_as_in_double_precision(monkeypatch):
    X, y = make_regression_data(600, 6)
    actual = sksvm.SVR(C=1e7, gamma=0.05).fit(X, y)
    monkeypatch.setattr(refinement, "_MIN_MATRIX_COST", np.inf)
    assert actual.n_iter_ < 1.5 * clone(actual).fit(X, y).n_iter_


def test_matrix_that_rounding_makes_indefinite_prints_nothing():
    script = """
        import numpy as np, sksvm
        x, noise = np.random.default_rng(0).normal(size=(2, 3400))
        X = ((x + 3) * (abs(x) > 1))[:, None]
        sksvm.SVR(C=1e3, gamma=0.01).fit(X, np.sin(2 * x) + x + 0.2 * noise)
    """
    assert run_script(script) == ""


def test_only_the_class_pairs_of_an_outlier_start_in_double_precision(solves):
    X, y = make_classification_data(300, 3)
    X[np.flatnonzero(y == 2)[0], 0] = 1e4
    sksvm.SVC(gamma=0.2).fit(X, y)
    assert solves[:2] == [("float32", [True, False, False]), ("float64", [False, True, True])]


@pytest.mark.usefixtures("coarse_approximation")
@pytest.mark.parametrize("C", [0.1, 10.0])
def test_coarse_approximation_does_not_change_the_certificate(C):
    X, y = make_classification_data(300)
    model = sksvm.SVC(C=C).fit(X, y)
    assert model.kkt_violation_[0] <= model.tol
    assert_certificate_is_exact(model, X, y)


def test_errors_of_a_warm_start_are_carried_to_the_next_solve(monkeypatch):
    X, y = make_classification_data(300, class_sep=3.0, flip_y=0)
    solve, states = refinement._solve_approximately, []

    def approximate_once(problem, state, *arguments):
        states.append(state.errors.copy())
        if len(states) == 1:
            solve(problem, state, *arguments)

    monkeypatch.setattr(refinement, "_solve_approximately", approximate_once)
    model = sksvm.MaximalMarginClassifier(kernel="rbf", gamma=1e-3).fit(X, y)
    assert [errors.any() for errors in states[:2]] == [False, True]
    assert ((2 * y - 1) * model.decision_function(X)).min() > 1 - model.tol


def test_certificate_at_max_iter_is_in_double_precision():
    X, y = make_classification_data(400)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = sksvm.SVC(max_iter=3).fit(X, y)
    assert_array_equal(model.n_iter_, [3])
    assert_certificate_is_exact(model, X, y)


def test_model_without_support_vectors():
    X, y = make_data_for(sksvm.SVR(), 100)
    model = sksvm.SVR(epsilon=100).fit(X, y)
    assert len(model.support_) == 0
    assert model.kkt_violation_[0] == 0
