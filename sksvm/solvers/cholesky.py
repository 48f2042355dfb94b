# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True
"""The Cholesky factorization of a Newton system, on the permitted threads.

A threaded BLAS would give a factor that depends on the thread count. This is the right-looking
blocked algorithm with look-ahead (Kurzak and Dongarra, 2006), on a fixed grid of column panels.
Matrices are in column order, and only their lower triangles are accessed.
"""

import cython
import numpy as np
from cython.cimports.scipy.linalg.cython_blas import (
    dgemm,
    dsyrk,
    dtrsm,
    dtrsv,
    sgemm,
    ssyrk,
    strsm,
    strsv,
)
from cython.cimports.scipy.linalg.cython_lapack import dpotrf, spotrf

from sksvm.aliases import Array
from sksvm.threads import map_threads

Real = cython.fused_type(cython.float, cython.double)

# A smaller matrix is one panel, since it takes less time than it would to wake the threads.
MIN_BLOCKED_SIZE = cython.declare(cython.int, 384)
# A smaller pivot has lost its digits to rounding in a Gram matrix, as when a row has several
# outliers.
MIN_RELATIVE_PIVOT = cython.declare(cython.double, 1e-12)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def subtract_panel(
    panel: cython.pointer[Real], source: cython.pointer[Real], sizes: cython.p_int
) -> cython.void:
    """Subtract ``source @ source.T`` from a panel, for the sizes of `process_panel`."""
    one: Real = 1
    minus: Real = -1
    alpha, beta = cython.address(minus), cython.address(one)
    ld, m, n, k = sizes, sizes + 1, sizes + 2, sizes + 3
    if Real is cython.float:
        ssyrk(b"L", b"N", n, k, alpha, source, ld, beta, panel, ld)
        sgemm(b"N", b"T", m, n, k, alpha, source + n[0], ld, source, ld, beta, panel + n[0], ld)
    else:
        dsyrk(b"L", b"N", n, k, alpha, source, ld, beta, panel, ld)
        dgemm(b"N", b"T", m, n, k, alpha, source + n[0], ld, source, ld, beta, panel + n[0], ld)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def process_panel(
    matrix: cython.pointer[Real],
    size: cython.int,
    width: cython.int,
    start: cython.Py_ssize_t,
    pivot_start: cython.Py_ssize_t,
) -> cython.bint:
    """Update the panel at column ``start`` by the one that ends at ``pivot_start``.

    If those columns are equal, also factorize the panel, and return False if that fails.
    """
    one: Real = 1
    info: cython.int = 0
    count: cython.int = min(width, size - start)
    # The leading dimension, the rows below the diagonal block, and the width of either panel.
    sizes = cython.declare(cython.int[4], [size, size - start - count, count, width])
    panel, ld = matrix + start * size + start, cython.address(sizes[0])
    if pivot_start:
        subtract_panel(panel, matrix + (pivot_start - width) * size + start, ld)
    if start != pivot_start:
        return True
    m, n, alpha = ld + 1, ld + 2, cython.address(one)
    if Real is cython.float:
        spotrf(b"L", n, panel, ld, cython.address(info))
        strsm(b"R", b"L", b"T", b"N", m, n, alpha, panel, ld, panel + count, ld)
    else:
        dpotrf(b"L", n, panel, ld, cython.address(info))
        dtrsm(b"R", b"L", b"T", b"N", m, n, alpha, panel, ld, panel + count, ld)
    return info == 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def dispatch_panel(
    storage: cython.double[::1],
    is_single: cython.bint,
    size: cython.int,
    width: cython.int,
    start: cython.Py_ssize_t,
    pivot_start: cython.Py_ssize_t,
) -> cython.bint:
    """Call `process_panel` in either precision."""
    matrix = cython.address(storage[0])
    if is_single:
        return process_panel(cython.cast(cython.p_float, matrix), size, width, start, pivot_start)
    return process_panel(matrix, size, width, start, pivot_start)


def _factorize_panels(
    storage: cython.double[::1], size: cython.int, is_single: cython.bint
) -> bool:
    # Wider panels make BLAS more efficient, but leave fewer jobs for the threads.
    width: cython.int = 64 * min(1 + size // 768, 4)
    pivot_start: cython.Py_ssize_t = 0

    def run_job(start: cython.Py_ssize_t) -> bool:
        with cython.nogil:
            is_definite = dispatch_panel(storage, is_single, size, width, start, pivot_start)
        return is_definite

    while pivot_start < size:
        if not all(map_threads(run_job, range(pivot_start, size if pivot_start else 1, width))):
            return False
        pivot_start += width
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def factorize_lower(
    storage: cython.double[::1], size: cython.int, is_single: cython.bint
) -> cython.int:
    """Overwrite the matrix at the start of ``storage`` with its factor. Return whether that exists.

    A reference to ``storage`` keeps it alive for the threads that outlast an interrupt.
    """
    if size < MIN_BLOCKED_SIZE:
        return not size or dispatch_panel(storage, is_single, size, size, 0, 0)
    with cython.gil:
        return _factorize_panels(storage, size, is_single)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def factorize_accurately(storage: cython.double[::1], size: cython.int) -> cython.int:
    """Do `factorize_lower` in double precision, and return whether the factor is accurate.

    The ``size`` entries after the matrix are scratch space.
    """
    j: cython.Py_ssize_t
    matrix = cython.address(storage[0])
    diagonal = matrix + cython.cast(cython.Py_ssize_t, size) * size
    for j in range(size):
        diagonal[j] = matrix[j * (size + 1)]
    is_accurate: cython.bint = factorize_lower(storage, size, False)
    for j in range(size):
        pivot = matrix[j * (size + 1)]
        is_accurate &= pivot * pivot >= MIN_RELATIVE_PIVOT * diagonal[j]
    return is_accurate


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def solve_factorized(
    factor: cython.p_void, size: cython.int, is_single: cython.bint, rhs: cython.p_void
) -> cython.void:
    """Overwrite ``rhs`` with the solution. LAPACK's ``potrs`` would copy the factor to do so."""
    stride = cython.declare(cython.int, 1)
    n, unit = cython.address(size), cython.address(stride)
    if is_single:
        single, x = cython.cast(cython.p_float, factor), cython.cast(cython.p_float, rhs)
        strsv(b"L", b"N", b"N", n, single, n, x, unit)
        strsv(b"L", b"T", b"N", n, single, n, x, unit)
    else:
        matrix, y = cython.cast(cython.p_double, factor), cython.cast(cython.p_double, rhs)
        dtrsv(b"L", b"N", b"N", n, matrix, n, y, unit)
        dtrsv(b"L", b"T", b"N", n, matrix, n, y, unit)


def try_cholesky(matrix: Array, must_be_accurate: cython.bint = True) -> Array | None:
    """Return the factor of a symmetric matrix, or None if there is none or it is inaccurate."""
    is_valid: cython.bint
    size: cython.int = len(matrix)
    array = np.concatenate([matrix, matrix[:1]])
    storage: cython.double[::1] = array.reshape(size * (len(matrix) + 1))
    with cython.nogil:
        if must_be_accurate:
            is_valid = factorize_accurately(storage, size)
        else:
            is_valid = factorize_lower(storage, size, False)
    return array[:size].T if is_valid else None


def solve_cholesky(factor: Array, rhs: Array) -> Array:
    """Return the solution of a system, given its factor."""
    result = np.array(rhs, float)
    matrix: cython.double[::1, :] = np.asfortranarray(factor)
    vector: cython.double[::1] = result
    if factor.shape != (len(rhs), len(rhs)):
        raise ValueError(f"factor has shape {factor.shape}, but rhs has {len(rhs)} entries.")
    with cython.nogil:
        solve_factorized(
            cython.address(matrix[0, 0]), vector.shape[0], False, cython.address(vector[0])
        )
    return result
