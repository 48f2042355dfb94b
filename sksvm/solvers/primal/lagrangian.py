# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The augmented Lagrangian of a linear model: its gradient, Newton step and exact line search."""

from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, fabs, sqrt
from cython.cimports.sksvm.solvers.primal.gram_cache import GramCache

from sksvm.aliases import Array
from sksvm.kernels.rows import check_length

MAX_LINE_EVALUATIONS = cython.declare(cython.int, 100)
RELATIVE_SLOPE_TOLERANCE = cython.declare(cython.double, 1e-3)
# A longer step shows that the secants overstate the curvature, so they are discarded.
MAX_SECANT_LENGTH = cython.declare(cython.double, 1.2)


class Vectors(NamedTuple):
    """The vectors of an `AugmentedLagrangian`, which it updates in place."""

    x: Array
    gradient: Array
    dual_gradient: Array
    #: The next step.
    direction: Array
    #: What the Hessian adds to the maps' curvature.
    diagonal: Array


@cython.cclass
class AugmentedLagrangian:
    """The penalty, plus the smoothed loss, plus any smoothed constraints, at the point ``x``.

    The gradient leaves out the penalty's L1 term, and equals ``ridge * x - dual_gradient``.

    If ``class_count`` exceeds 1, every vector has zero mean over the classes, as at an
    unconstrained optimum. The loss has no curvature along the mean, so errors would grow there.
    """

    def __init__(
        self, maps: list, cache: GramCache | None, terms: Array, x: Array, class_count: int
    ) -> None:
        self.loss, self.constraints = maps[0], maps[1] if len(maps) > 1 else None
        self.cache = cython.cast(GramCache, cache)
        self.terms, self.size, self.class_count = terms, len(x), class_count
        check_length(self.terms.shape[0], 5)
        check_length(self.terms.shape[1], self.size)
        for each in maps:
            check_length(min(each.dual_gradient.size, self.size), each.dual_gradient.size)
        array = np.zeros((5, self.size))
        array[0], self.vectors = x, Vectors(*array)
        rows: cython.double[:, ::1] = array
        self.x, self.gradient = cython.address(rows[0, 0]), cython.address(rows[1, 0])
        self.dual_gradient = cython.address(rows[2, 0])
        self.direction, self.diagonal = rows[3], rows[4]
        self.remove_class_mean(self.x)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def update_gradient(self) -> cython.void:
        """Collect the maps' dual gradients."""
        j: cython.Py_ssize_t
        k: cython.Py_ssize_t
        width: cython.Py_ssize_t = self.loss.rows.parameter_count
        dual_gradient = self.dual_gradient
        for j in range(self.size):
            dual_gradient[j] = 0.0
        if self.constraints is not None:
            for j in range(self.constraints.rows.parameter_count):
                dual_gradient[j] = self.constraints.gradient[0, j]
        for k in range(self.loss.output_count):
            for j in range(width):
                dual_gradient[k * width + j] += self.loss.gradient[k, j]
        self.remove_class_mean(dual_gradient)
        for j in range(self.size):
            self.gradient[j] = self.terms[0, j] * self.x[j] - dual_gradient[j]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def enable_secants(self, is_enabled: cython.bint) -> cython.void:
        """Set whether the maps keep their secants when they are next evaluated."""
        self.loss.keeps_secants = is_enabled
        if self.constraints is not None:
            self.constraints.keeps_secants = is_enabled

    def try_cholesky_step(self) -> bool:
        """Set the next step from a new factorization, or return False if that is inaccurate.

        The loss must have a cache, and there must be no constraints.
        """
        is_accurate: cython.bint
        with cython.nogil:
            is_accurate = self.factor.factorize_matrix(self.diagonal)
            if is_accurate:
                self.write_cholesky_step()
        return is_accurate

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_cholesky_step(self) -> cython.void:
        """Set the next step to the Newton step, given a factor that is up to date."""
        j: cython.Py_ssize_t
        for j in range(self.size):
            self.direction[j] = -self.gradient[j]
        self.factor.solve_system(self.direction)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take_step(self, max_length: cython.double, target: cython.p_double) -> cython.double:
        """Minimize along the next step, or toward a target if not null. Return the step length.

        ``max_length`` is at least 1. The length is 0 if the direction does not descend.
        """
        j: cython.Py_ssize_t
        value: cython.double
        slope: cython.double = 0.0
        curvature: cython.double = 0.0
        change_count: cython.Py_ssize_t
        x, direction = self.x, cython.address(self.direction[0])
        self.remove_class_mean(direction)
        for j in range(self.size):
            if target:
                direction[j] = target[j] - x[j]
                # The chord of the L1 term bounds it from above along the step.
                value = self.terms[2, j] * (fabs(target[j]) - fabs(x[j]))
                slope += self.gradient[j] * direction[j] + value
            else:
                slope += self.gradient[j] * direction[j]
            curvature += self.terms[0, j] * direction[j] * direction[j]
        self.decrement, self.is_exact = 0.0, True
        is_negligible: cython.bint = fabs(slope) < self.negligible_decrement
        if not (-INFINITY < slope < 0 or is_negligible):
            return 0.0
        self.loss.set_direction(direction)
        self.loss.prepare_line(max_length)
        if self.constraints is not None:
            self.constraints.set_direction(direction)
            self.constraints.prepare_line(max_length)
        # A step that corrects only an outlier can be too small for the line search to measure.
        length: cython.double = 1.0
        if not is_negligible:
            length = self.find_step_length(slope, curvature, max_length)
        self.enable_secants(self.needs_secants and length <= MAX_SECANT_LENGTH)
        change_count = self.loss.apply_step(length)
        if self.constraints is not None:
            change_count += self.constraints.apply_step(length)
        for j in range(self.size):
            value = x[j] + length * direction[j]
            if target:
                value = min(max(value, self.terms[3, j]), self.terms[4, j]) + 0.0
            x[j] = target[j] if target and length == 1 else value
        self.update_gradient()
        self.decrement, self.is_exact = fabs(slope), change_count == 0 and length > 0.99
        return length

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def find_step_length(
        self, initial_slope: cython.double, ridge: cython.double, max_length: cython.double
    ) -> cython.double:
        """Return the minimizer of the piecewise quadratic, by safeguarded Newton steps."""
        _: cython.int
        slope: cython.double
        curvature: cython.double
        middle: cython.double
        low: cython.double = 0.0
        high: cython.double = max_length
        length: cython.double = 1.0
        is_bracketed: cython.bint = False
        for _ in range(MAX_LINE_EVALUATIONS):
            slope, curvature = initial_slope + length * ridge, ridge
            self.loss.evaluate_line(length, cython.address(slope), cython.address(curvature))
            if self.constraints is not None:
                self.constraints.evaluate_line(
                    length, cython.address(slope), cython.address(curvature)
                )
            # An outlier can make the initial slope so steep that a long ascent looks flat.
            is_near: cython.bint = slope <= RELATIVE_SLOPE_TOLERANCE * curvature * length
            if is_near and fabs(slope) <= -RELATIVE_SLOPE_TOLERANCE * initial_slope:
                return length
            if slope < 0:
                low = length
            else:
                high, is_bracketed = length, True
            if high - low <= 1e-15 * high:
                return high
            length = length - slope / curvature if curvature > 0 else -1.0
            if low < length < high:
                continue
            # An outlier can put a breakpoint many orders of magnitude below the Newton step.
            middle = sqrt(low * high) if low else high / 16
            length = middle if is_bracketed else high
        return low

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def remove_class_mean(self, vector: cython.p_double) -> cython.void:
        j: cython.Py_ssize_t
        k: cython.Py_ssize_t
        total: cython.double
        width: cython.Py_ssize_t = self.size // self.class_count
        for j in range(width if self.class_count > 1 else 0):
            total = 0.0
            for k in range(self.class_count):
                total += vector[k * width + j]
            for k in range(self.class_count):
                vector[k * width + j] -= total / self.class_count
