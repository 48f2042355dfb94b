# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Compiled dual coordinate descent with shrinking, for the L2 penalty.

The methods are those of Hsieh et al. (2008), "A dual coordinate descent method for
large-scale linear SVM", and Keerthi et al. (2008), "A sequential dual method for large scale
multi-class linear SVMs". The intercept stays unpenalized: it is the multiplier of an augmented
Lagrangian for ``sum(beta) = 0``, and is updated after each pass.

Under that constraint, subtracting one vector from every row does not change the problem. A large
mean row would slow the intercept, so the scores are those of centered rows, without a dense copy.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, copysign, fabs
from cython.cimports.sksvm.kernels.rows import RowMatrix
from cython.cimports.sksvm.solvers.primal.reductions import compute_upward_slope
from cython.cimports.sksvm.solvers.primal.simplex_map import project_multipliers

from sksvm.aliases import Array
from sksvm.kernels.rows import check_length
from sksvm.solvers.primal.simplex_map import check_labels
from sksvm.threads import raise_if_cancelled

# A sample is shrunk if it is beyond its breakpoint by this fraction of the largest violation.
SHRINK_FACTOR = cython.declare(cython.double, 0.1)
# Shrunk samples return once the violation falls by this factor, or after the work of this
# many full passes, so that little is spent on an active set that is wrong.
UNSHRINK_FACTOR = cython.declare(cython.double, 0.03)
UNSHRINK_PASSES = cython.declare(cython.double, 5.0)
# The stored values to visit between checks for an interrupt: some tens of milliseconds.
OPERATIONS_PER_CHECK = cython.declare(cython.double, 1e7)
# Shuffling blocks of adjacent samples converges as fast as shuffling the samples, if the blocks
# are many, and reads memory in order.
MAX_BLOCK_SIZE = cython.declare(cython.Py_ssize_t, 12)
MIN_BLOCK_COUNT = cython.declare(cython.Py_ssize_t, 64)
# Over-relaxation pays the more, the slower the convergence. It grows to this with the square of
# the factor by which a pass reduces the violation.
MAX_RELAXATION = cython.declare(cython.double, 1.6)
# The intercept is slow in a pass if its step keeps its sign and is this fraction of the violation.
# Its penalty parameter doubles after a run of slow passes. It slows every other coordinate, so it
# halves after a shorter run of fast ones.
SLOW_SHIFT_FRACTION = cython.declare(cython.double, 0.05)
SLOW_PASS_COUNT = cython.declare(cython.int, 4)
FAST_PASS_COUNT = cython.declare(cython.int, 2)


@cython.cclass
class DualDescent:
    """Passes over the active samples, with their blocks in random order.

    Subclasses update one sample. ``theta`` has shape (n_outputs, n_features + 1), and ``beta``
    (n_samples, n_outputs). Both are updated in place. ``mean_products`` is that of
    `~sksvm.kernels.design.Design`. ``penalties`` are the minimum and the maximum penalty parameter
    of the intercept, which starts at the maximum.
    """

    #: The number of samples that are not shrunk.
    active_count = cython.declare(cython.Py_ssize_t, visibility="readonly")
    #: The largest violation in the latest pass.
    violation = cython.declare(cython.double, visibility="readonly")
    #: The number of row operations so far.
    work = cython.declare(cython.double, visibility="readonly")
    rows: RowMatrix
    theta: cython.double[:, ::1]
    beta: cython.double[:, ::1]
    squared_norms: cython.double[::1]
    #: The product of the mean with each row, and with itself.
    mean_products: cython.double[::1]
    squared_mean_norm: cython.double
    beta_sums: cython.double[::1]
    intercept_penalty: cython.double
    min_penalty: cython.double
    max_penalty: cython.double
    #: The largest step of an intercept in the latest pass, and the number of consecutive passes
    #: that it was slow in, or minus that of the others.
    previous_shift: cython.double
    slow_count: cython.int
    #: The samples that are not shrunk, in increasing order.
    active: cython.Py_ssize_t[::1]
    block_starts: cython.Py_ssize_t[::1]
    relaxation: cython.double
    rate: cython.double
    random_state: cython.ulonglong
    shrink_threshold: cython.double
    unshrink_violation: cython.double
    unshrink_work: cython.double
    #: How far the intercepts may still move before the shrunk samples return.
    remaining_shift: cython.double
    next_check_work: cython.double
    is_full_pass: cython.bint
    #: Whether the latest full pass found no larger violation among the shrunk samples. The caller's
    #: certificate, which visits every sample too, then replaces the last full pass.
    is_stable: cython.bint

    def __init__(
        self,
        rows: RowMatrix,
        theta: Array,
        beta: Array,
        squared_norms: Array,
        mean_products: tuple[Array, float],
        penalties: tuple[float, float],
    ) -> None:
        self.rows, self.theta, self.beta = rows, theta, beta
        check_length(self.theta.shape[1], rows.feature_count + 1)
        check_length(self.theta.shape[0], self.beta.shape[1])
        products, self.squared_mean_norm = mean_products
        for array in (beta, squared_norms, products):
            check_length(len(array), rows.row_count)
        self.min_penalty, self.max_penalty = penalties
        self.intercept_penalty = self.max_penalty
        self.beta_sums = beta.sum(axis=0)
        # The floor sends the multiplier of an empty row to a bound.
        self.squared_norms = np.maximum(
            squared_norms - 2 * products + self.squared_mean_norm, 1e-280
        )
        self.mean_products = products
        self.active, self.block_starts = np.zeros((2, rows.row_count), np.intp)
        self.active_count, self.relaxation, self.rate = rows.row_count, 1.0, 0.5
        self.random_state, self.shrink_threshold, self.is_full_pass = 1, INFINITY, True

    def run_passes(self, max_work: cython.double, tol: cython.double) -> bool:
        """Do about ``max_work`` row operations. Return whether they met ``tol``."""
        previous_violation: cython.double
        is_converged: cython.bint = False
        final_work: cython.double = self.work + max_work
        entry_count: cython.double = self.beta.shape[0] * self.beta.shape[1]
        with cython.nogil:
            while self.work < final_work and not is_converged:
                previous_violation = self.violation
                self.run_pass()
                if previous_violation > 0:
                    self.rate = (self.rate + min(self.violation / previous_violation, 1.0)) / 2
                self.relaxation = 1 + (MAX_RELAXATION - 1) * self.rate * self.rate
                self.shrink_threshold = SHRINK_FACTOR * self.violation
                is_converged = self.violation <= tol and (self.is_full_pass or self.is_stable)
                if is_converged:
                    self.is_full_pass = True
                elif self.is_full_pass:
                    self.is_stable, self.is_full_pass = self.violation <= previous_violation, False
                    self.unshrink_violation = UNSHRINK_FACTOR * self.violation
                    self.unshrink_work = self.work + UNSHRINK_PASSES * entry_count
                    self.remaining_shift = self.violation
                elif (
                    self.violation <= max(tol, self.unshrink_violation)
                    or self.work > self.unshrink_work
                    or self.remaining_shift < 0
                ):
                    self.is_full_pass = True
        return is_converged

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run_pass(self) -> cython.int:
        index: cython.Py_ssize_t
        other: cython.Py_ssize_t
        position: cython.Py_ssize_t
        start: cython.Py_ssize_t
        end: cython.Py_ssize_t
        kept_count: cython.Py_ssize_t = 0
        count: cython.Py_ssize_t = self.rows.row_count if self.is_full_pass else self.active_count
        block_size: cython.Py_ssize_t = min(1 + count // MIN_BLOCK_COUNT, MAX_BLOCK_SIZE)
        block_count: cython.Py_ssize_t = (count + block_size - 1) // block_size
        for position in range(count if self.is_full_pass else 0):
            self.active[position] = position
        for index in range(block_count):
            # Knuth's linear congruential generator: the order is the same in every fit.
            self.random_state = self.random_state * cython.cast(
                cython.ulonglong, 6364136223846793005
            ) + cython.cast(cython.ulonglong, 1442695040888963407)
            other = ((self.random_state >> 32) * (index + 1)) >> 32
            self.block_starts[index] = self.block_starts[other]
            self.block_starts[other] = index * block_size
        self.violation, self.work = -INFINITY, self.work + 1
        for index in range(block_count):
            if self.work > self.next_check_work:
                self.next_check_work = self.work + OPERATIONS_PER_CHECK / self.rows.mean_row_size
                with cython.gil:
                    # Calling a Python function also lets the main thread handle Ctrl-C.
                    raise_if_cancelled()
            start = self.block_starts[index]
            end = min(start + block_size, count)
            for position in range(start, end):
                if not self.update_sample(self.active[position]):
                    self.active[position] = -1
        for position in range(count):
            self.active[kept_count] = self.active[position]
            kept_count += self.active[position] >= 0
        self.active_count = kept_count
        self.update_intercepts()
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def update_intercepts(self) -> cython.void:
        """Take a step of the method of multipliers, and adapt its penalty parameter."""
        k: cython.Py_ssize_t
        shift: cython.double
        # If no multiplier can move, none will until the intercept reaches a breakpoint.
        min_shift: cython.double = -self.violation if self.is_full_pass else 0.0
        largest: cython.double = 0.0
        for k in range(self.theta.shape[0]):
            shift = self.intercept_penalty * self.beta_sums[k]
            largest = shift if fabs(shift) > fabs(largest) else largest
            if 0 < fabs(shift) < min_shift < INFINITY:
                shift = copysign(min_shift, shift)
            self.theta[k, self.rows.feature_count] += shift
        self.violation = max(self.violation, fabs(largest))
        self.remaining_shift -= fabs(largest)
        if (
            fabs(largest) > SLOW_SHIFT_FRACTION * self.violation
            and largest * self.previous_shift > 0
        ):
            self.slow_count = max(self.slow_count, 0) + 1
        else:
            self.slow_count = min(self.slow_count, 0) - 1
        self.previous_shift = largest
        if self.slow_count == SLOW_PASS_COUNT or self.slow_count == -FAST_PASS_COUNT:
            penalty: cython.double = self.intercept_penalty * (2 if self.slow_count > 0 else 0.5)
            self.intercept_penalty = min(max(penalty, self.min_penalty), self.max_penalty)
            self.slow_count = 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def update_sample(self, row: cython.Py_ssize_t) -> cython.bint:
        """Optimize the multipliers of one sample, and return whether it stays active."""
        return False

    @cython.final
    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_score(self, row: cython.Py_ssize_t, k: cython.Py_ssize_t) -> cython.double:
        parameters = cython.address(self.theta[k, 0])
        self.work += 1
        offset: cython.double = self.beta_sums[k] * (
            self.squared_mean_norm - self.mean_products[row]
        )
        return self.rows.dot_row(row, parameters) + (parameters[self.rows.feature_count] + offset)

    @cython.final
    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def set_multiplier(
        self, row: cython.Py_ssize_t, k: cython.Py_ssize_t, value: cython.double
    ) -> cython.void:
        change: cython.double = value - self.beta[row, k]
        if change != 0:
            parameters = cython.address(self.theta[k, 0])
            self.rows.add_row(row, change, parameters)
            slope: cython.double = self.intercept_penalty - self.mean_products[row]
            parameters[self.rows.feature_count] += slope * change
            self.beta_sums[k] += change
            self.beta[row, k], self.work = value, self.work + 1


@cython.final
@cython.cclass
class IntervalDescent(DualDescent):
    """Coordinate descent for an `~sksvm.solvers.primal.losses.IntervalLoss`."""

    #: Each sample's target, lower bound, upper bound and ridge, adjacent for the cache.
    terms: cython.double[:, ::1]
    epsilon: cython.double

    def __init__(self, terms: Array, epsilon: float, *arguments: Any) -> None:
        DualDescent.__init__(self, *arguments)
        self.terms, self.epsilon = terms, epsilon
        check_length(self.terms.shape[0], self.rows.row_count)
        check_length(self.terms.shape[1], 4)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def update_sample(self, row: cython.Py_ssize_t) -> cython.bint:
        lower: cython.double = self.terms[row, 1]
        upper: cython.double = self.terms[row, 2]
        ridge: cython.double = self.terms[row, 3]
        beta: cython.double = self.beta[row, 0]
        residual: cython.double = self.terms[row, 0] - self.compute_score(row, 0) - ridge * beta
        slope: cython.double = max(
            compute_upward_slope(residual, beta, upper, self.epsilon),
            compute_upward_slope(-residual, -beta, -lower, self.epsilon),
        )
        self.violation = max(self.violation, slope)
        if slope <= 0:
            return slope >= -self.shrink_threshold
        step_size: cython.double = self.relaxation / (
            self.squared_norms[row] + self.intercept_penalty + ridge
        )
        threshold: cython.double = self.epsilon * step_size
        value: cython.double = beta + residual * step_size
        value -= min(max(value, -threshold), threshold)
        self.set_multiplier(row, 0, min(max(value, lower), upper))
        return True


@cython.final
@cython.cclass
class CrammerSingerDescent(DualDescent):
    """Block coordinate descent, one sample at a time, that shrinks classes as well."""

    costs: cython.double[::1]
    #: Each sample's classes, with its label first and the shrunk classes last.
    classes: cython.int[:, ::1]
    class_counts: cython.int[::1]
    residuals: cython.double[::1]
    projection: cython.double[::1]

    def __init__(self, labels: Array, costs: Array, *arguments: Any) -> None:
        DualDescent.__init__(self, *arguments)
        class_count = self.theta.shape[0]
        check_labels(labels, self.rows.row_count, class_count)
        check_length(len(costs), self.rows.row_count)
        self.classes = ((labels[:, None] + np.arange(class_count)) % class_count).astype(np.intc)
        self.costs, self.class_counts = costs, np.zeros(len(labels), np.intc)
        self.residuals, self.projection = np.empty((2, class_count))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def update_sample(self, row: cython.Py_ssize_t) -> cython.bint:
        position: cython.int
        k: cython.int
        count: cython.int = self.theta.shape[0] if self.is_full_pass else self.class_counts[row]
        cost: cython.double = self.costs[row]
        smallest: cython.double = INFINITY
        largest_free: cython.double = -INFINITY
        classes, residuals = cython.address(self.classes[row, 0]), cython.address(self.residuals[0])
        # At the optimum the classes below their bounds share the smallest residual.
        for position in range(count):
            k = classes[position]
            residuals[position] = (position == 0) - self.compute_score(row, k)
            smallest = min(smallest, residuals[position])
            if self.beta[row, k] < cost * (position == 0):
                largest_free = max(largest_free, residuals[position])
        limit: cython.double = largest_free + self.shrink_threshold
        for position in range(count - 1, 0, -1):
            if residuals[position] > limit:
                count -= 1
                classes[position], classes[count] = classes[count], classes[position]
                residuals[position] = residuals[count]
        self.class_counts[row] = count
        if largest_free <= smallest:
            return count - (residuals[0] > limit) > 1
        self.violation = max(self.violation, largest_free - smallest)
        step_size: cython.double = self.relaxation / (
            self.squared_norms[row] + self.intercept_penalty
        )
        for position in range(count):
            residuals[position] = (residuals[position] - smallest) * step_size
            residuals[position] += self.beta[row, classes[position]]
        project_multipliers(residuals, count, 0, cost, cython.address(self.projection[0]))
        for position in range(count):
            self.set_multiplier(row, classes[position], self.projection[position])
        return True
