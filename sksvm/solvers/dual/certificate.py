# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True
"""KKT conditions and the duality gap of dual problems.

A point is optimal if each equality has a multiplier such that no variable that can increase has
a smaller gradient, and no variable that can decrease has a larger one (Keerthi et al., 2001).
"""

import cython
import numpy as np
from cython.cimports.libc.float import DBL_EPSILON
from cython.cimports.libc.math import INFINITY, fabs, sqrt

from sksvm.aliases import Array
from sksvm.solvers.dual.problem import DualProblem
from sksvm.solvers.dual.state import SolverState


@cython.final
@cython.cclass
class DualCertificate:
    """The measures of optimality of a state. They follow its changes, since it is not copied."""

    problem = cython.declare(object, visibility="readonly")
    state = cython.declare(object, visibility="readonly")
    count: cython.Py_ssize_t
    side_count: cython.Py_ssize_t
    equality_count: cython.Py_ssize_t
    offsets: cython.const[cython.Py_ssize_t][:]
    linear: cython.const[cython.double][:, :]
    lower: cython.const[cython.double][:, :]
    upper: cython.const[cython.double][:, :]
    beta: cython.const[cython.double][:, :]
    values: cython.const[cython.double][:]
    norms: cython.const[cython.double][:]
    squared_path_lengths: cython.const[cython.double][:]

    def __init__(self, problem: DualProblem, state: SolverState) -> None:
        state.check_shapes(problem)
        self.problem, self.state = problem, state
        self.offsets, self.linear, self.norms = problem.offsets, problem.linear, problem.norms
        self.lower, self.upper = problem.lower, problem.upper
        self.beta, self.values = state.beta, state.values
        self.squared_path_lengths = state.squared_path_lengths
        self.count, self.side_count = self.offsets.shape[0] - 1, self.linear.shape[0]
        self.equality_count = len(problem.equality_rhs)

    @cython.cfunc
    @cython.exceptval(check=False)
    def compute_error_scale(
        self, side: cython.Py_ssize_t, i: cython.Py_ssize_t, path_length: cython.double
    ) -> cython.double:
        """Return the size that a variable's rounding error is relative to."""
        # Beside a large norm, a tiny value matters.
        width = self.upper[side, i] - self.lower[side, i]
        return min(width, path_length / (self.norms[i] + 1e-150))

    def compute_coefficients(self) -> Array:
        """Return the coefficient of each sample, which is zero if it is only rounding error.

        The equalities leave such errors, which would count as support vectors.
        """
        index: cython.Py_ssize_t
        side: cython.Py_ssize_t
        i: cython.Py_ssize_t
        result = np.empty(self.values.shape[0])
        out: cython.double[::1] = result
        for index in range(self.count):
            path_length = sqrt(self.squared_path_lengths[index])
            for i in range(self.offsets[index], self.offsets[index + 1]):
                coef = scale = cython.cast(cython.double, 0.0)
                for side in range(self.side_count):
                    coef += self.beta[side, i]
                    scale += self.compute_error_scale(side, i, path_length)
                out[i] = 0.0 if fabs(coef) < 1e-14 * scale else coef
        return result

    def score_samples(self) -> tuple[Array, float]:
        """Return how far each sample is on the wrong side of its multiplier, and the KKT violation.

        There must be one subproblem. The scores have a row for increasing for each equality, and
        then one for decreasing. They are -inf where no variable can move that way.
        """
        group: cython.Py_ssize_t
        side: cython.Py_ssize_t
        i: cython.Py_ssize_t
        equality_count = self.equality_count
        group_count, size = max(1, equality_count), self.values.shape[0]
        result = np.full((2 * group_count, size), -np.inf)
        out: cython.double[:, ::1] = result
        violation: cython.double = 0.0
        for group in range(group_count if size else 0):
            up, down = cython.address(out[group, 0]), cython.address(out[group_count + group, 0])
            max_up = max_down = -INFINITY
            for side in range(group, self.side_count - group_count + group + 1):
                for i in range(size):
                    gradient, beta = self.linear[side, i] + self.values[i], self.beta[side, i]
                    up[i] = max(up[i], -gradient if beta < self.upper[side, i] else -INFINITY)
                    down[i] = max(down[i], gradient if beta > self.lower[side, i] else -INFINITY)
                    max_up, max_down = max(max_up, up[i]), max(max_down, down[i])
            violation = max(
                violation, max_up + max_down if equality_count else max(max_up, max_down)
            )
            # The midpoint is infinite, and the scores irrelevant, if no variable can move one way.
            midpoint: cython.double = (max_down - max_up) / 2
            for i in range(size if equality_count and fabs(midpoint) < INFINITY else 0):
                up[i], down[i] = up[i] + midpoint, down[i] - midpoint
        return result, violation

    def compute_multipliers(self) -> Array:
        """Return the multiplier of each equality as libsvm does, or zero if there is none.

        That is the mean gradient of the free variables or, with none, the midpoint of the interval
        that the others allow.
        """
        index: cython.Py_ssize_t
        side: cython.Py_ssize_t
        i: cython.Py_ssize_t
        equality: cython.Py_ssize_t
        equality_count = self.equality_count
        result = np.zeros((max(1, equality_count), self.count))
        out: cython.double[:, ::1] = result
        for equality in range(equality_count):
            for index in range(self.count):
                free_count = total = cython.cast(cython.double, 0.0)
                above, below = INFINITY, -INFINITY
                path_length = sqrt(self.squared_path_lengths[index])
                for side in range(equality, self.side_count - equality_count + equality + 1):
                    for i in range(self.offsets[index], self.offsets[index + 1]):
                        # A variable within rounding error of its bound is not free, or it would
                        # move the multiplier from the middle of the interval to one end.
                        lower, upper = self.lower[side, i], self.upper[side, i]
                        atol = 1e-13 * self.compute_error_scale(side, i, path_length)
                        gradient = self.linear[side, i] + self.values[i]
                        can_rise: cython.bint = self.beta[side, i] < upper - atol
                        can_fall: cython.bint = self.beta[side, i] > lower + atol
                        above = min(above, gradient if can_rise else INFINITY)
                        below = max(below, gradient if can_fall else -INFINITY)
                        free_count += can_rise & can_fall
                        total += gradient if can_rise & can_fall else 0.0
                if free_count:
                    out[equality, index] = total / free_count
                elif above < INFINITY and below > -INFINITY:
                    out[equality, index] = (above + below) / 2
                elif above < INFINITY or below > -INFINITY:
                    out[equality, index] = above if above < INFINITY else below
        return result

    def estimate_rounding_error(self) -> Array:
        """Estimate the rounding error in the gradient of a support vector, for each subproblem."""
        index: cython.Py_ssize_t
        side: cython.Py_ssize_t
        i: cython.Py_ssize_t
        result = np.empty(self.count)
        out: cython.double[::1] = result
        for index in range(self.count):
            max_norm = max_linear = cython.cast(cython.double, 0.0)
            for side in range(self.side_count):
                for i in range(self.offsets[index], self.offsets[index + 1]):
                    beta = self.beta[side, i]
                    max_norm = max(max_norm, self.norms[i] * (beta != 0))
                    lower, upper = self.lower[side, i], self.upper[side, i]
                    is_free: cython.bint = (beta > lower) & (beta < upper)
                    max_linear = max(max_linear, fabs(self.linear[side, i]) * is_free)
            path_length = sqrt(self.squared_path_lengths[index])
            out[index] = 4 * DBL_EPSILON * (max_norm * path_length + max_linear)
        return result

    def compute_objective(self) -> Array:
        """Return the objective of each dual problem, as a minimization."""
        return self.sum_terms(1.0, 0.5)

    def compute_squared_norms(self) -> Array:
        """Return the squared norm of each decision function, which is ``beta @ K @ beta``."""
        return self.sum_terms(0.0, 1.0)

    @cython.cfunc
    def sum_terms(self, linear_weight: cython.double, quadratic_weight: cython.double) -> Array:
        """Return a weighted sum of the linear and the quadratic term of each subproblem."""
        index: cython.Py_ssize_t
        side: cython.Py_ssize_t
        i: cython.Py_ssize_t
        result = np.zeros(self.count)
        out: cython.double[::1] = result
        for side in range(self.side_count):
            for index in range(self.count):
                total = out[index]
                for i in range(self.offsets[index], self.offsets[index + 1]):
                    slope = linear_weight * self.linear[side, i] + quadratic_weight * self.values[i]
                    total += self.beta[side, i] * slope
                out[index] = total
        return result

    def compute_duality_gap(self, multipliers: Array) -> Array:
        """Return the primal objective at these multipliers minus the dual bound."""
        index: cython.Py_ssize_t
        side: cython.Py_ssize_t
        i: cython.Py_ssize_t
        by_side: cython.const[cython.double][:, :] = multipliers
        if by_side.shape[0] < 1 or by_side.shape[1] != self.count:
            raise ValueError(f"multipliers needs a column for each of {self.count} subproblems.")
        result = np.zeros(self.count)
        out: cython.double[::1] = result
        for side in range(self.side_count):
            for index in range(self.count):
                multiplier, total = by_side[min(side, by_side.shape[0] - 1), index], out[index]
                for i in range(self.offsets[index], self.offsets[index + 1]):
                    slope = self.linear[side, i] + self.values[i] - multiplier
                    bound = self.lower[side, i] if slope > 0 else self.upper[side, i]
                    total += slope * (self.beta[side, i] - bound)
                out[index] = total
        return result
