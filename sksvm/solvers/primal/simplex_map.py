# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The multiplier map of Crammer and Singer's loss, which projects onto a simplex."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY
from cython.cimports.sksvm.kernels.rows import RowMatrix
from cython.cimports.sksvm.solvers.primal.proximal import MultiplierMap, compute_secant

from sksvm.aliases import Array
from sksvm.kernels.rows import check_length


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def project_multipliers(
    values: cython.p_double,
    count: cython.int,
    label: cython.int,
    cost: cython.double,
    output: cython.p_double,
) -> cython.int:
    """Project onto ``sum(beta) = 0, beta <= cost * e_label``, and count the free entries.

    This is Michelot's (1986) projection onto a simplex.
    """
    k: cython.int
    free_count: cython.int
    is_free: cython.int
    total: cython.double
    shift: cython.double
    previous_count: cython.int = count + 1
    own: cython.double = values[label]
    smallest: cython.int = 0
    # With the label's entry measured from its bound, every bound is zero.
    values[label] = own - cost
    for k in range(count):
        smallest = k if values[k] < values[smallest] else smallest
    shift = own if smallest == label else values[smallest] + cost
    while True:
        # The label's entry is added separately, so that a large cost does not cancel.
        total, free_count = 0.0, 0
        for k in range(count):
            is_free = values[k] < shift
            free_count += is_free
            total += values[k] * (is_free & (k != label))
        if free_count <= 1 or free_count >= previous_count:
            break
        shift = (total + (own if values[label] < shift else cost)) / free_count
        previous_count = free_count
    if free_count <= 1:
        for k in range(count):
            output[k] = 0.0
        output[label] += cost
        output[smallest] -= cost
        return 1
    for k in range(count):
        output[k] = min(values[k] - shift, 0.0)
    output[label] = min(own - shift, cost)
    return free_count


@cython.final
@cython.cclass
class SimplexMap(MultiplierMap):
    """The projection of ``gain * u`` onto Crammer and Singer's multipliers, row by row.

    A sample with the ``curvatures`` w has the Hessian ``diag(w) - outer(w, w) / sum(w)``. That is
    the map's derivative if w equals the gain for the free classes, and zero for the others.
    """

    class_count: cython.int
    costs: cython.double[::1]
    labels: cython.Py_ssize_t[::1]
    values: cython.double[::1]
    projection: cython.double[::1]
    trial_derivatives: cython.double[::1]

    def __init__(self, rows: RowMatrix, loss: Any, centers: Array, factors: Array) -> None:
        MultiplierMap.__init__(self, rows, loss, centers, factors)
        self.class_count, self.labels, self.costs = self.output_count, loss.labels, loss.costs
        check_labels(loss.labels, self.size, self.class_count)
        check_length(self.costs.shape[0], self.size)
        self.values, self.projection, self.trial_derivatives = np.empty((3, self.class_count))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def set_direction(self, x: cython.p_double) -> cython.int:
        with cython.gil:
            self.multiply_classes(x)
        return 0

    @cython.cfunc
    def multiply_classes(self, x: cython.p_double) -> cython.void:
        """Do `set_direction` by one matrix product for all classes."""
        j: cython.Py_ssize_t
        theta = np.empty(self.dual_gradient.shape)
        parameters: cython.double[::1] = theta.ravel()
        for j in range(parameters.shape[0]):
            parameters[j] = x[j]
        self.direction = self.rows.multiply(theta).ravel()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def evaluate_all(self) -> cython.void:
        i: cython.Py_ssize_t
        self.direction[:] = 0.0
        self.moving_count = self.size
        for i in range(self.size):
            self.moving_rows[i] = i
        self.apply_step(0.0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def apply_step(self, length: cython.double) -> cython.Py_ssize_t:
        i: cython.Py_ssize_t
        k: cython.int
        position: cython.Py_ssize_t
        start: cython.Py_ssize_t
        offset: cython.double
        change_count: cython.Py_ssize_t = 0
        for i in range(self.size):
            # A common offset does not change the projection, but would cost it digits.
            start, offset = i * self.class_count, INFINITY
            residuals = cython.address(self.residuals[start])
            for k in range(self.class_count):
                offset = min(offset, residuals[k] - length * self.direction[start + k])
            for k in range(self.class_count):
                residuals[k] -= offset + length * self.direction[start + k]
        for position in range(self.moving_count):
            i = self.moving_rows[position]
            start = i * self.class_count
            is_changed: cython.bint = self.project_row(i, 0.0)
            self.advance_estimates(i, min(length, 1.0))
            for k in range(self.class_count):
                is_changed |= self.weights[start + k] != self.derivatives[start + k]
                self.beta[start + k] = self.projection[k]
                self.derivatives[start + k] = self.trial_derivatives[k]
            self.update_curvatures(i)
            change_count += is_changed
        self.recompute_gradient()
        return change_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def advance_estimates(self, i: cython.Py_ssize_t, fraction: cython.double) -> cython.void:
        """Move a sample's estimates toward what its Hessian predicts for the full step."""
        k: cython.Py_ssize_t
        start: cython.Py_ssize_t = i * self.class_count
        total: cython.double = 0.0
        total_weight: cython.double = 0.0
        for k in range(start, start + self.class_count):
            total += self.weights[k] * self.direction[k]
            total_weight += self.weights[k]
        for k in range(start, start + self.class_count if total_weight > 0 else 0):
            step: cython.double = self.direction[k] - total / total_weight
            bound: cython.double = self.costs[i] * (k - start == self.labels[i])
            predicted: cython.double = min(self.beta[k] - self.weights[k] * step, bound)
            self.estimates[k] += fraction * (predicted - self.estimates[k])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def update_curvatures(self, i: cython.Py_ssize_t) -> cython.void:
        """Set a sample's curvatures, given its multipliers and their estimates."""
        k: cython.Py_ssize_t
        start: cython.Py_ssize_t = i * self.class_count
        gain: cython.double = self.gains[i]
        positive_count: cython.int = 0
        # The least multiplier is free, so it gives the shift of the projection.
        free: cython.Py_ssize_t = start + self.labels[i]
        for k in range(start, start + self.class_count):
            free = k if self.beta[k] < self.beta[free] else free
        for k in range(start, start + self.class_count):
            weight: cython.double = gain if k == free else self.derivatives[k]
            if self.keeps_secants and weight == 0 and self.estimates[k] != self.beta[k]:
                value: cython.double = self.beta[free] + gain * (
                    self.residuals[k] - self.residuals[free]
                )
                weight = gain * compute_secant(self.estimates[k], self.beta[k], value)
            self.weights[k], positive_count = weight, positive_count + (weight > 0)
            self.estimates[k] = self.estimates[k] if weight > 0 else self.beta[k]
        if positive_count == 1:
            self.weights[free], self.estimates[free] = 0.0, self.beta[free]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def prepare_line(self, max_length: cython.double) -> cython.void:
        i: cython.Py_ssize_t
        self.moving_count, self.crossing_count, self.constant_curvature = 0, 0, 0.0
        for i in range(self.size):
            if self.is_constant(i, max_length):
                continue
            self.moving_rows[self.moving_count] = i
            self.moving_count += 1
            if self.project_row(i, max_length):
                self.crossing_rows[self.crossing_count] = i
                self.crossing_count += 1
            else:
                self.constant_curvature += self.compute_row_curvature(i)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_constant(self, i: cython.Py_ssize_t, length: cython.double) -> cython.bint:
        """Return whether a sample's multipliers are at one vertex now and at a step length."""
        k: cython.int
        value: cython.double
        start: cython.Py_ssize_t = i * self.class_count
        label: cython.int = self.labels[i]
        # At a vertex one class is free, and the others stay at their bounds by this measure.
        free_value: cython.double = -INFINITY
        bound_value: cython.double = INFINITY
        barriers = cython.declare(cython.double[2], [0.0, INFINITY])
        curvature: cython.double = 0.0
        for k in range(self.class_count):
            value = self.residuals[start + k] - length * self.direction[start + k]
            value = self.gains[i] * value - self.beta[start + k]
            is_free: cython.int = self.beta[start + k] < self.costs[i] * (k == label)
            free_value = max(free_value, value - barriers[1 - is_free])
            bound_value = min(bound_value, value + barriers[is_free])
            curvature += self.weights[start + k]
        return (curvature <= 0) & (free_value < bound_value)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def evaluate_line(
        self, length: cython.double, slope: cython.p_double, curvature: cython.p_double
    ) -> cython.void:
        position: cython.Py_ssize_t
        i: cython.Py_ssize_t
        k: cython.int
        start: cython.Py_ssize_t
        total_curvature: cython.double = self.constant_curvature
        increase: cython.double = length * total_curvature
        for position in range(self.crossing_count):
            i = self.crossing_rows[position]
            start = i * self.class_count
            self.project_row(i, length)
            total_curvature += self.compute_row_curvature(i)
            for k in range(self.class_count):
                increase += (self.beta[start + k] - self.projection[k]) * self.direction[start + k]
        slope[0] += increase
        curvature[0] += total_curvature

    def list_free_samples(self) -> tuple[Array, Array]:
        """Return the samples that have curvature, and the number of their classes that do."""
        i: cython.Py_ssize_t
        k: cython.Py_ssize_t
        free_count: cython.Py_ssize_t
        count: cython.Py_ssize_t = 0
        array = np.empty((2, self.size), np.intp)
        output: cython.Py_ssize_t[:, ::1] = array
        for i in range(self.size):
            free_count = 0
            for k in range(i * self.class_count, (i + 1) * self.class_count):
                free_count += self.weights[k] > 0
            output[0, count], output[1, count] = i, free_count
            count += free_count > 0
        return array[0, :count], array[1, :count]

    def multiply_hessian(
        self, active: cython.Py_ssize_t[::1], vectors: cython.double[:, ::1]
    ) -> Array:
        """Return the product of some samples' generalized Hessian with a vector for each class."""
        position: cython.Py_ssize_t
        i: cython.Py_ssize_t
        k: cython.int
        total_weight: cython.double
        total: cython.double
        factor: cython.double
        rows: RowMatrix = self.rows
        check_length(vectors.shape[0], self.class_count)
        check_length(vectors.shape[1], rows.parameter_count)
        product = np.zeros((self.class_count, rows.feature_count + 1))
        output: cython.double[:, ::1] = product
        with cython.nogil:
            for position in range(active.shape[0]):
                i, total, total_weight = active[position], 0.0, 0.0
                if not 0 <= i < self.size:
                    continue
                weights = cython.address(self.weights[i * self.class_count])
                for k in range(self.class_count):
                    if weights[k] != 0:
                        self.values[k] = rows.dot_row(i, cython.address(vectors[k, 0]))
                        if rows.has_intercept:
                            self.values[k] += vectors[k, rows.feature_count]
                        total += weights[k] * self.values[k]
                        total_weight += weights[k]
                for k in range(self.class_count):
                    if weights[k] != 0:
                        factor = weights[k] * (self.values[k] - total / total_weight)
                        rows.add_row(i, factor, cython.address(output[k, 0]))
                        output[k, rows.feature_count] += factor
        return product[:, : rows.parameter_count]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def project_row(self, i: cython.Py_ssize_t, length: cython.double) -> cython.bint:
        """Evaluate the map at a step length, and return whether the sample changed piece."""
        k: cython.int
        is_changed: cython.int = 0
        label: cython.int = self.labels[i]
        gain: cython.double = self.gains[i]
        start: cython.Py_ssize_t = i * self.class_count
        values, projection = cython.address(self.values[0]), cython.address(self.projection[0])
        for k in range(self.class_count):
            values[k] = gain * (self.residuals[start + k] - length * self.direction[start + k])
        if project_multipliers(values, self.class_count, label, self.costs[i], projection) == 1:
            for k in range(self.class_count):
                self.trial_derivatives[k] = 0.0
                is_changed |= (projection[k] != self.beta[start + k]) | (
                    self.derivatives[start + k] != 0
                )
            return is_changed
        for k in range(self.class_count):
            self.trial_derivatives[k] = gain * (projection[k] < self.costs[i] * (k == label))
            is_changed |= self.trial_derivatives[k] != self.derivatives[start + k]
        return is_changed

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_row_curvature(self, i: cython.Py_ssize_t) -> cython.double:
        """Return the curvature along the direction, for the sample that was projected last."""
        k: cython.int
        free_count: cython.int = 0
        total: cython.double = 0.0
        squares: cython.double = 0.0
        start: cython.Py_ssize_t = i * self.class_count
        for k in range(self.class_count):
            if self.trial_derivatives[k] != 0:
                total += self.direction[start + k]
                squares += self.direction[start + k] * self.direction[start + k]
                free_count += 1
        return self.gains[i] * max(squares - total * total / max(free_count, 1), 0.0)


def check_labels(labels: Array, sample_count: int, class_count: int) -> None:
    """Raise unless there is one label in ``range(class_count)`` for each sample."""
    check_length(len(labels), sample_count)
    if not 0 <= labels.min() <= labels.max() < class_count:
        raise ValueError(f"labels must lie in range({class_count}).")
