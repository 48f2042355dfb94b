"""Select the samples whose multipliers are undecided, and have OSQP solve the program on them."""

from collections.abc import Callable, Iterator

import numpy as np

from sksvm.aliases import Array
from sksvm.solvers.primal.certificate import Certificate, SampleEvaluation
from sksvm.solvers.primal.losses import IntervalLoss
from sksvm.solvers.primal.problem import PrimalPoint, PrimalProblem
from sksvm.solvers.primal.reduced_dual import solve_reduced_dual
from sksvm.solvers.primal.reduced_program import ReducedProgram

# The time of OSQP grows as the cube of the working set's size, so that is bounded.
MAX_DUAL_SIZE, _MAX_PRIMAL_SIZE, _MAX_JOINT_SIZE = 128, 500, 64
# With more undecided samples, the dual program only refines the worst of them.
_PARTIAL_DUAL_SIZE = 32
# Besides the undecided samples, the working set has at least this many of the nearest others.
_MIN_EXTRA_COUNT = 10


def solve_screened(
    problem: PrimalProblem,
    evaluation: SampleEvaluation,
    tol: float,
    certify_point: Callable[[PrimalPoint], Certificate],
) -> Iterator[Certificate]:
    """Yield the solutions of reduced programs, while their violators can join the working set."""
    rows, start = np.zeros(0, np.intp), evaluation
    limit, extra_count = _get_working_set_limit(problem), _MIN_EXTRA_COUNT
    if not problem.uses_osqp:
        extra_count += 2 * problem.parameter_count
    while True:
        priorities = _compute_priorities(problem, evaluation)
        if len(rows):
            priorities = priorities.copy()
            priorities[rows] = np.inf
        count = _count_undecided(problem, start, priorities) + extra_count
        # After a poor solution nearly every sample is violated, but few of them matter.
        count = min(count, len(priorities), 2 * len(rows) or count)
        if count > limit and not problem.loss.is_squared and problem.penalty.is_l1:
            # With any undecided multiplier fixed, a linear program would be unbounded.
            return
        # If the point meets tol, a program that omits undecided samples is not worth its size.
        is_complete = count <= limit * (1 if evaluation.kkt_violation <= tol else 2)
        if not is_complete and _uses_dual(problem):
            limit = _PARTIAL_DUAL_SIZE
        rows = _select_largest(priorities, min(count, limit))
        point: PrimalPoint | None
        if _uses_dual(problem):
            dual_tol = min(tol, evaluation.kkt_violation) / 10
            point = solve_reduced_dual(problem, evaluation, rows, dual_tol, is_complete)
        else:
            point = ReducedProgram(problem, start, rows).solve()
        if point is None:
            if len(rows) == len(priorities):
                return
            extra_count = len(rows)
            continue
        yield (evaluation := certify_point(point))
        if count >= limit or not (np.delete(evaluation.sample_violations, rows) > tol / 2).any():
            return


def select_undecided(problem: PrimalProblem, evaluation: SampleEvaluation) -> Array:
    """Return the samples of a first working set."""
    priorities = _compute_priorities(problem, evaluation)
    count = 2 * _count_undecided(problem, evaluation, priorities) + _MIN_EXTRA_COUNT
    return _select_largest(priorities, min(count, len(priorities), _MAX_PRIMAL_SIZE))


def _count_undecided(problem: PrimalProblem, start: SampleEvaluation, priorities: Array) -> int:
    distance = min(start.kkt_violation + 1e-12, 0.1 * problem.loss.spread)
    return int(np.count_nonzero(priorities >= -distance))


def _get_working_set_limit(problem: PrimalProblem) -> int:
    """Return the largest number of samples in a reduced program."""
    if not problem.uses_osqp:
        return problem.design.rows.row_count + 1
    if problem.loss.output_shape:
        return _MAX_JOINT_SIZE
    return MAX_DUAL_SIZE if _uses_dual(problem) else _MAX_PRIMAL_SIZE


def is_solved_by_dual(problem: PrimalProblem) -> bool:
    """Return whether one dual program on all the undecided samples solves the problem."""
    return _uses_dual(problem) and problem.has_dual_coef


def _uses_dual(problem: PrimalProblem) -> bool:
    return problem.is_plain and problem.uses_osqp and not problem.is_hard_margin


def _compute_priorities(problem: PrimalProblem, evaluation: SampleEvaluation) -> Array:
    """Return each sample's violation, which is negative if its multiplier is decided."""
    loss = problem.loss
    if isinstance(loss, IntervalLoss) and loss.is_squared and problem.uses_osqp:
        # A squared loss is quadratic away from its breakpoint, so only samples near it matter.
        return -np.abs(np.abs(evaluation.residuals) - loss.epsilon)
    return evaluation.sample_violations


def _select_largest(values: Array, count: int) -> Array:
    """Return the indices of the largest values, in decreasing order of value."""
    indices = values.argpartition(-count)[-count:]
    return indices[values[indices].argsort()[::-1]]
