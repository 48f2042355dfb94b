# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Compiled products with the rows of a dense or CSR matrix."""

import cython
import numpy as np
import scipy.sparse as sp
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.libc.math import fabs, sqrt
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy
from cython.cimports.scipy.linalg.cython_blas import daxpy, ddot, dgemv
from cython.cimports.sksvm.kernels.rank_update import add_outer_products
from cython.cimports.sksvm.kernels.stored import check_indices

from sksvm.aliases import Array, Matrix

# From this row length, the wider vector instructions of BLAS outweigh its call overhead.
MIN_BLAS_LENGTH = cython.declare(cython.int, 32)
# The fewest rows that amortize BLAS's pass over a Gram matrix, and waking the threads.
MIN_BLOCK_ROWS = cython.declare(cython.int, 512)
# BLAS is faster than a loop over pairs of stored values once this fraction of pairs is stored.
MAX_SPARSE_PAIRS = cython.declare(cython.double, 0.04)


@cython.final
@cython.cclass
class RowMatrix:
    """The matrix ``A = [matrix, 1]``, without the column of ones if there is no intercept.

    The ones are not stored. Methods that take row weights skip rows of weight zero, and
    all release the GIL. A sparse matrix is brought into canonical format, in place.
    """

    def __init__(self, matrix: Matrix, has_intercept: bool) -> None:
        self.matrix, self.has_intercept, self.is_sparse = matrix, has_intercept, sp.issparse(matrix)
        self.row_count, self.feature_count = matrix.shape
        self.parameter_count = self.feature_count + self.has_intercept
        self.mean_row_size = matrix.size / max(self.row_count, 1) + 1
        self.mean_squared_row_size = self.mean_row_size**2
        if self.is_sparse:
            row_sizes = _validate_sparse(matrix) + 1.0
            self.mean_squared_row_size = row_sizes @ row_sizes / max(self.row_count, 1)
            self.indices = matrix.indices.astype(np.intc, copy=False)
            self.indptr = matrix.indptr.astype(np.longlong)
        self.values = np.ascontiguousarray(matrix.data if self.is_sparse else matrix).ravel()

    def __reduce__(self) -> tuple:
        return RowMatrix, (self.matrix, self.has_intercept)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_start(self, row: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Return the index in ``values`` of the first entry of a row."""
        return self.indptr[row] if self.is_sparse else row * self.feature_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def dot_row(self, row: cython.Py_ssize_t, vector: cython.p_double) -> cython.double:
        """Return ``matrix[row] @ vector``, which excludes the intercept."""
        j: cython.Py_ssize_t
        start: cython.Py_ssize_t = self.get_start(row)
        length: cython.int = self.get_start(row + 1) - start
        stride: cython.int = 1
        last: cython.Py_ssize_t
        a: cython.double = 0.0
        b: cython.double = 0.0
        c: cython.double = 0.0
        d: cython.double = 0.0
        if not length:
            return 0.0
        values = cython.cast(cython.p_double, cython.address(self.values[start]))
        # Partial sums shorten the chain of dependent additions.
        if self.is_sparse:
            indices = cython.address(self.indices[start])
            for j in range(0, length - 3, 4):
                a += values[j] * vector[indices[j]]
                b += values[j + 1] * vector[indices[j + 1]]
                c += values[j + 2] * vector[indices[j + 2]]
                d += values[j + 3] * vector[indices[j + 3]]
            # Repeating the last entry with a factor of zero avoids unpredictable branches.
            j, last = length & -4, length - 1
            a += (j <= last) * values[min(j, last)] * vector[indices[min(j, last)]]
            b += (j + 1 <= last) * values[min(j + 1, last)] * vector[indices[min(j + 1, last)]]
            c += (j + 2 <= last) * values[last] * vector[indices[last]]
        elif length < MIN_BLAS_LENGTH:
            for j in range(0, length - 1, 2):
                a += values[j] * vector[j]
                b += values[j + 1] * vector[j + 1]
            if length % 2:
                a += values[length - 1] * vector[length - 1]
        else:
            step = cython.address(stride)
            a = ddot(cython.address(length), values, step, vector, step)
        return (a + b) + (c + d)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add_row(
        self, row: cython.Py_ssize_t, factor: cython.double, vector: cython.p_double
    ) -> cython.void:
        """Add ``factor * matrix[row]`` to a vector, which excludes the intercept."""
        j: cython.Py_ssize_t
        start: cython.Py_ssize_t = self.get_start(row)
        length: cython.int = self.get_start(row + 1) - start
        stride: cython.int = 1
        blas_factor: cython.double = factor
        if not length:
            return
        values = cython.cast(cython.p_double, cython.address(self.values[start]))
        if self.is_sparse:
            indices = cython.address(self.indices[start])
            for j in range(length):
                vector[indices[j]] += factor * values[j]
        elif length < MIN_BLAS_LENGTH:
            for j in range(length):
                vector[j] += factor * values[j]
        else:
            step = cython.address(stride)
            daxpy(cython.address(length), cython.address(blas_factor), values, step, vector, step)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add_rows(
        self,
        rows: cython.p_Py_ssize_t,
        factors: cython.p_double,
        count: cython.Py_ssize_t,
        vector: cython.p_double,
    ) -> cython.void:
        """Add ``factors @ [matrix[rows], 1]`` to a vector of length ``feature_count + 1``."""
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        width: cython.Py_ssize_t = self.feature_count
        grouped_count: cython.Py_ssize_t = 0 if self.is_sparse or not width else count - count % 4
        total: cython.double = 0.0
        # Four rows at a time share the loads and stores of the vector.
        for i in range(0, grouped_count, 4):
            first = cython.address(self.values[rows[i] * width])
            second = cython.address(self.values[rows[i + 1] * width])
            third = cython.address(self.values[rows[i + 2] * width])
            fourth = cython.address(self.values[rows[i + 3] * width])
            a: cython.double = factors[i]
            b: cython.double = factors[i + 1]
            c: cython.double = factors[i + 2]
            d: cython.double = factors[i + 3]
            for j in range(width):
                vector[j] += (a * first[j] + b * second[j]) + (c * third[j] + d * fourth[j])
            total += (a + b) + (c + d)
        for i in range(grouped_count, count):
            self.add_row(rows[i], factors[i], vector)
            total += factors[i]
        vector[width] += total

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_product(self, vector: cython.p_double, output: cython.p_double) -> cython.void:
        """Write ``A @ vector``."""
        i: cython.Py_ssize_t
        stride: cython.int = 1
        one: cython.double = 1.0
        intercept: cython.double = vector[self.feature_count] if self.has_intercept else 0.0
        for i in range(self.row_count):
            output[i] = intercept
        for i in range(self.feature_count):
            if vector[i] != 0:
                break
        else:
            # A solve starts from zero weights.
            return
        if self.is_sparse or not self.values.shape[0]:
            for i in range(self.row_count):
                output[i] += self.dot_row(i, vector)
            return
        width, step = cython.address(self.feature_count), cython.address(stride)
        values = cython.cast(cython.p_double, cython.address(self.values[0]))
        height, factor = cython.address(self.row_count), cython.address(one)
        dgemv(b"T", width, height, factor, values, width, vector, step, factor, output, step)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_transposed_product(
        self, weights: cython.p_double, output_count: cython.Py_ssize_t, output: cython.p_double
    ) -> cython.void:
        """Write ``weights.T @ [matrix, 1]``, for weights of shape (n_rows, ``output_count``)."""
        chunk: cython.Py_ssize_t
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        count: cython.Py_ssize_t
        width: cython.Py_ssize_t = self.feature_count + 1
        rows = cython.declare(cython.Py_ssize_t[256])
        factors = cython.declare(cython.double[256])
        for i in range(output_count * width):
            output[i] = 0.0
        for chunk in range(0, self.row_count, 256):
            for k in range(output_count):
                # Listing the nonzero weights first avoids an unpredictable branch.
                count = 0
                for i in range(chunk, min(chunk + 256, self.row_count)):
                    rows[count], factors[count] = i, weights[i * output_count + k]
                    count += factors[count] != 0
                self.add_rows(rows, factors, count, output + k * width)

    def multiply(self, theta: Array) -> Array:
        """Return ``A @ theta.T``, for one parameter vector or a stack of them."""
        check_length(theta.shape[theta.ndim - 1], self.parameter_count)
        if theta.ndim == 2:
            product = self.matrix @ theta[:, : self.feature_count].T
            if self.has_intercept:
                product += theta[:, self.feature_count]
            return product
        product = np.empty(self.row_count)
        output: cython.double[::1] = product
        vector: cython.double[::1] = theta
        with cython.nogil:
            self.write_product(cython.address(vector[0]), cython.address(output[0]))
        return product

    def multiply_transposed(self, weight_array: Array) -> Array:
        """Return ``weights.T @ A``, for weights of shape (n_rows,) or (n_rows, n_outputs)."""
        check_length(len(weight_array), self.row_count)
        weights: cython.double[:, ::1] = weight_array.reshape(self.row_count, -1)
        product = np.empty((weights.shape[1], self.feature_count + 1))
        output: cython.double[:, ::1] = product
        with cython.nogil:
            self.write_transposed_product(
                cython.address(weights[0, 0]), weights.shape[1], cython.address(output[0, 0])
            )
        return product[0 if weight_array.ndim == 1 else slice(None), : self.parameter_count]

    def multiply_gram(self, weights: cython.double[::1], vector: cython.double[::1]) -> Array:
        """Return ``A.T @ (weights * (A @ vector))``, in one pass over the rows."""
        i: cython.Py_ssize_t
        factor: cython.double
        check_length(weights.shape[0], self.row_count)
        check_length(vector.shape[0], self.parameter_count)
        product = np.zeros(self.feature_count + 1)
        output: cython.double[::1] = product
        intercept: cython.double = vector[self.feature_count] if self.has_intercept else 0.0
        with cython.nogil:
            for i in range(self.row_count):
                if weights[i] != 0:
                    factor = weights[i] * (self.dot_row(i, cython.address(vector[0])) + intercept)
                    self.add_row(i, factor, cython.address(output[0]))
                    output[self.feature_count] += factor
        return product[: self.parameter_count]

    def sum_magnitudes(self, weight_array: Array, squared: cython.bint) -> Array:
        """Return ``abs(weights).T @ abs(A)``, with the entries of A squared or not."""
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        k: cython.Py_ssize_t
        start: cython.Py_ssize_t
        weight: cython.double
        value: cython.double
        check_length(len(weight_array), self.row_count)
        weights: cython.double[:, ::1] = weight_array.reshape(self.row_count, -1)
        product = np.zeros((weights.shape[1], self.feature_count + 1))
        output: cython.double[:, ::1] = product
        with cython.nogil:
            for i in range(self.row_count):
                for k in range(weights.shape[1]):
                    weight = fabs(weights[i, k])
                    if weight == 0:
                        continue
                    start, sums = self.get_start(i), cython.address(output[k, 0])
                    if self.is_sparse:
                        for j in range(start, self.get_start(i + 1)):
                            value = fabs(self.values[j])
                            sums[self.indices[j]] += weight * value * (value if squared else 1.0)
                    else:
                        for j in range(self.feature_count):
                            value = fabs(self.values[start + j])
                            sums[j] += weight * value * (value if squared else 1.0)
                    sums[self.feature_count] += weight
        return product[0 if weight_array.ndim == 1 else slice(None), : self.parameter_count]

    def gather(self, rows: Array, factors: Array, columns: Array) -> Array:
        """Return ``factors[:, None] * A[rows][:, columns]``, dense, for sorted columns."""
        i: cython.Py_ssize_t
        row_indices: cython.Py_ssize_t[::1] = rows
        row_factors: cython.double[::1] = factors
        positions: cython.int[::1] = self.locate_columns(rows, factors, columns)
        width: cython.int = len(columns)
        block = np.empty((len(rows), width + 1))
        output: cython.double[:, ::1] = block
        with cython.nogil:
            for i in range(row_indices.shape[0]):
                self.gather_row(
                    row_indices[i],
                    row_factors[i],
                    cython.address(positions[0]),
                    width,
                    cython.address(output[i, 0]),
                )
        return block[:, :width].copy()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def gather_row(
        self,
        row: cython.Py_ssize_t,
        factor: cython.double,
        positions: cython.p_int,
        width: cython.int,
        output: cython.p_double,
    ) -> cython.void:
        """Write a multiple of the selected entries of a row. The others go to ``output[width]``."""
        j: cython.Py_ssize_t
        start: cython.Py_ssize_t = self.get_start(row)
        if self.is_sparse:
            for j in range(width):
                output[j] = 0.0
            for j in range(start, self.get_start(row + 1)):
                output[positions[self.indices[j]]] = factor * self.values[j]
        elif width == self.parameter_count:
            for j in range(self.feature_count):
                output[j] = factor * self.values[start + j]
        else:
            columns = positions + self.feature_count + 1
            for j in range(width - (positions[self.feature_count] < width)):
                output[j] = factor * self.values[start + columns[j]]
        output[positions[self.feature_count]] = factor

    def add_gram(
        self, rows: Array, weights: Array, columns: Array, gram: cython.double[:, ::1]
    ) -> None:
        """Add ``B.T @ diag(weights) @ B`` to symmetric ``gram``; B is ``A[rows][:, columns]``."""
        positions: cython.int[::1] = self.locate_columns(rows, weights, columns)
        row_indices: cython.Py_ssize_t[::1] = rows
        row_weights: cython.double[::1] = weights
        check_length(gram.shape[0], len(columns))
        check_length(gram.shape[1], len(columns))
        if not len(rows) or not len(columns):
            return
        with cython.nogil:
            self.add_lower_gram(
                cython.address(row_indices[0]),
                cython.address(row_weights[0]),
                row_indices.shape[0],
                cython.address(positions[0]),
                gram.shape[0],
                cython.address(gram[0, 0]),
            )
            copy_lower_triangle(cython.address(gram[0, 0]), gram.shape[0])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def add_lower_gram(
        self,
        rows: cython.p_Py_ssize_t,
        weights: cython.p_double,
        count: cython.Py_ssize_t,
        positions: cython.p_int,
        width: cython.int,
        gram: cython.p_double,
    ) -> cython.int:
        """Update the lower triangle for `add_gram`, given the result of `locate_columns`."""
        size: cython.Py_ssize_t
        status: cython.int
        # Chunks bound the time until Ctrl-C is handled.
        chunk_size: cython.Py_ssize_t = max(
            MIN_BLOCK_ROWS, cython.cast(cython.Py_ssize_t, 4e9 / width / width)
        )
        is_sparse: cython.bint = (
            self.is_sparse
            and self.mean_squared_row_size < MAX_SPARSE_PAIRS * self.parameter_count * width
        )
        while count:
            size = min(count, chunk_size)
            if is_sparse:
                status = self.add_sparse_products(rows, weights, size, positions, width, gram)
            else:
                status = self.add_block_products(rows, weights, size, positions, width, gram)
            rows, weights, count = rows + size, weights + size, count - size
            if status or count:
                with cython.gil:
                    if status:
                        raise MemoryError
                    PyErr_CheckSignals()
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def add_block_products(
        self,
        rows: cython.p_Py_ssize_t,
        weights: cython.p_double,
        row_count: cython.Py_ssize_t,
        positions: cython.p_int,
        width: cython.int,
        gram: cython.p_double,
    ) -> cython.int:
        """Update by BLAS, with blocks of rows that stay in cache. Return 1 if out of memory."""
        i: cython.Py_ssize_t
        side: cython.int
        sign: cython.double
        count: cython.int
        stride: cython.int = width + 1
        capacity: cython.Py_ssize_t = min(row_count, max(MIN_BLOCK_ROWS, 4096 // stride))
        block = cython.cast(cython.p_double, malloc(8 * capacity * stride))
        if not block:
            return 1
        try:
            for side in range(2):
                sign, count = 1 - 2 * side, 0
                for i in range(row_count):
                    if sign * weights[i] > 0:
                        factor: cython.double = sqrt(fabs(weights[i]))
                        self.gather_row(rows[i], factor, positions, width, block + count * stride)
                        count += 1
                    if count == capacity or (count and i == row_count - 1):
                        add_outer_products(gram, width, block, count, sign)
                        count = 0
        finally:
            free(block)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add_sparse_products(
        self,
        rows: cython.p_Py_ssize_t,
        weights: cython.p_double,
        row_count: cython.Py_ssize_t,
        positions: cython.p_int,
        width: cython.int,
        gram: cython.p_double,
    ) -> cython.int:
        """Update by visiting only pairs of stored values. Return 1 if out of memory."""
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        k: cython.Py_ssize_t
        count: cython.Py_ssize_t
        factor: cython.double
        # Each stored value is written here before it is known to be selected.
        values = cython.cast(cython.p_double, malloc(16 * (width + 2)))
        if not values:
            return 1
        selected = cython.cast(cython.p_Py_ssize_t, values + width + 2)
        for i in range(row_count):
            count = 0
            for j in range(self.indptr[rows[i]], self.indptr[rows[i] + 1]):
                selected[count], values[count] = positions[self.indices[j]], self.values[j]
                count += selected[count] < width
            selected[count], values[count] = positions[self.feature_count], 1.0
            count += selected[count] < width
            for j in range(count):
                factor, gram_row = weights[i] * values[j], gram + selected[j] * width
                for k in range(j + 1):
                    gram_row[selected[k]] += factor * values[k]
        free(values)
        return 0

    def locate_columns(self, rows: Array, weights: Array, columns: Array) -> Array:
        """Validate a selection, and return its inverse map followed by ``columns``.

        The map has each column's index in ``columns``, or ``len(columns)`` if it is not selected.
        """
        i: cython.Py_ssize_t
        column_indices: cython.Py_ssize_t[::1] = columns
        check_length(len(weights), len(rows))
        check_indices(rows, self.row_count)
        position_array = np.empty(self.feature_count + 1 + len(columns), np.intc)
        positions: cython.int[::1] = position_array
        positions[:] = column_indices.shape[0]
        for i in range(column_indices.shape[0]):
            if not (column_indices[i - 1] if i else -1) < column_indices[i] < self.parameter_count:
                raise IndexError(f"columns must increase, and be less than {self.parameter_count}.")
            positions[column_indices[i]] = i
            positions[self.feature_count + 1 + i] = column_indices[i]
        return position_array

    def compute_row_gram(self, rows: cython.Py_ssize_t[::1]) -> Array:
        """Return ``matrix[rows] @ matrix[rows].T``, for a few rows."""
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        check_indices(rows, self.row_count)
        if not self.is_sparse:
            block = self.matrix.take(rows, axis=0)
            return block @ block.T
        gram_array = np.empty((rows.shape[0], rows.shape[0]))
        gram: cython.double[:, ::1] = gram_array
        dense_row: cython.double[::1] = np.zeros(self.feature_count + 1)
        with cython.nogil:
            for i in range(rows.shape[0]):
                self.add_row(rows[i], 1.0, cython.address(dense_row[0]))
                for j in range(i + 1):
                    gram[i, j] = gram[j, i] = self.dot_row(rows[j], cython.address(dense_row[0]))
                self.add_row(rows[i], -1.0, cython.address(dense_row[0]))
        return gram_array

    def count_stored(self, rows: cython.Py_ssize_t[::1]) -> Array:
        """Return the number of stored values in each column of ``matrix[rows]``, if sparse."""
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        check_indices(rows, self.row_count)
        count_array = np.zeros(self.feature_count, np.intc)
        counts: cython.int[::1] = count_array
        for i in range(rows.shape[0] if self.is_sparse else 0):
            for j in range(self.indptr[rows[i]], self.indptr[rows[i] + 1]):
                counts[self.indices[j]] += 1
        return count_array

    def take_centered(self, row_array: Array, columns: Array, center_array: Array) -> Matrix:
        """Return ``matrix[rows][:, columns] - center``, for a sparse matrix and sorted columns."""
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        k: cython.Py_ssize_t
        end: cython.Py_ssize_t
        column: cython.int
        count: cython.Py_ssize_t = 0
        width: cython.int = len(columns)
        rows: cython.Py_ssize_t[::1] = row_array
        center: cython.double[::1] = center_array
        positions: cython.int[::1] = self.locate_columns(row_array, row_array, columns)
        check_length(center.shape[0], width)
        # The last entry is beyond every column, and ends each row.
        shifted: cython.Py_ssize_t[::1] = np.append(np.flatnonzero(center_array), width)
        capacity = np.diff(self.matrix.indptr)[row_array].sum() + len(rows) * len(shifted) + 1
        arrays = np.empty(capacity), np.empty(capacity, np.intc), np.zeros(len(rows) + 1, np.intp)
        values: cython.double[::1] = arrays[0]
        indices: cython.int[::1] = arrays[1]
        indptr: cython.Py_ssize_t[::1] = arrays[2]
        with cython.nogil:
            for i in range(rows.shape[0]):
                j, end = self.indptr[rows[i]], self.indptr[rows[i] + 1]
                for k in range(shifted.shape[0]):
                    column = width
                    while j < end:
                        column = positions[self.indices[j]]
                        if shifted[k] <= column < width:
                            break
                        # A branch, since loads would wait for a store whose address is unknown.
                        if column < width:
                            values[count], indices[count] = self.values[j], column
                            count += 1
                        j += 1
                    if shifted[k] < width:
                        values[count], indices[count] = -center[shifted[k]], shifted[k]
                        if column == shifted[k]:
                            values[count], j = values[count] + self.values[j], j + 1
                        count += values[count] != 0
                indptr[i + 1] = count
        return _build_csr(*arrays, width)

    def compress_rows(self, rows: cython.Py_ssize_t[::1], center: cython.double[::1]) -> Matrix:
        """Return ``matrix[rows] - center`` in CSR format, for a dense matrix."""
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        start: cython.Py_ssize_t
        count: cython.Py_ssize_t = 0
        width: cython.Py_ssize_t = self.feature_count
        check_indices(rows, self.row_count)
        check_length(center.shape[0], width)
        check_length(self.values.shape[0], self.row_count * width)
        values: cython.double[::1] = np.empty(0)
        indices: cython.int[::1] = np.empty(0, np.intc)
        indptr: cython.Py_ssize_t[::1] = np.zeros(len(rows) + 1, np.intp)
        for i in range(rows.shape[0]):
            # Each entry is written before it is known to be nonzero, so a whole row must fit.
            if count + width > values.shape[0]:
                capacity = int((count + width) * min(1.1 * len(rows) / (i + 1), 16)) + width
                values = _extend_array(np.asarray(values)[:count], capacity)
                indices = _extend_array(np.asarray(indices)[:count], capacity)
            start = rows[i] * width
            for j in range(width):
                value: cython.double = self.values[start + j] - center[j]
                values[count], indices[count] = value, j
                count += value != 0
            indptr[i + 1] = count
        return _build_csr(np.asarray(values), np.asarray(indices), np.asarray(indptr), width)

    def compute_column_scales(self) -> Array:
        """Return the geometric mean of each column's nonzero magnitudes, to a factor of two."""
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        start: cython.Py_ssize_t
        column: cython.Py_ssize_t
        bits: cython.ulonglong = 0
        total_array, count_array = np.zeros((2, self.parameter_count), np.longlong)
        totals: cython.longlong[::1] = total_array
        counts: cython.longlong[::1] = count_array
        with cython.nogil:
            for i in range(self.row_count):
                start = self.get_start(i)
                for j in range(start, self.get_start(i + 1)):
                    column = self.indices[j] if self.is_sparse else j - start
                    memcpy(cython.address(bits), cython.address(self.values[j]), 8)
                    # The biased exponent of a float64 is zero for the value zero. Unlike a
                    # comparison of such integers, the shift vectorizes.
                    bits = (bits >> 52) & 2047
                    totals[column] += bits
                    counts[column] += (bits + 2047) >> 11
        return np.exp2((total_array - 1023 * count_array) / np.maximum(count_array, 1))

    def compute_row_maxima(self, column_factors: cython.double[::1]) -> Array:
        """Return the two largest of 1, 1 and ``abs(matrix[i]) * column_factors``, for each i."""
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        start: cython.Py_ssize_t
        value: cython.double
        first: cython.double
        second: cython.double
        check_length(column_factors.shape[0], self.parameter_count)
        maxima = np.empty((2, self.row_count))
        output: cython.double[:, ::1] = maxima
        with cython.nogil:
            for i in range(self.row_count):
                start, first, second = self.get_start(i), 1.0, 1.0
                for j in range(start, self.get_start(i + 1)):
                    value = fabs(self.values[j])
                    value *= column_factors[self.indices[j] if self.is_sparse else j - start]
                    first, second = max(first, value), max(second, min(first, value))
                output[0, i], output[1, i] = first, second
        return maxima


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def copy_lower_triangle(matrix: cython.p_double, order: cython.Py_ssize_t) -> cython.void:
    """Make a square matrix symmetric."""
    j: cython.Py_ssize_t
    k: cython.Py_ssize_t
    band: cython.Py_ssize_t
    # A band of rows is read together, so that each cache line of the output is written at once.
    for band in range(0, order, 16):
        end: cython.Py_ssize_t = min(band + 16, order)
        for k in range(end - 1):
            for j in range(max(band, k + 1), end):
                matrix[k * order + j] = matrix[j * order + k]


def _extend_array(array: Array, size: int) -> Array:
    result = np.empty(size, array.dtype)
    result[: len(array)] = array
    return result


def _build_csr(values: Array, indices: Array, indptr: Array, width: int) -> Matrix:
    """Return a canonical CSR matrix, from arrays that may have spare capacity."""
    count = indptr[len(indptr) - 1]
    indptr = indptr.astype(np.intc) if count < 2**31 else indptr
    result = sp.csr_array((values[:count], indices[:count], indptr), (len(indptr) - 1, width))
    result.has_canonical_format = True
    return result


def _validate_sparse(matrix: Matrix) -> Array:
    """Raise unless a CSR matrix is safe to loop over, and sort it. Return its row sizes."""
    indices, stored_count = matrix.indices, min(len(matrix.indices), len(matrix.data))
    sizes = np.diff(np.concatenate([[0], matrix.indptr, [stored_count]]))
    if (
        matrix.format != "csr"
        or sizes.min() < 0
        or (len(indices) and not 0 <= indices.min() <= indices.max() < matrix.shape[1])
    ):
        raise ValueError(f"X is not a valid CSR matrix of shape {matrix.shape}.")
    matrix.sum_duplicates()
    return np.diff(matrix.indptr)


def check_length(actual: int, expected: int) -> None:
    """Raise unless an array has the length that a loop without bounds checks assumes."""
    if actual != expected:
        raise ValueError(f"Expected an array of length {expected}, got {actual}.")
