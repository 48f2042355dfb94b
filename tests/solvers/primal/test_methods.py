"""Force each method of the primal solver over loss, penalty, storage and weights."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import sksvm
from sksvm.kernels import design
from sksvm.kernels.builtin import BuiltinKernel
from sksvm.kernels.features import Features
from sksvm.kernels.storage import to_dense
from sksvm.programs import primal as programs
from sksvm.solvers import selection
from sksvm.solvers.losses import HingeLoss
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.primal import driver, newton, newton_system, projected_newton
from sksvm.solvers.primal.linear import solve_linear
from sksvm.solvers.problem import RiskProblem
from sksvm.solvers.solution import SolverStatus, WarmStart
from tests.benchmarks.linear_suites import make_documents, make_sweep_case
from tests.solvers.primal.oracle import EPSILON, OBJECTIVES, LinearProblem, make_targets

SAMPLE_COUNT, FEATURE_COUNT = 400, 170
METHODS = {
    "l2": ["descent", "descent then newton", "cholesky", "woodbury", "conjugate gradients"],
    "l1": ["gram model", "factor model"],
}


def force_method(monkeypatch, method):
    def prefers_descent(problem, progress=None):
        return method == "descent" or (method == "descent then newton" and progress is None)

    monkeypatch.setattr(selection, "select_solver", lambda *_: "primal")
    monkeypatch.setattr(driver, "prefers_coordinate_descent", prefers_descent)
    if method == "descent":
        monkeypatch.delattr(driver, "NewtonMethod")
    if method.endswith("model"):
        cost = 0 if method == "gram model" else np.inf
        monkeypatch.setattr(projected_newton, "estimate_factorization_cost", lambda order: cost)
    elif not method.startswith("descent"):
        cholesky_cost = -np.inf if method == "cholesky" else np.inf
        woodbury_cost = 0 if method == "woodbury" else np.inf
        monkeypatch.setattr(newton_system, "estimate_factorization_cost", lambda _: cholesky_cost)
        monkeypatch.setattr(newton_system, "estimate_woodbury_cost", lambda *_: woodbury_cost)


def make_problem(loss, penalty, is_weighted=False, **parameters):
    """Return a problem that is large enough for sparse storage to be kept, and ``tol`` to apply."""
    random = np.random.default_rng(0)
    X = sp.random_array((SAMPLE_COUNT, FEATURE_COUNT), density=0.04, format="csr", rng=random)
    scores = X @ random.normal(size=FEATURE_COUNT) + 0.5 * random.normal(size=SAMPLE_COUNT)
    weight = np.exp(is_weighted * random.normal(size=SAMPLE_COUNT))
    return LinearProblem(X, make_targets(scores, loss), weight, loss, penalty, **parameters)


def solve_directly(problem, X, tol):
    """Return the solver's own result, which has the multipliers too."""
    features = Features(X, np.arange(X.shape[0]), BuiltinKernel("linear"), problem.fit_intercept, 0)
    cost, squared = problem.C * problem.weight, problem.loss.startswith("squared")
    if "epsilon" in problem.loss:
        loss = HingeLoss.from_targets(problem.y, cost, EPSILON, squared)
    else:
        loss = HingeLoss.from_labels(2.0 * problem.y - 1, cost, squared)
    risk = RiskProblem(features, loss, problem.penalty)
    return solve_linear(risk, SolverOptions(tol), WarmStart())


def assert_kkt_conditions(problem, solution, atol):
    coef, beta, cost = to_dense(solution.coef), solution.dual_coef, problem.C * problem.weight
    values = problem.X @ coef + solution.intercept
    if "epsilon" in problem.loss:
        signs = np.where(beta != 0, np.sign(beta), np.sign(problem.y - values))
        residuals = signs * (problem.y - values) - EPSILON
    else:
        signs = 2.0 * problem.y - 1
        residuals = 1 - signs * values
    alpha, v = signs * beta, beta @ problem.X
    assert alpha.min() >= 0
    if problem.loss.startswith("squared"):
        assert_allclose(alpha / (2 * cost), np.maximum(residuals, 0), atol=atol)
    else:
        assert (alpha <= cost).all()
        assert residuals[alpha < cost].max() <= atol
        assert residuals[alpha > 0].min() >= -atol
    assert not problem.fit_intercept or abs(beta.sum()) <= atol * alpha.sum()
    if problem.penalty == "l1":
        assert_allclose(v[coef != 0], np.sign(coef[coef != 0]), atol=2 * atol)
        assert np.abs(v).max() <= 1 + 2 * atol
    else:
        assert np.linalg.norm(v - coef) <= 2 * atol * np.sqrt(2 * solution.objective)


@pytest.fixture(scope="module", params=[False, True], ids=["unweighted", "weighted"])
def is_weighted(request):
    return request.param


@pytest.fixture(scope="module", params=OBJECTIVES, ids="-".join)
def solved_problem(request, is_weighted):
    problem = make_problem(*request.param, is_weighted, fit_intercept=True)
    coef, intercept = problem.solve()
    return problem, coef, problem.evaluate(coef, intercept)


@pytest.mark.parametrize("storage", [sp.csr_array, sp.csr_array.toarray], ids=["sparse", "dense"])
def test_every_method_reaches_the_optimum(solved_problem, storage, monkeypatch, subtests):
    problem, expected_coef, optimum = solved_problem
    X = storage(problem.X)
    for method in METHODS[problem.penalty]:
        if (problem.loss, method) == ("hinge", "factor model"):
            continue
        with subtests.test(method), monkeypatch.context() as patch:
            force_method(patch, method)
            model = problem.create_estimator().fit(X, problem.y, problem.weight)
            objective = problem.evaluate(model.coef_, model.intercept_)
            assert model.objective_[0] == pytest.approx(objective, rel=1e-10)
            assert objective - model.duality_gap_[0] <= optimum * (1 + 1e-8)
            assert model.duality_gap_[0] <= model.tol * objective
            if problem.penalty == "l2":
                assert_allclose(np.atleast_2d(model.coef_), expected_coef, atol=5e-3)
            if problem.loss != "crammer_singer":
                solution = solve_directly(problem, X, 1e-5)
                assert solution.status is SolverStatus.CONVERGED
                assert_kkt_conditions(problem, solution, 1e-5)


@pytest.mark.parametrize(("loss", "penalty"), OBJECTIVES)
@pytest.mark.parametrize("method", ["descent", "cholesky"])
def test_fit_without_an_intercept(loss, penalty, method, monkeypatch):
    problem = make_problem(loss, penalty, fit_intercept=False)
    force_method(monkeypatch, method if penalty == "l2" else "gram model")
    model = problem.fit()
    assert np.all(model.intercept_ == 0)
    assert model.objective_[0] == pytest.approx(problem.evaluate(*problem.solve()), rel=model.tol)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("method", METHODS["l1"])
def test_bounds_reach_columns_that_store_nothing(loss, method, monkeypatch):
    problem = make_problem(loss, "l2", constraints=lambda coef, *_: [coef >= 0.01])
    problem.X.resize(SAMPLE_COUNT, FEATURE_COUNT + 1)
    force_method(monkeypatch, method)
    model = problem.fit()
    assert model.coef_.min() == model.coef_[0, -1] == 0.01
    assert_allclose(model.coef_, problem.solve()[0], atol=2e-3)


@pytest.mark.parametrize(("loss", "penalty"), OBJECTIVES)
def test_small_problem_takes_the_steps_of_a_large_one(loss, penalty, monkeypatch):
    X = np.random.default_rng(0).normal(size=(800, 6))
    problem = LinearProblem(
        X, make_targets(X[:, 0] + X[:, 1] ** 2, loss), np.ones(800), loss, penalty
    )
    actual = problem.fit()
    monkeypatch.setattr(newton, "_MAX_SMALL_ORDER", 0)
    expected = problem.fit()
    assert abs(actual.n_iter_ - expected.n_iter_) <= 3
    assert actual.objective_ == pytest.approx(expected.objective_, rel=actual.tol)


def test_l1_fit_converges_with_as_many_weights_as_support_vectors(monkeypatch):
    random = np.random.default_rng(0)
    X, y = make_documents(random, 250, 5000, 2, is_hashed=False)
    problem = LinearProblem(X, random.permutation(y), np.ones(250), "squared_hinge", "l1", C=100)
    force_method(monkeypatch, "factor model")
    model = problem.fit()
    assert model.n_iter_ < 100
    assert model.objective_[0] == pytest.approx(problem.evaluate(*problem.solve()), rel=model.tol)


@pytest.mark.parametrize("max_passes", [1000, 5], ids=["expensive", "unconverged"])
def test_slow_descent_on_a_factor_passes_to_the_dense_model(max_passes, monkeypatch):
    random = np.random.default_rng(0)
    X, y = make_documents(random, 250, 5000, 2, is_hashed=False)
    problem = LinearProblem(X, random.permutation(y), np.ones(250), "squared_hinge", "l1", C=1e4)
    monkeypatch.setattr(projected_newton, "_FACTOR_SETUP_COST", 0)
    monkeypatch.setattr(projected_newton, "_LASSO_GRAM_VALUE", 0)
    monkeypatch.setattr(projected_newton, "_MAX_PASSES", max_passes)
    results, find_point = [], newton.find_proximal_point
    monkeypatch.setattr(
        newton, "find_proximal_point", lambda *a: results.append(find_point(*a)) or results[-1]
    )
    model = problem.fit()
    assert results[0].is_first_order
    assert not results[-1].is_first_order
    assert model.objective_[0] == pytest.approx(problem.evaluate(*problem.solve()), rel=model.tol)


def test_slow_descent_passes_a_nearly_optimal_point_to_newton():
    random = np.random.default_rng(0)
    X = sp.random_array((2000, 300), density=0.02, rng=random, data_sampler=random.normal).tocsr()
    y = X @ random.normal(size=300) + random.normal(size=2000)
    problem = LinearProblem(X, y, np.ones(2000), "epsilon_insensitive", "l2", C=1)
    model = problem.fit()
    # Descent alone takes 160 iterations.
    assert model.n_iter_ < 80
    assert model.objective_[0] == pytest.approx(problem.evaluate(*problem.solve()), rel=model.tol)


@pytest.mark.parametrize("loss", ["squared_hinge", "epsilon_insensitive", "crammer_singer"])
def test_descent_is_fast_on_rows_with_a_large_mean(loss, monkeypatch):
    random = np.random.default_rng(0)
    X = sp.csr_array(np.eye(5)[random.geometric(0.5, (260, 150)).clip(1, 5) - 1].reshape(260, -1))
    y = make_targets(X @ random.normal(size=750) / 10, loss)
    problem = LinearProblem(X, y, np.ones(260), loss)
    force_method(monkeypatch, "descent")
    model = problem.fit()
    monkeypatch.setattr(design, "_MIN_RELATIVE_MEAN", np.inf)
    uncentered = problem.fit()
    assert model.n_iter_ < 0.7 * uncentered.n_iter_
    assert model.objective_[0] == pytest.approx(problem.evaluate(*problem.solve()), rel=model.tol)


def test_wide_l1_fit_at_a_large_cost_takes_few_steps():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(120, 500)), np.arange(120) % 2
    problem = LinearProblem(X, y, np.ones(120), "squared_hinge", "l1", C=1e4)
    model = problem.fit()
    assert model.n_iter_ < 22
    assert model.objective_[0] == pytest.approx(problem.evaluate(*problem.solve()), rel=model.tol)


@pytest.mark.parametrize(
    ("loss", "max_step_count"),
    [("hinge", 58), ("epsilon_insensitive", 40), ("crammer_singer", 65)],
)
def test_barely_separable_fit_takes_few_steps(loss, max_step_count, monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(520, 130))
    y = make_targets(X[:, 0] + 0.7 * random.normal(size=520), loss)
    problem = LinearProblem(X, y, np.ones(520), loss, C=100.0)
    force_method(monkeypatch, "cholesky")
    model = problem.fit()
    assert model.n_iter_ <= max_step_count
    lower_bound = model.objective_[0] - model.duality_gap_[0]
    actual = problem.evaluate(model.coef_, model.intercept_)
    assert actual == pytest.approx(lower_bound, rel=model.tol)


def test_slow_polishing_of_a_converged_fit_ends_early():
    *_, parameters, data = make_sweep_case(10181470)
    assert (parameters["multi_class"], data.X.shape) == ("crammer_singer", (200, 2000))
    model = sksvm.LinearSVC(**parameters).fit(data.X, data.y)
    assert model.kkt_violation_.max() <= model.tol
    assert model.n_iter_ < 25


def test_nearly_linear_program_with_coupling_constraints_converges():
    *_, parameters, data = make_sweep_case(60000024)
    assert (parameters, data.X.shape) == ({"C": 1e4}, (1000, 200))
    model = sksvm.LinearSVR(
        C=1e4, constraints=lambda coef, *_: [cp.sum(coef) == 0, cp.norm1(coef) <= 2]
    )
    assert model.fit(data.X, data.y).n_iter_ < 100
    assert np.abs(model.coef_).sum() == pytest.approx(2, rel=model.tol)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_overlapping_classes_skip_rounds_of_smoothing(penalty):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1000, 5)), np.arange(1000) % 2
    problem = LinearProblem(X, y, np.ones(1000), "squared_hinge", penalty, C=1e7)
    model = problem.fit()
    assert model.n_iter_ <= 4
    assert model.objective_[0] == pytest.approx(problem.evaluate(*problem.solve()), rel=model.tol)


def test_crammer_singer_hessian_needs_no_qr_factorization(monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 6))
    y = (X @ random.normal(size=(6, 3))).argmax(axis=1)
    problem = LinearProblem(X, y, np.ones(1000), "crammer_singer")
    force_method(monkeypatch, "cholesky")
    monkeypatch.delattr(newton_system.NewtonSystem, "factorize_by_rows")
    model = problem.fit()
    assert model.objective_[0] == pytest.approx(problem.evaluate(*problem.solve()), rel=model.tol)


def order_weights(coef, *_):
    return [cp.diff(coef[:5]) >= 0]


@pytest.mark.parametrize(
    ("program_name", "estimator_name", "parameters", "class_count"),
    [
        ("soft_margin_program", "LinearSVC", {"penalty": "l1", "loss": "hinge"}, 2),
        ("soft_margin_program", "LinearSVC", {"constraints": order_weights}, 2),
        ("soft_margin_program", "SoftMarginClassifier", {"constraints": order_weights}, 2),
        ("regression_program", "LinearSVR", {"constraints": order_weights}, 300),
        ("maximal_margin_program", "MaximalMarginClassifier", {}, 2),
        ("budget_program", "SoftMarginClassifier", {"budget": 20}, 2),
        (
            "crammer_singer_program",
            "LinearSVC",
            {"multi_class": "crammer_singer", "constraints": order_weights},
            3,
        ),
    ],
)
def test_osqp_solves_the_documented_program_on_fewer_samples(
    program_name, estimator_name, parameters, class_count, monkeypatch
):
    X = np.random.default_rng(0).normal(size=(600, 5))
    y = X.sum(axis=1).argsort().argsort() * class_count // 600
    state_program, stated = getattr(programs, program_name), []

    def record_program(coef, intercept, X, *arguments, **options):
        stated.append((len(X), state_program(coef, intercept, X, *arguments, **options)))
        return stated[-1][1]

    monkeypatch.setattr(programs, program_name, record_program)
    model = getattr(sksvm, estimator_name)(**parameters).fit(X, y)

    sample_count, program = stated[-1]
    assert sample_count < 100
    solved_coef = program.var_dict["coef"].value
    atol = 1e-2 if "budget" in parameters else 1e-7
    assert_allclose(np.ravel(model.coef_), solved_coef.ravel(), atol=atol)
