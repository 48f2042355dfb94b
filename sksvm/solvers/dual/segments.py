# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True
"""Greedy allocation within each segment of an array, which a cumulative sum would round across.

It gives each subproblem a feasible initial point, and divides coefficients among duplicates.
"""

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, fabs

# Terms of opposite signs cancel, so decision values are about this much below their bound.
MAX_SATURATED_RATIO = cython.declare(cython.double, 10.0)


def check_offsets(offsets: cython.const[cython.Py_ssize_t][:], size: cython.Py_ssize_t) -> None:
    """Raise unless the offsets delimit nonempty segments of an array of this size."""
    i: cython.Py_ssize_t
    for i in range(offsets.shape[0] - 1):
        if not 0 <= offsets[i] < offsets[i + 1] <= size:
            raise ValueError(f"Segment {i} has invalid offsets for size {size}.")


@cython.cfunc
@cython.exceptval(check=False)
def fill_segment(
    values: cython.p_double, size: cython.Py_ssize_t, amount: cython.double
) -> cython.void:
    """Replace capacities by their shares of an amount."""
    i: cython.Py_ssize_t
    total: cython.double = 0.0
    for i in range(size):
        total += values[i]
    # Subtracting would leave nothing for a capacity below the rounding error of the others.
    remaining = INFINITY if amount >= total * (1 - 1e-14) else amount
    for i in range(size):
        capacity, atol = values[i], 1e-12 * min(amount, 1e3 * values[i])
        if not remaining >= capacity - atol:
            values[i] = remaining if remaining > atol else 0.0
        remaining -= capacity


def fill_in_order(
    capacities: np.ndarray,
    offsets: cython.const[cython.Py_ssize_t][:],
    amounts: cython.const[cython.double][:],
) -> np.ndarray:
    """Allocate ``amounts[i]`` to the entries from ``offsets[i]`` on, filling each in turn.

    An allocation within rounding error of zero or of its capacity is exactly that.
    """
    i: cython.Py_ssize_t
    result = capacities.copy()
    out: cython.double[::1] = result
    check_offsets(offsets, out.shape[0])
    if offsets.shape[0] != amounts.shape[0] + 1:
        raise ValueError(f"offsets has {len(offsets)} entries for {len(amounts)} amounts.")
    for i in range(amounts.shape[0]):
        fill_segment(cython.address(out[offsets[i]]), offsets[i + 1] - offsets[i], amounts[i])
    return result


@cython.cfunc
def check_shape(
    values: cython.const[cython.double][:, :], beta: cython.double[:, ::1]
) -> cython.void:
    """Raise unless an array has an entry for each variable."""
    if values.shape[0] != beta.shape[0] or values.shape[1] != beta.shape[1]:
        raise ValueError(f"Expected the shape of beta, ({beta.shape[0]}, {beta.shape[1]}).")


def saturate_small_boxes(
    beta: cython.double[:, ::1],
    lower: cython.const[cython.double][:, :],
    upper: cython.const[cython.double][:, :],
    offsets: cython.const[cython.Py_ssize_t][:],
    linear: cython.const[cython.double][:, :],
    norms: cython.const[cython.double][:],
) -> None:
    """Minimize the linear term alone where C is so small that the quadratic term matters little."""
    index: cython.Py_ssize_t
    side: cython.Py_ssize_t
    i: cython.Py_ssize_t
    check_shape(lower, beta)
    check_shape(upper, beta)
    check_shape(linear, beta)
    check_offsets(offsets, min(beta.shape[1], norms.shape[0]))
    for index in range(offsets.shape[0] - 1):
        first, end = offsets[index], offsets[index + 1]
        max_value = total_slope = cython.cast(cython.double, 0.0)
        for side in range(beta.shape[0]):
            for i in range(first, end):
                corner = upper[side, i] if linear[side, i] < 0 else lower[side, i]
                max_value += fabs(corner) * (norms[i] * norms[i])
                total_slope += fabs(linear[side, i])
        mean_slope = total_slope / (beta.shape[0] * (end - first))
        if max_value < min(MAX_SATURATED_RATIO, (end - first) / 20.0) * mean_slope:
            for side in range(beta.shape[0]):
                for i in range(first, end):
                    beta[side, i] = upper[side, i] if linear[side, i] < 0 else lower[side, i]


@cython.cfunc
@cython.exceptval(check=False)
def compute_residual(
    beta: cython.double[:, ::1],
    first_side: cython.Py_ssize_t,
    side_count: cython.Py_ssize_t,
    first: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    rhs: cython.double,
) -> cython.double:
    """Return ``rhs`` minus a compensated sum of some variables, or 0 if that is rounding error."""
    side: cython.Py_ssize_t
    i: cython.Py_ssize_t
    total = error = magnitude = cython.cast(cython.double, 0.0)
    for side in range(first_side, first_side + side_count):
        for i in range(first, end):
            previous, total = total, total + beta[side, i]
            added = total - previous
            error += (previous - (total - added)) + (beta[side, i] - added)
            magnitude += fabs(beta[side, i])
    residual = rhs - (total + error)
    return residual if fabs(residual) > 1e-14 * magnitude else 0.0


def satisfy_equalities(
    beta: cython.double[:, ::1],
    lower: cython.const[cython.double][:, :],
    upper: cython.const[cython.double][:, :],
    offsets: cython.const[cython.Py_ssize_t][:],
    rhs: cython.const[cython.double][:, :],
) -> None:
    """Move variables to their bounds in turn, support vectors first, until the sums are right."""
    index: cython.Py_ssize_t
    turn: cython.Py_ssize_t
    i: cython.Py_ssize_t
    side_count, equality_count = beta.shape[0], rhs.shape[0]
    check_shape(lower, beta)
    check_shape(upper, beta)
    check_offsets(offsets, beta.shape[1])
    if not equality_count <= side_count <= 2 or rhs.shape[1] != offsets.shape[0] - 1:
        raise ValueError(f"rhs of shape ({equality_count}, {rhs.shape[1]}) does not match beta.")
    steps: cython.double[::1] = np.empty(beta.shape[1])
    for index in range(rhs.shape[1] if equality_count else 0):
        first, end = offsets[index], offsets[index + 1]
        for turn in range(2 * side_count):
            side = turn % side_count
            equality = side % equality_count
            residual = compute_residual(
                beta, equality, side_count // equality_count, first, end, rhs[equality, index]
            )
            if residual == 0:
                if equality_count == 1:
                    break
                continue
            for i in range(first, end):
                bound = upper[side, i] if residual > 0 else lower[side, i]
                steps[i] = fabs(bound - beta[side, i]) * (beta[side, i] != 0 or turn >= side_count)
            fill_segment(cython.address(steps[first]), end - first, fabs(residual))
            for i in range(first, end):
                bound = upper[side, i] if residual > 0 else lower[side, i]
                if steps[i] == fabs(bound - beta[side, i]):
                    beta[side, i] = bound
                else:
                    beta[side, i] += steps[i] if residual > 0 else -steps[i]
