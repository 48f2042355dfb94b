"""The threaded rank-k update, against NumPy's product."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from sksvm.kernels import rank_update
from sksvm.kernels.design import compute_gram
from sksvm.kernels.rows import RowMatrix
from sksvm.threads import limit_blas_threads


def build_arguments(row_count, order):
    random = np.random.default_rng(order)
    rows = RowMatrix(random.normal(size=(row_count, order)), False)
    return rows, np.arange(row_count), random.normal(size=row_count), np.arange(order)


@pytest.mark.parametrize("order", [441, 443, 513])
def test_gram_equals_its_definition_on_any_number_of_threads(order):
    arguments, grams = build_arguments(1200, order), []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count), limit_blas_threads():
            grams.append(compute_gram(*arguments))
    X, weights = arguments[0].matrix, arguments[2]
    assert_array_equal(*grams)
    assert_allclose(grams[0], X.T * weights @ X, atol=1e-10)


def test_no_thread_writes_after_an_interrupt(monkeypatch):
    threads, started = [], threading.Event()

    def start_and_interrupt(run_job, indices):
        def run_jobs():
            started.set()
            for index in indices:
                run_job(index)

        threads.append(threading.Thread(target=run_jobs))
        threads[0].start()
        started.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(rank_update, "map_threads", start_and_interrupt)
    (rows, *arguments), gram = build_arguments(600, 1500), np.zeros((1500, 1500))
    with limit_blas_threads(), pytest.raises(KeyboardInterrupt):
        rows.add_gram(*arguments, gram)
    expected = gram.copy()
    threads[0].join()
    assert_array_equal(gram, expected)
