"""Ctrl-C, threads, worker processes and progress."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import sksvm
from sksvm import threads
from sksvm.threads import limit_blas_threads, map_threads
from sksvm.training.parallel import show_progress
from tests.conftest import compute_output, make_classification_data, make_data_for


def get_blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_raises_and_leaves_the_model_as_it_was():
    script = """
        import os, signal, threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, pytest, sksvm
        from sklearn.model_selection import GridSearchCV

        signal.signal(signal.SIGINT, signal.default_int_handler)
        random = np.random.default_rng(0)
        X, y = random.normal(size=(40_000, 10)), random.integers(2, size=40_000)
        with ThreadPoolExecutor(4) as pool:
            model, *_ = pool.map(lambda n: sksvm.SVC(C=1e3).fit(X[:n], y[:n]), range(300, 308))
        before = dict(vars(model))
        for fit in [model.fit] * 6 + [GridSearchCV(model, {"C": [1e3]}).fit] * 3:
            delay = random.uniform(0.05, 0.3)
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                fit(X, y)
            assert all(value is before[name] for name, value in vars(model).items())
    """
    run_script(script)


def test_overlapping_claims_restore_the_limits():
    before, claim = get_blas_threads(), limit_blas_threads()
    with ThreadPoolExecutor(1) as other:
        with limit_blas_threads():
            other.submit(claim.__enter__).result()
        assert set(other.submit(get_blas_threads).result()) == {1}
        other.submit(claim.__exit__, None, None, None).result()
        assert get_blas_threads() == before


def test_concurrent_fits_equal_serial_ones_and_restore_the_limits(svm):
    problems = [make_data_for(svm, 600, seed=seed) for seed in range(4)]

    def fit(problem):
        return compute_output(clone(svm).fit(*problem), problem[0])

    # The first fit of a process loads the BLAS builds of cvxpy's solvers.
    expected = list(map(fit, problems))
    before, handler = get_blas_threads(), signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit, problems)), expected)
    assert (get_blas_threads(), signal.getsignal(signal.SIGINT)) == (before, handler)


def test_a_limit_of_one_thread_is_respected_and_changes_nothing():
    X, y = make_classification_data(3000)
    expected, used = sksvm.SVC().fit(X, y).decision_function(X), set()
    with threadpool_limits(1):
        with limit_blas_threads():
            map_threads(lambda _: (used.add(threading.get_ident()), time.sleep(0.001)), range(20))
        assert_array_equal(sksvm.SVC().fit(X, y).decision_function(X), expected)
        assert set(get_blas_threads()) == {1}
    assert used == {threading.get_ident()}


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
@pytest.mark.parametrize("Model", [sksvm.SVC, sksvm.LinearSVC])
def test_n_jobs_changes_nothing(Model, backend):
    # Pairs go out in batches, so it takes many to make several jobs.
    X, y = make_classification_data(400, 10, n_clusters_per_class=1)
    with joblib.parallel_config(backend=backend):
        parallel = Model(n_jobs=2).fit(X, y)
    np.testing.assert_allclose(
        compute_output(parallel, X), compute_output(Model().fit(X, y), X), atol=1e-9
    )


def test_verbose_shows_the_violation_and_the_count(capsys):
    sksvm.SVC(verbose=True).fit(*make_classification_data(100, 3))
    output = capsys.readouterr().out
    assert "3/3" in output
    assert "tol 1e-03" in output


def run_script(script):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_threads_survive_a_cvxpy_solve_and_the_end_of_the_main_thread():
    script = """
        import threading, cvxpy as cp, numpy as np, sksvm
        from threadpoolctl import threadpool_limits
        from sksvm.threads import get_thread_count, limit_blas_threads

        x = cp.Variable()
        cp.Problem(cp.Minimize(x), [x >= 0]).solve("SCS")

        def fit_after_main():
            threading.main_thread().join()
            X = np.random.default_rng(0).normal(size=(3000, 5))
            with threadpool_limits(2), limit_blas_threads():
                score = sksvm.SVC().fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0)
                print(get_thread_count(), score > 0.95)

        threading.Thread(target=fit_after_main).start()
    """
    assert run_script(script) == "2 True"


def test_threads_follow_openmp_if_no_blas_is_visible(monkeypatch):
    libraries = ThreadpoolController().select(user_api="openmp")
    monkeypatch.setattr(threads, "ThreadpoolController", lambda: libraries)
    monkeypatch.setattr(threads, "_find_controllers", threads._find_controllers.__wrapped__)
    with libraries.limit(limits=3), limit_blas_threads():
        assert threads.get_thread_count() == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_child_forked_during_a_fit_has_its_threads_and_locks():
    script = """
        import os, threading, numpy as np, sksvm
        from threadpoolctl import threadpool_info, threadpool_limits
        from sksvm.threads import limit_blas_threads

        threadpool_limits(2)
        with threadpool_limits(None):
            expected = threadpool_info()
        X = np.random.default_rng(0).normal(size=(300, 5))
        started, stopped = threading.Event(), threading.Event()

        def fit_repeatedly():
            with limit_blas_threads():
                while not stopped.is_set():
                    sksvm.SVC().fit(X, X[:, 0] > 0)
                    started.set()

        threading.Thread(target=fit_repeatedly).start()
        started.wait()
        statuses = []
        for _ in range(10):
            if not (pid := os.fork()):
                sksvm.SVC().fit(X, X[:, 0] > 0)
                os._exit(not all(library in threadpool_info() for library in expected))
            statuses.append(os.waitpid(pid, 0)[1])
        stopped.set()
        print(max(statuses))
    """
    assert run_script(script) == "0"


def test_error_on_one_thread_cancels_the_others():
    barrier, cancelled = threading.Barrier(2, timeout=30), []

    def fail_or_wait(index):
        barrier.wait()
        try:
            while index:
                threads.raise_if_cancelled()
        finally:
            cancelled.append(index)
        raise KeyError(index)

    with threadpool_limits(2), limit_blas_threads(), pytest.raises(KeyError, match="0"):
        map_threads(fail_or_wait, range(5))
    assert cancelled == [0, 1]


def test_nested_call_takes_the_threads_that_have_finished():
    barrier, used = threading.Barrier(2, timeout=30), set()

    def record_thread(_):
        used.add(threading.get_ident())
        time.sleep(0.001)

    def run_nested(index):
        barrier.wait()
        deadline = time.monotonic() + 30
        while index and len(used) < 2 and time.monotonic() < deadline:
            used.clear()
            map_threads(record_thread, range(12))

    with threadpool_limits(2), limit_blas_threads():
        map_threads(run_nested, range(2))
    assert len(used) == 2


def test_bar_of_one_problem_advances_by_the_logarithm_of_the_violation(capsys):
    with show_progress(True, 1, "problem", tol=1e-4) as progress:
        fractions = []
        for violation in (1.0, 1e-1, 0.5, 1e-3):
            progress.report(violation)
            fractions.append(progress.bar.n)
    assert fractions == pytest.approx([0, 0.25, 0.25, 0.75])
    sksvm.SVC(verbose=True).fit(*make_classification_data(3000))
    assert "100%" in capsys.readouterr().out


@pytest.mark.parametrize("cache_size", [200, 1])
def test_joblib_threads_that_share_a_kernel_matrix_give_the_serial_model(cache_size):
    X, y = make_classification_data(500, 4, 300)
    model = sksvm.SVC(C=10, multi_class="ovr", cache_size=cache_size)
    expected = clone(model).fit(X, y).dual_coef_
    with joblib.parallel_config(backend="threading"):
        assert_array_equal(model.set_params(n_jobs=2).fit(X, y).dual_coef_, expected)
