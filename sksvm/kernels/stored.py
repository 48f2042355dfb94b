# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True
"""Compiled indexing and products of values that are already in memory, and their index checks."""

import cython
import numpy as np
from cython.cimports.libc.string import memcpy
from cython.cimports.scipy.linalg.cython_blas import dgemm, dgemv, dnrm2
from cython.cimports.scipy.linalg.cython_lapack import dpotrf


@cython.cfunc
def check_indices(
    indices: cython.const[cython.Py_ssize_t][::1], size: cython.Py_ssize_t
) -> cython.void:
    """Raise unless every index is below ``size``, since the loops do not check bounds."""
    i: cython.Py_ssize_t
    for i in range(indices.shape[0]):
        if not 0 <= indices[i] < size:
            raise IndexError(f"Index {indices[i]} is out of bounds for size {size}.")


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def gather_row(
    row: cython.p_const_void,
    columns: cython.p_const_Py_ssize_t,
    count: cython.Py_ssize_t,
    is_single: cython.bint,
    out: cython.p_void,
) -> cython.void:
    """Write ``row[columns]`` to ``out``. Both hold floats if ``is_single``, or else doubles."""
    j: cython.Py_ssize_t
    for j in range(count):
        if is_single:
            cython.cast(cython.p_float, out)[j] = cython.cast(cython.p_float, row)[columns[j]]
        else:
            cython.cast(cython.p_double, out)[j] = cython.cast(cython.p_double, row)[columns[j]]


def gather_submatrix(
    matrix: cython.const[cython.double][:, ::1],
    rows: cython.const[cython.Py_ssize_t][::1],
    columns: cython.const[cython.Py_ssize_t][::1],
    out: cython.double[:, ::1],
) -> None:
    """Write ``matrix[rows][:, columns]`` to ``out``."""
    i: cython.Py_ssize_t
    check_indices(rows, matrix.shape[0])
    check_indices(columns, matrix.shape[1])
    if out.shape[0] != rows.shape[0] or out.shape[1] != columns.shape[0]:
        raise ValueError(f"out must have shape ({rows.shape[0]}, {columns.shape[0]}).")
    with cython.nogil:
        for i in range(rows.shape[0] if columns.shape[0] else 0):
            row, target = cython.address(matrix[rows[i], 0]), cython.address(out[i, 0])
            gather_row(row, cython.address(columns[0]), columns.shape[0], False, target)


def scatter_symmetric(
    tile: cython.floating[:, ::1],
    rows: cython.const[cython.Py_ssize_t][::1],
    columns: cython.const[cython.Py_ssize_t][::1],
    diagonal: cython.Py_ssize_t,
    matrix: cython.floating[:, ::1],
) -> None:
    """Write the entries ``np.triu(tile, diagonal)`` to a square matrix and to its transpose.

    Entries on that diagonal are written once, since they are on the diagonal of the matrix.
    """
    i: cython.Py_ssize_t
    j: cython.Py_ssize_t
    first: cython.Py_ssize_t
    check_indices(rows, min(matrix.shape[0], matrix.shape[1]))
    check_indices(columns, min(matrix.shape[0], matrix.shape[1]))
    if tile.shape[0] != rows.shape[0] or tile.shape[1] != columns.shape[0]:
        raise ValueError(f"tile must have shape ({rows.shape[0]}, {columns.shape[0]}).")
    height, width = rows.shape[0], columns.shape[0]
    out: cython.pointer[cython.floating]
    starts = cython.declare(cython.Py_ssize_t[8])
    is_consecutive: cython.bint = width > 0
    with cython.nogil:
        for j in range(width):
            is_consecutive &= columns[j] == columns[0] + j
        for i in range(height):
            out, first = cython.address(matrix[rows[i], 0]), max(0, i + diagonal)
            if is_consecutive and first < width:
                byte_count = (width - first) * cython.sizeof(out[0])
                memcpy(out + columns[first], cython.address(tile[i, first]), byte_count)
            for j in range(first, 0 if is_consecutive else width):
                out[columns[j]] = tile[i, j]
        # Eight columns share a cache line of the tile, and their writes are long runs.
        for first in range(0, width, 8):
            count = min(8, width - first)
            shared_height = min(max(first - diagonal, 0), height) if count == 8 else 0
            for j in range(count):
                starts[j] = columns[first + j] * matrix.shape[1]
                for i in range(shared_height, min(height, first + j - diagonal)):
                    matrix[columns[first + j], rows[i]] = tile[i, first + j]
            for i in range(shared_height):
                out, values = cython.address(matrix[0, rows[i]]), cython.address(tile[i, first])
                for j in range(8):
                    out[starts[j]] = values[j]


def combine_rows(
    matrix: cython.const[cython.double][:, ::1],
    rows: cython.const[cython.Py_ssize_t][::1],
    coef: cython.const[cython.double][::1],
    columns: cython.const[cython.Py_ssize_t][::1],
) -> np.ndarray:
    """Return ``coef @ matrix[rows][:, columns]``, without forming the submatrix."""
    i: cython.Py_ssize_t
    j: cython.Py_ssize_t
    if coef.shape[0] != rows.shape[0]:
        raise ValueError(f"coef has {coef.shape[0]} entries for {rows.shape[0]} rows.")
    check_indices(rows, matrix.shape[0])
    check_indices(columns, matrix.shape[1])
    result = np.zeros(columns.shape[0])
    out: cython.double[::1] = result
    with cython.nogil:
        for i in range(rows.shape[0]):
            row, weight = cython.address(matrix[rows[i], 0]), coef[i]
            for j in range(columns.shape[0]):
                out[j] += weight * row[columns[j]]
    return result


def accumulate_decision_values(
    tile: cython.const[cython.double][:, ::1],
    first_column: cython.Py_ssize_t,
    dual_coef: cython.const[cython.double][:, ::1],
    class_offsets: cython.const[cython.Py_ssize_t][::1],
    out: cython.double[:, ::1],
) -> None:
    """Add the terms of the support vectors from ``first_column`` on to decision values.

    ``class_offsets`` delimits the support vectors of each class in the one-versus-one layout of
    ``dual_coef``. If it has two entries, each row of ``dual_coef`` is one decision function.
    """
    label: cython.Py_ssize_t
    i: cython.Py_ssize_t
    j: cython.Py_ssize_t
    row_count = cython.declare(cython.int, tile.shape[0])
    tile_width = cython.declare(cython.int, tile.shape[1])
    coef_count = cython.declare(cython.int, dual_coef.shape[0])
    coef_width = cython.declare(cython.int, dual_coef.shape[1])
    class_count: cython.Py_ssize_t = class_offsets.shape[0] - 1
    model_count = coef_count if class_count == 1 else class_count * coef_count // 2
    if (
        class_count not in (1, coef_count + 1)
        or not 0 <= first_column <= coef_width - tile_width
        or (out.shape[0], out.shape[1]) != (row_count, model_count)
    ):
        raise ValueError(
            f"dual_coef_ of shape ({coef_count}, {coef_width}) does not match the support "
            f"vectors, {class_count} classes and {out.shape[1]} intercepts of the model."
        )
    terms: cython.double[:, ::1] = np.empty((row_count, coef_count))
    one, zero = cython.declare(cython.double, 1.0), cython.declare(cython.double, 0.0)
    size, stride = cython.declare(cython.int), cython.declare(cython.int, 1)
    m, n, k = cython.address(coef_count), cython.address(row_count), cython.address(size)
    alpha, beta, unit = cython.address(one), cython.address(zero), cython.address(stride)
    lda, ldb = cython.address(coef_width), cython.address(tile_width)
    with cython.nogil:
        for label in range(class_count if row_count else 0):
            start = max(class_offsets[label], first_column)
            size = min(class_offsets[label + 1], first_column + tile_width) - start
            if size <= 0:
                continue
            a = cython.cast(cython.p_double, cython.address(dual_coef[0, start]))
            b = cython.cast(cython.p_double, cython.address(tile[0, start - first_column]))
            c = cython.address(terms[0, 0])
            if coef_count == 1:
                dgemv(b"T", k, n, alpha, b, ldb, a, unit, beta, c, unit)
            elif row_count == 1:
                dgemv(b"T", k, m, alpha, a, lda, b, unit, beta, c, unit)
            else:
                dgemm(b"T", b"N", m, n, k, alpha, a, lda, b, ldb, beta, c, m)
            for i in range(row_count):
                # The pairs (j, label) are one in each run, and the pairs (label, j) are a run.
                pair: cython.Py_ssize_t = label - 1
                for j in range(label):
                    out[i, pair] += terms[i, j]
                    pair += class_count - j - 2
                for j in range(label, coef_count):
                    out[i, pair + 1 + j - label] += terms[i, j]


def is_kernel_matrix(matrix: cython.const[cython.double][:, ::1], rtol: cython.double) -> bool:
    """Return whether a matrix is symmetric positive semidefinite, to ``rtol`` of its norm."""
    i: cython.Py_ssize_t
    j: cython.Py_ssize_t
    order: cython.int = matrix.shape[0]
    # BLAS takes the entry count as a 32-bit integer.
    if not 0 < order == matrix.shape[1] < 2**15:
        raise ValueError(
            f"matrix has the unsupported shape ({order}, {matrix.shape[1]}). It must be square, "
            "with 1 to 32,767 rows."
        )
    work: cython.double[:, ::1] = np.empty((order, order))
    entry_count, info = cython.declare(cython.int, order * order), cython.declare(cython.int, 0)
    stride = cython.declare(cython.int, 1)
    size, unit = cython.address(entry_count), cython.address(stride)
    values = cython.address(work[0, 0])
    for i in range(order):
        for j in range(order):
            work[i, j] = matrix[i, j] - matrix[j, i]
    # BLAS's norm does not overflow.
    asymmetry = dnrm2(size, values, unit)
    memcpy(values, cython.address(matrix[0, 0]), entry_count * cython.sizeof(cython.double))
    atol = rtol * dnrm2(size, values, unit) + 1e-300
    if not asymmetry <= atol:
        return False
    for i in range(order):
        work[i, i] += atol
    with cython.nogil:
        dpotrf(b"L", cython.address(order), values, cython.address(order), cython.address(info))
    return info == 0
