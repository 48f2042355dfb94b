# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True, cpow=True
"""The compiled loop that minimizes the dual program over a working set of samples.

Each iteration selects a block of variables by second-order gain (Fan, Chen and Lin, 2005) and has
OSQP solve the program on it. Blocks identify the variables at their bounds quickly, but equalize
the gradients of many free variables slowly. So they alternate with Newton steps on the free
variables, whenever the blocks have cost as much as such a step. The module is compiled once for
each instruction set.
"""

from collections.abc import Callable, Collection

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, fabs, sqrt
from cython.cimports.libc.string import memset
from cython.cimports.sksvm.solvers.dual.block_step import BLOCK_SIZE, BlockMethod
from cython.cimports.sksvm.solvers.dual.newton import NewtonMethod
from cython.cimports.sksvm.solvers.dual.row_cache import RowCache
from cython.cimports.sksvm.solvers.dual.step import Step, read_entry
from cython.cimports.sksvm.solvers.dual.subproblem_queue import SubproblemQueue

from sksvm.aliases import Array
from sksvm.solvers.dual.problem import DualProblem
from sksvm.solvers.dual.state import SolverState
from sksvm.solvers.options import ProgressCallback

# The approximate duration of a block in microseconds, and its increase for each sample.
BLOCK_COST = cython.declare(cython.double, 25.0)
BLOCK_COST_PER_SAMPLE = cython.declare(cython.double, 0.01)
# The blocks that a fit may spend on going from tol to rounding error.
MAX_POLISH_BLOCKS = cython.declare(cython.int, 40)
# Errors of this many times tol come from coefficients so large that approximate kernel values
# cannot resolve the curvature, and a solve on those stops.
MAX_RELATIVE_NOISE = cython.declare(cython.double, 16.0)
# The estimated microseconds between progress reports, in which Python also handles Ctrl-C.
REPORT_INTERVAL = cython.declare(cython.double, 5e3)


@cython.ccall
@cython.nogil
@cython.exceptval(check=False)
def adjust_tolerance(
    tol: cython.double, noise: cython.double, squared_path_length: cython.double
) -> cython.double:
    """Return the violation at which to stop, given the ``noise`` of the Gram operator."""
    error: cython.double = noise * sqrt(squared_path_length) if noise else 0.0
    return INFINITY if error > MAX_RELATIVE_NOISE * tol else max(tol - error, error)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_eight_rows(
    rows: cython.pointer[cython.pointer[cython.floating]],
    coef: cython.p_double,
    row_length: cython.int,
    product: cython.p_double,
) -> cython.void:
    """Add ``coef @ rows`` to a vector in one pass, which overlaps the rows' cache misses."""
    i: cython.int
    k: cython.int
    for i in range(row_length):
        total: cython.double = product[i]
        for k in range(8):
            total += coef[k] * rows[k][i]
        product[i] = total


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def multiply_rows(step: Step, row_length: cython.int) -> cython.void:
    """Set the product of a step to the sum of its rows times its change."""
    i: cython.int
    j: cython.int
    rows, coef = cython.declare(cython.p_void[8]), cython.declare(cython.double[8])
    loaded_count: cython.int = 0
    memset(step.product, 0, row_length * cython.sizeof(cython.double))
    for j in range(step.count):
        if step.change[j] != 0:
            rows[loaded_count], coef[loaded_count] = step.rows[j], step.change[j]
            loaded_count += 1
        if loaded_count == 8 or (loaded_count and j == step.count - 1):
            for i in range(loaded_count, 8):
                rows[i], coef[i] = rows[0], 0
            if step.is_single:
                add_eight_rows(cython.cast(cython.pp_float, rows), coef, row_length, step.product)
            else:
                add_eight_rows(cython.cast(cython.pp_double, rows), coef, row_length, step.product)
            loaded_count = 0


@cython.final
@cython.cclass
class WorkingSetSolver:
    """Minimizes the subproblems of a `DualProblem`.

    Parameters
    ----------
    problem : DualProblem
        The subproblems. Each is one working set, so its kernel matrix must fit in memory.
    state : SolverState
        The iterate, which is updated in place.
    report : callable
        Called periodically with the KKT violation.
    reserve_bytes : callable, optional
        Called with the size of a Newton system before it is allocated, and may raise.
    """

    problem: DualProblem
    report: ProgressCallback
    side_count: cython.int
    equality_count: cython.int
    group_count: cython.int
    # The arrays of all subproblems. Variable ``side * stride + start + i`` belongs to sample i of
    # the current one, and to group ``side`` if there are two equalities, else to group 0.
    stride: cython.Py_ssize_t
    offsets: cython.const[cython.Py_ssize_t][::1]
    samples: cython.const[cython.Py_ssize_t][::1]
    all_diagonals: cython.const[cython.double][::1]
    linear: cython.const[cython.double][::1]
    lower: cython.const[cython.double][::1]
    upper: cython.const[cython.double][::1]
    beta: cython.double[::1]
    all_values: cython.double[::1]
    pending: cython.double[::1]
    statistics: cython.double[:, ::1]

    start: cython.Py_ssize_t
    size: cython.int
    free_count: cython.int
    values: cython.p_double
    diagonal: cython.double[::1]
    # For each group and sample, what to add to the value to get the best gradient among the
    # variables that can increase (decrease). It is infinite if none can, so scans need no branch.
    up_offsets: cython.double[:, ::1]
    down_offsets: cython.double[:, ::1]
    up_gains: cython.double[::1]
    down_gains: cython.double[::1]
    # The maximal violating pair, its group and its gradients.
    group: cython.int
    up_index: cython.int
    down_index: cython.int
    min_gradient: cython.double
    max_gradient: cython.double
    violation: cython.double

    entry_cost: cython.double
    noise: cython.double
    free_bytes: cython.double
    rows: RowCache
    step: Step
    blocks: BlockMethod
    newton: NewtonMethod

    block_count: cython.double
    squared_path_length: cython.double
    # The time spent on blocks since the last Newton step, in microseconds.
    credit: cython.double
    unreported_cost: cython.double

    def __init__(
        self,
        problem: DualProblem,
        state: SolverState,
        report: ProgressCallback,
        reserve_bytes: Callable[[float], object] = lambda _: None,
    ) -> None:
        state.check_shapes(problem)
        gram, (self.side_count, self.stride) = problem.gram, problem.linear.shape
        self.equality_count = len(problem.equality_rhs)
        self.problem, self.report, self.entry_cost = problem, report, gram.entry_cost
        self.group_count, self.free_bytes = max(1, self.equality_count), gram.free_bytes
        self.offsets, self.samples = problem.offsets, problem.samples
        self.all_diagonals, self.noise = gram.diagonal, gram.noise
        self.linear, self.lower = problem.linear.ravel(), problem.lower.ravel()
        self.upper, self.beta = problem.upper.ravel(), state.beta.ravel()
        self.all_values, self.pending = state.values, state.pending
        self.statistics = state.statistics
        self.blocks, self.newton = BlockMethod(gram.is_convex), NewtonMethod(reserve_bytes)

    def solve(
        self,
        queue: SubproblemQueue,
        tols: cython.const[cython.double][::1],
        max_block_counts: cython.const[cython.double][::1],
        polish: cython.bint,
        retained: Collection[Array],
    ) -> None:
        """Descend on queued subproblems until each meets its tolerance or its block count limit.

        ``retained`` has the kernel rows that are kept between solves, as `RowCache` takes them.
        """
        position: cython.Py_ssize_t
        if not tols.shape[0] == max_block_counts.shape[0] == self.statistics.shape[1]:
            raise ValueError(f"tols and max_block_counts need {self.statistics.shape[1]} entries.")
        capacity: cython.Py_ssize_t = 1
        for position in range(queue.indices.shape[0]):
            capacity = max(capacity, self.validate_subproblem(queue.indices[position]))
        vectors: cython.double[:, ::1] = np.empty((7, capacity))
        self.up_offsets, self.down_offsets = vectors[:2], vectors[2:4]
        self.diagonal, self.up_gains, self.down_gains = vectors[4], vectors[5], vectors[6]
        self.rows = RowCache(self.problem, capacity, retained)
        self.step = Step(2 * capacity + BLOCK_SIZE, self.equality_count, self.rows)
        with cython.nogil:
            index = queue.pop_index()
            while index >= 0:
                self.load_subproblem(index)
                self.apply_pending()
                self.minimize_objective(tols[index], max_block_counts[index])
                if polish and self.violation <= tols[index]:
                    self.polish_solution(tols[index], max_block_counts[index])
                self.store_statistics(index)
                index = queue.pop_index()
        self.blocks.release_solvers()

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def validate_subproblem(self, index: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Check the indices of a subproblem, and return its size."""
        i: cython.Py_ssize_t
        if not 0 <= index < self.statistics.shape[1]:
            raise IndexError(f"Subproblem {index} is out of bounds.")
        for i in range(self.offsets[index], self.offsets[index + 1]):
            if not 0 <= self.samples[i] < self.all_diagonals.shape[0]:
                raise IndexError(f"Sample {self.samples[i]} is out of bounds.")
        return self.offsets[index + 1] - self.offsets[index]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def load_subproblem(self, index: cython.Py_ssize_t) -> cython.int:
        i: cython.int
        side: cython.int
        self.start, self.size = self.offsets[index], self.offsets[index + 1] - self.offsets[index]
        self.values = cython.address(self.all_values[self.start])
        matrix_bytes = self.rows.itemsize * self.size * self.size
        row_bytes = 0 if self.rows.select_subproblem(index) else matrix_bytes
        self.newton.limit_memory(self.free_bytes - row_bytes)
        self.free_count = 0
        for i in range(self.size):
            for side in range(self.side_count):
                self.free_count += self.is_free(side * self.stride + self.start + i)
            self.diagonal[i] = self.all_diagonals[self.samples[self.start + i]]
            self.update_offsets(i)
        self.block_count = self.statistics[0, index]
        self.squared_path_length = self.statistics[2, index]
        self.blocks.rho, self.newton.damping = self.statistics[3, index], self.statistics[4, index]
        self.credit = self.statistics[5, index]
        self.newton.iteration_count = self.statistics[6, index]
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def store_statistics(self, index: cython.Py_ssize_t) -> cython.void:
        self.statistics[0, index], self.statistics[1, index] = self.block_count, self.violation
        self.statistics[2, index] = self.squared_path_length
        self.statistics[3, index], self.statistics[4, index] = self.blocks.rho, self.newton.damping
        self.statistics[5, index] = self.credit
        self.statistics[6, index] = self.newton.iteration_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def report_progress(self, cost: cython.double) -> cython.int:
        """Record the duration of a step, and call ``report`` if that is due."""
        self.unreported_cost += cost
        if self.unreported_cost > REPORT_INTERVAL:
            self.unreported_cost = 0
            with cython.gil:
                self.report(self.violation)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_unfinished(self, tol: cython.double, max_block_count: cython.double) -> cython.bint:
        """Return whether the violation may exceed ``tol``, and can still be reduced."""
        tol = adjust_tolerance(tol, self.noise, self.squared_path_length)
        return self.violation > tol and self.block_count < max_block_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def minimize_objective(self, tol: cython.double, max_block_count: cython.double) -> cython.int:
        """Take block steps and Newton steps until the violation is within ``tol``."""
        has_failed: cython.bint = False
        block_cost: cython.double = BLOCK_COST + BLOCK_COST_PER_SAMPLE * self.size
        self.find_violating_pair()
        if self.is_unfinished(tol, max_block_count):
            self.request_free_rows()
        while self.is_unfinished(tol, max_block_count):
            violation = self.violation
            if self.credit > 0 and self.select_free_variables():
                self.newton.compute_step(self.step)
                self.scale_step(1.0)
                if self.newton.accept_step(self.step):
                    self.apply_step()
                self.find_violating_pair()
                self.report_progress(self.newton.estimate_cost(self.step.count, self.size))
                # A step that was nearly exact is repeated.
                self.credit = self.credit if self.violation < 0.2 * violation else 0.0
            else:
                self.block_count += 1
                self.credit += block_cost
                # After a block that gains little, the maximal violating pair is a block by
                # itself, which always descends.
                pair_gain = self.select_block(has_failed)
                length = self.blocks.compute_step(self.step, has_failed)
                decrease: cython.double = 0.0
                if length > 0:
                    decrease = -length * (self.step.slope + length * self.step.curvature / 2)
                    self.scale_step(length)
                if not (length > 0 and self.apply_step()) and has_failed:
                    break
                has_failed = not has_failed and not decrease > 0.1 * pair_gain
                self.find_violating_pair()
                self.report_progress(block_cost)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def polish_solution(self, tol: cython.double, max_block_count: cython.double) -> cython.int:
        """Continue to rounding error, which takes a small problem a few more Newton steps."""
        i: cython.int
        side: cython.int
        scale: cython.double = 0.0
        block_count = self.block_count
        for i in range(self.size):
            scale = max(scale, fabs(self.diagonal[i]))
        self.newton.damping, self.credit = 1e-4, INFINITY
        self.newton.iteration_count = INFINITY
        rounding_error = 4e-15 * sqrt(scale * self.squared_path_length)
        limit = min(max_block_count, block_count + MAX_POLISH_BLOCKS)
        self.minimize_objective(min(tol * 1e-6, rounding_error), limit)
        self.block_count, self.credit, self.squared_path_length = block_count, 0.0, 0.0
        # Dropping the last 7 bits, which are noise, makes the coefficients of textbook examples
        # exact. Recomputing the values then removes their accumulated error.
        for i in range(self.size):
            self.values[i] = 0
            for side in range(self.side_count):
                v = side * self.stride + self.start + i
                # Veltkamp's splitting. The product is exact, so fusing it changes nothing.
                enlarged = self.beta[v] + 128 * self.beta[v]
                rounded = enlarged - (enlarged - self.beta[v])
                if (
                    self.lower[v] < min(rounded, self.beta[v])
                    and max(rounded, self.beta[v]) < self.upper[v]
                ):
                    self.beta[v] = rounded
                self.pending[self.start + i] += self.beta[v]
        self.apply_pending()
        # The violation is not monotone, so an unfinished attempt may have left it above tol.
        return self.minimize_objective(tol, max_block_count)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_free(self, variable: cython.Py_ssize_t) -> cython.bint:
        value = self.beta[variable]
        return (self.lower[variable] < value) & (value < self.upper[variable])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def update_offsets(self, i: cython.int) -> cython.void:
        side: cython.int
        for side in range(self.side_count):
            group = side if self.group_count == 2 else 0
            if side == group:
                self.up_offsets[group, i], self.down_offsets[group, i] = INFINITY, -INFINITY
            v = side * self.stride + self.start + i
            if self.beta[v] < self.upper[v]:
                self.up_offsets[group, i] = min(self.up_offsets[group, i], self.linear[v])
            if self.beta[v] > self.lower[v]:
                self.down_offsets[group, i] = max(self.down_offsets[group, i], self.linear[v])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def find_violating_pair(self) -> cython.void:
        """Find the maximal violating pair (Keerthi et al., 2001), and its violation."""
        i: cython.int
        group: cython.int
        up_index: cython.int
        down_index: cython.int
        minimum: cython.double
        maximum: cython.double
        self.violation, values = 0.0, self.values
        for group in range(self.group_count):
            up = cython.address(self.up_offsets[group, 0])
            down = cython.address(self.down_offsets[group, 0])
            minimum, maximum, up_index, down_index = INFINITY, -INFINITY, -1, -1
            if not self.equality_count:
                minimum = maximum = 0.0
            for i in range(self.size):
                if values[i] + up[i] < minimum:
                    minimum, up_index = values[i] + up[i], i
                if values[i] + down[i] > maximum:
                    maximum, down_index = values[i] + down[i], i
            violation = maximum - minimum if self.equality_count else max(maximum, -minimum)
            if violation > self.violation:
                self.violation, self.group = violation, group
                self.up_index, self.down_index = up_index, down_index
                self.min_gradient, self.max_gradient = minimum, maximum
        if not self.equality_count:
            # Variables move alone, so gradients are measured from zero.
            self.min_gradient = self.max_gradient = 0.0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def append_variable(self, variable: cython.Py_ssize_t, i: cython.int) -> cython.void:
        """Add a variable of sample i to the step."""
        j = self.step.count
        self.step.variables[j], self.step.indices[j], self.step.count = variable, i, j + 1
        self.step.gradient[j] = self.values[i] + self.linear[variable]
        self.step.min_change[j] = self.lower[variable] - self.beta[variable]
        self.step.max_change[j] = self.upper[variable] - self.beta[variable]
        # A narrow box limits a step as a large curvature does.
        width = self.upper[variable] - self.lower[variable]
        self.step.metric[j] = 1 / (fabs(self.diagonal[i]) + 0.1 * self.violation / width)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def append_sample(self, i: cython.int, is_up: cython.bint) -> cython.void:
        """Add the variable of a sample that has the best gradient in one direction."""
        is_best: cython.bint
        v = self.group * self.stride + self.start + i
        if self.side_count > self.group_count:
            if is_up:
                is_best = self.linear[v] == self.up_offsets[0, i] and self.beta[v] < self.upper[v]
            else:
                is_best = self.linear[v] == self.down_offsets[0, i] and self.beta[v] > self.lower[v]
            v += 0 if is_best else self.stride
        self.append_variable(v, i)
        self.up_gains[i] = self.down_gains[i] = 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def select_free_variables(self) -> cython.int:
        """Make the free variables the step. Return whether a Newton step on them is due."""
        i: cython.int
        side: cython.int
        free_violation: cython.double = 0.0
        minimum: cython.double = INFINITY if self.equality_count else 0.0
        maximum: cython.double = -minimum
        self.step.count = self.step.split = 0
        count = self.free_count
        if self.credit < self.newton.estimate_cost(min(count, self.newton.max_count), self.size):
            return 0
        # If memory allows only some of the variables, they are a different range each time.
        position = cython.cast(cython.longlong, 7919 * self.block_count)
        for side in range(self.side_count):
            if side and self.group_count == 2:
                self.step.split, minimum, maximum = self.step.count, INFINITY, -INFINITY
            v = side * self.stride + self.start
            for i in range(self.size):
                if self.is_free(v + i):
                    gradient = self.values[i] + self.linear[v + i]
                    minimum, maximum = min(minimum, gradient), max(maximum, gradient)
                    position += 1
                    if position % count < self.newton.max_count:
                        self.append_variable(v + i, i)
            free_violation = max(free_violation, maximum - minimum)
        # The step is of little use while the maximal violators are at their bounds.
        if not free_violation > 0.3 * self.violation:
            return 0
        self.load_rows(False)
        return 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def select_block(self, is_pair: cython.bint) -> cython.double:
        """Make a block the step. Return the decrease that the maximal violators alone give.

        The largest gains overall have correlated kernel rows. Taking the largest in each residue
        class of the index diversifies them, and needs no sort.
        """
        i: cython.int
        offset: cython.int
        best_up: cython.int
        best_down: cython.int
        up_index, down_index = self.up_index, self.down_index
        self.step.count = self.step.split = 0
        if up_index >= 0:
            self.append_sample(up_index, True)
        if down_index >= 0:
            self.append_sample(down_index, False)
        self.load_rows(True)
        slope, curvature = fabs(self.step.gradient[0]), self.diagonal[self.step.indices[0]]
        distance = self.step.max_change[0] if up_index >= 0 else -self.step.min_change[0]
        if self.equality_count:
            slope, distance = self.violation, min(distance, -self.step.min_change[1])
            entry = read_entry(self.step.rows[0], down_index, self.step.is_single)
            curvature += self.diagonal[down_index] - 2 * entry
        distance = min(distance, slope / curvature) if curvature > 0 else distance
        if not is_pair:
            self.compute_gains(True)
            self.compute_gains(False)
            for i in range(self.step.count):
                self.up_gains[self.step.indices[i]] = self.down_gains[self.step.indices[i]] = 0
            stride: cython.int = BLOCK_SIZE // 2 - 1
            for offset in range(min(stride, self.size)):
                best_up = best_down = i = offset
                up_gain, down_gain = self.up_gains[i], self.down_gains[i]
                while i < self.size:
                    if self.up_gains[i] > up_gain:
                        best_up, up_gain = i, self.up_gains[i]
                    if self.down_gains[i] > down_gain:
                        best_down, down_gain = i, self.down_gains[i]
                    i += stride
                if up_gain > 0:
                    self.append_sample(best_up, True)
                if self.down_gains[best_down] > 0:
                    self.append_sample(best_down, False)
            self.load_rows(True)
        return distance * (slope - distance * curvature / 2)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def compute_gains(self, is_up: cython.bint) -> cython.void:
        """Compute the second-order gain of moving each sample against a maximal violator."""
        i: cython.int
        values, diagonal = self.values, cython.address(self.diagonal[0])
        gains = cython.address(self.down_gains[0])
        offsets = cython.address(self.down_offsets[self.group, 0])
        sign, partner, partner_gradient = 1.0, self.up_index, self.min_gradient
        if is_up:
            gains = cython.address(self.up_gains[0])
            offsets = cython.address(self.up_offsets[self.group, 0])
            sign, partner, partner_gradient = -1.0, self.down_index, self.max_gradient
        row, is_single = cython.cast(cython.p_void, diagonal), cython.cast(cython.bint, False)
        weight, partner_diagonal = 0.0, 0.0
        if self.equality_count:
            row, is_single = self.rows.get_row(partner), self.rows.is_single
            weight, partner_diagonal = 2.0, diagonal[partner]
        min_curvature: cython.double = 1e-12 * fabs(partner_diagonal) + 1e-300
        for i in range(self.size):
            slope: cython.double = sign * (values[i] + offsets[i] - partner_gradient)
            slope = slope if slope > 0.0 else 0.0
            entry = read_entry(row, i, is_single)
            curvature: cython.double = diagonal[i] + partner_diagonal - weight * entry
            gains[i] = slope * slope / (curvature if curvature > min_curvature else min_curvature)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def load_rows(self, prefetch: cython.bint) -> cython.int:
        """Compute the missing kernel rows of the step, and with them some that may be needed."""
        i: cython.int
        for i in range(self.step.count):
            self.rows.request_row(self.step.indices[i])
            self.step.rows[i] = self.rows.get_row(self.step.indices[i])
        if self.rows.requested_count:
            # A stored row costs no more by itself than among others.
            if not self.rows.is_stored:
                self.request_likely_rows(prefetch)
            self.rows.compute_requested_rows()
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def request_likely_rows(self, prefetch: cython.bint) -> cython.void:
        i: cython.int
        if self.entry_cost * self.size * self.size < 4e3 * BLOCK_COST:
            # The whole matrix costs no more than four blocks.
            for i in range(self.size):
                self.rows.request_row(i)
        elif prefetch:
            # A matrix product is efficient once it has enough rows to repay reading X.
            batch_size: cython.int = cython.cast(
                cython.int, min(1.0 * BLOCK_SIZE, 4 + 2 * self.entry_cost)
            )
            if self.rows.row_count > 0.4 * self.size:
                # Most of the other violators will be needed too.
                batch_size = self.rows.row_count
            self.request_violators(batch_size - self.rows.requested_count)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def request_free_rows(self) -> cython.void:
        """Request the rows of the free variables, which will nearly all move."""
        i: cython.int
        side: cython.int
        for side in range(self.side_count):
            v = side * self.stride + self.start
            for i in range(self.size):
                if self.is_free(v + i):
                    self.rows.request_row(i)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def request_violators(self, count: cython.int) -> cython.void:
        """Request the missing row of the largest violator in each of ``count`` residue classes."""
        i: cython.int
        offset: cython.int
        best: cython.int
        for offset in range(min(count, self.size)):
            best, best_score, i = -1, 0.5 * self.violation * min(1, self.equality_count), offset
            while i < self.size:
                score = max(
                    self.max_gradient - self.values[i] - self.up_offsets[self.group, i],
                    self.values[i] + self.down_offsets[self.group, i] - self.min_gradient,
                )
                if score > best_score and self.rows.slots[i] < 0:
                    best, best_score = i, score
                i += count
            if best >= 0:
                self.rows.request_row(best)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def apply_pending(self) -> cython.int:
        """Add the coefficients of the initial point to the values."""
        i: cython.int
        self.step.count = 0
        for i in range(self.size):
            if self.pending[self.start + i] != 0:
                j = self.step.count
                self.step.indices[j], self.step.change[j] = i, self.pending[self.start + i]
                self.step.count, self.pending[self.start + i] = j + 1, 0
        self.load_rows(False)
        multiply_rows(self.step, self.size)
        self.add_product()
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def scale_step(self, length: cython.double) -> cython.void:
        """Multiply the step by a length, and set its product. ``trial`` gets the new variables."""
        j: cython.int
        for j in range(self.step.count):
            v, change = self.step.variables[j], length * self.step.change[j]
            value = self.beta[v] + change
            atol = 1e-14 * fabs(change) + 4e-16 * fabs(value)
            if change > 0 and value >= self.upper[v] - atol:
                value = self.upper[v]
            elif change < 0 and value <= self.lower[v] + atol:
                value = self.lower[v]
            self.step.trial[j], self.step.change[j] = value, value - self.beta[v]
        multiply_rows(self.step, self.size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def apply_step(self) -> cython.bint:
        """Move the variables as `scale_step` determined. Return whether any changed."""
        j: cython.int
        has_moved: cython.bint = False
        for j in range(self.step.count):
            if self.step.change[j] != 0:
                v = self.step.variables[j]
                self.free_count -= self.is_free(v)
                self.beta[v], has_moved = self.step.trial[j], True
                self.free_count += self.is_free(v)
                self.update_offsets(self.step.indices[j])
        self.add_product()
        return has_moved

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add_product(self) -> cython.void:
        """Add the product of the step to the values."""
        i: cython.int
        values, product = self.values, self.step.product
        for i in range(self.size):
            values[i] += product[i]
        for i in range(self.step.count):
            change = self.step.change[i]
            self.squared_path_length += change * fabs(self.diagonal[self.step.indices[i]]) * change
