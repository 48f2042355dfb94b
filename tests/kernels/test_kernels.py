"""Kernel values against their definitions, on every build that this CPU runs."""

from importlib import import_module

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from threadpoolctl import threadpool_limits

import sksvm
from sksvm.kernels import dispatch, storage, stored
from sksvm.kernels.builtin import BuiltinKernel
from sksvm.kernels.gram import StoredGram
from sksvm.kernels.scans import SampleView, compute_l1_norm, sort_hashes
from sksvm.kernels.shared import cache_matrix
from sksvm.kernels.storage import compute_scale_gamma, group_duplicates
from sksvm.threads import limit_blas_threads
from tests.conftest import make_classification_data
from tests.optimality import to_dense

RANDOM = np.random.default_rng(0)
DATA = {
    "narrow": RANDOM.normal(size=(600, 4)),
    "wide": RANDOM.normal(size=(600, 403)) / 10,
    "sparse": sp.random_array((600, 100), density=0.2, format="csr", rng=RANDOM),
    "text": sp.random_array((600, 3000), density=0.01, format="csr", rng=RANDOM),
}


@pytest.fixture(autouse=True, params=dispatch.list_builds("sksvm.kernels.tiles"))
def select_build(request, monkeypatch):
    monkeypatch.setattr(dispatch, "tiles", import_module(request.param))


def compute_gram(X, name="rbf", **parameters):
    rows = np.arange(X.shape[0])
    return BuiltinKernel(name, **parameters).build_gram(X, rows, 1e8, False).compute_submatrix(rows)


@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("data", DATA)
def test_gram_operator(data, name):
    X, rows, coef = DATA[data], np.arange(599, 0, -1), RANDOM.normal(size=599)
    options = {"gamma": 0.1, "degree": 5, "coef0": 0.5}
    expected = pairwise_kernels(X[rows], metric=name, filter_params=True, **options)
    gram = BuiltinKernel(name, **options).build_gram(X, rows, 1e8, center=False)
    for operator in (gram, gram.store_matrix(rows)):
        assert_allclose(operator.compute_submatrix(rows), expected, atol=1e-12)
        assert_allclose(operator.diagonal[rows], expected.diagonal(), atol=1e-12)
        assert_allclose(operator.matvec(rows[:99], rows, coef), expected[:99] @ coef, atol=1e-9)
        assert_allclose(operator.multiply_symmetric(rows, coef), expected @ coef, atol=1e-9)


@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("shape", [(1, 2), (40, 79), (40, 80), (70, 5000), (513, 1100)])
def test_wide_matrix_is_the_same_on_any_thread_count(shape, name):
    X, options = np.random.default_rng(0).normal(1, 1, shape), {"gamma": 1 / shape[1], "coef0": 0.5}
    expected = pairwise_kernels(X, metric=name, filter_params=True, **options)
    with limit_blas_threads():
        actual = compute_gram(X, name, **options)
    assert_allclose(actual, expected, rtol=1e-12)
    with threadpool_limits(1), limit_blas_threads():
        assert_array_equal(compute_gram(X, name, **options), actual)


@pytest.mark.parametrize("outlier", [1e3, 1e9, 1e150])
def test_wide_rbf_matrix_is_accurate_between_outliers(outlier):
    X = np.random.default_rng(0).normal(size=(20, 100))
    X[:2, :10] = outlier
    expected = np.exp(-0.01 * cdist(X, X, "sqeuclidean"))
    assert_allclose(compute_gram(X, gamma=0.01), expected, atol=1e-12)


@pytest.mark.parametrize(("offset", "is_copied"), [(0.0, False), (3.0, True), (1e9, True)])
def test_linear_kernel_centers_only_samples_with_an_offset(offset, is_copied):
    X, rows = DATA["wide"] + offset, np.arange(600)
    gram = BuiltinKernel("linear").build_gram(X, rows, 1e8, center=True)
    assert np.shares_memory(gram.X, X) != is_copied
    assert gram.diagonal.max() < 3 * X.var(axis=0).sum()


@pytest.mark.parametrize("gamma", [1e-3, 0.1, 3.0])
@pytest.mark.parametrize("data", DATA)
def test_single_precision_entries_are_within_their_error_bound(data, gamma):
    X, rows, coef = DATA[data], np.arange(600), RANDOM.normal(size=600)
    exact = BuiltinKernel("rbf", gamma).build_gram(X, rows, 1e8, center=False)
    (gram, entry_errors), expected = exact.create_approximation(), rbf_kernel(X, gamma=gamma)
    actual = gram.compute_submatrix(rows)
    assert actual.dtype == np.float32
    assert (np.abs(actual - expected) <= entry_errors[:, None]).all()
    errors = np.abs(gram.matvec(rows, rows, coef) - expected @ coef)
    assert 1e-9 < errors.max() < entry_errors.max() * np.linalg.norm(coef)


@pytest.mark.parametrize(
    ("data", "cache_bytes", "is_stored"),
    [("wide", 1e8, True), ("wide", 1e6, False), ("narrow", 1e8, False)],
)
def test_values_are_stored_if_they_are_expensive_and_fit(data, cache_bytes, is_stored):
    rows = np.arange(600)
    gram = cache_matrix(BuiltinKernel("rbf").build_gram(DATA[data], rows, cache_bytes, False), rows)
    assert isinstance(gram, StoredGram) == is_stored
    assert gram.free_bytes == cache_bytes - is_stored * 8 * 600**2


def test_exponential_and_tanh_are_accurate():
    x = np.append(0, np.arange(1, 1050) / 128)[:, None]
    assert_allclose(compute_gram(x)[0], np.exp(-(x[:, 0] ** 2)), rtol=5e-14)
    x = np.append(1, np.geomspace(1e-12, 400, 300) * (-1) ** np.arange(300))[:, None]
    assert_allclose(compute_gram(x, "sigmoid")[0], np.tanh(x[:, 0]), rtol=2e-12)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("offset", [30, 1e7, 1.7e9, -3.4e38, 1e150])
@pytest.mark.parametrize("period", [2, 50])
def test_rbf_is_accurate_between_distant_clusters(storage, offset, period):
    X = DATA["narrow"] * (DATA["narrow"] > 0)
    X[::period, 1] += offset
    assert_allclose(compute_gram(storage(X)), np.exp(-cdist(X, X, "sqeuclidean")), atol=1e-11)


@pytest.mark.parametrize("value", [999999999, -3.4e38, np.finfo(float).max])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_extreme_query_affects_only_its_own_prediction(storage, value):
    X, y = make_classification_data(300)
    model = sksvm.SVC().fit(storage(X), y)
    expected = model.decision_function(storage(X))
    X[7, :2], expected[7] = value, model.intercept_[0]
    assert_allclose(model.decision_function(storage(X)), expected, atol=1e-12)
    assert model.decision_function(storage(X[7:8])) == expected[7]


@pytest.mark.parametrize("offset", [0, 1e7])
def test_one_sparse_row_is_predicted_as_in_a_batch(offset):
    X = sp.hstack([DATA["text"], DATA["narrow"] + offset], format="csr")
    model = sksvm.SVR(gamma=0.1).fit(X, DATA["narrow"][:, 0])
    assert_allclose(model.predict(X[:1]), model.predict(X)[:1], atol=1e-10)


def test_callable_is_evaluated_only_against_support_vectors():
    X, y = make_classification_data(200, class_sep=3)
    shapes = []
    model = sksvm.SVC(kernel=lambda A, B: shapes.append((len(A), len(B))) or rbf_kernel(A, B))
    model.fit(X, y).predict(X[:7])
    assert shapes[-1] == (7, len(model.support_))
    assert len(model.support_) < 200


@pytest.mark.parametrize("data", ["narrow", "sparse"])
def test_scale_gamma_and_duplicates_count_repeated_rows(data):
    counts = 1 + np.arange(600) % 3
    origin = np.repeat(np.arange(600), counts)
    X, repeated = DATA[data], DATA[data][origin]
    expected = 1 / (X.shape[1] * to_dense(repeated).var())
    assert compute_scale_gamma(X, counts) == pytest.approx(expected)
    order = np.random.default_rng(0).permutation(600)
    assert compute_scale_gamma(X[order], counts[order]) == compute_scale_gamma(X, counts)
    first, group = group_duplicates(repeated, np.arange(1200), np.zeros(1200))
    assert len(first) == 600
    assert_array_equal(origin[first][group], origin)


def test_duplicates_are_found_beside_an_extreme_column():
    X = np.tile(np.c_[DATA["narrow"], np.full(600, -3.4e38)], (2, 1))
    assert len(group_duplicates(X, np.arange(1200), np.zeros(1200))[0]) == 600


def test_compiled_code_rejects_invalid_indices_and_shapes():
    X, rows, out = DATA["sparse"].copy(), np.array([0, 600]), np.empty((2, 2))
    source = BuiltinKernel("rbf").build_gram(X, rows[:1], 1e8, False).create_row_source()
    with pytest.raises(IndexError, match="Index 600"):
        source.load_columns(rows)
    with pytest.raises(IndexError, match="Index 600"):
        stored.gather_submatrix(np.eye(3), rows, rows, out)
    X.indptr[-1] += 1
    with pytest.raises(ValueError, match="indptr"):
        SampleView(X)
    model = sksvm.SVC().fit(*make_classification_data(60, 3))
    model.intercept_ = model.intercept_[:2]
    with pytest.raises(ValueError, match="does not match"):
        model.predict(np.zeros((2, 5)))


@pytest.mark.parametrize("value", [-7.0, np.nan, np.inf, -np.inf])
def test_l1_norm_includes_a_value_at_any_index(value):
    for index in (*range(19), 8191, 8192, 19_999):
        values = np.ones(20_000)
        values[index] = value
        assert_array_equal(compute_l1_norm(values), 19_999 + abs(value))


@pytest.mark.parametrize("bit_count", [3, 12, 64])
@pytest.mark.parametrize("size", [0, 1, 256, 1000])
def test_sort_hashes_equals_a_stable_argsort(size, bit_count):
    hashes = np.random.default_rng(0).integers(2**bit_count, size=size, dtype=np.ulonglong)
    assert_array_equal(sort_hashes(hashes), hashes.argsort(kind="stable"))


@pytest.mark.parametrize("is_consecutive", [False, True])
@pytest.mark.parametrize("diagonal", [-30, -9, 0, 3, 30])
@pytest.mark.parametrize("shape", [(20, 0), (0, 9), (5, 7), (20, 8), (13, 27)])
def test_scatter_writes_a_triangle_and_its_transpose(shape, diagonal, is_consecutive):
    random, actual, expected = np.random.default_rng(0), np.zeros((50, 50)), np.zeros((50, 50))
    indices = np.arange(50) if is_consecutive else random.permutation(50)
    rows, columns, tile = indices[: shape[0]], indices[20 : 20 + shape[1]], random.random(shape)
    stored.scatter_symmetric(tile, rows, columns, diagonal, actual)
    expected[np.ix_(rows, columns)] = np.triu(tile, diagonal)
    expected[np.ix_(columns, rows)] = np.triu(tile, diagonal + 1).T
    assert_array_equal(actual, expected)


def test_duplicates_ignore_stored_zeros_and_respect_targets():
    data, indices = [1.0, 0.0, 1.0, -0.0, 1.0, 1.0, 1.0], [0, 2, 0, 1, 0, 1, 0]
    X = sp.csr_array((data, indices, [0, 2, 4, 5, 6, 7]))
    for each in (X, X.toarray()):
        first, group = group_duplicates(each, np.arange(5), np.array([0.0, 0, 0, 0, 1]))
        assert first[group].tolist() == [0, 0, 0, 3, 4]


@pytest.mark.parametrize("shape", [(3, 100), (5, 2**19), (3000, 1000)])
@pytest.mark.parametrize("convert", [sp.csr_array, sp.csr_matrix, sp.csc_array])
def test_to_dense_equals_toarray(shape, convert):
    X = convert(sp.random_array(shape, density=0.01, dtype=np.float32, rng=0))
    with threadpool_limits(2), limit_blas_threads():
        actual = storage.to_dense(X)
    assert actual.dtype == X.dtype
    assert np.array_equal(actual, X.toarray())


def test_scanner_rejects_invalid_indices_and_shapes():
    X = DATA["sparse"].copy()
    with pytest.raises(IndexError, match="out of bounds"):
        group_duplicates(X, np.array([600]), np.zeros(1))
    with pytest.raises(ValueError, match="599 entries"):
        compute_scale_gamma(X, np.ones(599))
    X.indptr[-1] += 1
    with pytest.raises(ValueError, match="indptr"):
        compute_scale_gamma(X, np.ones(600))
