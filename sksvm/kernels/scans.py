# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True, auto_pickle=False
"""Compiled access to the values of X, and the passes that every fit makes over them first."""

import cython
import numpy as np
from cython.cimports.scipy.linalg.cython_blas import dasum
from cython.cimports.sksvm.kernels.stored import check_indices

from sksvm.aliases import Array, Matrix

Bits = cython.union(real=cython.double, integer=cython.ulonglong)

# 2**64 divided by the golden ratio (Knuth's multiplicative hashing).
MULTIPLIER = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)


def compute_l1_norm(values: cython.const[cython.double][::1]) -> float:
    """Return the sum of the absolute values, which is finite only if they all are."""
    start: cython.Py_ssize_t
    size, stride = cython.declare(cython.int), cython.declare(cython.int, 1)
    total: cython.double = 0.0
    with cython.nogil:
        # BLAS would wake its threads for a longer chunk.
        for start in range(0, values.shape[0], 8192):
            size = min(8192, values.shape[0] - start)
            chunk = cython.cast(cython.p_double, cython.address(values[start]))
            total += dasum(cython.address(size), chunk, cython.address(stride))
    return total


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def get_bits(value: cython.double) -> cython.ulonglong:
    """Return the bits of a value, which are zero for -0.0 too."""
    bits = cython.declare(Bits)
    bits.real = value + 0.0
    return bits.integer


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def mix_bits(bits: cython.ulonglong) -> cython.ulonglong:
    """Return a hash in which every bit affects the high bits."""
    return (bits ^ (bits >> 29)) * MULTIPLIER


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def hash_column(column: cython.Py_ssize_t) -> cython.ulonglong:
    """Return the odd factor of a column's values in the hash of a row."""
    return mix_bits(mix_bits(column + 1)) | 1


def sort_hashes(hashes: cython.const[cython.ulonglong][::1]) -> Array:
    """Return the stable ``argsort`` of values whose high bits are random, several times as fast.

    The low bits of each are replaced by its index, so that a plain sort gives nearly that order.
    """
    i: cython.Py_ssize_t
    j: cython.Py_ssize_t
    size: cython.Py_ssize_t = hashes.shape[0]
    mask: cython.ulonglong = (1 << int(size).bit_length()) - 1
    array = np.empty(size, np.ulonglong)
    order: cython.ulonglong[::1] = array
    for i in range(size):
        order[i] = (hashes[i] & ~mask) | i
    array.sort()
    previous: cython.ulonglong = 0
    for i in range(size):
        j, index, high_bits = i, order[i] & mask, order[i] & ~mask
        while high_bits == previous and j and hashes[order[j - 1]] > hashes[index]:
            order[j], j = order[j - 1], j - 1
        order[j], previous = index, high_bits
    return array.view(np.intp)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_compensated(total: cython.p_double, term: cython.double) -> cython.void:
    """Add a term to ``total[0]``, and the rounding error to ``total[1]`` (Knuth's TwoSum)."""
    rounded: cython.double = total[0] + term
    added: cython.double = rounded - total[0]
    total[1] += (total[0] - (rounded - added)) + (term - added)
    total[0] = rounded


@cython.cfunc
def check_indptr(
    indptr: cython.const[cython.Py_ssize_t][::1],
    row_count: cython.Py_ssize_t,
    stored_count: cython.Py_ssize_t,
) -> cython.void:
    """Raise unless the offsets delimit the rows of a CSR matrix."""
    i: cython.Py_ssize_t
    is_valid: cython.bint = indptr.shape[0] == row_count + 1
    end = stored_count
    for i in range(indptr.shape[0] - 1, -1, -1):
        is_valid, end = is_valid and 0 <= indptr[i] <= end, indptr[i]
    if not is_valid:
        raise ValueError(f"X.indptr does not describe {row_count} rows of {stored_count} values.")


@cython.final
@cython.cclass
class SampleView:
    """Typed access to the stored values of an array or a canonical CSR matrix, as float64."""

    def __init__(self, X: Matrix) -> None:
        self.row_count, self.column_count = X.shape
        self.is_sparse = not isinstance(X, np.ndarray)
        self.data = np.ascontiguousarray(X.data if self.is_sparse else X, float).ravel()
        if self.is_sparse:
            self.indices = np.ascontiguousarray(X.indices, np.intp)
            self.indptr = np.ascontiguousarray(X.indptr, np.intp)
            check_indptr(self.indptr, self.row_count, min(len(X.data), len(X.indices)))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_start(self, row: cython.Py_ssize_t) -> cython.Py_ssize_t:
        return self.indptr[row] if self.is_sparse else row * self.column_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_column(self, entry: cython.Py_ssize_t, start: cython.Py_ssize_t) -> cython.Py_ssize_t:
        return self.indices[entry] if self.is_sparse else entry - start

    def compute_moments(
        self, weight: cython.const[cython.double][:], center: cython.double
    ) -> tuple[float, float]:
        """Return the mean of ``X - center`` and of its square, with a weight for each row."""
        row: cython.Py_ssize_t
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        difference: cython.double
        sums, squares = cython.declare(cython.double[4]), cython.declare(cython.double[4])
        # Compensated sums do not depend on the order of the rows, so neither does a fit.
        weight_sum = cython.declare(cython.double[2], [0, 0])
        first = cython.declare(cython.double[2], [0, 0])
        second = cython.declare(cython.double[2], [0, 0])
        if weight.shape[0] != self.row_count:
            raise ValueError(f"weight has {weight.shape[0]} entries for {self.row_count} rows.")
        with cython.nogil:
            for row in range(self.row_count):
                add_compensated(weight_sum, weight[row])
            total_weight: cython.double = (weight_sum[0] + weight_sum[1]) * self.column_count
            for row in range(self.row_count):
                start, end = self.get_start(row), self.get_start(row + 1)
                row_sum: cython.double = -center * (self.column_count - (end - start))
                row_squares: cython.double = -center * row_sum
                # Independent partial sums let the compiler vectorize the reduction.
                for j in range(4):
                    sums[j] = squares[j] = 0
                for i in range((end - start) // 4):
                    for j in range(4):
                        difference = self.data[start + 4 * i + j] - center
                        sums[j] += difference
                        squares[j] += difference * difference
                for i in range(end - (end - start) % 4, end):
                    difference = self.data[i] - center
                    row_sum += difference
                    row_squares += difference * difference
                for j in range(4):
                    row_sum, row_squares = row_sum + sums[j], row_squares + squares[j]
                add_compensated(first, weight[row] / total_weight * row_sum)
                add_compensated(second, weight[row] / total_weight * row_squares)
        return first[0] + first[1], second[0] + second[1]

    def group_duplicates(
        self, rows: cython.const[cython.Py_ssize_t][::1], target: cython.const[cython.double][:]
    ) -> tuple[Array, Array]:
        """Implement `~sksvm.kernels.storage.group_duplicates`, by sorting hashes of the rows."""
        i: cython.Py_ssize_t
        size: cython.Py_ssize_t = rows.shape[0]
        group_count: cython.Py_ssize_t = 0
        previous: cython.Py_ssize_t = 0
        key_array, first_array = np.empty(size, np.ulonglong), np.empty(size, np.intp)
        group_array = np.empty(size, np.intp)
        keys: cython.ulonglong[::1] = key_array
        first: cython.Py_ssize_t[::1] = first_array
        group: cython.Py_ssize_t[::1] = group_array
        check_indices(rows, self.row_count)
        if target.shape[0] != size:
            raise ValueError(f"target has {target.shape[0]} entries for {size} rows.")
        factors: cython.ulonglong[::1] = np.empty(
            1 if self.is_sparse else self.column_count + 1, np.ulonglong
        )
        with cython.nogil:
            for i in range(factors.shape[0]):
                factors[i] = hash_column(i)
            for i in range(size):
                row_hash = self.hash_row(rows[i], cython.address(factors[0]))
                keys[i] = mix_bits(row_hash ^ mix_bits(get_bits(target[i])))
        order: cython.Py_ssize_t[::1] = sort_hashes(key_array)
        with cython.nogil:
            for i in range(size):
                current = order[i]
                if (
                    i
                    and keys[current] == keys[previous]
                    and target[current] == target[previous]
                    and self.has_equal_rows(rows[current], rows[previous])
                ):
                    first[group_count - 1] = min(first[group_count - 1], current)
                else:
                    first[group_count], group_count = current, group_count + 1
                group[current], previous = group_count - 1, current
        return first_array[:group_count], group_array

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def hash_row(self, row: cython.Py_ssize_t, factors: cython.p_ulonglong) -> cython.ulonglong:
        """Hash the bits of a row. A floating-point sum would let one large value hide the rest.

        ``factors`` has `hash_column` of each column, if the samples are dense.
        """
        i: cython.Py_ssize_t
        total: cython.ulonglong = 0
        start = self.get_start(row)
        for i in range(start, self.get_start(row + 1)):
            # A zero adds nothing, so the hash is the same in either storage.
            bits = get_bits(self.data[i])
            factor = hash_column(self.indices[i]) if self.is_sparse else factors[i - start]
            total += (bits ^ (bits >> 32)) * factor
        return total

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def has_equal_rows(self, row: cython.Py_ssize_t, other: cython.Py_ssize_t) -> cython.bint:
        start, end = self.get_start(row), self.get_start(row + 1)
        other_start, other_end = self.get_start(other), self.get_start(other + 1)
        i, j = start, other_start
        while True:
            # Only one of the rows may store a zero.
            while i < end and self.data[i] == 0:
                i += 1
            while j < other_end and self.data[j] == 0:
                j += 1
            if i == end or j == other_end:
                return i == end and j == other_end
            if self.data[i] != self.data[j]:
                return False
            if self.get_column(i, start) != self.get_column(j, other_start):
                return False
            i, j = i + 1, j + 1
