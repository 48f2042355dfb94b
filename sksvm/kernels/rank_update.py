# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""BLAS's symmetric rank-k update, on the permitted threads.

The triangle is divided into panels of equal area. They depend on the shapes alone, so the result
does not depend on the thread count.
"""

import cython
from cython.cimports.libc.math import sqrt
from cython.cimports.scipy.linalg.cython_blas import dgemm, dsyrk

from sksvm.threads import map_threads

# With fewer operations, one panel takes less time than it would to wake the threads.
MIN_THREADED_FLOPS = cython.declare(cython.double, 1e8)
# BLAS copies the block again for each panel, so panels are few.
ORDER_PER_PANEL_PAIR = cython.declare(cython.int, 512)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def add_outer_products(
    gram: cython.p_double,
    order: cython.int,
    block: cython.p_double,
    row_count: cython.int,
    sign: cython.double,
) -> cython.int:
    """Add ``sign * block.T @ block`` to the lower triangle of ``gram``, in row order.

    Each row of ``block`` has one unused entry at its end.
    """
    if cython.cast(cython.double, row_count) * order * order < MIN_THREADED_FLOPS:
        update_panel(gram, order, block, row_count, sign, 0, order)
        return 0
    with cython.gil:
        return update_panels(gram, order, block, row_count, sign)


@cython.cfunc
@cython.exceptval(-1, check=False)
def update_panels(
    gram: cython.p_double,
    order: cython.int,
    block: cython.p_double,
    row_count: cython.int,
    sign: cython.double,
) -> cython.int:
    """Do `add_outer_products` on threads."""
    panel_count: cython.int = 2 * (1 + order // ORDER_PER_PANEL_PAIR)
    running_count: cython.int = 0
    is_finished: cython.bint = False

    def run_job(index: cython.double) -> None:
        nonlocal running_count
        start = cython.cast(cython.int, order * sqrt(index / panel_count))
        end = cython.cast(cython.int, order * sqrt((index + 1) / panel_count))
        if not is_finished:
            running_count += 1
            with cython.nogil:
                update_panel(gram, order, block, row_count, sign, start, end)
            running_count -= 1

    try:
        map_threads(run_job, range(panel_count))
    finally:
        # After Ctrl-C, the caller frees the memory that other threads may still use.
        is_finished = True
        while running_count:
            with cython.nogil:
                pass
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def update_panel(
    gram: cython.p_double,
    order: cython.int,
    block: cython.p_double,
    row_count: cython.int,
    sign: cython.double,
    start: cython.int,
    end: cython.int,
) -> cython.void:
    """Update the rows of ``gram`` from ``start`` to ``end``."""
    one: cython.double = 1.0
    height: cython.int = end - start
    stride: cython.int = order + 1
    alpha, beta = cython.address(sign), cython.address(one)
    m, n, k = cython.address(start), cython.address(height), cython.address(row_count)
    lda, ldc = cython.address(stride), cython.address(order)
    panel = gram + cython.cast(cython.Py_ssize_t, start) * order
    dsyrk(b"U", b"N", n, k, alpha, block + start, lda, beta, panel + start, ldc)
    if start:
        dgemm(b"N", b"T", m, n, k, alpha, block, lda, block + start, lda, beta, panel, ldc)
