# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True, cpow=True
"""The damped Hessian of the free variables of the dual: its products and its factorization."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import fabs, sqrt
from cython.cimports.scipy.linalg.cython_blas import ddot, sgemv, ssymv
from cython.cimports.sksvm.solvers.cholesky import factorize_lower, solve_factorized
from cython.cimports.sksvm.solvers.dual.step import Step, read_entry

from sksvm.threads import map_threads

# This offset of a float32 entry is below rounding error, and prevents subnormal products.
SINGLE_OFFSET = cython.declare(cython.double, 1e-10)
# There are two panels for each multiple of this order. Smaller ones would not repay a thread.
ORDER_PER_PANEL_PAIR = cython.declare(cython.int, 1600)


@cython.final
@cython.cclass
class DampedHessian:
    """One triangle of a symmetric matrix, in panels of rows that threads write and multiply.

    The caller sets ``scales`` to the inverse square root of the diagonal, so the stored matrix has
    a unit diagonal. The panels depend only on the order, so no result depends on the thread count.
    ``reserve_bytes`` is called with the size of each allocation, which replaces the last.
    """

    def __init__(self, reserve_bytes: Callable[[float], object]) -> None:
        self.storage: Any = None
        self.reserve_bytes = reserve_bytes

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def allocate_storage(self, order: cython.Py_ssize_t, is_single: cython.bint) -> cython.int:
        """Lay out the entries, ``scales``, and a float vector for an operand and for each panel."""
        self.order, self.is_single = order, is_single
        self.panel_count = max(1, order // ORDER_PER_PANEL_PAIR * 2)
        matrix_size = (order * order + 1) // (1 + is_single)
        size = matrix_size + order * (2 + self.panel_count // 2)
        if self.storage is None or self.storage.shape[0] < size:
            with cython.gil:
                self.reserve_bytes(8 * size)
                self.storage = None
                self.storage = np.empty(size + 4096)
        self.scales = cython.address(self.storage[matrix_size])
        self.scratch = cython.cast(cython.p_float, self.scales + order)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_panel_start(self, panel: cython.int) -> cython.Py_ssize_t:
        """Return the first row of a panel. All panels have about the same number of entries."""
        fraction: cython.double = sqrt(1 - panel / (1.0 * self.panel_count))
        return self.order - cython.cast(cython.int, self.order * fraction)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def write_entries(self, step: Step) -> cython.int:
        """Copy the entries off the diagonal from the kernel rows of a step."""
        if self.panel_count == 1:
            self.write_panel(step, 0)
        else:
            with cython.gil:
                map_threads(partial(self.run_write_job, step), range(self.panel_count))
        return 0

    def run_write_job(self, step: Step, panel: cython.int) -> None:
        """Call `write_panel` from a thread."""
        with cython.nogil:
            self.write_panel(step, panel)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_panel(self, step: Step, panel: cython.int) -> cython.void:
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        k: cython.Py_ssize_t
        order: cython.Py_ssize_t = self.order
        scales, indices, has_single_rows = self.scales, step.indices, step.is_single
        matrix = cython.address(self.storage[0])
        single = cython.cast(cython.p_float, matrix)
        rows, factors = cython.declare(cython.p_void[4]), cython.declare(cython.double[4])
        start, end = self.get_panel_start(panel), self.get_panel_start(panel + 1)
        # Four rows share the loads of the indices, and overlap their cache misses.
        grouped_end = end - (end - start) % 4 if self.is_single else start
        for j in range(start, grouped_end, 4):
            for k in range(4):
                rows[k], factors[k] = step.rows[j + k], scales[j + k]
            for i in range(j, order):
                index, scale = indices[i], scales[i]
                for k in range(4):
                    single[(j + k) * order + i] = (
                        read_entry(rows[k], index, has_single_rows) * scale * factors[k]
                        + SINGLE_OFFSET
                    )
        for j in range(start, end):
            row, scale = step.rows[j], scales[j]
            for i in range(j, j + 1 if j < grouped_end else order):
                value = (
                    read_entry(row, indices[i], has_single_rows) * scales[i] * scale
                    if i > j
                    else 1.0
                )
                if self.is_single:
                    single[j * order + i] = value + SINGLE_OFFSET
                else:
                    matrix[j * order + i] = value

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def multiply_vector(self, vector: cython.p_double, out: cython.p_double) -> cython.double:
        """Write the product with a vector, in single precision. Return the curvature along it."""
        i: cython.int
        panel: cython.int
        order, stride = cython.declare(cython.int, self.order), cython.declare(cython.int, 1)
        x, product = self.scratch, self.scratch + order
        size: cython.double = 1e-300
        for i in range(order):
            out[i] = vector[i] / self.scales[i]
            size = max(size, fabs(out[i]))
        for i in range(order):
            x[i] = out[i] * (1 / size)
        if self.panel_count == 1:
            self.multiply_panel(0)
        else:
            with cython.gil:
                map_threads(self.run_product_job, range(self.panel_count))
        for panel in range(1, self.panel_count):
            for i in range(order):
                product[i] += product[panel * order + i]
        for i in range(order):
            out[i] = product[i] * size / self.scales[i]
        unit = cython.address(stride)
        return ddot(cython.address(order), vector, unit, out, unit)

    def run_product_job(self, panel: cython.int) -> None:
        """Call `multiply_panel` from a thread."""
        with cython.nogil:
            self.multiply_panel(panel)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def multiply_panel(self, panel: cython.int) -> cython.void:
        """Multiply a panel and its transpose by the first scratch vector, into the panel's own."""
        i: cython.int
        start, end = self.get_panel_start(panel), self.get_panel_start(panel + 1)
        order, one = self.order, cython.declare(cython.float, 1.0)
        sizes = cython.declare(cython.int[4], [1, order, end - start, order - end])
        unit, alpha = cython.address(sizes[0]), cython.address(one)
        ld, n, m = unit + 1, unit + 2, unit + 3
        x, out = self.scratch, self.scratch + (1 + panel) * order
        matrix = cython.cast(cython.p_float, cython.address(self.storage[0]))
        for i in range(order):
            out[i] = 0
        block = matrix + start * order + start
        ssymv(b"L", n, alpha, block, ld, x + start, unit, alpha, out + start, unit)
        # The off-diagonal block goes in strips, which stay in the cache between their two products.
        while start < end < order:
            n[0], block = min(16, end - start), matrix + start * order + end
            sgemv(b"T", m, n, alpha, block, ld, x + end, unit, alpha, out + start, unit)
            sgemv(b"N", m, n, alpha, block, ld, x + start, unit, alpha, out + end, unit)
            start += n[0]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def compute_factor(self, step: Step) -> cython.int:
        """Write the entries, and replace them by the Cholesky factor. Return whether it exists."""
        self.write_entries(step)
        return factorize_lower(self.storage, self.order, self.is_single)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def solve_system(self, vector: cython.p_double) -> cython.void:
        """Multiply a vector by the inverse of the factorized matrix."""
        i: cython.int
        order, factor = self.order, cython.address(self.storage[0])
        size: cython.double = 1e-300
        for i in range(order):
            vector[i] *= self.scales[i]
            size = max(size, fabs(vector[i]))
        if self.is_single:
            for i in range(order):
                self.scratch[i] = vector[i] * (1 / size)
            solve_factorized(factor, order, True, self.scratch)
            for i in range(order):
                vector[i] = self.scratch[i] * size
        else:
            solve_factorized(factor, order, False, vector)
        for i in range(order):
            vector[i] *= self.scales[i]
