"""Fits, predictions and searches on a Dask cluster of two worker processes."""

import os
import pickle
import signal
import time
from functools import partial

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import sksvm
from sksvm.kernels import backend, cluster
from sksvm.kernels.evaluator import Evaluator
from sksvm.training.parallel import Progress, run_jobs
from sksvm.workers import count_workers
from tests.conftest import KERNEL_MODELS, compute_output, make_classification_data, make_data_for
from tests.optimality import compute_violation


@pytest.fixture(scope="module")
def shared_client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local, Client(local) as each:
        yield each


@pytest.fixture
def client(shared_client):
    shared_client.wait_for_workers(2, timeout=60)
    with joblib.parallel_config(backend="dask"):
        yield shared_client


@pytest.fixture
def scattered(client, monkeypatch):
    """Send small problems to the cluster too, and record every item that is scattered."""
    items, scatter = [], client.scatter
    monkeypatch.setattr(backend, "_MIN_SCATTERED_SAMPLES", 3000)
    monkeypatch.setattr(cluster, "_MIN_REMOTE_COST", 1e6)
    monkeypatch.setattr(client, "scatter", lambda x, **kw: items.extend(x) or scatter(x, **kw))
    return items


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_idle_and_empty(client):
    """Return whether no worker has a task or data of sksvm's. joblib frees its own data late."""
    keys = client.run(lambda dask_worker: list(dask_worker.state.tasks)).values()
    prefixes = "Evaluator", "Expansion", "_evaluate_partition"
    return not any(key.startswith(prefixes) for each in keys for key in each)


def call_before_round(monkeypatch, round_index, action):
    """Make the round with this index call ``action`` after it has submitted its tasks."""
    wait_for_result, calls = cluster._wait_for_result, []

    def act_and_wait(future):
        calls.append(future)
        if len(calls) == 2 * round_index + 1:
            action(future)
        return wait_for_result(future)

    monkeypatch.setattr(cluster, "_wait_for_result", act_and_wait)
    return calls


@pytest.mark.parametrize(
    ("n_jobs", "configured", "expected"),
    [(None, None, 1), (None, -1, 2), (1, -1, 1), (2, None, 2), (8, None, 2), (-2, None, 1)],
)
def test_n_jobs_counts_workers(client, n_jobs, configured, expected):
    with joblib.parallel_config(backend="dask", n_jobs=configured):
        assert count_workers(n_jobs) == expected


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("model", KERNEL_MODELS, ids=repr)
def test_fit_scatters_samples_once_and_meets_tol(model, storage, client, scattered, monkeypatch):
    monkeypatch.setattr("sksvm.kernels.builtin._MAX_DENSIFIED_ENTRIES", 0)
    X, y = make_data_for(model, 3001)
    model = clone(model).set_params(n_jobs=2).fit(storage(X), y)
    assert [each.X.shape[0] for each in scattered if isinstance(each, Evaluator)] == [1501, 1500]
    assert compute_violation(model, X, y) <= model.tol
    assert b"distributed" not in pickle.dumps(model)
    wait_until(partial(is_idle_and_empty, client))


@pytest.mark.parametrize("method", ["predict", "decision_function", "predict_proba"])
def test_prediction_in_many_tasks_equals_the_local_one(method, scattered, monkeypatch):
    monkeypatch.setattr(cluster, "_MAX_TASK_COST", 2e5)
    monkeypatch.setattr(cluster, "_MAX_ROUND_VALUES", 5000)
    X, y = make_classification_data(3001, 3)
    model = sksvm.SVC(probability=True).fit(X[:500], y[:500])
    expected = getattr(model, method)(X)
    assert not scattered
    assert_allclose(getattr(model.set_params(n_jobs=-1), method)(X), expected, atol=1e-12)
    assert len(scattered) == 3


def test_small_fit_stays_local(scattered):
    X, y = make_classification_data(2999)
    sksvm.SVC(n_jobs=2).fit(X, y).predict(X)
    assert not scattered


def test_large_fits_inside_dask_tasks_do_not_wait_for_each_other(client):
    X = np.random.default_rng(0).normal(size=(21_000, 40))
    X[:, 0] = 5 * np.sign(X[:, 0])
    model, calls = sksvm.SVC(n_jobs=-1), joblib.Parallel(n_jobs=-1, batch_size=1, timeout=60)
    fitted = calls(joblib.delayed(clone(model).fit)(X, X[:, 0]) for _ in range(2))
    assert [each.score(X[:100], X[:100, 0]) for each in fitted] == [1, 1]


def test_fit_survives_a_lost_worker(client, scattered, monkeypatch):
    X, y = make_classification_data(6000)
    expected = compute_output(sksvm.SVC().fit(X, y), X)

    def kill_worker(future):
        holders = [held for key, held in client.who_has().items() if key.startswith("Evaluator")]
        os.kill(client.run(os.getpid)[holders[0][0]], signal.SIGKILL)

    call_before_round(monkeypatch, 0, kill_worker)
    model = sksvm.SVC(n_jobs=2).fit(X, y)
    assert sum(isinstance(each, Evaluator) for each in scattered) > 2
    assert compute_violation(model, X, y) <= model.tol
    assert_allclose(compute_output(model, X), expected, atol=5e-3)


def test_ctrl_c_cancels_the_tasks_and_frees_the_partitions(client, scattered, monkeypatch):
    def interrupt(future):
        raise KeyboardInterrupt

    monkeypatch.setattr(cluster, "_MAX_TASK_COST", 1e5)
    futures = call_before_round(monkeypatch, 0, interrupt)
    # The traceback keeps every future alive, as it does in an interactive interpreter.
    with pytest.raises(KeyboardInterrupt) as information:
        sksvm.SVC(n_jobs=2).fit(*make_classification_data(6000))
    assert information.traceback
    wait_until(futures[0].cancelled)
    wait_until(partial(is_idle_and_empty, client))


def score_or_die(model, X, y, marker):
    """Kill the first worker process that gets here."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return model.score(X, y)
    os._exit(1)


def test_dask_search_survives_a_lost_worker(client, tmp_path):
    X, y = make_classification_data(300, 3)
    scorer = partial(score_or_die, marker=tmp_path / "died")
    remote = sksvm.SVCCV(3, 2, scoring=scorer, n_jobs=2).fit(X, y)
    assert (tmp_path / "died").exists()
    local = sksvm.SVCCV(3, 2).fit(X, y)
    assert_array_equal(remote.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])


class IdentifiedWorker:
    """A worker whose every copy takes a new identity on arrival."""

    def __reduce__(self):
        return IdentifiedWorker, ()

    def __init__(self):
        self.identity = os.getpid(), os.urandom(8)

    def __call__(self, jobs, progress):
        return [self.identity for _ in jobs]


def test_dask_gets_one_copy_of_the_data_for_each_worker(client):
    copies = set(run_jobs(IdentifiedWorker(), range(40), 2, Progress()))
    assert len(copies) == 2
    assert os.getpid() not in {pid for pid, _ in copies}
