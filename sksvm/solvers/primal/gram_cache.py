# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The Gram matrix of weighted rows, kept from one Newton step to the next."""

import cython
import numpy as np
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.libc.math import fabs
from cython.cimports.libc.string import memcpy
from cython.cimports.sksvm.kernels.rows import RowMatrix, copy_lower_triangle
from cython.cimports.sksvm.kernels.stored import check_indices
from cython.cimports.sksvm.solvers.primal.reductions import list_positive_indices

from sksvm.aliases import Array
from sksvm.kernels.rows import check_length


@cython.final
@cython.cclass
class GramCache:
    """``A.T @ diag(weights) @ A``, updated by the rows whose weights have changed.

    The caller changes ``weights`` in place, and then calls `count_changes`.
    """

    def __init__(self, rows: RowMatrix, weights: Array, outliers: Array) -> None:
        self.rows, self.weights, self.outliers = rows, weights, outliers
        check_length(len(weights), rows.row_count)
        check_indices(outliers, rows.row_count)
        self.cached_weights = np.zeros(rows.row_count)

    @cython.ccall
    @cython.nogil
    @cython.exceptval(check=False)
    def scale_weights(self, factor: cython.double) -> cython.void:
        """Anticipate that every weight is multiplied by a factor."""
        i: cython.Py_ssize_t
        if self.has_gram and factor != 1:
            for i in range(self.cached_weights.shape[0]):
                self.cached_weights[i] *= factor
            for i in range(self.gram.shape[0]):
                self.gram[i] *= factor

    @cython.ccall
    @cython.nogil
    @cython.exceptval(check=False)
    def count_changes(self) -> cython.void:
        """Update ``rank`` and ``update_count``."""
        i: cython.Py_ssize_t
        count: cython.Py_ssize_t = 0
        rank: cython.Py_ssize_t = 0
        for i in range(self.rows.row_count):
            count += measure_change(self.weights[i], self.cached_weights[i]) > 0
            rank += self.weights[i] > 0
        self.rank, self.update_count, self.is_stale = rank, min(count, rank), count > rank

    def compute_gram(self, column_array: Array) -> Array:
        """Return a new array with the principal submatrix on sorted columns."""
        j: cython.Py_ssize_t
        k: cython.Py_ssize_t
        columns: cython.Py_ssize_t[::1] = column_array
        order: cython.int = columns.shape[0]
        no_rows = column_array[:0]
        positions: cython.int[::1] = self.rows.locate_columns(no_rows, no_rows, column_array)
        array = np.empty((order, order))
        output: cython.double[:, ::1] = array
        self.allocate_gram()
        with cython.nogil:
            self.update_gram()
            for j in range(order):
                row = cython.address(self.gram[columns[j] * self.rows.parameter_count])
                for k in range(j + 1):
                    output[j, k] = row[columns[k]]
            self.complete_matrix(cython.address(positions[0]), order, cython.address(output[0, 0]))
        return array

    @cython.cfunc
    def allocate_gram(self) -> cython.void:
        if not self.has_gram:
            self.gram = np.zeros(self.rows.parameter_count * self.rows.parameter_count)
            self.positions = np.arange(self.rows.feature_count + 1, dtype=np.intc)
            self.has_gram = True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def write_hessian(self, diagonal: cython.double[::1], output: cython.p_double) -> cython.int:
        """Write the whole matrix, plus a diagonal."""
        j: cython.Py_ssize_t
        order: cython.Py_ssize_t = self.rows.parameter_count
        self.update_gram()
        memcpy(output, cython.address(self.gram[0]), 8 * self.gram.shape[0])
        self.complete_matrix(cython.address(self.positions[0]), order, output)
        for j in range(order):
            output[j * (order + 1)] += diagonal[j]
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def update_gram(self) -> cython.int:
        """Bring the lower triangle of ``gram`` up to date. It leaves out the outliers."""
        start: cython.Py_ssize_t
        k: cython.Py_ssize_t
        i: cython.Py_ssize_t
        count: cython.Py_ssize_t = 0
        order: cython.int = self.rows.parameter_count
        gram, positions = cython.address(self.gram[0]), cython.address(self.positions[0])
        changed = cython.declare(cython.Py_ssize_t[2049])
        changes = cython.declare(cython.double[2048])
        if self.is_stale:
            self.gram[:] = 0.0
            self.cached_weights[:] = 0.0
        for k in range(self.outliers.shape[0]):
            self.cached_weights[self.outliers[k]] = self.weights[self.outliers[k]]
        for start in range(0, self.rows.row_count, 1024):
            size: cython.Py_ssize_t = min(1024, self.rows.row_count - start)
            for k in range(size):
                changes[k] = measure_change(self.weights[start + k], self.cached_weights[start + k])
            count += list_positive_indices(changes, size, start, changed + count)
            if count >= 1024 or start + size == self.rows.row_count:
                for k in range(count):
                    i = changed[k]
                    changes[k] = self.weights[i] - self.cached_weights[i]
                    self.cached_weights[i] = self.weights[i]
                self.rows.add_lower_gram(changed, changes, count, positions, order, gram)
                count = 0
                if order > 500:
                    with cython.gil:
                        PyErr_CheckSignals()
        self.update_count, self.is_stale = 0, False
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def complete_matrix(
        self, positions: cython.p_int, order: cython.int, output: cython.p_double
    ) -> cython.int:
        """Add the outliers to a copy of the lower triangle, and make it symmetric."""
        start: cython.Py_ssize_t
        k: cython.Py_ssize_t
        indices = cython.declare(cython.Py_ssize_t[1024])
        weights = cython.declare(cython.double[1024])
        for start in range(0, self.outliers.shape[0], 1024):
            count: cython.Py_ssize_t = min(1024, self.outliers.shape[0] - start)
            for k in range(count):
                indices[k] = self.outliers[start + k]
                weights[k] = self.weights[indices[k]]
            self.rows.add_lower_gram(indices, weights, count, positions, order, output)
        copy_lower_triangle(output, order)
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def measure_change(weight: cython.double, cached_weight: cython.double) -> cython.double:
    """Return a positive value if a weight differs from the cached one by more than rounding."""
    return fabs(weight - cached_weight) - 1e-10 * weight
