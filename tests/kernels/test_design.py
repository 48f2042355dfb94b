import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from sksvm.kernels.design import Design, compute_gram
from sksvm.kernels.rows import RowMatrix
from sksvm.kernels.storage import compute_squared_norms, to_dense

STORAGES = [np.array, sp.csr_array]


def make_matrix(row_count, feature_count, density):
    random = np.random.default_rng(0)
    shape = row_count, feature_count
    return random.normal(size=shape) * (random.random(shape) < density)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("has_intercept", [False, True])
@pytest.mark.parametrize("feature_count", [1, 7, 70])
def test_products_match_their_definitions(storage, has_intercept, feature_count):
    X, random = make_matrix(50, feature_count, 0.3), np.random.default_rng(1)
    rows, A = RowMatrix(storage(X), has_intercept), np.c_[X, np.ones((50, int(has_intercept)))]
    theta, weights = random.normal(size=(3, A.shape[1])), make_matrix(50, 3, 0.5)
    vector = weights[:, 0].copy()

    assert_allclose(rows.multiply(theta), A @ theta.T, atol=1e-13)
    assert_allclose(rows.multiply(theta[0]), A @ theta[0], atol=1e-13)
    assert_allclose(rows.multiply_transposed(weights), weights.T @ A, atol=1e-13)
    assert_allclose(rows.multiply_transposed(vector), vector @ A, atol=1e-13)
    assert_allclose(rows.multiply_gram(vector, theta[0]), vector * (A @ theta[0]) @ A, atol=1e-12)
    assert_allclose(rows.sum_magnitudes(weights, False), np.abs(weights.T) @ np.abs(A))
    assert_allclose(rows.sum_magnitudes(vector, True), np.abs(vector) @ A**2)
    assert_allclose(compute_squared_norms(rows.matrix), (X**2).sum(axis=1))
    expected_maxima = np.sort(np.c_[2 * np.abs(X), np.ones((50, 2))])[:, :-3:-1].T
    assert_array_equal(rows.compute_row_maxima(np.full(A.shape[1], 2.0)), expected_maxima)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("density", [0.02, 0.5])
@pytest.mark.parametrize("columns", [np.arange(121), np.arange(0, 121, 2), np.arange(1, 121, 2)])
def test_gram_matches_its_definition(storage, density, columns):
    X, random = make_matrix(1500, 120, density), np.random.default_rng(1)
    row_indices, weights = random.permutation(1500)[:1000], random.random(1000)
    block = np.c_[X, np.ones(1500)][row_indices][:, columns]

    gram = compute_gram(RowMatrix(storage(X), True), row_indices, weights, columns)

    assert_allclose(gram, block.T @ (weights[:, None] * block), atol=1e-11)


@pytest.mark.parametrize("storage", STORAGES)
def test_row_gram_matches_its_definition(storage):
    X, row_indices = make_matrix(40, 30, 0.1), np.array([7, 3, 39, 3, 0])
    gram = RowMatrix(storage(X), True).compute_row_gram(row_indices)
    assert_allclose(gram, X[row_indices] @ X[row_indices].T, atol=1e-14)


@pytest.mark.parametrize("centered", [[], [0], [5], [0, 1, 3], [0, 1, 2, 3, 4, 5]])
def test_sparse_selection_is_centered_and_canonical(centered):
    X, row_indices = make_matrix(40, 12, 0.4).round(), np.arange(39, 0, -2)
    columns, center = np.array([1, 2, 4, 7, 8, 10]), 1.0 * np.isin(np.arange(6), centered)
    rows, expected = RowMatrix(sp.csr_array(X), False), X[row_indices][:, columns] - center

    actual = rows.take_centered(row_indices, columns, center)

    assert_array_equal(actual.toarray(), expected)
    assert_array_equal(actual.indices, expected.nonzero()[1])
    assert_array_equal(rows.count_stored(row_indices), np.count_nonzero(X[row_indices], axis=0))


def test_design_leaves_unsorted_input_unchanged():
    X = sp.csr_array(([1.0, 2.0, 4.0, 3.0], [9, 0, 9, 5], [0, 3, 4, 4]), (3, 10))
    design = Design.from_rows(X, np.arange(3), False)
    assert_array_equal(to_dense(design.rows.matrix), [[2, 0, 5], [0, 3, 0], [0, 0, 0]])
    assert_array_equal(X.indices, [9, 0, 9, 5])


def test_compiled_loops_reject_indices_out_of_range():
    X = sp.csr_array(make_matrix(5, 4, 0.5))
    rows = RowMatrix(X, True)
    with pytest.raises(ValueError, match="length 5, got 4"):
        rows.multiply(np.ones(4))
    with pytest.raises(IndexError, match="Index 5"):
        rows.gather(np.array([5]), np.ones(1), np.arange(5))
    with pytest.raises(IndexError, match="less than 5"):
        rows.gather(np.array([0]), np.ones(1), np.arange(6))
    X.indices[0] = 4
    with pytest.raises(ValueError, match="not a valid CSR matrix"):
        RowMatrix(X, True)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("is_standardized", [False, True])
def test_model_on_the_design_equals_model_on_X(storage, fit_intercept, is_standardized):
    X, row_indices = make_matrix(300, 40, 0.05), np.arange(299, 0, -2)
    X[:, 3], X[:, 5] = 1e6 + np.arange(300), 0.0
    stored = storage(X)
    design = Design.from_rows(stored, row_indices, fit_intercept)
    design = design.standardize() if is_standardized else design
    theta = np.random.default_rng(1).normal(size=design.rows.parameter_count)

    coef, intercept = design.to_model(theta)

    assert_allclose(design.rows.multiply(theta), X[row_indices] @ to_dense(coef) + intercept)
    assert_allclose(design.to_parameters(to_dense(coef), intercept), theta, atol=1e-8)
    assert_array_equal(to_dense(stored), X)
    if fit_intercept:
        assert np.abs(to_dense(design.rows.matrix)).max() < 1e3


def test_empty_columns_are_not_represented():
    X = sp.csr_array(([1.0, 2.0], [0, 2**20 - 1], [0, 1, 2]), (2, 2**20))
    assert Design.from_rows(X, np.arange(2), True).rows.feature_count == 2


@pytest.mark.parametrize("sentinel", [999999999, -3.4e38])
def test_an_outlier_hardly_changes_the_center_or_the_scales(sentinel):
    X = 5 + make_matrix(400, 3, 1.0)
    expected = Design.from_rows(X, np.arange(400), True)
    X[0] = sentinel
    actual = Design.from_rows(X, np.arange(400), True)
    assert_allclose(actual.center, expected.center, atol=0.1)
    assert_allclose(actual.column_scales, expected.column_scales, rtol=0.4)
    assert_array_equal(np.flatnonzero(actual.row_maxima[1] > 1e3), [0])


@pytest.mark.parametrize("empty_row_count", [0, 190, 200])
def test_compressed_rows_match_their_definition(empty_row_count):
    X, center = make_matrix(200, 9, 0.4), np.arange(9.0)
    # Empty rows make the first estimates of the capacity too small.
    X[200 - empty_row_count :], row_indices = 0, np.arange(200)[::-1].copy()
    actual = RowMatrix(X + center, False).compress_rows(row_indices, center)
    assert_allclose(actual.toarray(), X[row_indices], atol=1e-14)
    assert_array_equal(actual.indices, X[row_indices].nonzero()[1])


@pytest.mark.parametrize(
    ("row_count", "density", "offset", "fit_intercept", "is_sparse"),
    [
        (500, 0.15, 0, False, True),
        (500, 0.15, 3, True, True),
        (500, 0.15, 3, False, False),
        (500, 0.28, 0, True, False),
        (499, 0.15, 0, True, False),
    ],
)
def test_mostly_constant_columns_are_compressed(
    row_count, density, offset, fit_intercept, is_sparse
):
    X = make_matrix(row_count, 100, density) + offset
    X.flags.writeable = False
    design = Design.from_rows(X, np.arange(row_count), fit_intercept)
    assert design.rows.is_sparse == is_sparse
    assert_allclose(to_dense(design.rows.matrix) + design.center, X, atol=1e-14)


@pytest.mark.parametrize(("column_count", "is_sparse"), [(10, False), (30, True)])
def test_sparse_matrix_with_few_columns_becomes_dense(column_count, is_sparse):
    X = sp.eye_array(column_count, format="csr")
    assert Design.from_rows(X, np.arange(column_count), True).rows.is_sparse == is_sparse


@pytest.mark.parametrize(
    ("level_count", "fit_intercept", "outlier", "is_centered"),
    [(8, True, 1, True), (40, True, 1, False), (8, False, 1, False), (8, True, 1e9, False)],
)
def test_mean_products_of_one_hot_rows(level_count, fit_intercept, outlier, is_centered):
    # Each of 10 variables takes its levels equally often, so the mean is 1 / level_count.
    X = np.tile(np.eye(level_count), (400 // level_count, 10))
    X[0, 0] = outlier
    design = Design.from_rows(sp.csr_array(X), np.arange(400), fit_intercept)
    products, squared_norm = design.mean_products
    assert_allclose(products, np.full(400, is_centered * 10 / level_count))
    assert squared_norm == pytest.approx(is_centered * 10 / level_count)
