"""max_iter, warm_start, verbose, threads and memory, in every kind of linear model."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import sksvm
from sksvm.formulations import c_svm
from sksvm.solvers import selection
from sksvm.solvers.primal import driver
from tests.benchmarks.linear_suites import make_documents, make_sweep_case
from tests.solvers.primal.oracle import make_targets

MODELS = [
    sksvm.LinearSVC(),
    sksvm.LinearSVC(loss="hinge"),
    sksvm.LinearSVC(penalty="l1"),
    sksvm.LinearSVC(penalty="l1", loss="hinge"),
    sksvm.LinearSVC(multi_class="crammer_singer"),
    sksvm.LinearSVR(),
    sksvm.SVC(kernel="linear"),
    sksvm.SoftMarginClassifier(budget=30),
    sksvm.MaximalMarginClassifier(),
]


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


@pytest.fixture
def data(model):
    random = np.random.default_rng(0)
    X = random.normal(size=(800, 20))
    scores = X @ random.normal(size=20)
    if is_regressor(model):
        return X, scores + random.normal(size=800)
    return X, make_targets(scores, model.multi_class)


@pytest.mark.parametrize("max_iter", [1, 3])
def test_max_iter_bounds_all_phases_together(model, data, max_iter, monkeypatch):
    counts, descend, step = (
        [],
        driver.CoordinateDescent.run_iteration,
        driver.NewtonMethod.run_steps,
    )

    def count_steps(*arguments):
        estimate, count = step(*arguments)
        counts.append(count)
        return estimate, count

    monkeypatch.setattr(driver.NewtonMethod, "run_steps", count_steps)
    monkeypatch.setattr(
        driver.CoordinateDescent, "run_iteration", lambda *a: counts.append(1) or descend(*a)
    )
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}"):
        model.set_params(max_iter=max_iter).fit(*data)
    assert np.max(model.n_iter_) == sum(counts) == max_iter
    assert model.score(*data) > 0.5


def test_warm_start_reaches_the_same_model_in_fewer_iterations(model, data):
    cold = clone(model).fit(*data)
    model.set_params(warm_start=True).fit(*data).fit(*data)
    assert np.max(model.n_iter_) < 0.7 * np.max(cold.n_iter_)
    assert_allclose(model.coef_, cold.coef_, atol=1e-3 * np.abs(cold.coef_).max())


def test_warm_start_from_an_unrelated_model_reaches_the_optimum(model, data):
    X, y = data
    expected = clone(model).fit(X, y).objective_
    model.set_params(warm_start=True).fit(-0.1 * X, y).fit(X, y)
    assert_allclose(model.objective_, expected, rtol=model.tol)


def test_only_verbose_prints(model, data, capfd):
    model.fit(*data)
    assert capfd.readouterr() == ("", "")
    model.set_params(verbose=True).fit(*data)
    assert "violation" in capfd.readouterr().out


def test_tight_tolerance_is_met(model, data):
    model.set_params(tol=1e-9).fit(*data)
    assert model.kkt_violation_[0] <= 1e-9
    assert model.duality_gap_[0] <= 1e-8 * abs(model.objective_[0])


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("feature_count", [10, 5000], ids=["newton", "descent"])
def test_threads_do_not_change_the_model(loss, feature_count):
    X, y = make_documents(np.random.default_rng(0), 3000, feature_count, 4, is_hashed=False)
    with threadpool_limits(1):
        expected = sksvm.LinearSVC(loss=loss).fit(X, y).coef_
    assert_array_equal(sksvm.LinearSVC(loss=loss).fit(X, y).coef_, expected)


def test_empty_columns_change_nothing_and_take_little_memory():
    X, y = make_documents(np.random.default_rng(0), 400, 2**20, 8, is_hashed=True)
    tracemalloc.start()
    model = sksvm.SVC(kernel="linear", tol=1e-6).fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Dense weights for the 28 pairs would take 224 MB.
    assert peak_bytes < 50 * 2**20
    stored = np.unique(X.indices)
    expected = clone(model).fit(X[:, stored].toarray(), y)
    assert_allclose(sp.csr_array(model.coef_)[:, stored].toarray(), expected.coef_, atol=1e-5)


@pytest.mark.parametrize("solver", ["OSQP", "CLARABEL"])
def test_crammer_singer_equals_its_cvxpy_program(solver):
    X = np.random.default_rng(0).normal(size=(400, 4))
    y = make_targets(X @ [2, 1, -1, 0], "crammer_singer")

    def limit_weights(coef, *_):
        return [cp.norm(coef, 1 if solver == "OSQP" else 2) <= 2]

    model = sksvm.LinearSVC(multi_class="crammer_singer", constraints=limit_weights, solver=solver)
    program = model.fit(X, y).to_cvxpy(X, y)
    assert model.objective_[0] == pytest.approx(program.solve("CLARABEL"), rel=1e-6)
    assert_allclose(model.coef_, program.var_dict["coef"].value, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "density", "squared_norm", "expects_descent"),
    [((2000, 5000), 0.01, 1, True), ((2000, 300), 1, 1, True), ((20_000, 10), 1, 10, False)],
)
def test_method_follows_the_shape(shape, density, squared_norm, expects_descent, monkeypatch):
    random = np.random.default_rng(0)
    X = sp.random_array(shape, density=density, rng=random).tocsr()
    X.data = random.normal(size=X.nnz) * np.sqrt(squared_norm / (density * shape[1]))
    monkeypatch.delattr(
        driver.NewtonMethod if expects_descent else driver.CoordinateDescent, "get_point"
    )
    assert sksvm.LinearSVC().fit(X, X @ np.ones(shape[1]) > 0).n_iter_ < 20


@pytest.mark.parametrize("positive_count", [470, 495])
def test_descent_finds_the_intercept_when_no_multiplier_is_free(positive_count, monkeypatch):
    X = make_documents(np.random.default_rng(0), 1000, 300, 2, False)[0]
    y = np.arange(1000) < positive_count
    monkeypatch.delattr(driver, "NewtonMethod")
    actual = sksvm.LinearSVC(loss="hinge", C=1e-3).fit(X, y)
    expected = sklearn.svm.SVC(kernel="linear", C=1e-3, tol=1e-8).fit(X, y)
    assert_allclose(actual.intercept_, expected.intercept_, atol=1e-3)
    assert actual.n_iter_ < 10


def test_descent_adapts_to_rows_with_a_large_mean(monkeypatch):
    *_, parameters, data = make_sweep_case(80336)
    assert (parameters, data.X.shape) == ({"loss": "hinge", "C": 1e4}, (300, 2005))
    monkeypatch.setattr(selection, "select_solver", lambda *_: "primal")
    monkeypatch.delattr(driver, "NewtonMethod")
    # With a fixed penalty parameter for the intercept, it takes 33 iterations.
    assert sksvm.LinearSVC(**parameters).fit(data.X, data.y).n_iter_ < 20


def test_slow_descent_passes_its_iterate_to_newton(monkeypatch):
    random, starts = np.random.default_rng(0), []
    X = random.normal(size=(600, 5)) @ random.normal(size=(5, 600))
    create = driver.NewtonMethod
    monkeypatch.setattr(selection, "select_solver", lambda *_: "primal")
    monkeypatch.setattr(driver, "NewtonMethod", lambda *a: starts.append(a[1]) or create(*a))
    model = sksvm.LinearSVC(loss="hinge").fit(X, X[:, 0] + random.normal(size=600) > 0)
    assert starts[0].multipliers.any()
    assert model.n_iter_ < 150


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
def test_primal_solver_replaces_only_the_failed_duals(storage, monkeypatch):
    random, dual_calls, primal_counts = np.random.default_rng(0), [], []
    X, y = random.normal(size=(150, 4)), np.arange(150) % 3
    X[:, 0] += y
    weight = np.arange(150) % 7
    solve_dual, solve_primal = selection.solve_risk_dual, c_svm.solve_linear_problems

    def corrupt_second_pair(*arguments):
        dual_calls.append(solutions := solve_dual(*arguments))
        solutions.kkt_violation[1] = solutions.intercept[1] = 1e3
        return solutions

    def count_problems(problems, *arguments):
        primal_counts.append(len(problems))
        return solve_primal(problems, *arguments)

    monkeypatch.setattr(selection, "solve_risk_dual", corrupt_second_pair)
    monkeypatch.setattr(c_svm, "solve_linear_problems", count_problems)
    parameters = {"kernel": "linear", "tol": 1e-7, "decision_function_shape": "ovo"}
    model = sksvm.SVC(**parameters).fit(storage(X), y, weight)

    expected = sklearn.svm.SVC(**parameters).fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert (len(dual_calls), primal_counts) == (1, [1])
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-4)
    assert_allclose(abs(model.dual_coef_).sum(), abs(expected.dual_coef_).sum(), rtol=1e-4)
