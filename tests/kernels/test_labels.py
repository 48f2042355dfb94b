"""Labels from single precision equal those of the decision values in double precision."""

from importlib import import_module

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import sksvm
from sksvm.kernels import builtin, dispatch
from sksvm.kernels.base import Expansion
from sksvm.kernels.evaluator import Evaluator
from sksvm.kernels.labels import estimate_single_precision_error
from tests.conftest import make_classification_data


@pytest.mark.parametrize("build", dispatch.list_builds("sksvm.kernels.tiles"))
@given(
    seed=st.integers(0, 10**6),
    feature_count=st.sampled_from([1, 3, 40, 500]),
    log_gamma=st.floats(-8, 3),
    scale=st.sampled_from([1e-100, 1.0, 1e100]),
    outlier=st.sampled_from([0.0, 30.0, 1e7, 1e45]),
    distinct_count=st.sampled_from([2, 200]),
    density=st.sampled_from([1, 1, 0.5, 0.1]),
)
def test_error_is_far_below_its_bound(
    build, seed, feature_count, log_gamma, scale, outlier, distinct_count, density
):
    random = np.random.default_rng(seed)
    X = random.normal(size=(distinct_count + 60, feature_count))
    X[::7, 0] += outlier
    X *= scale
    vectors, center = X[np.arange(200) % distinct_count], np.median(X, axis=0)
    if density < 1:
        is_stored = random.random(X.shape) < density
        # With only zero vectors, both precisions could be exact.
        is_stored[:2] = True
        X, center = sp.csr_matrix(X * is_stored), np.empty(0)
        vectors = X[np.arange(200) % distinct_count]
    coef = random.uniform(-random.integers(2), 1, size=(1, 200))
    expansion = Expansion(vectors, np.arange(200), coef, np.array([0, 200]), np.zeros(1))
    kernel = builtin.BuiltinKernel("rbf", 10**log_gamma / feature_count / scale**2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "tiles", import_module(build))
        double, single = (
            Evaluator(kernel, X, center, -1000).evaluate(
                np.arange(X.shape[0]), expansion, np.ravel, is_single
            )
            for is_single in (False, True)
        )
    assert (single != double).any()
    bounds = estimate_single_precision_error(expansion, kernel.gamma, X, center)
    assert bounds.shape == double.shape
    assert (np.abs(single - double) < bounds).all()


def find_boundary_points(model, X):
    """Bisect between samples of different labels, to within rounding error of the boundary."""

    def compute_labels(samples):
        # Small batches are predicted in double precision.
        return np.concatenate([model.predict(each) for each in np.split(samples, len(X) // 16)])

    low, high, labels = X.copy(), X[::-1].copy(), compute_labels(X)
    for _ in range(30):
        middle = (low + high) / 2
        is_same = compute_labels(middle) == labels
        low[is_same], high[~is_same] = middle[is_same], middle[~is_same]
    return np.vstack([low, high]), np.append(compute_labels(low), compute_labels(high))


@pytest.mark.parametrize(
    ("model", "class_count"),
    [
        (sksvm.SVC(C=100), 2),
        (sksvm.SVC(), 5),
        (sksvm.SVC(break_ties=True), 5),
        (sksvm.SVC(multi_class="ovr"), 5),
        (sksvm.OneClassSVM(), 2),
    ],
    ids=repr,
)
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_labels_on_the_boundary_are_those_of_double_precision(
    model, class_count, convert, monkeypatch
):
    monkeypatch.setattr(builtin, "JOB_COST", 0)
    X, y = make_classification_data(320, class_count, 20)
    points, expected = find_boundary_points(model.fit(X, y), X)
    points = convert(points)
    assert_array_equal(model.predict(points), expected)
    monkeypatch.setattr(builtin, "estimate_single_precision_error", lambda *_: -np.inf)
    assert (model.predict(points) != expected).any()
