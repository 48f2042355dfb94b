# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Compiled multiplier maps: the gradients of the Moreau envelopes of the losses.

Each map takes a sample's shifted residual ``u`` to its multiplier ``beta``, piecewise
linearly with slope ``gain``. A line search moves ``u`` along a direction; only samples that
change piece along the way are evaluated more than once.

A Newton step is short if it ignores a sample that is about to enter the quadratic region, as one
that has just left it often is. So such a sample can have some curvature: the slope of the secant to
an estimate of its multiplier. That adapts the primal-dual Newton method of Chan, Golub and Mulet
(1999), "A nonlinear primal-dual method for total variation-based image restoration".
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, copysign, fabs
from cython.cimports.sksvm.kernels.rows import RowMatrix
from cython.cimports.sksvm.solvers.primal.reductions import list_positive_indices

from sksvm.aliases import Array
from sksvm.kernels.rows import check_length

# A secant counts as zero below this fraction of the gain, so that few samples have curvature.
MIN_SECANT = cython.declare(cython.double, 0.004)


@cython.cclass
class MultiplierMap:
    """A map and its state. The arrays are updated in place, and subclasses supply the loss.

    Attributes
    ----------
    multipliers, curvatures : ndarray of the shape of ``loss.target``
        The value of the map, and the larger of its derivative and its secant.
    dual_gradient : ndarray of shape (n_outputs, n_parameters)
        ``multipliers.T @ A``.
    max_violation : float
        The largest of `compute_violations`.
    update_norm, multiplier_norm : float
        The squared norms of the update and of the multipliers, in the units of the objective.
    """

    def __init__(self, rows: RowMatrix, loss: Any, centers: Array, factors: Array) -> None:
        self.rows, self.size = rows, rows.row_count
        self.target, self.ridge, self.factors = loss.target.ravel(), loss.ridge, factors
        self.sigma, self.keeps_secants = 0.0, False
        length: cython.Py_ssize_t = centers.size
        self.output_count = length // self.size
        check_length(self.target.shape[0], self.size * self.output_count)
        check_length(length, self.target.shape[0])
        check_length(self.ridge.shape[0], self.size)
        check_length(self.factors.shape[0], self.size)
        entry_arrays = np.zeros((7, *centers.shape))
        self.multipliers, self.curvatures = entry_arrays[0], entry_arrays[1]
        entry_arrays[2:4] = centers
        vectors: cython.double[:, ::1] = entry_arrays.reshape(7, -1)
        self.beta, self.weights, self.centers = vectors[0], vectors[1], vectors[2]
        self.estimates, self.derivatives = vectors[3], vectors[4]
        self.residuals, self.direction = vectors[5], vectors[6]
        self.margin_signs = self.direction[:0]
        vectors = np.zeros((3, self.size))
        self.rounding_errors, self.gains, self.smoothing = vectors[0], vectors[1], vectors[2]
        self.gradient = gradient = np.zeros((self.output_count, rows.feature_count + 1))
        self.dual_gradient = gradient[:, : rows.parameter_count]
        # Along a line, the multipliers of the moving rows can change, and those of the crossing
        # rows can change piece.
        indices: cython.Py_ssize_t[:, ::1] = np.empty((2, self.size + 1), np.intp)
        self.moving_rows, self.crossing_rows = indices[0], indices[1]

    def set_margin_signs(self, signs: Array) -> None:
        """Aim past each margin by the rounding error, in the directions of these signs."""
        check_length(signs.size, self.target.shape[0])
        self.margin_signs = signs.ravel()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def start_round(self, x: cython.p_double, sigma: cython.double) -> cython.int:
        """Center the map on the multipliers, and evaluate it at x for gains ``sigma * factors``."""
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        count: cython.Py_ssize_t = self.output_count
        if self.sigma:
            self.centers[:] = self.beta
        self.sigma = sigma
        self.set_direction(x)
        for i in range(self.size):
            self.gains[i] = sigma * self.factors[i]
            self.smoothing[i] = max(1 / self.gains[i] - self.ridge[i], 0.0)
        for k in range(self.margin_signs.shape[0]):
            self.direction[k] -= self.margin_signs[k] * self.rounding_errors[k // count]
        for k in range(count):
            for i in range(self.size):
                entry: cython.Py_ssize_t = i * count + k
                residual: cython.double = self.target[entry] - self.direction[entry]
                self.residuals[entry] = residual + self.centers[entry] * self.smoothing[i]
        self.evaluate_all()
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def predict_next_round(self, sigma: cython.double) -> cython.void:
        """Set ``curvatures`` to the next round's, and ``dual_gradient`` to what that adds to it.

        Both suppose that no sample changes piece. There must be one output.
        """
        i: cython.Py_ssize_t
        growth: cython.double = sigma / self.sigma
        changes = cython.address(self.direction[0])
        for i in range(self.size):
            self.weights[i] = growth * self.derivatives[i]
            changes[i] = (self.beta[i] - self.centers[i]) * self.smoothing[i] * self.weights[i]
        self.rows.write_transposed_product(changes, 1, cython.address(self.gradient[0, 0]))

    def compute_violations(self) -> Array:
        """Return the primal residuals of the multiplier update, less their rounding errors."""
        violations = np.empty(self.size)
        output: cython.double[::1] = violations
        self.measure_update(cython.address(output[0]))
        return violations

    def project_values(self, values: Array) -> None:
        """Evaluate the map at ``u = values``, for gains equal to the factors."""
        residuals: cython.double[::1] = values.ravel()
        self.residuals[:], self.gains[:] = residuals, self.factors
        self.evaluate_all()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def set_direction(self, x: cython.p_double) -> cython.int:
        """Set ``direction`` to the decision values of x."""
        self.rows.write_product(x, cython.address(self.direction[0]))
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def evaluate_all(self) -> cython.void:
        """Update the multipliers, the curvatures and the dual gradient from u."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def prepare_line(self, max_length: cython.double) -> cython.void:
        """Prepare a line search along ``direction``, over lengths up to ``max_length``."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def evaluate_line(
        self, length: cython.double, slope: cython.p_double, curvature: cython.p_double
    ) -> cython.void:
        """Add the increase of the directional derivative at ``length``, and the curvature."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def apply_step(self, length: cython.double) -> cython.Py_ssize_t:
        """Subtract ``length * direction`` from u, and count the samples with inexact curvature."""
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def recompute_gradient(self) -> cython.void:
        self.rows.write_transposed_product(
            cython.address(self.beta[0]), self.output_count, cython.address(self.gradient[0, 0])
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def measure_update(self, violations: cython.p_double) -> cython.void:
        """Update ``max_violation`` and the norms, and write ``violations`` unless it is null."""
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        change: cython.double
        size: cython.double
        violation: cython.double
        update_norm: cython.double = 0.0
        norm: cython.double = 0.0
        largest: cython.double = -INFINITY
        count: cython.Py_ssize_t = self.output_count
        beta, centers = cython.address(self.beta[0]), cython.address(self.centers[0])
        for i in range(self.size):
            change, size = fabs(beta[0] - centers[0]), fabs(beta[0])
            for k in range(1, count):
                change, size = max(change, fabs(beta[k] - centers[k])), max(size, fabs(beta[k]))
            beta, centers = beta + count, centers + count
            update_norm += change * change * self.smoothing[i]
            norm += size * size * (self.ridge[i] + self.smoothing[i])
            # A residual below the rounding error of the update would otherwise go unseen.
            violation = (change + 1e-15 * size) * self.smoothing[i] - self.rounding_errors[i]
            largest = max(largest, violation)
            if violations:
                violations[i] = violation
        self.update_norm, self.multiplier_norm, self.max_violation = update_norm, norm, largest


@cython.final
@cython.cclass
class IntervalMap(MultiplierMap):
    """The map ``beta = clip(gain * soft_threshold(u, epsilon), lower, upper)``.

    If ``is_incremental``, a step updates the dual gradient by the multipliers that changed.
    """

    epsilon: cython.double
    lower: cython.double[::1]
    upper: cython.double[::1]
    is_incremental: cython.bint

    def __init__(
        self, rows: RowMatrix, loss: Any, centers: Array, factors: Array, is_incremental: bool
    ) -> None:
        MultiplierMap.__init__(self, rows, loss, centers, factors)
        self.lower, self.upper, self.epsilon = loss.lower, loss.upper, loss.epsilon
        check_length(self.lower.shape[0], self.size)
        check_length(self.upper.shape[0], self.size)
        check_length(self.output_count, 1)
        self.is_incremental = is_incremental

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def evaluate_row(
        self,
        i: cython.Py_ssize_t,
        residual: cython.double,
        epsilon: cython.double,
        derivative: cython.p_double,
    ) -> cython.double:
        """Return a sample's multiplier at a residual, and write the derivative."""
        value: cython.double = self.gains[i] * soft_threshold(residual, epsilon)
        beta: cython.double = min(max(value, self.lower[i]), self.upper[i])
        # Conditional expressions on floats compile to masks, which vectorize.
        slope: cython.double = self.gains[i]
        distance: cython.double = min(value - self.lower[i], self.upper[i] - value)
        slope = slope if fabs(residual) >= epsilon else 0.0
        derivative[0] = slope if distance > 0 else 0.0
        return beta

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def evaluate_all(self) -> cython.void:
        i: cython.Py_ssize_t
        epsilon: cython.double = self.epsilon
        derivatives = cython.address(self.derivatives[0])
        for i in range(self.size):
            self.beta[i] = self.evaluate_row(i, self.residuals[i], epsilon, derivatives + i)
        if self.keeps_secants:
            for i in range(self.size):
                self.update_curvature(i, epsilon)
        else:
            self.weights[:], self.estimates[:] = self.derivatives, self.beta
        self.recompute_gradient()

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def advance_estimate(
        self, i: cython.Py_ssize_t, length: cython.double, epsilon: cython.double
    ) -> cython.void:
        """Move a sample's estimate toward its multiplier at the full step."""
        derivative: cython.double = 0.0
        beta: cython.double = self.beta[i]
        predicted: cython.double = beta - self.weights[i] * self.direction[i]
        predicted = min(max(predicted, self.lower[i]), self.upper[i])
        if length < 1:
            # A sample that the full step would bring into the quadratic region gets a secant too.
            value: cython.double = self.residuals[i] - (1 - length) * self.direction[i]
            value = self.evaluate_row(i, value, epsilon, cython.address(derivative))
            predicted = value if fabs(value - beta) > fabs(predicted - beta) else predicted
        self.estimates[i] += min(length, 1.0) * (predicted - self.estimates[i])

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def update_curvature(self, i: cython.Py_ssize_t, epsilon: cython.double) -> cython.void:
        """Set a sample's curvature, given its multiplier and its estimate."""
        estimate: cython.double = self.estimates[i]
        # An estimate of zero lies on the nearer edge of the tube.
        edge: cython.double = copysign(epsilon, estimate + 1e-300 * self.residuals[i])
        value: cython.double = self.gains[i] * (self.residuals[i] - edge)
        secant: cython.double = compute_secant(estimate, self.beta[i], value)
        self.weights[i] = max(self.gains[i] * secant, self.derivatives[i])
        self.estimates[i] = estimate if self.weights[i] > 0 else self.beta[i]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def prepare_line(self, max_length: cython.double) -> cython.void:
        start: cython.Py_ssize_t
        k: cython.Py_ssize_t
        i: cython.Py_ssize_t
        value: cython.double
        curvature: cython.double = 0.0
        derivative: cython.double = 0.0
        epsilon: cython.double = self.epsilon
        # A free multiplier crosses the tube if its sign changes.
        min_product: cython.double = 0.0 if epsilon > 0 else -INFINITY
        moves, crossings = cython.declare(cython.double[256]), cython.declare(cython.double[256])
        curvatures = cython.declare(cython.double[256])
        moving, crossing = (
            cython.address(self.moving_rows[0]),
            cython.address(self.crossing_rows[0]),
        )
        moving_count: cython.Py_ssize_t = 0
        crossing_count: cython.Py_ssize_t = 0
        for start in range(0, self.size, 256):
            size: cython.Py_ssize_t = min(256, self.size - start)
            for k in range(size):
                i = start + k
                step: cython.double = self.direction[i]
                value = self.residuals[i] - max_length * step
                value = self.evaluate_row(i, value, epsilon, cython.address(derivative))
                # The map is monotone, so a multiplier with equal values at both ends is constant.
                moves[k] = fabs(value - self.beta[i]) + self.weights[i]
                derivative = min(derivative, self.derivatives[i])
                derivative = derivative if value * self.beta[i] > min_product else 0.0
                crossings[k] = 0.0 if derivative > 0 else moves[k]
                curvatures[k] = derivative * step * step
            for k in range(size):
                curvature += curvatures[k]
            moving_count += list_positive_indices(moves, size, start, moving + moving_count)
            crossing_count += list_positive_indices(
                crossings, size, start, crossing + crossing_count
            )
        self.moving_count, self.crossing_count = moving_count, crossing_count
        self.constant_curvature = curvature

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def evaluate_line(
        self, length: cython.double, slope: cython.p_double, curvature: cython.p_double
    ) -> cython.void:
        position: cython.Py_ssize_t
        i: cython.Py_ssize_t
        step: cython.double
        value: cython.double
        derivative: cython.double = 0.0
        total_curvature: cython.double = self.constant_curvature
        increase: cython.double = length * total_curvature
        for position in range(self.crossing_count):
            i = self.crossing_rows[position]
            step = self.direction[i]
            value = self.residuals[i] - length * step
            value = self.evaluate_row(i, value, self.epsilon, cython.address(derivative))
            increase += (self.beta[i] - value) * step
            total_curvature += derivative * (step * step)
        slope[0] += increase
        curvature[0] += total_curvature

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def apply_step(self, length: cython.double) -> cython.Py_ssize_t:
        position: cython.Py_ssize_t
        i: cython.Py_ssize_t
        value: cython.double
        derivative: cython.double = 0.0
        epsilon: cython.double = self.epsilon
        change_count: cython.Py_ssize_t = 0
        residuals, direction = cython.address(self.residuals[0]), cython.address(self.direction[0])
        moving = cython.address(self.moving_rows[0])
        for i in range(self.size):
            residuals[i] -= length * direction[i]
        keeps_secants: cython.bint = self.keeps_secants
        # Since position <= i, a change overwrites only a direction that has been used.
        changes = direction
        for position in range(self.moving_count):
            i = moving[position]
            value = self.evaluate_row(i, residuals[i], epsilon, cython.address(derivative))
            change_count += (derivative != self.weights[i]) | (
                (derivative <= 0) & (value != self.beta[i])
            )
            if keeps_secants:
                self.advance_estimate(i, length, epsilon)
            changes[position] = value - self.beta[i]
            self.beta[i], self.derivatives[i] = value, derivative
            if keeps_secants:
                self.update_curvature(i, epsilon)
            else:
                self.weights[i], self.estimates[i] = derivative, value
        if self.is_incremental:
            self.rows.add_rows(
                moving, changes, self.moving_count, cython.address(self.gradient[0, 0])
            )
        else:
            self.recompute_gradient()
        return change_count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def soft_threshold(value: cython.double, threshold: cython.double) -> cython.double:
    """Return the value moved toward zero by at most the threshold."""
    return value - min(max(value, -threshold), threshold)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_secant(
    estimate: cython.double, beta: cython.double, value: cython.double
) -> cython.double:
    """Return the map's mean slope from ``estimate`` to ``beta``, as a fraction of the gain.

    ``value`` is what the estimate's linear piece gives in place of ``beta``.
    """
    secant: cython.double = (beta - estimate) / (value - estimate)
    return min(secant, 1.0) if secant > MIN_SECANT else 0.0
