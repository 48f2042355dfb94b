"""The threads that stay between tasks."""

import os
import threading
import weakref
from queue import SimpleQueue

import numpy as np
import pytest

from sksvm import thread_pool
from tests.test_process import run_script


def run_task(function):
    done = SimpleQueue()
    thread_pool.start_task(function, done)
    done.get(timeout=30)


def test_thread_is_reused_and_then_ends(monkeypatch):
    thread_pool._stop_idle_workers()
    monkeypatch.setattr(thread_pool, "_IDLE_TIMEOUT_SECONDS", 30)
    used = []
    run_task(lambda: used.append(threading.current_thread()))
    run_task(
        lambda: (
            used.append(threading.current_thread()),
            monkeypatch.setattr(thread_pool, "_IDLE_TIMEOUT_SECONDS", 0.001),
        )
    )
    assert used[0] is used[1] is not threading.current_thread()
    used[0].join(30)
    assert not used[0].is_alive()


def test_no_task_is_lost_to_a_thread_that_is_ending(monkeypatch):
    monkeypatch.setattr(thread_pool, "_IDLE_TIMEOUT_SECONDS", 1e-5)
    calls = []
    for _ in range(2000):
        run_task(lambda: calls.append(1))
    assert len(calls) == 2000


def test_idle_thread_does_not_keep_its_task():
    values = np.ones(3)
    reference = weakref.ref(values)
    run_task(values.sum)
    del values
    assert reference() is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_a_fit_does_not_warn():
    script = """
        import os, warnings, numpy as np, sksvm
        from threadpoolctl import threadpool_limits

        sksvm.thread_pool._IDLE_TIMEOUT_SECONDS = 30
        X = np.random.default_rng(0).normal(size=(3000, 5))
        with threadpool_limits(2):
            sksvm.SVC().fit(X, X[:, 0] > 0)
        idle_count = len(sksvm.thread_pool._idle_workers)
        with warnings.catch_warnings(record=True) as records:
            warnings.simplefilter("always")
            if not (pid := os.fork()):
                sksvm.SVC().fit(X, X[:, 0] > 0)
                os._exit(0)
        print(idle_count, len(records), os.waitpid(pid, 0)[1])
    """
    assert run_script(script) == "1 0 0"
