# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True
"""Compiled evaluation of the built-in kernels, one tile at a time.

A tile is one matrix product, plus an inverted-index product for rarely stored sparse columns,
followed by a vectorized elementwise function. The module is compiled once for each instruction
set, and `sksvm.kernels.dispatch` selects a build.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import copysign, fabs, sqrt
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.scipy.linalg.cython_blas import dgemm, dgemv, sgemm
from cython.cimports.sksvm.kernels.scans import SampleView
from cython.cimports.sksvm.kernels.stored import check_indices

from sksvm.aliases import Array

Bits = cython.union(real=cython.double, integer=cython.ulonglong)
SingleBits = cython.union(real=cython.float, integer=cython.uint)

LOG2_E = cython.declare(cython.double, 1.4426950408889634)
# Beyond this value of gamma ||x||², expanding ||a - b||² leaves a kernel error above 1e-12, so
# nearby pairs are recomputed from their differences.
MAX_EXPANDED_NORM = 2e3
MAX_EXPANDED_EXPONENT = cython.declare(cython.double, 2 * LOG2_E * MAX_EXPANDED_NORM)
# Posting lists cost about 25 times as much per product as BLAS, and their products are fewer by
# the squared density.
MIN_DENSE_DENSITY = cython.declare(cython.double, 0.2)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_exp2(x: cython.double, cutoff: cython.double) -> cython.double:
    """Return ``2**-abs(x)`` to a relative error of 1e-15, or 0 unless that exceeds ``2**cutoff``.

    A positive x is a rounding error. ``cutoff`` is at least -1000.
    """
    rounded, scale = cython.declare(Bits), cython.declare(Bits)
    x = -fabs(x)
    # Adding 1.5 * 2**52 rounds to an integer and leaves that in the low bits.
    rounded.real = x + 6755399441055744.0
    r: cython.double = x - (rounded.real - 6755399441055744.0)
    scale.integer = (rounded.integer + 1023) << 52
    # The Chebyshev interpolant of (2**r - 1) / r, as two independent Horner chains.
    square: cython.double = r * r
    odd: cython.double = 1.0205905413765595e-07 * square + 1.5252672924850737e-05
    odd = (odd * square + 0.0013333558200794592) * square + 0.05550410866465167
    odd = odd * square + 0.6931471805599462
    even: cython.double = 7.070977866508139e-09 * square + 1.3215451633221434e-06
    even = (even * square + 0.00015403530424776529) * square + 0.009618129107618665
    even = even * square + 0.24022650695910075
    value: cython.double = ((even * r + odd) * r + 1.0) * scale.real
    return value if x > cutoff else 0.0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_single_exp2(x: cython.float) -> cython.float:
    """Return ``2**-min(abs(x), 100)`` to a relative error of 2e-7, with NaN as 100."""
    rounded, scale = cython.declare(SingleBits), cython.declare(SingleBits)
    # A literal is a double in C, so each constant passes through a typed variable.
    one: cython.float = 1.0
    shift: cython.float = 12582912.0
    c1: cython.float = 0.693147181
    c2: cython.float = 0.24022349
    c3: cython.float = 0.0555038101
    c4: cython.float = 0.00966636852
    c5: cython.float = 0.00133813025
    # The bits of negative numbers are ordered by magnitude, and their minimum is one instruction.
    sign: cython.uint = 0x80000000
    low: cython.uint = 0xC2C80000
    rounded.real = x
    rounded.integer = min(rounded.integer | sign, low)
    x = rounded.real
    rounded.real = x + shift
    r: cython.float = x - (rounded.real - shift)
    scale.integer = (rounded.integer + 127) << 23
    return (((((c5 * r + c4) * r + c3) * r + c2) * r + c1) * r + one) * scale.real


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def multiply_transposed(
    left: cython.p_double,
    row_count: cython.int,
    right: cython.p_double,
    column_count: cython.int,
    width: cython.int,
    alpha: cython.double,
    beta: cython.double,
    out: cython.p_double,
) -> cython.void:
    """Set ``out = alpha * left @ right.T + beta * out``, for C-contiguous matrices."""
    one = cython.declare(cython.int, 1)
    m, n, k = cython.address(column_count), cython.address(row_count), cython.address(width)
    a, b, unit = cython.address(alpha), cython.address(beta), cython.address(one)
    if row_count == 1:
        dgemv(b"T", k, m, a, right, k, left, unit, b, out, unit)
    elif column_count == 1:
        dgemv(b"T", k, n, a, left, k, right, unit, b, out, unit)
    else:
        dgemm(b"T", b"N", m, n, k, a, right, k, left, k, b, out, m)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_squared_distance(
    samples: SampleView, row: cython.Py_ssize_t, other: SampleView, other_row: cython.Py_ssize_t
) -> cython.double:
    """Return a squared distance from coordinate differences, without cancellation."""
    i: cython.Py_ssize_t
    j: cython.Py_ssize_t
    difference: cython.double
    total: cython.double = 0.0
    if not samples.is_sparse:
        row, other_row = row * samples.column_count, other_row * samples.column_count
        for i in range(samples.column_count):
            difference = samples.data[row + i] - other.data[other_row + i]
            total += difference * difference
        return total
    i, end = samples.indptr[row], samples.indptr[row + 1]
    j, other_end = other.indptr[other_row], other.indptr[other_row + 1]
    while i < end or j < other_end:
        if j == other_end or (i < end and samples.indices[i] < other.indices[j]):
            difference, i = samples.data[i], i + 1
        elif i == end or other.indices[j] < samples.indices[i]:
            difference, j = other.data[j], j + 1
        else:
            difference, i, j = samples.data[i] - other.data[j], i + 1, j + 1
        total += difference * difference
    return total


@cython.final
@cython.cclass
class KernelTile:
    """Kernel values between any samples and a set of loaded samples, the columns of the tile.

    Parameters
    ----------
    kernel : BuiltinKernel
        The kernel function.
    samples : SampleView
        The data that the columns are loaded from.
    center : ndarray of shape (n_features,) or (0,)
        Subtracted from dense samples, to avoid cancellation. Unused for sparse samples.
    cutoff : float
        RBF values below ``2**cutoff`` are flushed to zero.
    is_single : bool, default=False
        Whether to compute in single precision, which only the RBF kernel does. Values can then be
        written as floats too.
    """

    is_single: cython.bint
    is_rbf: cython.bint
    is_sigmoid: cython.bint
    degree: cython.int
    scale: cython.double
    coef0: cython.double
    cutoff: cython.double
    samples: SampleView
    center: cython.const[cython.double][::1]
    columns: cython.const[cython.Py_ssize_t][::1]
    # The dense features of the columns, then two entries that add the RBF kernel's norms.
    width: cython.int
    right: cython.double[::1]
    single_right: cython.float[::1]
    capacity: cython.Py_ssize_t
    max_norm: cython.double
    # An open-addressing hash table from a sparse feature to its index among those loaded.
    hash_shift: cython.int
    table: cython.int[::1]
    features: cython.Py_ssize_t[::1]
    # For each loaded feature, its dense position or -1, and the range of its postings.
    positions: cython.int[::1]
    starts: cython.Py_ssize_t[::1]
    posting_columns: cython.int[::1]
    posting_values: cython.double[::1]

    def __init__(
        self,
        kernel: Any,
        samples: SampleView,
        center: Array,
        cutoff: float,
        is_single: bool = False,
    ) -> None:
        name, gamma = kernel.name, kernel.gamma
        self.is_rbf, self.is_sigmoid = name == "rbf", name == "sigmoid"
        self.degree = kernel.degree if name == "poly" else 1
        self.scale = 2 * LOG2_E * gamma if self.is_rbf else 1.0 if name == "linear" else gamma
        self.coef0 = 0.0 if name == "linear" else kernel.coef0
        self.samples, self.center, self.cutoff = samples, center, max(cutoff, -1000.0)
        self.is_single = is_single and self.is_rbf
        self.columns = np.empty(0, np.intp)
        if not samples.is_sparse and len(center) != samples.column_count:
            raise ValueError(f"center has {len(center)} entries, not {samples.column_count}.")

    def load_columns(self, columns: cython.const[cython.Py_ssize_t][::1]) -> None:
        """Make the samples at these indices the columns of the tile."""
        j: cython.Py_ssize_t
        check_indices(columns, self.samples.row_count)
        self.columns = columns
        self.width = 2 + (
            self.index_features() if self.samples.is_sparse else self.samples.column_count
        )
        size = columns.shape[0] * self.width
        if self.is_single and self.capacity < size:
            self.single_right = np.empty(size, np.float32)
        elif self.capacity < size:
            self.right = np.empty(size)
        self.capacity, self.max_norm = max(self.capacity, size), 0.0
        with cython.nogil:
            for j in range(columns.shape[0]):
                if self.is_single:
                    single = cython.address(self.single_right[j * self.width])
                    self.embed_sample(
                        self.samples, columns[j], single, cython.cast(cython.p_float, cython.NULL)
                    )
                else:
                    point = cython.address(self.right[j * self.width])
                    self.embed_sample(
                        self.samples, columns[j], point, cython.cast(cython.p_double, cython.NULL)
                    )
                    self.max_norm = max(self.max_norm, -2 * point[self.width - 2])

    def compute_rows(
        self,
        samples: SampleView,
        rows: cython.const[cython.Py_ssize_t][::1],
        out: cython.floating[:, ::1],
    ) -> None:
        """Write the kernel between ``samples[rows]`` and the columns to ``out``. Thread-safe."""
        i: cython.Py_ssize_t
        row_count: cython.Py_ssize_t = rows.shape[0]
        column_count: cython.Py_ssize_t = self.columns.shape[0]
        check_indices(rows, samples.row_count)
        own = self.samples
        if (samples.is_sparse, samples.column_count) != (own.is_sparse, own.column_count):
            raise ValueError("samples and the columns differ in storage or feature count.")
        if out.shape[0] != row_count or out.shape[1] != column_count:
            raise ValueError(f"out must have shape ({row_count}, {column_count}).")
        if not row_count or not column_count:
            return
        if cython.floating is cython.float and not self.is_single:
            raise TypeError("out has dtype float32, but is_single=False writes float64.")
        # With few columns, the embedded rows should stay in the cache until they are multiplied.
        chunk_size = min(row_count, max(4 * column_count, 4096 // self.width))
        size = (self.width + 1) // 2 if self.is_single else self.width
        buffer: cython.double[::1] = np.empty(chunk_size * size)
        left = cython.address(buffer[0])
        with cython.nogil:
            for i in range((row_count + chunk_size - 1) // chunk_size):
                first = i * chunk_size
                count = min(chunk_size, row_count - first)
                indices = cython.cast(cython.p_Py_ssize_t, cython.address(rows[first]))
                values = cython.address(out[first, 0])
                if self.is_single:
                    single = cython.cast(cython.p_float, left)
                    self.compute_single_chunk(samples, indices, count, single, values)
                elif cython.floating is cython.double:
                    self.compute_chunk(samples, indices, count, left, values)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_chunk(
        self,
        samples: SampleView,
        rows: cython.p_Py_ssize_t,
        row_count: cython.Py_ssize_t,
        left: cython.p_double,
        values: cython.p_double,
    ) -> cython.void:
        i: cython.Py_ssize_t
        column_count: cython.Py_ssize_t = self.columns.shape[0]
        self.embed_rows(samples, rows, row_count, left, values)
        right = cython.address(self.right[0])
        beta = self.scale if samples.is_sparse else 0.0
        multiply_transposed(
            left, row_count, right, column_count, self.width, self.scale, beta, values
        )
        for i in range(row_count if self.is_rbf else 0):
            norm = -2 * left[(i + 1) * self.width - 1]
            self.correct_exponents(samples, rows[i], norm, values + i * column_count)
        self.apply_function(values, row_count * column_count)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_single_chunk(
        self,
        samples: SampleView,
        rows: cython.p_Py_ssize_t,
        row_count: cython.int,
        left: cython.p_float,
        values: cython.pointer[cython.floating],
    ) -> cython.void:
        """Compute RBF values. The exponents of float64 ``values`` occupy its second half.

        A separate buffer would be slow in Dask's workers, whose allocator maps each one anew.
        """
        i: cython.Py_ssize_t
        start: cython.Py_ssize_t
        count: cython.Py_ssize_t = self.columns.shape[0] * row_count
        block = cython.declare(cython.float[256])
        column_count = cython.declare(cython.int, self.columns.shape[0])
        one = cython.declare(cython.float, 1.0)
        sparse_factor = cython.declare(cython.float, samples.is_sparse)
        exponents = cython.cast(cython.p_float, values + count) - count
        self.embed_rows(samples, rows, row_count, left, exponents)
        m, n = cython.address(column_count), cython.address(row_count)
        k, right = cython.address(self.width), cython.address(self.single_right[0])
        alpha, beta = cython.address(one), cython.address(sparse_factor)
        sgemm(b"T", b"N", m, n, k, alpha, right, k, left, k, beta, exponents, m)
        for start in range(0, count, 256):
            size = min(256, count - start)
            memcpy(block, exponents + start, size * cython.sizeof(cython.float))
            for i in range(size):
                values[start + i] = compute_single_exp2(block[i])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def embed_rows(
        self,
        samples: SampleView,
        rows: cython.p_Py_ssize_t,
        row_count: cython.Py_ssize_t,
        left: cython.pointer[cython.floating],
        products: cython.pointer[cython.floating],
    ) -> cython.void:
        """Write the left factor of a tile, and for sparse samples the products that it omits."""
        i: cython.Py_ssize_t
        column_count: cython.Py_ssize_t = self.columns.shape[0]
        if samples.is_sparse:
            memset(products, 0, row_count * column_count * cython.sizeof(products[0]))
        for i in range(row_count):
            point = left + i * self.width
            self.embed_sample(samples, rows[i], point, products + i * column_count)
            point[self.width - 1], point[self.width - 2] = point[self.width - 2], 1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def find_slot(self, feature: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Return the slot of the hash table that holds a feature, or else an empty slot."""
        multiplier: cython.ulonglong = 0x9E3779B97F4A7C15
        slot: cython.Py_ssize_t = (
            cython.cast(cython.ulonglong, feature) * multiplier
        ) >> self.hash_shift
        while self.table[slot] >= 0 and self.features[self.table[slot]] != feature:
            slot = (slot + 1) & (self.table.shape[0] - 1)
        return slot

    @cython.cfunc
    def index_features(self) -> cython.int:
        """Build the inverted index of sparse columns. Return the number of dense features."""
        j: cython.Py_ssize_t
        samples, column_count = self.samples, self.columns.shape[0]
        stored_count: cython.Py_ssize_t = 0
        for j in range(column_count):
            stored_count += samples.indptr[self.columns[j] + 1] - samples.indptr[self.columns[j]]
        capacity = min(stored_count, samples.column_count)
        bit_count = max(11, int(2 * capacity).bit_length())
        self.hash_shift, self.table = 64 - bit_count, np.full(1 << bit_count, -1, np.intc)
        self.features, self.starts = np.zeros((2, capacity + 2), np.intp)
        self.positions, self.posting_columns = np.empty((2, stored_count), np.intc)
        self.posting_values = np.empty(stored_count)
        with cython.nogil:
            dense_count = self.fill_postings(capacity)
        if dense_count < 0:
            raise ValueError(f"X.indices exceed its {samples.column_count} columns.")
        return dense_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def fill_postings(self, capacity: cython.Py_ssize_t) -> cython.int:
        """Return the number of dense features, or -1 if there are over ``capacity`` features."""
        j: cython.Py_ssize_t
        entry: cython.Py_ssize_t
        index: cython.int
        column_count, indptr = self.columns.shape[0], cython.address(self.samples.indptr[0])
        feature_count: cython.int = 0
        dense_count: cython.int = 0
        for j in range(column_count):
            for entry in range(indptr[self.columns[j]], indptr[self.columns[j] + 1]):
                slot = self.find_slot(self.samples.indices[entry])
                if self.table[slot] < 0:
                    if feature_count == capacity:
                        return -1
                    self.table[slot] = feature_count
                    self.features[feature_count] = self.samples.indices[entry]
                    feature_count += 1
                self.starts[self.table[slot] + 2] += 1
        for index in range(feature_count):
            self.positions[index] = -1
            if self.starts[index + 2] > max(8.0, MIN_DENSE_DENSITY * column_count):
                self.positions[index], self.starts[index + 2] = dense_count, 0
                dense_count += 1
            self.starts[index + 2] += self.starts[index + 1]
        # A counting sort: starts[index + 1] moves from the start of a posting list to its end.
        for j in range(column_count):
            for entry in range(indptr[self.columns[j]], indptr[self.columns[j] + 1]):
                index = self.table[self.find_slot(self.samples.indices[entry])]
                if self.positions[index] < 0:
                    self.posting_columns[self.starts[index + 1]] = j
                    self.posting_values[self.starts[index + 1]] = self.samples.data[entry]
                    self.starts[index + 1] += 1
        return dense_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def embed_sample(
        self,
        samples: SampleView,
        row: cython.Py_ssize_t,
        point: cython.pointer[cython.floating],
        products: cython.pointer[cython.floating],
    ) -> cython.void:
        """Write a sample's dense features to ``point``, then its RBF offset and a 1.

        Its sparse products with the columns are added to ``products``, unless that is null.
        Floats are scaled so that the products are exponents, which keeps them in range.
        """
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        count: cython.Py_ssize_t = self.width - 2
        norm: cython.double = 0.0
        factor: cython.double = sqrt(self.scale) if cython.floating is cython.float else 1.0
        if samples.is_sparse:
            memset(point, 0, count * cython.sizeof(point[0]))
            for i in range(samples.indptr[row], samples.indptr[row + 1]):
                value = samples.data[i] * factor
                norm += value * value
                index = self.table[self.find_slot(samples.indices[i])]
                if index >= 0 and self.positions[index] >= 0:
                    point[self.positions[index]] = value
                elif index >= 0 and products:
                    value *= factor
                    for j in range(self.starts[index], self.starts[index + 1]):
                        products[self.posting_columns[j]] += value * self.posting_values[j]
        else:
            source = cython.address(samples.data[row * count])
            center = cython.address(self.center[0])
            # Independent partial sums let the compiler vectorize the reduction.
            sums, offsets = cython.declare(cython.double[8]), cython.declare(cython.double[8])
            for j in range(8):
                sums[j] = 0.0
            for i in range(count // 8):
                for j in range(8):
                    offsets[j] = (source[8 * i + j] - center[8 * i + j]) * factor
                for j in range(8):
                    point[8 * i + j] = offsets[j]
                    sums[j] += offsets[j] * offsets[j]
            for i in range(count - count % 8, count):
                point[i] = value = (source[i] - center[i]) * factor
                norm += value * value
            for j in range(8):
                norm += sums[j]
        point[count], point[count + 1] = -0.5 * norm if self.is_rbf else 0.0, 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def correct_exponents(
        self,
        samples: SampleView,
        row: cython.Py_ssize_t,
        norm: cython.double,
        exponents: cython.p_double,
    ) -> cython.void:
        """Recompute the exponents of one row that cancellation or overflow may have corrupted."""
        j: cython.Py_ssize_t
        limit: cython.double = MAX_EXPANDED_EXPONENT
        own: cython.double = self.scale * norm
        if own + self.scale * self.max_norm < limit:
            return
        for j in range(self.columns.shape[0]):
            size: cython.double = own - 2 * self.scale * self.right[(j + 1) * self.width - 2]
            # Values that are certainly below 2**-60 need no correction. NaN fails both tests.
            if not (size < limit or exponents[j] + 1e-13 * size < -60.0):
                distance = compute_squared_distance(samples, row, self.samples, self.columns[j])
                exponents[j] = -0.5 * self.scale * distance

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def apply_function(self, values: cython.p_double, count: cython.Py_ssize_t) -> cython.void:
        """Replace scaled inner products, or RBF exponents, by kernel values."""
        i: cython.Py_ssize_t
        start: cython.Py_ssize_t
        _: cython.int
        x: cython.double
        power: cython.double
        cutoff, coef0 = self.cutoff, self.coef0
        bases = cython.declare(cython.double[256])
        if self.is_rbf:
            for i in range(count):
                values[i] = compute_exp2(values[i], cutoff)
        elif self.is_sigmoid:
            for i in range(count):
                x = values[i] + coef0
                power = compute_exp2(-2 * LOG2_E * fabs(x), -100.0)
                power = copysign((1 - power) / (1 + power), x)
                # The quotient loses its relative accuracy near zero.
                values[i] = power if fabs(x) > 1e-4 else x - x * x * x * (1.0 / 3.0)
        elif self.degree != 1 or coef0 != 0:
            for start in range(0, count, 256):
                chunk, size = values + start, min(256, count - start)
                for i in range(size):
                    bases[i], chunk[i] = chunk[i] + coef0, 1.0
                for _ in range(self.degree):
                    for i in range(size):
                        chunk[i] *= bases[i]
