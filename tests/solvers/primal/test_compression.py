"""Fits of dense one-hot data, which the design stores as a sparse matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.preprocessing import scale

import sksvm
from sksvm.kernels import design


@pytest.mark.parametrize(
    "model",
    [
        sksvm.LinearSVC(),
        sksvm.LinearSVC(loss="hinge", fit_intercept=False),
        sksvm.LinearSVC(penalty="l1"),
        sksvm.LinearSVC(multi_class="crammer_singer"),
        sksvm.LinearSVC(constraints=lambda coef, intercept, X, y: [coef >= 0]),
        sksvm.LinearSVR(loss="squared_epsilon_insensitive"),
        sksvm.SVC(kernel="linear"),
    ],
)
@pytest.mark.parametrize("is_standardized", [False, True])
def test_model_equals_that_of_the_dense_design(model, is_standardized, monkeypatch):
    random = np.random.default_rng(0)
    # The last level of each variable never occurs.
    X = np.eye(11)[random.integers(10, size=(3300, 4))].reshape(3300, -1)
    y = (X @ random.normal(size=(44, 3)) + random.normal(size=(3300, 3))).argmax(axis=1)
    X, model = scale(X) if is_standardized else X, clone(model).set_params(C=0.01, tol=1e-7)

    actual = clone(model).fit(X, y)
    monkeypatch.setattr(design, "_MAX_COMPRESSED_DENSITY", 0.0)
    expected = clone(model).fit(X, y)

    assert isinstance(actual.coef_, np.ndarray)
    assert_allclose(actual.objective_, expected.objective_, rtol=1e-6)
    if getattr(model, "penalty", "l2") == "l2":
        assert_allclose(actual.coef_, expected.coef_, atol=1e-3)
