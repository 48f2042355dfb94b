# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True, cpow=True
"""The step that OSQP computes on a block of variables, and its line search."""

from collections import defaultdict

import cython
from cython.cimports.libc.math import INFINITY, fabs, sqrt
from cython.cimports.scipy.linalg.cython_lapack import dpotrf
from cython.cimports.sksvm.solvers.dual.block_step import BLOCK_SIZE, SIZE_INCREMENT
from cython.cimports.sksvm.solvers.dual.step import Step, read_entry

from sksvm.programs import dual
from sksvm.solvers.dual.block import BlockSolver, Program

# OSQP has one rho for all constraints, so the equality is enforced by scaling its row.
EQUALITY_SCALE = cython.declare(cython.double, 100.0)
# Kernel values have errors up to 1e-12, which dividing by rho must leave well below 1.
MIN_RHO = cython.declare(cython.double, 1e-10)

# Setting OSQP up takes as long as a small fit, so idle solvers are kept, by their arguments.
_idle_solvers: defaultdict[tuple, list] = defaultdict(list)


@cython.final
@cython.cclass
class SizedSolver:
    """Passes blocks of up to ``size`` variables to a `~sksvm.solvers.dual.block.BlockSolver`."""

    def __init__(self, program: Program, size: int, equality_count: int) -> None:
        block_solver = BlockSolver(program, size, equality_count)
        self.key, self.size = (program, size, equality_count), size
        _, self.source, self.gain, self.offset = block_solver.layout
        self.arguments, self.solver = block_solver.arguments, block_solver.solver

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def compute_step(self, step: Step, rho: cython.double, is_convex: cython.bint) -> cython.int:
        """Call OSQP, and set ``step.trial``. Return whether it gave an iterate."""
        j: cython.int
        scale = self.write_block(step, rho)
        while not is_convex and not self.is_block_convex(step) and rho < 1e200:
            # A larger proximal term makes the system definite. OSQP would print an error.
            rho *= 4
            scale = self.write_block(step, rho)
        if not 0 < scale < INFINITY:
            return 0
        data, arguments = cython.address(self.solver.data[0]), cython.address(self.arguments[0])
        for j in range(self.source.shape[0]):
            data[j] = self.offset[j] + self.gain[j] * arguments[self.source[j]]
        if not self.solver.solve():
            return 0
        for j in range(step.count):
            # OSQP's x only approaches the box, but the sign of a multiplier tells which bound is
            # active. Adding the multiplier keeps the variable there when the step is projected.
            unit = scale * sqrt(step.metric[j])
            primal, multiplier = self.solver.primal[j], self.solver.dual[j]
            step.trial[j] = unit * primal
            if fabs(multiplier) > 1e-12 * fabs(primal):
                bound = step.max_change[j] if multiplier > 0 else step.min_change[j]
                step.trial[j] = bound + unit * multiplier
        return 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_block(self, step: Step, rho: cython.double) -> cython.double:
        """Write the program's arguments in units of ``scale * sqrt(metric)``. Return the scale.

        Those units give the Hessian a diagonal of about ``1 / rho``, and the gradient a norm of 1.
        """
        i: cython.int
        j: cython.int
        scale: cython.double = 0.0
        metric_sum: cython.double = 0.0
        size, count, units = self.size, step.count, step.change
        hessian = cython.address(self.arguments[0])
        linear = hessian + size * size
        lower, upper, equality = linear + size, linear + 2 * size, linear + 3 * size
        for j in range(count):
            units[j] = sqrt(step.metric[j])
            scale = max(scale, fabs(step.gradient[j]) * units[j] / rho)
            metric_sum += step.metric[j]
        for j in range(count):
            row, weight = step.rows[j], units[j] / rho
            for i in range(j + 1):
                hessian[j * size + i] = (
                    read_entry(row, step.indices[i], step.is_single) * units[i] * weight
                )
            linear[j] = step.gradient[j] * weight / scale
            lower[j] = max(step.min_change[j] / (scale * units[j]), -1e25)
            upper[j] = min(step.max_change[j] / (scale * units[j]), 1e25)
        for j in range(count, size):
            # The unused variables are fixed at zero.
            for i in range(j + 1):
                hessian[j * size + i] = i == j
            linear[j] = lower[j] = upper[j] = 0
        weight = EQUALITY_SCALE / sqrt(metric_sum)
        for j in range(size if step.equality_count else 0):
            equality[j] = weight * units[j] if j < count else 0.0
        return scale

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_block_convex(self, step: Step) -> cython.bint:
        """Return whether the matrix that OSQP factors is safely positive definite."""
        i: cython.int
        j: cython.int
        count, info = cython.declare(cython.int, step.count), cython.declare(cython.int, 0)
        factor = cython.declare(cython.double[BLOCK_SIZE][BLOCK_SIZE])
        hessian = cython.address(self.arguments[0])
        equality = hessian + self.size * (self.size + 3)
        for j in range(count):
            for i in range(j + 1):
                factor[j][i] = hessian[j * self.size + i]
                if step.equality_count:
                    factor[j][i] += equality[i] * equality[j]
            factor[j][j] += 0.1
        stride = cython.declare(cython.int, BLOCK_SIZE)
        matrix = cython.address(factor[0][0])
        dpotrf(b"U", cython.address(count), matrix, cython.address(stride), cython.address(info))
        return info == 0


@cython.final
@cython.cclass
class BlockMethod:
    """Has OSQP solve the dual program for the step on a block, whose variables share one equality.

    ``rho`` is ADMM's penalty parameter, relative to a Hessian with a unit diagonal.
    """

    def __init__(self, is_convex: bool) -> None:
        self.is_convex, self.solvers = is_convex, []

    def release_solvers(self) -> None:
        """Return the OSQP workspaces to their pool."""
        solver: SizedSolver
        while self.solvers:
            solver = self.solvers.pop()
            self.solvers_by_size[solver.size] = cython.NULL
            _idle_solvers[solver.key].append(solver)

    @cython.cfunc
    def acquire_solver(self, size: cython.int, equality_count: cython.int) -> cython.void:
        """Take a solver for exclusive use, until `release_solvers`."""
        key = dual.dual_program, size, equality_count
        try:
            solver = _idle_solvers[key].pop()
        except IndexError:
            solver = SizedSolver(*key)
        self.solvers.append(solver)
        self.solvers_by_size[size] = cython.cast(cython.p_void, solver)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def compute_step(self, step: Step, is_pair: cython.bint) -> cython.double:
        """Set ``step.change``, and adapt rho. Return the step length, or 0 if it is no descent."""
        j: cython.int
        size: cython.int = (step.count + SIZE_INCREMENT - 1) // SIZE_INCREMENT * SIZE_INCREMENT
        if not self.solvers_by_size[size]:
            with cython.gil:
                self.acquire_solver(size, min(1, step.equality_count))
        step.center_gradient()
        rho: cython.double = 1.0 if is_pair else self.rho
        if not cython.cast(SizedSolver, self.solvers_by_size[size]).compute_step(
            step, rho, self.is_convex
        ):
            return 0
        step.project_trial()
        step.evaluate_change(False)
        if not step.slope < 0:
            self.rho = min(3 * self.rho, 1.0)
            return 0
        length = -step.slope / step.curvature if step.curvature > 0 else INFINITY
        if not is_pair:
            # ADMM converges fastest when rho matches the curvature along the step.
            curvature = min(max(step.curvature / step.squared_norm, MIN_RHO), 1e3)
            self.rho = self.rho**0.7 * curvature**0.3
            # The whole step leaves variables exactly on their bounds.
            length = 1.0 if 0.67 < length < 1.5 else length
        for j in range(step.count):
            if step.change[j] != 0:
                limit = step.max_change[j] if step.change[j] > 0 else step.min_change[j]
                length = min(length, limit / step.change[j])
        return length
