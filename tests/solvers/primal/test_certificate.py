"""The certificate brackets the optimum on dirty data, whether or not a fit converges."""

import warnings
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import sksvm
from tests.benchmarks.linear_suites import make_sweep_case
from tests.conftest import compute_output
from tests.solvers.primal.oracle import EPSILON, OBJECTIVES, LinearProblem, make_targets

CONSTRAINTS = {
    "signs": lambda coef, *_: [coef >= 0],
    "order": lambda coef, *_: [cp.diff(coef) >= 0],
    "norm": lambda coef, intercept, *_: [cp.sum(coef) == 0, cp.norm1(coef) <= 1, intercept <= 0],
}
#: Defects with which every fit without coupling constraints must converge.
MILD_DEFECTS = ["none", "entry", "offset", "heavy tails", "repeated rows", "low rank", "target"]
SEVERE_DEFECTS = ["nodata rows", "sentinels", "timestamps", "units"]


def inject_defect(X, y, defect, magnitude, random):
    is_rare = random.random(len(X)) < 0.05
    match defect:
        case "entry":
            X[3, 0] = magnitude
        case "offset":
            X[:, 0] += 1e3
        case "heavy tails":
            X[:] = np.exp(2 * X)
        case "repeated rows":
            X[:] = X.round()
        case "low rank":
            X[:] = X[:, :2] @ random.normal(size=(2, X.shape[1]))
        case "target" if y.dtype == float:
            y[3] = magnitude
        case "nodata rows":
            X[:3] = magnitude
        case "sentinels":
            X[is_rare, 0] = magnitude
        case "timestamps":
            X[:, 0] = is_rare * (1.7e9 + random.integers(1000, size=len(X)))
        case "units":
            X *= 10.0 ** random.integers(-4, 6, X.shape[1])


@st.composite
def draw_problem(draw, defects, constraints=(None,), magnitudes=(1e4, 999999999)):
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    sample_count, feature_count = draw(st.sampled_from([(30, 3), (30, 40), (300, 2), (300, 10)]))
    loss, penalty = draw(st.sampled_from(OBJECTIVES))
    X = random.normal(size=(sample_count, feature_count))
    noise = draw(st.sampled_from([0, 0.1, 1])) * random.normal(size=sample_count)
    y = make_targets(X @ random.normal(size=feature_count) / feature_count**0.5 + noise, loss)
    magnitude = draw(st.sampled_from(magnitudes)) * random.choice([-1, 1])
    inject_defect(X, y, draw(st.sampled_from(defects)), magnitude, random)
    weight = np.exp(draw(st.sampled_from([0, 1.5])) * random.normal(size=sample_count))
    C, fit_intercept = draw(st.sampled_from([1e-3, 1.0, 100.0])), draw(st.booleans())
    constraint = CONSTRAINTS.get(draw(st.sampled_from(constraints)))
    return LinearProblem(X, y, weight, loss, penalty, C, fit_intercept, constraint)


def assert_true_certificate(problem, **parameters):
    """Fit, check the certificate against Clarabel's model, and return whether it converged."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = problem.fit(**parameters)
    assert all(warning.category is ConvergenceWarning for warning in caught)
    objective, gap = model.objective_[0], model.duality_gap_[0]
    # No model has an objective below the optimum, however inaccurate Clarabel is. One with zero
    # weights satisfies every constraint here.
    upper_bound = constant = problem.evaluate(0 * model.coef_, 0.0)
    coef, intercept = problem.solve()
    # Beside an outlier, the least violation of a constraint can lower the objective.
    if is_feasible(problem, coef, intercept, 1e-9 * (np.abs(problem.X).max() < 1e3)):
        upper_bound = min(constant, problem.evaluate(coef, intercept))
    assert objective - gap <= upper_bound * (1 + 1e-6) + 1e-9
    assert objective <= constant * (1 + model.tol) + 1e-9
    if not caught:
        assert gap <= model.tol * objective + 1e-9
        assert is_feasible(problem, model.coef_, model.intercept_, model.tol)
        if np.abs(problem.X).max() < 1e10:
            actual = problem.evaluate(model.coef_, model.intercept_)
            assert objective == pytest.approx(actual, rel=model.tol, abs=1e-9)
    return not caught


def is_feasible(problem, coef, intercept, rtol):
    if problem.constraints is None:
        return True
    coef = np.atleast_2d(coef)
    atol = rtol * coef.shape[1] * max(np.abs(coef).max(), 1e-6)
    return all(
        np.max(constraint.violation()) <= atol + rtol * (constraint.args[0].size == 1)
        for row, value in zip(coef, intercept * np.ones(len(coef)), strict=True)
        for constraint in problem.constraints(cp.Constant(row), cp.Constant(value))
    )


@given(draw_problem(MILD_DEFECTS, [None, None, "signs"]))
def test_fit_converges_to_the_optimum(problem):
    assert assert_true_certificate(problem)


@given(draw_problem(["none", "heavy tails", "repeated rows", "low rank"], ["order", "norm"]))
def test_constrained_fit_converges_to_the_optimum(problem):
    assert assert_true_certificate(problem)


@given(draw_problem(["entry", *SEVERE_DEFECTS], [None, None, *CONSTRAINTS], [1e7, 1e9, 3.4e38]))
def test_extreme_values_give_the_optimum_or_a_warning(problem):
    assert_true_certificate(problem)


@given(draw_problem(MILD_DEFECTS + SEVERE_DEFECTS, [None, None, *CONSTRAINTS]), st.integers(0, 6))
def test_certificate_of_an_early_stop_is_true(problem, max_iter):
    assert_true_certificate(problem, max_iter=max_iter)


ESTIMATORS = [
    sksvm.LinearSVC(),
    sksvm.LinearSVC(penalty="l1"),
    sksvm.LinearSVC(loss="hinge"),
    sksvm.LinearSVC(multi_class="crammer_singer"),
    sksvm.SVC(kernel="linear", tol=1e-5),
    sksvm.SoftMarginClassifier(),
    sksvm.SoftMarginClassifier(budget=10),
    sksvm.MaximalMarginClassifier(if_inseparable="raise"),
]


@pytest.mark.parametrize("model", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("magnitude", [999999999, 3.4e38])
@pytest.mark.parametrize("columns", [slice(1), slice(None)], ids=["entry", "row"])
def test_correctly_classified_outlier_changes_nothing(model, magnitude, columns):
    X = np.random.default_rng(0).normal(size=(300, 4))
    is_joint = model.get_params()["multi_class"] == "crammer_singer"
    y = make_targets(X.sum(axis=1), "crammer_singer" if is_joint else "hinge")
    expected = compute_output(model.fit(X, y), X)
    outlier = np.ones((1, 4))
    outlier[0, columns] = magnitude
    model.fit(np.r_[X, outlier], np.append(y, y.max()))
    assert_allclose(compute_output(model, X), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("magnitude", [999999999, 3.4e38])
@pytest.mark.parametrize("column_count", [1, 4])
def test_misclassified_outlier_acts_as_a_constraint(loss, magnitude, column_count):
    X = np.random.default_rng(0).normal(size=(300, 4))
    y, direction = make_targets(X @ [3, 1, -1, 0], loss), 1.0 * (np.arange(4) < column_count)
    limit = LinearProblem(X, y, np.ones(300), loss, constraints=lambda w, *_: [direction @ w <= 0])
    model = sksvm.LinearSVC(loss=loss).fit(np.r_[X, [magnitude * direction]], np.append(y, 0))
    assert_allclose(model.coef_, limit.solve()[0], atol=1e-3)


@pytest.mark.parametrize(
    "model", [sksvm.LinearSVR(), sksvm.SVR(kernel="linear", tol=1e-5)], ids=repr
)
@pytest.mark.parametrize("magnitude", [999999999, -3.4e38])
@pytest.mark.parametrize("sample_count", [50, 600])
def test_target_beyond_the_tube_counts_only_by_its_side(model, magnitude, sample_count):
    random = np.random.default_rng(0)
    X = random.normal(size=(sample_count, 3))
    y = X.sum(axis=1) + random.normal(size=sample_count)
    y[:2] = 30 * np.sign(magnitude)
    expected = model.fit(X, y).predict(X)
    y[:2] = magnitude
    assert_allclose(model.fit(X, y).predict(X), expected, atol=5e-3)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_rare_sparse_column_of_timestamps(loss):
    random = np.random.default_rng(0)
    X = sp.random_array((600, 200), density=0.03, rng=random).toarray()
    y = make_targets(X @ random.normal(size=200), loss)
    X[:, 0] = (random.random(600) < 0.05) * (1.7e9 + random.integers(10**6, size=600))
    # Rescaled, the column's weight would be penalized; at this scale it is practically free.
    rescaled = X * np.where(np.arange(200) == 0, 1e-6, 1.0)
    expected = LinearProblem(rescaled, y, np.ones(600), loss)
    model = sksvm.LinearSVC(loss=loss).fit(sp.csr_array(X), y)
    assert model.objective_[0] == pytest.approx(expected.evaluate(*expected.solve()), rel=model.tol)


def make_noisy_problem(seed, shape, loss, penalty="l2", C=1.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=shape)
    scores = X @ random.normal(size=shape[1]) / shape[1] ** 0.5 + 0.1 * random.normal(size=len(X))
    return LinearProblem(X, make_targets(scores, loss), np.ones(len(X)), loss, penalty, C), random


@pytest.mark.parametrize("seed", [0, 103, 118])
@pytest.mark.parametrize(
    ("loss", "penalty", "defect", "magnitude"),
    [
        ("epsilon_insensitive", "l2", "timestamps", None),
        ("epsilon_insensitive", "l2", "sentinels", -3.4e38),
        ("hinge", "l1", "sentinels", -3.4e38),
    ],
)
def test_large_column_does_not_magnify_multiplier_errors(loss, penalty, defect, magnitude, seed):
    problem, random = make_noisy_problem(seed, (300, 10), loss, penalty)
    inject_defect(problem.X, problem.y, defect, magnitude, random)
    assert assert_true_certificate(problem)


@pytest.mark.parametrize("seed", [2, 3, 5, 23])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("loss", ["epsilon_insensitive", "hinge"])
def test_wide_fit_in_mixed_units_has_a_true_certificate(loss, fit_intercept, seed):
    problem, random = make_noisy_problem(seed, (30, 40), loss)
    inject_defect(problem.X, problem.y, "units", None, random)
    assert assert_true_certificate(replace(problem, fit_intercept=fit_intercept))


@pytest.mark.parametrize("seed", [0, 2, 8, 9])
def test_linear_kernel_in_mixed_units_has_a_true_certificate(seed):
    problem, random = make_noisy_problem(seed, (30, 40), "epsilon_insensitive")
    inject_defect(problem.X, problem.y, "units", None, random)
    model = sksvm.SVR(kernel="linear", epsilon=EPSILON).fit(problem.X, problem.y)
    # objective_ is that of the minimized dual.
    lower_bound = -model.objective_[0]
    assert lower_bound <= problem.evaluate(*problem.solve())
    assert problem.evaluate(model.coef_, model.intercept_) <= lower_bound + model.duality_gap_[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("loss", "penalty"), [("epsilon_insensitive", "l2"), ("squared_hinge", "l1")]
)
def test_wide_fit_with_an_extreme_entry_converges(loss, penalty, seed):
    problem, random = make_noisy_problem(seed, (60, 150), loss, penalty)
    inject_defect(problem.X, problem.y, "entry", 3.4e38, random)
    assert assert_true_certificate(problem)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_l1_fit_converges_with_a_sentinel_in_two_columns(loss, seed):
    problem, random = make_noisy_problem(seed, (300, 10), loss, "l1")
    problem.X[random.random(300) < 0.1, :2] = 9999999
    assert assert_true_certificate(problem)


@pytest.mark.parametrize("seed", [11, 27])
def test_objective_is_that_of_the_weights_beside_an_outlier(seed):
    problem, random = make_noisy_problem(seed, (30, 40), "hinge", "l2")
    inject_defect(problem.X, problem.y, "entry", 999999999, random)
    assert assert_true_certificate(replace(problem, C=1e4))


@pytest.mark.parametrize("seed", [5, 7])
def test_rounding_error_of_cancelling_outliers_is_not_certified(seed):
    problem, random = make_noisy_problem(seed, (30, 3), "epsilon_insensitive", "l2")
    inject_defect(problem.X, problem.y, "nodata rows", 3.4e38, random)
    assert_true_certificate(replace(problem, C=1e-3, constraints=CONSTRAINTS["norm"]))


def test_wide_unscaled_least_squares_takes_few_steps():
    *_, parameters, data = make_sweep_case(11394021)
    assert (parameters["C"], data.X.shape) == (1e4, (300, 2000))
    assert sksvm.LinearSVR(**parameters).fit(data.X, data.y).n_iter_ < 60


def test_hinge_converges_on_noisy_one_hot_features_with_a_large_C():
    *_, parameters, data = make_sweep_case(70152)
    assert (parameters, data.X.shape) == ({"loss": "hinge", "C": 1e4}, (3000, 505))
    model = sksvm.LinearSVC(**parameters).fit(data.X, data.y)
    assert model.kkt_violation_.max() <= model.tol


@pytest.mark.parametrize("seed", [0, 4])
def test_constraints_hold_among_tiny_weights(seed):
    problem, random = make_noisy_problem(seed, (300, 10), "squared_hinge", "l1", C=1e-3)
    inject_defect(problem.X, problem.y, "timestamps", None, random)
    assert assert_true_certificate(replace(problem, constraints=CONSTRAINTS["order"]))


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_constraints_hold_relative_to_the_weights(unit, loss):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 5))
    y = X @ [3, -2, 1, 0, 2] + random.normal(size=300) > 0
    model = sksvm.LinearSVC(loss=loss, constraints=CONSTRAINTS["order"]).fit(unit * X, y)
    assert np.diff(model.coef_[0]).min() >= -1e-5 * np.abs(model.coef_).max()
    assert np.ptp(model.coef_) > 0.1 * np.abs(model.coef_).max()
