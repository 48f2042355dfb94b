"""Run the iterative methods and the reduced programs until a certificate meets ``tol``."""

import math
from operator import attrgetter

import numpy as np

from sksvm.solvers.options import ROUNDING_TOLERANCE, SolverOptions
from sksvm.solvers.primal.certificate import (
    Certificate,
    SampleEvaluation,
    certify_point,
    evaluate_samples,
)
from sksvm.solvers.primal.coordinate_descent import CoordinateDescent
from sksvm.solvers.primal.method_selection import prefers_coordinate_descent
from sksvm.solvers.primal.multipliers import refine_multipliers
from sksvm.solvers.primal.newton import NewtonMethod
from sksvm.solvers.primal.problem import PrimalPoint, PrimalProblem
from sksvm.solvers.primal.screening import MAX_DUAL_SIZE, is_solved_by_dual, solve_screened
from sksvm.solvers.solution import SolverStatus

# The tolerance of ``SolverOptions.polish``, relative to the spread of the targets.
_POLISH_TOL = 1e-10
# Polishing ends this many iterations after a certificate has met tol.
_MAX_POLISH_ITERATIONS = 8
# From this violation, OSQP is first tried on the undecided samples, if they are few enough.
_HANDOFF_TOL = 1e-2
_MAX_STALLED_ROUNDS, _MAX_STALLED_CERTIFICATES = 12, 3

_get_error = attrgetter("error")


class StallDetector:
    """Counts the updates since a value last fell by a tenth."""

    def __init__(self, max_stalled_count: int) -> None:
        self.max_stalled_count, self.stalled_count, self.best = max_stalled_count, 0, math.inf

    def update(self, value: float) -> bool:
        """Record a value, and return whether progress has stalled."""
        self.stalled_count += 1
        if value < 0.9 * self.best:
            self.stalled_count, self.best = 0, value
        return self.stalled_count >= self.max_stalled_count


class PrimalSolver:
    """One solve. An iteration is a Newton step, a few descent passes, or a reduced program."""

    def __init__(self, problem: PrimalProblem, options: SolverOptions) -> None:
        self.problem, self.options, self.iteration_count = problem, options, 0
        self.goal, self._polish_limit = options.tol, math.inf
        if options.polish:
            self.goal = min(options.tol, _POLISH_TOL * problem.loss.spread)
        is_smooth = problem.loss.is_squared and problem.constraints is None
        self._needs_programs = not (is_smooth and problem.uses_osqp)
        #: The certificate with the least error so far.
        self.best: Certificate | None = None

    def solve(self, point: PrimalPoint) -> tuple[Certificate, SolverStatus]:
        """Return the best point that is found from a start, and the reason for stopping."""
        problem, tol = self.problem, self.options.tol
        if self._can_continue and prefers_coordinate_descent(problem):
            point = self._run_method(CoordinateDescent(problem, point))
        if self._can_continue:
            point = self._run_method(NewtonMethod(problem, point))
        if self.best is not None and self.best.error <= tol:
            return self.best, SolverStatus.CONVERGED
        last = self._certify_point(point)
        self._solve_programs(last)
        assert self.best is not None
        if self.best.error > tol and not problem.is_conic:
            for candidate in (last, self.best):
                self._certify_point(refine_multipliers(problem, candidate.point))
        if self.best.error <= tol and self.iteration_count:
            return self.best, SolverStatus.CONVERGED
        status = SolverStatus.from_flags(False, self.iteration_count == self.options.max_iter)
        return _select_fallback(problem, [self.best, last]), status

    @property
    def _can_continue(self) -> bool:
        is_solved = self.best is not None and self.best.error <= self.goal
        has_iterations = self.iteration_count != self.options.max_iter
        return not is_solved and has_iterations and self.iteration_count < self._polish_limit

    def _run_method(self, method: CoordinateDescent | NewtonMethod) -> PrimalPoint:
        """Iterate until the goal is met or the method gives up, and return its last iterate."""
        # A reduced program is exact, so it needs no closer start to reach the goal.
        target = self.options.tol if self._needs_programs else self.goal
        rounds = StallDetector(_MAX_STALLED_ROUNDS)
        certificates = StallDetector(_MAX_STALLED_CERTIFICATES)
        handoff_tol = _HANDOFF_TOL * self.problem.loss.spread * is_solved_by_dual(self.problem)
        while self._can_continue:
            free_limit = MAX_DUAL_SIZE if handoff_tol > target else 0
            is_early = method.free_count < free_limit
            estimate = self._run_iterations(method, handoff_tol if is_early else target, free_limit)
            if is_early and target < estimate <= handoff_tol:
                self._solve_programs(evaluate_samples(self.problem, method.get_point()))
                handoff_tol = 0.0
            elif estimate <= target:
                if self.problem.is_conic:
                    break
                certificate = self._finish_point(method.get_point())
                if certificates.update(certificate.error):
                    break
                # The estimate was too optimistic, by about this factor.
                factor = self.goal / certificate.error if certificate.error else 1.0
                target = min(target, max(estimate, self.goal)) * min(0.3, max(factor, 1e-6))
                # No estimate reaches a target below its rounding error.
                target = max(target, ROUNDING_TOLERANCE * min(self.problem.loss.spread, 1.0))
            elif isinstance(method, CoordinateDescent):
                if not prefers_coordinate_descent(self.problem, method.get_progress(target)):
                    break
            elif method.is_stagnant and rounds.update(estimate):
                break
        if self.best is not None and self.best.error <= self.goal:
            return self.best.point
        return method.get_point()

    def _run_iterations(
        self, method: CoordinateDescent | NewtonMethod, tol: float, free_limit: int
    ) -> float:
        """Iterate until the driver has something to decide, and return the estimated violation."""
        if isinstance(method, CoordinateDescent):
            estimate, count = method.run_iteration(tol), 1
        else:
            count = method.max_batch_size
            if self.options.max_iter >= 0:
                count = min(count, self.options.max_iter - self.iteration_count)
            estimate, count = method.run_steps(tol, count, free_limit)
        self._count_iterations(estimate, count)
        return estimate

    def _finish_point(self, point: PrimalPoint) -> Certificate:
        """Solve the programs from a point. Return its certificate, or one that meets the goal."""
        if not is_solved_by_dual(self.problem):
            certificate = self._certify_point(point)
            self._solve_programs(certificate)
            return certificate
        # The dual program usually succeeds, and then the point needs no certificate of its own.
        self._solve_programs(evaluate_samples(self.problem, point))
        if self.best is not None and self.best.error <= self.goal:
            return self.best
        return self._certify_point(point)

    def _solve_programs(self, start: SampleEvaluation) -> None:
        """Solve the problem's cvxpy program on the samples that a point leaves undecided."""
        problem = self.problem
        has_iterations = self.iteration_count != self.options.max_iter
        if not (self._needs_programs and has_iterations and math.isfinite(start.objective)):
            return
        for point in solve_screened(problem, start, self.goal, self._certify_point):
            self._count_iterations(point.kkt_violation)
            # A squared loss may have met the goal already, and then needs no further program.
            result = self.best if problem.loss.is_squared and self.best else point
            if result.error <= self.goal or self.iteration_count == self.options.max_iter:
                return

    def _certify_point(self, point: PrimalPoint) -> Certificate:
        """Certify a point, and keep it if it is the best so far."""
        certificate = certify_point(self.problem, point)
        if certificate.kkt_violation <= self.options.tol < certificate.relative_gap:
            certificate = _remove_small_slacks(self.problem, certificate)
        self.best = min(certificate, self.best or certificate, key=_get_error)
        if certificate.error <= self.options.tol:
            limit = self.iteration_count + _MAX_POLISH_ITERATIONS
            self._polish_limit = min(self._polish_limit, limit)
        return certificate

    def _count_iterations(self, violation: float, count: int = 1) -> None:
        self.iteration_count += count
        self.options.report(violation)


def _remove_small_slacks(problem: PrimalProblem, certificate: Certificate) -> Certificate:
    """Scale a classifier up until its free samples have no slack, which a large C magnifies."""
    if problem.loss.is_regression or problem.constraints is not None:
        return certificate
    x = certificate.point.x * (1 + 2 * max(certificate.sample_violations.max(), 0.0) + 1e-14)
    return min(certificate, certify_point(problem, certificate.point._replace(x=x)), key=_get_error)


def _select_fallback(problem: PrimalProblem, candidates: list[Certificate]) -> Certificate:
    """Return the best of some points that did not converge, and of the constant model."""
    point, linear = candidates[0].point, problem.linear_constraints
    zeros = [np.zeros(each.shape) for each in (point.multipliers, point.constraint_multipliers)]
    for intercept in () if problem.is_conic else (problem.loss.fit_constant(), 0.0):
        x = problem.build_constant(intercept)
        if linear is None or linear.compute_infeasibility(x).max() <= 0:
            # An infeasible point can have a lower objective than the optimum.
            candidates = candidates if linear is None else candidates[:1]
            constant = certify_point(problem, PrimalPoint(x, *zeros))
            return min(constant, *candidates, key=attrgetter("objective"))
    return candidates[0]
