# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True, cpow=True
"""A step of the dual solver on some variables: its feasible set and its effect on the objective."""

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, fabs
from cython.cimports.sksvm.solvers.dual.row_cache import RowCache
from cython.cimports.sksvm.solvers.dual.step import read_entry


@cython.final
@cython.cclass
class Step:
    """Vectors with an entry for each of ``count`` variables, which the caller fills.

    Variable j is ``variables[j]`` of the problem. It belongs to the sample ``indices[j]`` of the
    working set, whose kernel row is ``rows[j]``, and ``metric[j]`` is its inverse curvature. The
    rows hold floats if ``is_single``. If there are equalities, the variables before ``split`` keep
    their sum, and so do the others.

    A method proposes a ``trial`` change, and `project_trial` makes it a feasible ``change``. Its
    effect on the value of each sample of the working set is ``product``. ``scratch`` is five
    more vectors for the method.
    """

    def __init__(self, capacity: int, equality_count: int, row_cache: RowCache) -> None:
        # The reference keeps ``rows`` valid for a thread that outlives the solver after Ctrl-C.
        self.row_cache, self.is_single = row_cache, row_cache.is_single
        # Each row holds doubles, or integers or pointers that are no larger.
        self.buffer, self.equality_count = np.empty((15, capacity)), equality_count
        rows: cython.double[:, ::1] = self.buffer
        self.gradient, self.metric = cython.address(rows[0, 0]), cython.address(rows[1, 0])
        self.min_change, self.max_change = cython.address(rows[2, 0]), cython.address(rows[3, 0])
        self.trial, self.change = cython.address(rows[4, 0]), cython.address(rows[5, 0])
        self.indices = cython.cast(cython.p_int, cython.address(rows[6, 0]))
        self.variables = cython.cast(cython.p_Py_ssize_t, cython.address(rows[7, 0]))
        self.rows = cython.cast(cython.pp_void, cython.address(rows[8, 0]))
        self.product, self.scratch = cython.address(rows[9, 0]), cython.address(rows[10, 0])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def center_gradient(self) -> cython.void:
        """Subtract an estimate of each multiplier, and tighten the bounds by the equalities."""
        if self.equality_count:
            self.center_group(0, self.split)
            self.center_group(self.split, self.count)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def center_group(self, first: cython.int, end: cython.int) -> cython.void:
        j: cython.int
        mean = weight = down = up = cython.cast(cython.double, 0.0)
        for j in range(first, end):
            # Sums over the other variables come from both ends, since subtracting would cancel.
            self.trial[j], self.change[j] = down, up
            down, up = down + self.min_change[j], up + self.max_change[j]
            weight += self.metric[j]
        for j in range(first, end):
            mean += self.gradient[j] * (self.metric[j] / weight)
        down = up = 0.0
        for j in range(end - 1, first - 1, -1):
            others_down, others_up = self.trial[j] + down, self.change[j] + up
            down, up = down + self.min_change[j], up + self.max_change[j]
            self.gradient[j] -= mean
            self.min_change[j] = max(self.min_change[j], -others_up)
            self.max_change[j] = min(self.max_change[j], -others_down)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def project_trial(self) -> cython.void:
        """Set ``change`` to the feasible point that is nearest to ``trial``."""
        self.project_group(0, self.split)
        self.project_group(self.split, self.count)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def project_group(self, first: cython.int, end: cython.int) -> cython.void:
        """Find the shift that makes the clipped trial sum to zero, by safeguarded Newton steps."""
        _: cython.int
        j: cython.int
        shift: cython.double = 0.0
        low: cython.double = -INFINITY
        high: cython.double = INFINITY
        trial, lower, upper = self.trial, self.min_change, self.max_change
        for j in range(first, end):
            # Far beyond the bounds, a shift would lose the digits that matter.
            limit = 1e3 * (upper[j] - lower[j])
            trial[j] = min(max(trial[j], lower[j] - limit), upper[j] + limit)
        for _ in range(100):
            residual = total = free_metric = cython.cast(cython.double, 0.0)
            for j in range(first, end):
                trial[j] -= shift * self.metric[j]
                self.change[j] = min(max(trial[j], lower[j]), upper[j])
                residual, total = residual + self.change[j], total + fabs(self.change[j])
                free_metric += self.metric[j] if self.change[j] == trial[j] else 0.0
            if not self.equality_count or fabs(residual) <= 2e-15 * total:
                return
            # The bracket is relative to the shifts so far.
            low, high = (0.0, high - shift) if residual > 0 else (low - shift, 0.0)
            shift = residual / free_metric if free_metric > 0 else residual * INFINITY
            for j in range(first, first if free_metric > 0 else end):
                # With every variable on a bound, the first to reach its other bound sets the shift.
                crossing = (trial[j] - (lower[j] if residual > 0 else upper[j])) / self.metric[j]
                if 0 < crossing < shift or shift < crossing < 0:
                    shift = crossing
            if not low < shift < high:
                shift = (low + high) / 2
        for j in range(first, end):
            self.change[j] = 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def evaluate_change(self, has_product: cython.bint) -> cython.void:
        """Compute the slope and curvature of the objective along ``change``, and its norm."""
        i: cython.int
        j: cython.int
        change, indices, is_single = self.change, self.indices, self.is_single
        self.slope = self.curvature = self.squared_norm = 0.0
        for j in range(self.count):
            if change[j] == 0:
                continue
            row = self.rows[j]
            term = (
                self.product[indices[j]]
                if has_product
                else read_entry(row, indices[j], is_single) * change[j]
            )
            for i in range(0 if has_product else j):
                term += 2 * change[i] * read_entry(row, indices[i], is_single)
            self.slope += change[j] * self.gradient[j]
            self.curvature += change[j] * term
            self.squared_norm += change[j] * (change[j] / self.metric[j])
