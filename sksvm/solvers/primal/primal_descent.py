# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Compiled minimization of a quadratic plus an L1 penalty, over a box.

Coordinate descent uses the covariance and naive updates of Friedman, Hastie and Tibshirani
(2010), "Regularization paths for generalized linear models via coordinate descent".
The columns of ``terms`` are each coordinate's curvature, L1 weight, lower bound and upper bound.
Vectors are updated in place.
"""

from collections.abc import Callable

import cython
import numpy as np
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.libc.math import fabs, sqrt
from cython.cimports.scipy.linalg.cython_blas import daxpy
from cython.cimports.sksvm.kernels.rows import RowMatrix
from cython.cimports.sksvm.solvers.cholesky import factorize_accurately, solve_factorized

from sksvm.aliases import Array
from sksvm.kernels.rows import check_length
from sksvm.threads import raise_if_cancelled

# Descent on a dense Hessian prepares a Newton step. It ends when a pass adds less than this
# fraction to the decrease.
MAX_PASSES = cython.declare(cython.int, 12)
TOLERANCE = cython.declare(cython.double, 1e-4)
# While each pass adds less than this fraction of what the last did, descent continues to the
# second tolerance instead, and replaces the Newton step.
FAST_RATE = cython.declare(cython.double, 0.5)
FAST_TOLERANCE = cython.declare(cython.double, 1e-6)
# A factorization of this order costs as much as one pass.
ORDER_PER_PASS = cython.declare(cython.int, 12)
# Descent on a factor ends when as many passes again would add less than this fraction.
FACTOR_TOLERANCE = cython.declare(cython.double, 0.1)


@cython.final
@cython.cclass
class GramModel:
    """A quadratic with a dense Hessian, plus a penalty. ``gradient`` is that at ``values``."""

    def __init__(self, hessian: Array, gradient: Array, values: Array, terms: Array) -> None:
        self.hessian, self.gradient, self.values, self.terms = hessian, gradient, values, terms
        size: cython.Py_ssize_t = self.values.shape[0]
        for length in (*hessian.shape, self.gradient.shape[0], self.terms.shape[0]):
            check_length(length, size)
        check_length(self.terms.shape[1], 4)
        self.free, self.pieces = np.empty(size, np.intp), np.empty((4, size))
        self.factor, self.scratch = np.empty((2, (size + 2) * (size + 1)))

    def minimize_model(self, factorize: Callable[[Array], Array]) -> None:
        """Lower the model. ``factorize`` returns the Cholesky factor of a submatrix, if need be."""
        is_done: cython.bint
        with cython.nogil:
            is_done = self.take_step()
        if not is_done:
            rows = np.asarray(self.free[: self.free_count])
            factor: cython.double[::1, :] = np.asfortranarray(factorize(rows))
            check_length(factor.shape[0], self.free_count)
            check_length(factor.shape[1], self.free_count)
            self.follow_newton_path(cython.address(factor[0, 0]))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take_step(self) -> cython.int:
        """Descend, then follow any Newton path. Return 0 if its factorization is inaccurate."""
        j: cython.Py_ssize_t
        k: cython.Py_ssize_t
        if self.run_descent():
            return 1
        size: cython.Py_ssize_t = write_free_variables(
            self.values, self.terms, self.free, self.pieces
        )
        self.free_count = size
        for j in range(size):
            for k in range(j, size):
                self.factor[j * size + k] = self.hessian[self.free[j], self.free[k]]
        if not factorize_accurately(self.factor, size):
            return 0
        self.follow_newton_path(cython.address(self.factor[0]))
        return 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def run_descent(self) -> cython.bint:
        """Return whether descent converged so fast that a Newton step would add little."""
        pass_index: cython.int
        previous_decrease: cython.double
        j: cython.Py_ssize_t
        change: cython.double
        decrease: cython.double = 0.0
        total_decrease: cython.double = 0.0
        size: cython.int = self.values.shape[0]
        x, gradient = cython.address(self.values[0]), cython.address(self.gradient[0])
        for j in range(size):
            self.terms[j, 0] = self.hessian[j, j]
        for pass_index in range(MAX_PASSES):
            previous_decrease, decrease = decrease, 0.0
            for j in range(size):
                change = update_coordinate(x + j, gradient[j], cython.address(self.terms[j, 0]))
                if change != 0:
                    add_multiple(size, change, cython.address(self.hessian[j, 0]), gradient)
                    decrease += self.terms[j, 0] * change * change
            total_decrease += decrease
            is_fast: cython.bint = decrease < FAST_RATE * previous_decrease
            is_fast &= pass_index * ORDER_PER_PASS < size
            if decrease <= (FAST_TOLERANCE if is_fast else TOLERANCE) * total_decrease:
                return is_fast
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def follow_newton_path(self, factor: cython.p_double) -> cython.int:
        """Follow the Newton direction, and correct it each time a variable reaches a breakpoint.

        ``factor`` is the lower Cholesky factor for the free variables, in column order.
        """
        j: cython.Py_ssize_t
        fixed_count: cython.Py_ssize_t
        index: cython.Py_ssize_t
        length: cython.double
        bound: cython.double
        size: cython.Py_ssize_t = self.free_count
        values, lower = cython.address(self.pieces[0, 0]), cython.address(self.pieces[2, 0])
        upper = cython.address(self.pieces[3, 0])
        direction = cython.address(self.scratch[0])
        # Fixing a variable subtracts a rank-one term from the inverse Hessian.
        is_free, corrections = direction + size, direction + 2 * size
        for j in range(size):
            direction[j], is_free[j] = -self.gradient[self.free[j]] - self.pieces[1, j], 1.0
        if size:
            solve_factorized(factor, size, False, direction)
        for fixed_count in range(size):
            length, index = 1.0, -1
            for j in range(size):
                bound = upper[j] if direction[j] > 0 else lower[j]
                if direction[j] != 0 and (bound - values[j]) / direction[j] < length:
                    length, index = (bound - values[j]) / direction[j], j
            for j in range(size):
                values[j] = min(max(values[j] + length * direction[j], lower[j]), upper[j])
            if index < 0:
                break
            values[index] = upper[index] if direction[index] > 0 else lower[index]
            column, is_free[index] = corrections + fixed_count * size, 0.0
            for j in range(size):
                column[j] = j == index
            solve_factorized(factor, size, False, column)
            for j in range(fixed_count):
                correction = corrections + j * size
                add_multiple(size, -correction[index], correction, column)
            if not column[index] > 0:
                break
            ratio: cython.double = direction[index] / column[index]
            scale: cython.double = 1 / sqrt(column[index])
            for j in range(size):
                direction[j] = (1 - length) * (direction[j] - ratio * column[j]) * is_free[j]
                column[j] *= scale
            if fixed_count % 16 == 15:
                with cython.gil:
                    PyErr_CheckSignals()
        for j in range(size):
            self.values[self.free[j]] = values[j]
        return 0


def list_free_variables(x: cython.double[::1], terms: cython.double[:, ::1]) -> tuple[Array, Array]:
    """Return the indices of the variables that are off a breakpoint, and an array for those.

    Its rows are the value, the slope of the L1 term, and the breakpoints below and above.
    """
    check_length(terms.shape[0], x.shape[0])
    check_length(terms.shape[1], 4)
    indices, pieces = np.empty(x.shape[0], np.intp), np.empty((4, x.shape[0]))
    count: cython.Py_ssize_t = write_free_variables(x, terms, indices, pieces)
    return indices[:count], pieces[:, :count]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def write_free_variables(
    x: cython.double[::1],
    terms: cython.double[:, ::1],
    indices: cython.Py_ssize_t[::1],
    pieces: cython.double[:, ::1],
) -> cython.Py_ssize_t:
    """Write the results of `list_free_variables`, and return their length."""
    j: cython.Py_ssize_t
    count: cython.Py_ssize_t = 0
    for j in range(x.shape[0]):
        lasso: cython.double = terms[j, 1]
        if terms[j, 2] < x[j] < terms[j, 3] and (x[j] != 0 or lasso == 0):
            indices[count], pieces[0, count] = j, x[j]
            pieces[1, count] = lasso if x[j] > 0 else -lasso
            pieces[2, count] = max(terms[j, 2], 0.0) if x[j] * lasso > 0 else terms[j, 2]
            pieces[3, count] = min(terms[j, 3], 0.0) if x[j] * lasso < 0 else terms[j, 3]
            count += 1
    return count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def add_multiple(
    size: cython.int, factor: cython.double, source: cython.p_double, target: cython.p_double
) -> cython.void:
    """Add ``factor * source`` to ``target``."""
    one: cython.int = 1
    step = cython.address(one)
    daxpy(cython.address(size), cython.address(factor), source, step, target, step)


def run_factor_descent(
    factor: RowMatrix,
    diagonal: cython.double[::1],
    gradient: cython.double[::1],
    values: Array,
    terms: cython.double[:, ::1],
    max_passes: cython.int,
) -> int:
    """Descend on a quadratic with Hessian ``factor @ factor.T + diag(diagonal)``.

    ``gradient`` is that at ``values``. With more variables than samples, the objective is linear
    along many directions, which plain passes follow at a constant and tiny speed. So each pass goes
    forward and then backward, from Nesterov's extrapolation, which restarts if the objective rises.
    Return the number of passes.
    """
    pass_count: cython.int = 0
    j: cython.Py_ssize_t
    position: cython.Py_ssize_t
    change: cython.double
    value: cython.double
    least_value: cython.double = 0.0
    run_length: cython.int = 0
    size: cython.Py_ssize_t = len(values)
    for length in (factor.row_count, diagonal.shape[0], gradient.shape[0], terms.shape[0]):
        check_length(length, size)
    check_length(terms.shape[1], 4)
    # The rows are the trial point and the best one, each followed by its product with the factor.
    arrays = np.zeros((2, size + factor.feature_count + 1))
    arrays[:, :size] = values
    points: cython.double[:, ::1] = arrays
    start: cython.double[::1] = values
    x, best = cython.address(points[0, 0]), cython.address(points[1, 0])
    product = x + size
    check_interval: cython.int = 1 + int(1e7 / size / factor.mean_row_size)
    with cython.nogil:
        for pass_count in range(1, max_passes + 1):
            if pass_count % check_interval == 0:
                with cython.gil:
                    # Calling a Python function also lets the main thread handle Ctrl-C.
                    raise_if_cancelled()
            for position in range(2 * size):
                j = min(position, 2 * size - 1 - position)
                value = gradient[j] + diagonal[j] * (x[j] - start[j]) + factor.dot_row(j, product)
                change = update_coordinate(x + j, value, cython.address(terms[j, 0]))
                if change != 0:
                    factor.add_row(j, change, product)
            value = 0.0
            for j in range(size):
                change = x[j] - start[j]
                value += change * (gradient[j] + diagonal[j] * change / 2)
                value += terms[j, 1] * (fabs(x[j]) - fabs(start[j]))
            for j in range(factor.feature_count):
                value += product[j] * product[j] / 2
            if not value < least_value:
                if not run_length:
                    break
                points[0, :], run_length = points[1, :], 0
                continue
            for j in range(points.shape[1]):
                change, best[j] = x[j] - best[j], x[j]
                x[j] += run_length / (run_length + 3.0) * change
            if (least_value - value) * pass_count <= FACTOR_TOLERANCE * -value:
                break
            least_value, run_length = value, run_length + 1
    values[:] = arrays[1, :size]
    return pass_count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def update_coordinate(
    x: cython.p_double, slope: cython.double, terms: cython.p_double
) -> cython.double:
    """Minimize over one coordinate, and return its change."""
    previous: cython.double = x[0]
    # Thresholding the slope, not the coordinate, keeps a small step exact.
    value: cython.double = max(previous - (slope + terms[1]) / terms[0], 0.0)
    value += min(previous - (slope - terms[1]) / terms[0], 0.0)
    x[0] = min(max(value, terms[2]), terms[3])
    return x[0] - previous
