# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Compiled evaluation of losses and penalties, in one pass where NumPy would take a dozen."""

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, copysign, fabs, sqrt

from sksvm.aliases import Array
from sksvm.kernels.rows import check_length
from sksvm.solvers.options import ROUNDING_TOLERANCE


@cython.final
@cython.cclass
class ResidualErrors:
    """Estimates the rounding error of each sample's residuals, from the sizes of their terms."""

    def __init__(
        self, column_scales: Array, output_count: int, row_sizes: Array, targets: Array
    ) -> None:
        self.column_scales, self.row_sizes, self.targets = column_scales, row_sizes, targets
        self.output_count, self.tolerance = output_count, ROUNDING_TOLERANCE
        check_length(self.targets.shape[0], self.row_sizes.shape[0])

    def estimate_errors(self, x: cython.double[::1], factor: cython.double) -> Array:
        """Return a multiple of the errors at a point."""
        size: cython.Py_ssize_t = self.output_count * self.column_scales.shape[0]
        check_length(min(x.shape[0], size), size)
        errors = np.empty(self.row_sizes.shape[0])
        self.write_errors(cython.address(x[0]), factor, errors)
        return errors

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_errors(
        self, x: cython.p_double, factor: cython.double, output: cython.double[::1]
    ) -> cython.void:
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        largest_term: cython.double = 0.0
        width: cython.Py_ssize_t = self.column_scales.shape[0]
        for k in range(self.output_count):
            for i in range(width):
                largest_term = max(largest_term, fabs(x[k * width + i]) * self.column_scales[i])
        factor *= self.tolerance
        for i in range(self.row_sizes.shape[0]):
            output[i] = factor * (self.row_sizes[i] * largest_term + fabs(self.targets[i]))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def list_positive_indices(
    values: cython.p_double,
    size: cython.Py_ssize_t,
    first_index: cython.Py_ssize_t,
    indices: cython.p_Py_ssize_t,
) -> cython.Py_ssize_t:
    """Write the indices of the positive values, counted from ``first_index``. Return how many.

    ``indices`` needs one spare entry. Computing the values in a separate loop lets it vectorize.
    """
    i: cython.Py_ssize_t
    k: cython.Py_ssize_t
    count: cython.Py_ssize_t = 0
    flags = cython.declare(cython.Py_ssize_t[8])
    # A load can wait for the addresses of all earlier stores, so several loads come first.
    for i in range(0, size - 7, 8):
        for k in range(8):
            flags[k] = values[i + k] > 0
        for k in range(8):
            indices[count] = first_index + i + k
            count += flags[k]
    for i in range(size & -8, size):
        indices[count] = first_index + i
        count += values[i] > 0
    return count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_upward_slope(
    residual: cython.double, beta: cython.double, upper: cython.double, epsilon: cython.double
) -> cython.double:
    """Return the dual objective's slope as a multiplier increases, or -inf at its bound."""
    # Adding zero turns -0.0 into 0.0. Neither term needs a branch.
    barrier: cython.double = 0.0 if beta < upper else -INFINITY
    return residual - copysign(epsilon, beta + 0.0) + barrier


def evaluate_interval_loss(
    residuals: cython.double[::1],
    beta: cython.double[::1],
    lower: cython.double[::1],
    upper: cython.double[::1],
    ridge: cython.double[::1],
    epsilon: cython.double,
) -> tuple[float, float, Array, float, float]:
    """Return an interval loss, its part of the duality gap, and three views of the dual's slopes.

    The slopes are the dual objective's gains as each multiplier increases and as it decreases,
    or -inf if a bound prevents that. The results are each sample's larger slope, the largest
    upward one, and the largest downward one.
    """
    start: cython.Py_ssize_t
    k: cython.Py_ssize_t
    i: cython.Py_ssize_t
    excess: cython.double
    loss: cython.double
    shifted: cython.double
    total_loss: cython.double = 0.0
    total_gap: cython.double = 0.0
    max_up: cython.double = -INFINITY
    max_down: cython.double = -INFINITY
    for length in (beta.shape[0], lower.shape[0], upper.shape[0], ridge.shape[0]):
        check_length(length, residuals.shape[0])
    slope_array = np.empty(residuals.shape[0])
    slopes: cython.double[::1] = slope_array
    losses, gaps = cython.declare(cython.double[256]), cython.declare(cython.double[256])
    ups, downs = cython.declare(cython.double[256]), cython.declare(cython.double[256])
    with cython.nogil:
        for start in range(0, residuals.shape[0], 256):
            size: cython.Py_ssize_t = min(256, residuals.shape[0] - start)
            # Without the reductions, this loop vectorizes.
            for k in range(size):
                i = start + k
                excess = residuals[i] - min(max(residuals[i], -epsilon), epsilon)
                loss = min(max(excess / ridge[i], lower[i]), upper[i]) * excess / 2
                linear_loss: cython.double = max(upper[i] * excess, lower[i] * excess)
                losses[k] = loss if ridge[i] > 0 else linear_loss
                # Summing each sample's gap, not two objectives, keeps an outlier from cancelling.
                shifted = residuals[i] - copysign(epsilon, beta[i]) - ridge[i] * beta[i] / 2
                gaps[k] = losses[k] - beta[i] * shifted
                shifted = residuals[i] - ridge[i] * beta[i]
                ups[k] = compute_upward_slope(shifted, beta[i], upper[i], epsilon)
                downs[k] = compute_upward_slope(-shifted, -beta[i], -lower[i], epsilon)
            for k in range(size):
                total_loss, total_gap = total_loss + losses[k], total_gap + gaps[k]
                slopes[start + k] = max(ups[k], downs[k])
                max_up, max_down = max(max_up, ups[k]), max(max_down, downs[k])
    return total_loss, total_gap, slope_array, max_up, max_down


def find_max_excess(values: cython.double[::1], limits: cython.double[::1]) -> float:
    """Return the largest of 0 and ``values - limits``, or NaN if any is."""
    i: cython.Py_ssize_t
    largest: cython.double = 0.0
    check_length(limits.shape[0], values.shape[0])
    for i in range(values.shape[0]):
        excess: cython.double = values[i] - limits[i]
        if not excess <= largest:
            if excess != excess:
                return excess
            largest = excess
    return largest


def sum_by_sign(values: cython.double[::1]) -> tuple[float, float]:
    """Return the sums of the magnitudes of the negative and of the positive values."""
    i: cython.Py_ssize_t
    negative: cython.double = 0.0
    positive: cython.double = 0.0
    for i in range(values.shape[0]):
        negative += fabs(values[i]) - values[i]
        positive += fabs(values[i]) + values[i]
    return negative / 2, positive / 2


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def compute_right_slope(
    value: cython.double, lasso: cython.double, upper: cython.double
) -> cython.double:
    """Return the right derivative of an L1 term with an upper bound."""
    return INFINITY if value >= upper else -lasso if value < 0 else lasso


def compute_penalty_slopes(terms: cython.double[:, ::1], x: cython.double[::1]) -> Array:
    """Return the left and right derivatives of a penalty's nonsmooth part."""
    j: cython.Py_ssize_t
    check_length(terms.shape[0], 5)
    check_length(terms.shape[1], x.shape[0])
    slope_array = np.empty((2, x.shape[0]))
    slopes: cython.double[:, ::1] = slope_array
    for j in range(x.shape[0]):
        slopes[0, j] = -compute_right_slope(-x[j], terms[2, j], -terms[3, j])
        slopes[1, j] = compute_right_slope(x[j], terms[2, j], terms[4, j])
    return slope_array


def compute_penalty_gap(
    terms: cython.double[:, ::1], x: cython.double[::1], v: cython.double[::1]
) -> tuple[float, float]:
    """Return the results of ``Penalty.compute_gap``."""
    j: cython.Py_ssize_t
    maximizer: cython.double
    factor: cython.double = 1.0
    gap: cython.double = 0.0
    check_length(terms.shape[0], 5)
    check_length(terms.shape[1], x.shape[0])
    check_length(v.shape[0], x.shape[0])
    for j in range(x.shape[0]):
        if fabs(v[j]) > terms[2, j] > 0 and fabs(terms[3 + (v[j] > 0), j]) == INFINITY:
            factor = min(factor, terms[2, j] / fabs(v[j]))
    for j in range(x.shape[0]):
        ridge: cython.double = terms[0, j]
        lasso: cython.double = terms[2, j]
        slope: cython.double = factor * v[j]
        excess: cython.double = slope - min(max(slope, -lasso), lasso)
        maximizer = terms[3 + (excess > 0), j]
        if ridge > 0 or excess == 0 or fabs(maximizer) == INFINITY:
            maximizer = min(max(excess * terms[1, j], terms[3, j]), terms[4, j])
        if ridge + lasso > 0:
            value: cython.double = (x[j] - maximizer) * (ridge * (x[j] + maximizer) / 2 - slope)
            gap += value + lasso * (fabs(x[j]) - fabs(maximizer))
    return factor, gap


def evaluate_penalty(
    terms: cython.double[:, ::1],
    is_smooth: cython.bint,
    x: cython.double[::1],
    v: cython.double[::1],
    rounding_errors: Array | None,
) -> tuple[float, float, float]:
    """Return a penalty's value, and two sizes of the least subgradient of ``penalty(x) - v @ x``.

    They are its squared norm in the metric of the inverse ridge, and its largest entry relative
    to the L1 weight. If ``rounding_errors`` is given, v first moves by up to that much, in place,
    to reduce the subgradient. The rows of ``terms`` are those of ``Penalty.terms``.
    """
    errors: cython.double[::1] = v if rounding_errors is None else rounding_errors
    check_length(terms.shape[0], 5)
    for length in (terms.shape[1], v.shape[0], errors.shape[0]):
        check_length(length, x.shape[0])
    results = cython.declare(cython.double[3])
    pointer: cython.p_double = cython.NULL
    if rounding_errors is not None:
        pointer = cython.address(errors[0])
    write_penalty_measures(
        terms, is_smooth, cython.address(x[0]), cython.address(v[0]), pointer, results
    )
    return results[0], results[1], results[2]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def write_penalty_measures(
    terms: cython.double[:, ::1],
    is_smooth: cython.bint,
    x: cython.p_double,
    v: cython.p_double,
    errors: cython.p_double,
    results: cython.p_double,
) -> cython.void:
    """Write the three results of `evaluate_penalty`."""
    j: cython.Py_ssize_t
    residual: cython.double
    lasso: cython.double
    left: cython.double
    right: cython.double
    rounding: cython.double
    value: cython.double = 0.0
    squared_norm: cython.double = 0.0
    largest: cython.double = 0.0
    for j in range(terms.shape[1]):
        residual, lasso = terms[0, j] * x[j] - v[j], 0.0 if is_smooth else terms[2, j]
        value += terms[0, j] * x[j] * x[j] / 2 + lasso * fabs(x[j])
        if not is_smooth:
            left = -compute_right_slope(-x[j], lasso, -terms[3, j])
            right = compute_right_slope(x[j], lasso, terms[4, j])
            residual = min(residual + right, 0.0) + max(residual + left, 0.0)
        if errors:
            rounding = min(max(residual, -errors[j]), errors[j])
            v[j], residual = v[j] + rounding, residual - rounding
        squared_norm += terms[1, j] * residual * residual
        if lasso > 0:
            largest = max(largest, fabs(residual) / lasso)
    # NaN propagates through the sum, and not through max.
    results[0], results[1], results[2] = value, squared_norm, largest + 0 * squared_norm


@cython.ccall
@cython.nogil
@cython.exceptval(check=False)
def measure_stationarity(
    squared_norm: cython.double, largest_entry: cython.double, objective: cython.double
) -> cython.double:
    """Return the size of `evaluate_penalty`'s subgradient, relative to the penalty's own.

    For a ridge, this bounds the distance to the optimum relative to ``sqrt(2 objective)``.
    """
    return sqrt(squared_norm / max(2 * objective, 1e-300)) + largest_entry
