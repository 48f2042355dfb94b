"""The compiled parts of a Newton step, against their definitions."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import sksvm
from sksvm.kernels.rows import RowMatrix
from sksvm.kernels.storage import to_dense
from sksvm.solvers.primal import driver
from sksvm.solvers.primal.factors import KroneckerFactor, MatrixFactor
from sksvm.solvers.primal.gram_cache import GramCache
from sksvm.solvers.primal.hessian import CrammerSingerHessian
from sksvm.solvers.primal.losses import CrammerSingerLoss
from sksvm.solvers.primal.primal_descent import GramModel
from sksvm.solvers.primal.simplex_map import SimplexMap


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
@pytest.mark.parametrize("outliers", [[], [3]])
@pytest.mark.parametrize("columns", [np.arange(41), np.arange(1, 40, 2), np.arange(0, 41, 5)])
def test_gram_cache_follows_its_weights(storage, outliers, columns):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(60, 40)), np.ones(60)
    X[outliers] = 1e12
    cache = GramCache(RowMatrix(storage(X), True), weights, np.array(outliers, np.intp))
    A = np.c_[X, np.ones(60)][:, columns]
    # The last change is larger than the rank, so the matrix is recomputed.
    for zero_count in (0, 10, 5, 55):
        weights[:] = 3 * weights.max() * (np.arange(60) >= zero_count)
        cache.scale_weights(3.0)
        cache.count_changes()
        assert cache.rank == 60 - zero_count
        assert_allclose(cache.compute_gram(columns), A.T @ (weights[:, None] * A), rtol=1e-9)


@pytest.mark.parametrize("is_singular", [False, True])
def test_gram_model_is_stationary_off_its_breakpoints(is_singular):
    random, factorized = np.random.default_rng(0), []
    factor, x = random.normal(size=(30, 12)), random.normal(size=12).clip(-2, 2)
    # Two nearly equal columns leave a pivot that the model does not trust.
    factor[:, 1] = factor[:, 0] + (1e-7 if is_singular else 1) * factor[:, 1]
    hessian, gradient = factor.T @ factor, factor.T @ (20 * random.normal(size=30))
    terms, actual = np.tile([1.0, 0.5, -3.0, 3.0], (12, 1)), x.copy()
    terms[:2] = 1.0, 0.0, -np.inf, np.inf

    def factorize(free):
        factorized.append(free)
        return np.linalg.qr(factor[:, free], "r").T

    GramModel(hessian, gradient.copy(), actual, terms).minimize_model(factorize)

    is_fixed = np.isin(actual, [-3, 0, 3])
    assert len(factorized) == is_singular
    assert 0 < is_fixed.sum() < 11
    final_gradient = gradient + factor.T @ (factor @ (actual - x)) + terms[:, 1] * np.sign(actual)
    assert_allclose(final_gradient[~is_fixed], 0, atol=1e-4 if is_singular else 1e-10)


@pytest.mark.parametrize(("correlation", "is_exact"), [(0.0, False), (0.9, True)])
def test_gram_model_is_factorized_only_if_descent_is_slow(correlation, is_exact):
    random, size = np.random.default_rng(0), 200
    factor = random.normal(size=(20 * size, size))
    factor[:, 1::2] += 10 * correlation * factor[:, ::2]
    hessian, gradient, actual = factor.T @ factor, random.normal(size=size), np.zeros(size)
    terms = np.tile([1.0, 0.0, -np.inf, np.inf], (size, 1))

    GramModel(hessian, gradient.copy(), actual, terms).minimize_model(np.linalg.cholesky)

    expected = np.linalg.solve(hessian, -gradient)
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert error < 1e-3
    assert (error < 1e-10) == is_exact


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
@pytest.mark.parametrize("columns", [[0, 1, 2, 3, 4], [1, 3], [0, 4], [4]])
def test_factor_has_the_selected_rows_and_columns(storage, columns):
    X = np.random.default_rng(0).normal(size=(9, 4)).clip(0)
    rows, weights = np.array([1, 2, 7]), np.array([4.0, 1.0, 9.0])
    factor = MatrixFactor.from_rows(RowMatrix(storage(X), True), rows, weights, np.array(columns))
    expected = [[2], [1], [3]] * np.c_[X, np.ones(9)][np.ix_(rows, columns)]
    assert_allclose(to_dense(factor.matrix), expected)


def test_least_squares_takes_one_step():
    random = np.random.default_rng(0)
    X, y, C = random.normal(size=(400, 5)), random.normal(size=400), 1e4
    model = sksvm.LinearSVR(loss="squared_epsilon_insensitive", C=C).fit(X, y)
    centered = X - X.mean(axis=0)
    expected = np.linalg.solve(centered.T @ centered + np.eye(5) / (2 * C), centered.T @ y)
    assert_allclose(model.coef_, expected, rtol=1e-6)
    assert model.n_iter_ == 1


@pytest.mark.parametrize("magnitude", [1e4, 1e7])
def test_least_squares_with_an_outlier_takes_few_steps(magnitude, monkeypatch):
    monkeypatch.setattr(driver, "prefers_coordinate_descent", lambda problem: False)
    random = np.random.default_rng(0)
    X, y, C = random.normal(size=(5000, 30)), random.normal(size=5000), 1e-3
    X[7, 0] = magnitude
    model = sksvm.LinearSVR(loss="squared_epsilon_insensitive", C=C).fit(X, y)
    expected = Ridge(alpha=1 / (2 * C), solver="svd").fit(X, y)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-4)
    assert model.n_iter_ <= 3


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
def test_kronecker_factor_matches_its_definition(storage):
    random, samples = np.random.default_rng(0), np.array([0, 0, 1, 3, 3, 3])
    base, contrasts = random.normal(size=(4, 5)).round(), random.normal(size=(6, 3)).round()
    actual = KroneckerFactor(MatrixFactor(storage(base)), samples, contrasts).matrix
    expected = [np.kron(*pair) for pair in zip(contrasts, base[samples], strict=True)]
    assert_allclose(actual.toarray(), expected)


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
def test_joint_hessian_matches_its_definition_for_unequal_curvatures(storage):
    random = np.random.default_rng(0)
    X, curvatures = random.normal(size=(9, 3)).round(), random.random((9, 4))
    curvatures[0] = curvatures[1, :2] = curvatures[2, 1] = curvatures[3, 2:] = 0.0
    expected = sum(
        np.kron(np.diag(w) - np.outer(w, w) / w.sum(), np.outer(a, a))
        for w, a in zip(curvatures[1:], np.c_[X, np.ones(9)][1:], strict=True)
    )
    rows, loss = RowMatrix(storage(X), True), CrammerSingerLoss(np.arange(9) % 4, 4, np.ones(9))
    simplex_map = SimplexMap(rows, loss, np.zeros((9, 4)), np.ones(9))
    simplex_map.curvatures[:] = curvatures
    hessian, vector = CrammerSingerHessian(rows, simplex_map), random.normal(size=16)
    factor = hessian.build_factor().matrix.toarray()
    assert len(factor) == hessian.rank
    assert_allclose(factor.T @ factor, expected, atol=1e-12)
    assert_allclose(hessian.compute_gram(), expected, atol=1e-12)
    assert_allclose(hessian.compute_diagonal(), expected.diagonal())
    assert_allclose(hessian.multiply(vector), expected @ vector)
