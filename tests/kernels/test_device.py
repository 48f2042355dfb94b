"""Arrays on another device, whose reference is array-api-strict. It refuses NumPy's functions."""

import pickle

import array_api_strict as xp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GridSearchCV

import sksvm
from sksvm.kernels import device, evaluator
from sksvm.kernels.array_api import move_to_host
from sksvm.kernels.backend import Backend
from sksvm.kernels.builtin import BuiltinKernel
from tests.conftest import KERNEL_MODELS, compute_output, make_classification_data, make_data_for
from tests.optimality import compute_violation

DEVICE = xp.Device("device1")


@pytest.fixture(autouse=True)
def enable_dispatch(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    # Several tiles and panels for every product.
    monkeypatch.setattr(device, "_TILE_VALUES", 2**14)
    monkeypatch.setattr(device, "_PANEL_SIZE", 2**6)
    with config_context(array_api_dispatch=True):
        yield


@pytest.fixture
def forbid_host_products(monkeypatch):
    monkeypatch.delattr(evaluator, "iterate_tiles")


def upload(array):
    return xp.asarray(array, device=DEVICE)


def download(array):
    assert array.device == DEVICE
    return move_to_host(array)


def build_device_gram(kernel, X):
    with Backend(upload(X), None):
        return kernel.build_gram(X, np.arange(len(X)), 1e8, center=False)


@pytest.mark.parametrize("name", ["poly", "rbf", "sigmoid"])
def test_gram_operator(name, forbid_host_products):
    random, rows = np.random.default_rng(0), np.arange(299, 0, -1)
    X, coef = random.normal(size=(300, 4)), random.normal(size=299)
    options = {"gamma": 0.1, "degree": 5, "coef0": -0.5}
    expected = pairwise_kernels(X[rows], metric=name, filter_params=True, **options)
    gram = build_device_gram(BuiltinKernel(name, **options), X)
    assert_allclose(gram.compute_submatrix(rows), expected, atol=1e-12)
    assert_allclose(gram.matvec(rows[:99], rows, coef), expected[:99] @ coef, atol=1e-9)


@pytest.mark.parametrize("offset", [30, 1e7, -3.4e38, 1e150])
@pytest.mark.parametrize("period", [2, 50])
def test_rbf_is_accurate_between_distant_clusters(offset, period):
    X, rows = np.random.default_rng(0).normal(size=(200, 4)), np.arange(200)
    X[::period, 1] += offset
    gram, expected = build_device_gram(BuiltinKernel("rbf"), X), np.exp(-cdist(X, X, "sqeuclidean"))
    assert_allclose(gram.compute_submatrix(rows), expected, atol=1e-11)
    assert_allclose(gram.matvec(rows, rows, X[:, 0]), expected @ X[:, 0], atol=1e-10)


def test_extreme_query_affects_only_its_own_prediction():
    X, y = make_classification_data(300)
    model = sksvm.SVC().fit(X, y)
    expected = model.decision_function(X)
    X[7, :2], expected[7] = np.finfo(float).max, model.intercept_[0]
    assert_allclose(download(model.decision_function(upload(X))), expected, atol=1e-12)


@pytest.mark.parametrize("model", KERNEL_MODELS, ids=repr)
def test_large_fit_meets_tol(model, forbid_host_products, monkeypatch):
    monkeypatch.setattr(device, "_TILE_VALUES", 2**20)
    X, y = make_data_for(model, 2400)
    weight = np.arange(2400) % 50 / 25
    model = clone(model).fit(upload(X), upload(y), upload(weight))
    assert compute_violation(model, X, y, weight) <= model.tol


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_outputs_are_on_the_device_and_state_is_not(estimator, n_classes, dtype):
    X, y = make_data_for(estimator, 80, n_classes)
    X, reference = X.astype(dtype), clone(estimator)
    reference.fit(X, y)
    estimator.fit(upload(X), upload(y))
    methods = "predict", "decision_function", "score_samples", "signed_distance"
    for name in filter(lambda name: hasattr(estimator, name), methods):
        actual = download(getattr(estimator, name)(upload(X)))
        # A free support vector of OneClassSVM is labelled by its rounding error.
        if name != "predict" or not hasattr(estimator, "offset_"):
            assert_allclose(actual, getattr(reference, name)(X), atol=1e-6)
    assert b"array_api" not in pickle.dumps(estimator)


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_probabilities_and_string_labels(multi_class):
    X, y = make_classification_data(120, 4)
    y = np.array(list("abcd"))[y]
    model = sksvm.SVC(probability=True, multi_class=multi_class).fit(upload(X), y)
    assert_array_equal(model.predict(upload(X)), model.predict(X))
    assert_allclose(download(model.predict_log_proba(upload(X))), model.predict_log_proba(X))
    assert model.score(upload(X), y) == model.score(X, y)


def test_precomputed_and_callable_kernels():
    X, y = make_classification_data()
    expected = sksvm.SVC(kernel="linear", tol=1e-9).fit(X, y).decision_function(X)
    for kernel, samples in (("precomputed", X @ X.T), (lambda A, B: A @ B.T, X)):
        model = sksvm.SVC(kernel=kernel, tol=1e-9).fit(upload(samples), y)
        assert_allclose(download(compute_output(model, upload(samples))), expected, atol=1e-6)


def test_grid_search_scores_as_on_the_host():
    X, y = make_classification_data(120)
    search = GridSearchCV(sksvm.SVC(), {"C": [0.1, 10]}, cv=3, error_score="raise")
    assert search.fit(upload(X), upload(y)).best_score_ == clone(search).fit(X, y).best_score_


def test_device_without_double_precision_computes_on_the_host():
    X, y = make_classification_data()
    X = X.astype(np.float32)
    narrow = xp.asarray(X, device=xp.Device("no_float64"))
    actual = sksvm.SVC().fit(narrow, y).decision_function(narrow)
    assert (actual.device, actual.dtype) == (narrow.device, xp.float32)
    assert_allclose(move_to_host(actual), sksvm.SVC().fit(X, y).decision_function(X), atol=1e-6)
