"""Every path of the dual solver, against an independent KKT check and Clarabel."""

import sys
from importlib import import_module

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

import sksvm
from sksvm.kernels import builtin, gram
from sksvm.kernels.dispatch import list_builds
from sksvm.solvers.dual import decomposition, dispatch, refinement
from sksvm.solvers.dual.segments import fill_in_order
from sksvm.solvers.monitor import StallDetector
from tests.conftest import (
    compute_output,
    make_classification_data,
    make_data_for,
    make_regression_data,
)
from tests.optimality import compute_violation
from tests.test_process import run_script

MODELS = [
    sksvm.SVC(C=10),
    sksvm.SVC(kernel="poly", coef0=1.0, fit_intercept=False),
    sksvm.SVR(),
    sksvm.SVR(quantile=0.8, fit_intercept=False),
    sksvm.NuSVC(nu=0.3),
    sksvm.NuSVC(kernel="linear", nu=0.9),
    sksvm.NuSVR(kernel="poly", degree=2),
    sksvm.OneClassSVM(nu=0.2),
]


@pytest.fixture(params=["undivided", "working sets", "shrinking"])
def path(request, monkeypatch):
    """Make small problems take the paths of large ones, with no densifying or polishing."""
    monkeypatch.setattr(builtin, "_MAX_DENSIFIED_ENTRIES", 0)
    monkeypatch.setattr("sksvm.training.train._MAX_POLISHED_SAMPLES", 0)
    if request.param != "undivided":
        monkeypatch.setattr(gram, "_MAX_UNDIVIDED_BYTES", 0)
        monkeypatch.setattr(decomposition, "_MIN_ENTERING_COUNT", 16)
    return request.param


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_fit_meets_tol_and_brackets_the_optimum(model, storage, is_weighted, path):
    X, y = make_data_for(model, 130)
    X = storage(X * (np.abs(X) > 0.3))
    weight = np.arange(130) % 4 / 1.5 if is_weighted else None
    model = clone(model).set_params(shrinking=path == "shrinking").fit(X, y, weight)
    assert compute_violation(model, X, y, weight) <= model.kkt_violation_[0] + 1e-9 <= model.tol
    excess = model.objective_[0] - model.to_cvxpy(X, y, weight).solve("CLARABEL")
    assert -1e-5 <= excess <= model.duality_gap_[0] + 1e-5


@pytest.mark.parametrize("build", list_builds("sksvm.solvers.dual.working_set"))
@pytest.mark.parametrize("min_cost", [0, np.inf], ids=["single", "double"])
@pytest.mark.parametrize("model", [each for each in MODELS if each.kernel == "rbf"], ids=repr)
def test_each_build_meets_tol_in_each_precision(model, min_cost, build, path, monkeypatch):
    monkeypatch.setattr(dispatch, "working_set", import_module(build))
    monkeypatch.setattr(refinement, "_MIN_MATRIX_COST", min_cost)
    X, y = make_data_for(model, 130)
    model = clone(model).set_params(shrinking=path == "shrinking").fit(X, y)
    assert compute_violation(model, X, y) <= model.kkt_violation_[0] + 1e-11 <= model.tol


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_large_fit_meets_tol_with_any_thread_count(model):
    X, y = make_data_for(model, 3700)
    expected = compute_output(clone(model).fit(X, y), X)
    with threadpool_limits(1):
        model = clone(model).fit(X, y)
        assert_array_equal(compute_output(model, X), expected)
    assert compute_violation(model, X, y) <= model.tol


@pytest.mark.parametrize(
    ("sample_count", "feature_count", "class_count"), [(300, 8, 12), (1500, 8, 5), (600, 300, 4)]
)
@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_class_pairs_meet_tol_with_any_thread_count(
    sample_count, feature_count, class_count, multi_class
):
    X, y = make_classification_data(
        sample_count, class_count, feature_count, n_clusters_per_class=1
    )
    model = sksvm.SVC(C=5, multi_class=multi_class).fit(X, y)
    with threadpool_limits(1):
        assert_array_equal(clone(model).fit(X, y).dual_coef_, model.dual_coef_)
    assert compute_violation(model, X, y) <= model.tol


def test_polynomial_kernel_on_heavy_tailed_features_converges():
    random = np.random.default_rng(0)
    X = np.exp(random.normal(size=(500, 20)) * np.linspace(0.1, 2.5, 20))
    y = np.log(X).sum(axis=1) + 4 * random.normal(size=500) > 0
    assert compute_violation(sksvm.SVC(kernel="poly").fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize(
    "parameters",
    [{"C": 3e3}, {"C": 3e6}, {"kernel": "poly", "degree": 6}],
    ids=["single precision", "double precision", "rank-deficient"],
)
@pytest.mark.parametrize("model", [sksvm.SVC(), sksvm.SVR(), sksvm.NuSVR()], ids=repr)
def test_ill_conditioned_problem_takes_few_blocks_for_each_sample(model, parameters):
    random = np.random.default_rng(0)
    X = random.uniform(10, 20, size=(300, 3))
    y = np.sin(X[:, 0]) + X[:, 1] / 10 + 0.3 * random.normal(size=len(X))
    y = y > np.median(y) if is_classifier(model) else y
    model = clone(model).set_params(max_iter=6 * len(X), **parameters).fit(X, y)
    assert compute_violation(model, X, y) <= 1e-3


@pytest.mark.parametrize("degree", [8, 10, 14])
@pytest.mark.parametrize("model", [sksvm.SVR(), sksvm.SVC()], ids=repr)
def test_stalled_fit_is_no_worse_than_a_constant(model, degree):
    X = np.random.default_rng(0).uniform(10, 20, size=(150, 3))
    y = np.sin(X[:, 0]) + X[:, 1] / 10
    y = np.sign(y - np.median(y)) if is_classifier(model) else y
    with pytest.warns(ConvergenceWarning, match="stopped making progress"):
        model = clone(model).set_params(kernel="poly", degree=degree).fit(X, y)

    def compute_loss(values):
        residuals = 1 - y * values if is_classifier(model) else np.abs(y - values) - 0.1
        return np.maximum(residuals, 0).sum(axis=-1)

    assert compute_loss(compute_output(model, X)) <= compute_loss(y[:, None]).min() * (1 + 1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("cache_size", [5, 40])
def test_memory_follows_cache_size(cache_size):
    # Resident memory, since tracemalloc also counts the pages of a buffer that are never used.
    script = f"""
        import pathlib, re, sksvm, threadpoolctl
        from sklearn.datasets import make_classification

        def read_kilobytes(name):
            status = pathlib.Path("/proc/self/status").read_text()
            return int(re.search(name + r":\\s+(\\d+)", status)[1])

        X, y = make_classification(5000, 10, n_informative=4, flip_y=0.05, random_state=0)
        threadpoolctl.threadpool_limits(2)
        sksvm.SVC(cache_size=1, gamma=2, C=10).fit(X[:1000], y[:1000])
        before = read_kilobytes("VmRSS")
        sksvm.SVC(cache_size={cache_size}, gamma=2, C=10).fit(X, y)
        print(read_kilobytes("VmHWM") - before)
    """
    assert cache_size / 2 < int(run_script(script)) / 1024 < cache_size + 5


def test_memory_does_not_depend_on_the_column_count():
    random = np.random.default_rng(0)
    X = sp.random_array((300, 2000), density=0.01, format="csr", rng=random)
    y = X[:, :1000].sum(axis=1) > 5
    wide = sp.csr_array((X.data, X.indices.astype(np.int64) << 30, X.indptr), (300, 2000 << 30))
    for model in (sksvm.SVC(gamma=0.1), sksvm.NuSVC(kernel="linear")):
        expected = model.set_params(tol=1e-8).fit(X, y).decision_function(X)
        assert_allclose(model.fit(wide, y).decision_function(wide), expected, atol=1e-6)
        assert_allclose(model.decision_function(wide[:1]), expected[:1], atol=1e-6)


@pytest.mark.parametrize("model", [sksvm.SVR(C=100), sksvm.NuSVR(C=100, nu=0.9)], ids=str)
@pytest.mark.parametrize("scale", [1e-40, 1.0, 1e40])
def test_many_free_variables_converge_beyond_the_single_precision_range(model, scale):
    X, y = make_regression_data(500, n_features=40)
    K = scale * rbf_kernel(X)
    model = clone(model).set_params(kernel="precomputed", C=model.C / scale).fit(K, y)
    assert compute_violation(model, K, y) <= model.tol
    # Blocks alone need several passes over the 21 blocks that cover the variables.
    assert model.n_iter_ < 80


def test_blocked_factorization_gives_one_model_on_any_thread_count():
    X, y = make_regression_data(1000)
    models = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            models.append(sksvm.SVR(C=1e4, epsilon=0.0, gamma=1.0).fit(X, y))
    assert np.count_nonzero(np.abs(models[0].dual_coef_) < 1e4) > 500
    assert compute_violation(models[0], X, y) <= models[0].tol
    assert_array_equal(models[0].dual_coef_, models[1].dual_coef_)


def test_stall_detector_waits_while_either_measure_improves():
    detector = StallDetector(max_stalled_iterations=10)
    assert not any(detector.update(i, 0.98**i, 1.0) for i in range(100))
    assert not any(detector.update(i, 1.0, 100.0 - i) for i in range(100, 200))
    assert [detector.update(i, 1.0, -99.0) for i in (205, 260)] == [False, True]


def test_stall_detector_waits_longer_for_a_slowing_solve():
    detector = StallDetector(max_stalled_iterations=10)
    assert not any(detector.update(i, 1 / i, 1.0) for i in range(1, 1000))


def test_segments_are_filled_independently():
    capacities, offsets = np.array([1e15, 1e15, 0.1, 0.1, 0.1, 0.1]), np.array([0, 2, 6])
    filled = fill_in_order(capacities, offsets, np.array([1.5e15, 0.1 + 0.2]))
    assert_array_equal(filled, [1e15, 5e14, 0.1, 0.1, 0.1, 0])


def test_full_segment_fills_capacities_below_its_rounding_error():
    capacities = np.array([0.1, 1e10, 1e-8, 0.2])
    filled = fill_in_order(capacities, np.array([0, 4]), capacities.sum(keepdims=True))
    assert_array_equal(filled, capacities)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_rounding_error_of_the_equalities_makes_no_support_vector(kernel):
    for seed in range(150):
        X, y = make_classification_data(20, n_features=2, seed=seed, class_sep=2.0, flip_y=0)
        magnitudes = np.abs(sksvm.NuSVC(nu=0.6, kernel=kernel).fit(X, y).dual_coef_)
        assert magnitudes.min() > 1e-12 * magnitudes.max()
