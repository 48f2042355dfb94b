"""SVCCV and SVRCV against GridSearchCV, and their default grids."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.callback import ScoringMonitor
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import RFE
from sklearn.metrics import make_scorer, mean_pinball_loss, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline

import sksvm
from sksvm.kernels.evaluator import TileRows
from tests.conftest import (
    make_classification_data,
    make_regression_data,
)
from tests.optimality import compute_violation

CS, GAMMAS = [10, 0.1, 1], [0.05, "scale"]


def assert_same_search(actual, reference, atol):
    assert actual.cv_results_["params"] == reference.cv_results_["params"]
    assert actual.cv_results_.keys() == reference.cv_results_.keys()
    for key in ("split0_test_score", "mean_test_score", "std_test_score"):
        assert_allclose(actual.cv_results_[key], reference.cv_results_[key], atol=atol)
    assert actual.best_params_ == reference.best_params_
    assert (actual.C_, actual.gamma_) == (
        reference.best_params_["C"],
        reference.best_params_["gamma"],
    )


@pytest.mark.parametrize(
    ("scoring", "options"),
    [
        (None, {}),
        ("f1_macro", {"class_weight": "balanced", "multi_class": "ovr"}),
        ("neg_log_loss", {"probability": True}),
        (lambda model, X, y, sample_weight: model.decision_function(X).std(), {"kernel": "poly"}),
    ],
)
def test_classifier_search_equals_grid_search(scoring, options):
    X, y = make_classification_data(150, 3, weights=[0.6, 0.25])
    # Groups differ in scale, so a gamma that had seen the held-out rows would show.
    groups, weight = np.arange(150) % 5, 1 + np.arange(150) % 3
    X *= 1 + groups[:, None]
    actual = sksvm.SVCCV(CS, GAMMAS, GroupKFold(3), scoring, **options).fit(X, y, weight, groups)
    grid = {"C": CS, "gamma": GAMMAS}
    reference = GridSearchCV(sksvm.SVC(**options), grid, cv=GroupKFold(3), scoring=scoring)
    # Calibration folds stop at a tolerance of 1e-2, so rounding errors can change their last step.
    atol = 1e-3 if options.get("probability") else 1e-5
    assert_same_search(actual, reference.fit(X, y, sample_weight=weight, groups=groups), atol)
    assert_array_equal(actual.decision_function(X), reference.decision_function(X))


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_regressor_search_equals_grid_search(n_jobs):
    X, y = make_regression_data(900)
    cv = ShuffleSplit(2, random_state=0)
    actual = sksvm.SVRCV(CS, GAMMAS, cv, n_jobs=n_jobs, epsilons=[0.1, 0.6]).fit(X, y)
    reference = GridSearchCV(sksvm.SVR(), {"C": CS, "gamma": GAMMAS, "epsilon": [0.1, 0.6]}, cv=cv)
    assert_same_search(actual, reference.fit(X, y), 1e-3)
    assert actual.epsilon_ == reference.best_params_["epsilon"]


@pytest.mark.filterwarnings("ignore:R.2 score is not well-defined", "ignore:One or more of the")
@pytest.mark.parametrize("weight", [None, 1 + np.arange(60) % 3])
def test_default_regression_score_is_r2_score(weight):
    X, y = make_regression_data(60)
    y[50:] = 1.0
    # The held-out targets vary, are constant, and are a single value.
    tests = np.arange(40, 55), np.arange(50, 60), np.array([40])
    splits = [(np.arange(40), test) for test in tests]
    actual = sksvm.SVRCV([1], [0.1], splits, epsilons=[0.1]).fit(X, y, weight)
    expected = GridSearchCV(sksvm.SVR(gamma=0.1), {"C": [1]}, cv=splits)
    expected.fit(X, y, sample_weight=weight)
    for key in ("split0_test_score", "split1_test_score", "split2_test_score"):
        assert_allclose(actual.cv_results_[key], expected.cv_results_[key], atol=1e-9)


def reject_large_values(A, B):
    if max(A.max(), B.max()) > 100:
        raise KeyError("large")
    return rbf_kernel(A, B)


@pytest.mark.parametrize("kernel", ["poly", reject_large_values])
def test_sample_that_the_kernel_rejects_fails_only_the_folds_that_train_on_it(kernel):
    X, y = make_classification_data(60)
    X[0] = 1e120
    splits = [(np.arange(40), np.arange(40, 60)), (np.arange(20, 60), np.arange(1, 20))]
    search = sksvm.SVCCV([1], [0.1], splits, kernel=kernel, refit=False, error_score=-1)
    with pytest.warns(FitFailedWarning, match="1 fits failed out of a total of 2"):
        search.fit(X, y)
    assert search.cv_results_["split1_test_score"][0] > 0


def test_search_cuts_a_precomputed_kernel_both_ways():
    X, y = make_classification_data(90)
    actual = sksvm.SVCCV(CS, kernel="precomputed").fit(rbf_kernel(X, gamma=0.2), y)
    expected = sksvm.SVCCV(CS, [0.2]).fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(actual.cv_results_["mean_test_score"], expected)


def test_default_grid_follows_the_units_of_X():
    X, y = make_classification_data(90)
    plain, scaled = (sksvm.SVCCV(cv=3).fit(unit * X, y) for unit in (1, 1000))
    assert (scaled.C_, scaled.gamma_ * 1e6) == pytest.approx((plain.C_, plain.gamma_))


@pytest.mark.parametrize("grid", [{"Cs": [1, -1]}, {"gammas": ["big"]}, {"Cs": []}])
def test_bad_grid_is_refused(grid):
    with pytest.raises(ValueError, match=r"'(C|gamma)'"):
        sksvm.SVCCV(**grid).fit(*make_classification_data())


@pytest.mark.parametrize("name", ["SVC", "SVR"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_every_fit_on_a_path_is_truly_within_tol(name, n_classes):
    X, y = make_classification_data(1200, n_classes, n_features=12)
    X[:100], y[:100] = X[100:200], y[100:200]
    rows = np.arange(1200)
    search = getattr(sksvm, name + "CV")(
        [1e-3, 0.03, 1, 30, 1e9], [0.3], [(rows, rows)], scoring=compute_violation
    ).fit(X, y)
    assert search.cv_results_["mean_test_score"].max() <= search.tol


def test_score_uses_the_scoring_of_the_search():
    X, y = make_classification_data(120)
    weight = 1 + np.arange(120) % 3
    search = sksvm.SVCCV(2, 1, scoring="roc_auc").fit(X, y)
    expected = roc_auc_score(y, search.decision_function(X), sample_weight=weight)
    assert search.score(X, y, weight) == pytest.approx(expected)


def test_quantile_search_minimizes_the_pinball_loss():
    X, y = make_regression_data(1300, 1)
    search = sksvm.SVRCV(4, 2, quantile=0.9).fit(X[:300], y[:300])
    predicted = search.predict(X[300:])
    assert np.mean(y[300:] <= predicted) == pytest.approx(0.9, abs=0.04)
    expected = -mean_pinball_loss(y[300:], predicted, alpha=0.9)
    assert search.score(X[300:], y[300:]) == pytest.approx(expected)


def assert_same_scores(actual, expected):
    assert actual.cv_results_.keys() == expected.cv_results_.keys()
    for key, values in expected.cv_results_.items():
        if "_test_" in key or "_train_" in key:
            assert_allclose(actual.cv_results_[key], values, atol=1e-6, err_msg=key)
    for name in ("best_index_", "best_score_", "best_estimator_", "refit_time_", "predict"):
        assert hasattr(actual, name) == hasattr(expected, name), name
    assert getattr(actual, "best_params_", None) == getattr(expected, "best_params_", None)
    assert actual.multimetric_ == expected.multimetric_


def create_searches(**options):
    grid = {"C": CS, "gamma": GAMMAS}
    return sksvm.SVCCV(CS, GAMMAS, **options), GridSearchCV(sksvm.SVC(), grid, **options)


def score_accuracy_and_size(model, X, y):
    return {"accuracy": model.score(X, y), "size": -len(model.support_)}


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc", "return_train_score": True},
        {"scoring": {"first": "f1", "second": "recall"}, "refit": False},
        {"scoring": score_accuracy_and_size, "refit": "size"},
        {"refit": lambda results: results["mean_test_score"].argmin()},
        {"refit": False},
    ],
)
def test_metrics_and_refit_equal_grid_search(options):
    X, y = make_classification_data(90)
    actual, expected = create_searches(cv=3, **options)
    # Nothing may remain of an earlier fit with other options.
    actual.set_params(scoring=None, refit=True).fit(X, y).set_params(**options)
    assert_same_scores(actual.fit(X, y), expected.fit(X, y))
    assert repr(actual.scorer_) == repr(expected.scorer_)
    if options["refit"]:
        assert actual.score(X, y) == expected.score(X, y)


@pytest.mark.parametrize("scoring", [["accuracy", "f1"], score_accuracy_and_size])
def test_several_metrics_need_a_named_refit(scoring):
    with pytest.raises(ValueError, match="refit=True"):
        sksvm.SVCCV([1], [1], scoring=scoring).fit(*make_classification_data())


def test_failed_fits_get_the_error_score():
    X, y = make_classification_data(60)
    splits = [(np.flatnonzero(y), np.arange(9)), (np.arange(40), np.arange(40, 60))]
    actual, expected = create_searches(cv=splits, error_score=-1)
    for search in (actual, expected):
        with pytest.warns(FitFailedWarning, match="6 fits failed out of a total of 12"):
            search.fit(X, y)
    assert_same_scores(actual, expected)
    with pytest.raises(ValueError, match=r"^The number of classes"):
        actual.set_params(error_score="raise").fit(X, y)
    with pytest.raises(ValueError, match="All the 6 fits failed"):
        actual.set_params(error_score=0, cv=splits[:1]).fit(X, y)


def test_candidates_after_a_failed_fit_are_evaluated():
    X, y = make_classification_data(60)
    X[1], y[:2] = X[0], [0, 1]
    splits = [(np.arange(40), np.arange(40, 60))]
    search = sksvm.SVRCV([np.inf], [0.2], splits, epsilons=[0.1, 0.6], error_score=-9)
    with pytest.warns(FitFailedWarning, match="1 fits failed"):
        search.fit(X, y)
    assert search.cv_results_["mean_test_score"][0] == -9
    assert search.epsilon_ == 0.6


def score_unless_small_c(model, X, y):
    return model.score(X, y) / int(model.C >= 1)


@pytest.mark.filterwarnings("ignore:One or more of the test scores are non-finite")
@pytest.mark.parametrize(
    "scoring", [score_unless_small_c, {"score": score_unless_small_c, "f1": "f1"}]
)
def test_failed_scorers_get_the_error_score(scoring):
    searches = create_searches(cv=3, scoring=scoring, refit="score")
    for search in searches:
        with pytest.warns(UserWarning, match="Scoring failed"):
            search.fit(*make_classification_data())
    assert_same_scores(*searches)


def test_metadata_is_routed_to_the_scorer():
    def compute_profit(y_true, y_pred, price):
        return np.sum(price * (y_true == y_pred))

    X, y = make_classification_data(90)
    price = np.arange(90.0)
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(compute_profit).set_score_request(price=True)
        actual, expected = create_searches(cv=3, scoring=scorer)
        make_pipeline(actual).fit(X, y, price=price)
        assert_same_scores(actual, expected.fit(X, y, price=price))
        assert actual.score(X, y, price=price) == expected.score(X, y, price=price)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        actual.fit(X, y, price=price)


def test_linear_search_eliminates_features():
    X = np.random.default_rng(0).normal(size=(100, 5))
    selector = RFE(sksvm.SVCCV([0.1, 1], kernel="linear"), n_features_to_select=2)
    assert_array_equal(selector.fit(X, X[:, 1] > X[:, 3]).get_support(indices=True), [1, 3])
    assert not hasattr(sksvm.SVCCV([1], [1]).fit(X, X[:, 1] > 0), "coef_")


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_callbacks_receive_every_candidate(n_jobs):
    monitor = ScoringMonitor(scoring_train="accuracy")
    search = sksvm.SVCCV(CS, GAMMAS, 2, n_jobs=n_jobs, return_train_score=True)
    search.set_callbacks(monitor).fit(*make_classification_data())
    actual = [record["accuracy"] for record in monitor.get_logs().train_scores]
    expected = [search.cv_results_[f"split{index}_train_score"] for index in range(2)]
    assert_allclose(np.sort(actual), np.sort(expected, axis=None))


@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_default_grid_follows_the_units_of_y(unit):
    X, y = make_regression_data(90)
    plain, scaled = (sksvm.SVRCV(cv=3).fit(X, targets) for targets in (y, unit * (y + 7)))
    assert scaled.best_score_ == pytest.approx(plain.best_score_, abs=1e-4)
    assert (scaled.C_, scaled.epsilon_) == pytest.approx((unit * plain.C_, unit * 0.1 * y.std()))


def test_default_grid_does_not_see_held_out_samples():
    X, y = make_regression_data(60)
    X[40:], y[40:] = 10 * X[40:], 10 * y[40:]
    scoring = {name: lambda m, X, y, n=name: getattr(m, n) for name in ("C", "gamma", "epsilon")}
    splits = [(np.arange(40), np.arange(40, 60))]
    results = sksvm.SVRCV(1, 1, splits, scoring, refit=False).fit(X, y).cv_results_
    expected = [y[:40].std(), 1 / (3 * X[:40].var()), 0.1 * y[:40].std()]
    assert_allclose([results[f"mean_test_{name}"][0] for name in scoring], expected)


@pytest.mark.parametrize(
    ("Cs", "optimum", "expected_range"),
    [
        (6, 1, (-2, 3)),
        (6, 4, (-2, 5)),
        (6, -20, (-5, 3)),
        (2, 20, (-2, 6)),
        ([0.1, 1], 4, (-1, 0)),
    ],
)
def test_default_grid_is_extended_while_the_score_rises(Cs, optimum, expected_range):
    def score_distance(model, X, y):
        return -abs(np.log10(model.C) - optimum)

    search = sksvm.SVCCV(Cs, 3, KFold(2), score_distance).fit(*make_classification_data(30))
    assert_allclose(np.log10(search.cv_results_["param_C"][[0, -1]]), expected_range)
    assert np.log10(search.C_) == pytest.approx(np.clip(optimum, *expected_range))
    # The score is constant in gamma, so that axis is not extended.
    assert len(set(search.cv_results_["param_gamma"])) == 3


@pytest.mark.parametrize("cache_size", [0.5, 200])
@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_path_with_retained_kernel_rows_reaches_each_optimum(cache_size, multi_class):
    X, y = make_classification_data(300, 4)
    options = {"cache_size": cache_size, "multi_class": multi_class, "tol": 1e-6}
    Cs, splits = [0.01, 1, 100], [(np.arange(300), np.arange(300))]
    search = sksvm.SVCCV(Cs, [0.3], splits, lambda model, X, y: model.objective_.sum(), **options)
    expected = [sksvm.SVC(C=C, gamma=0.3, **options).fit(X, y).objective_.sum() for C in Cs]
    assert_allclose(search.fit(X, y).cv_results_["mean_test_score"], expected, rtol=1e-7)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_search_computes_each_kernel_value_once(n_classes, monkeypatch):
    X, y = make_classification_data(600, n_classes) if n_classes else make_regression_data(600)
    counts, compute_rows = [], TileRows.compute_rows
    monkeypatch.setattr(
        TileRows,
        "compute_rows",
        lambda self, rows, out: counts.append(out.size) or compute_rows(self, rows, out),
    )
    search = sksvm.SVCCV if n_classes else sksvm.SVRCV
    search([0.1, 1], [0.1, 1], refit=False, return_train_score=True).fit(X, y)
    # One triangle for each gamma, and both halves of the tiles on its diagonal.
    assert 600**2 <= sum(counts) < 1.25 * 600**2


# These sizes hold no matrix, that of one fold, and that of all folds.
@pytest.mark.parametrize("cache_size", [0.05, 0.4, 200])
@pytest.mark.parametrize("kernel", ["rbf", "poly", rbf_kernel])
@pytest.mark.parametrize(("n_classes", "container"), [(2, np.array), (3, sp.csr_array)])
def test_shared_kernel_values_give_the_scores_of_separate_fits(
    cache_size, kernel, n_classes, container
):
    X, y = make_classification_data(180, n_classes)
    rows = np.arange(200) % 180
    X, y, weight = container(X[rows]), y[rows], np.arange(200) % 3
    options = {"kernel": kernel, "class_weight": "balanced", "probability": True, "tol": 1e-7}
    grid = {"C": [0.1, 3], "gamma": [0.1, "scale"]}
    cv = ShuffleSplit(2, train_size=0.6, test_size=0.2, random_state=0)
    actual = sksvm.SVCCV(*grid.values(), cv, "neg_log_loss", cache_size=cache_size, **options)
    expected = GridSearchCV(sksvm.SVC(**options), grid, cv=cv, scoring="neg_log_loss")
    actual_scores, expected_scores = (
        search.fit(X, y, sample_weight=weight).cv_results_["mean_test_score"]
        for search in (actual, expected)
    )
    assert_allclose(actual_scores, expected_scores, atol=2e-3)


def test_scorer_that_modifies_its_samples_predicts_on_them():
    def score_at_origin(model, X, y):
        X[:] = 0
        return np.ptp(model.decision_function(X))

    search = sksvm.SVCCV([1], [0.1], scoring=score_at_origin).fit(*make_classification_data())
    assert search.best_score_ == pytest.approx(0, abs=1e-12)


def test_path_stops_solving_once_no_coefficient_is_at_its_bound():
    X, y = make_classification_data(400, n_features=20)
    splits = [(np.arange(400), np.arange(400))]
    search = sksvm.SVCCV([100, 1000], [0.1], splits, lambda model, X, y: model.n_iter_[0])
    first, second = search.fit(X, y).cv_results_["mean_test_score"]
    assert first > second == 0
