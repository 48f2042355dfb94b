"""Hand a working set of samples to the dual solver, whose OSQP blocks need no new compilation.

For a ridge penalty without constraints, the program on those samples is
`~sksvm.programs.dual.dual_program`. For Crammer and Singer's loss, so is the program that moves
multipliers between two classes.
"""

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.gram import StoredGram
from sksvm.solvers.dual.certificate import DualCertificate
from sksvm.solvers.dual.problem import DualProblem
from sksvm.solvers.dual.state import initialize_state
from sksvm.solvers.dual.subproblem_queue import SubproblemQueue
from sksvm.solvers.dual.working_set import WorkingSetSolver
from sksvm.solvers.losses import HingeLoss
from sksvm.solvers.options import ignore_progress
from sksvm.solvers.primal.certificate import SampleEvaluation
from sksvm.solvers.primal.losses import IntervalLoss
from sksvm.solvers.primal.problem import PrimalPoint, PrimalProblem
from sksvm.solvers.solution import WarmStart

_MAX_BLOCKS = 60.0
_GRADIENT_PRECISION = np.finfo(float).eps
# The sum of the magnitudes of the terms of a residual, relative to the spread of the targets.
_RESIDUAL_SIZE = 100.0


def solve_reduced_dual(
    problem: PrimalProblem, evaluation: SampleEvaluation, rows: Array, tol: float, is_complete: bool
) -> PrimalPoint:
    """Optimize the multipliers of some samples, with all others fixed.

    Unless the rows are nearly all the undecided samples, as ``is_complete`` states, they say too
    little about the intercept to change it.
    """
    loss, point = problem.loss, evaluation.point
    beta, residuals = point.multipliers.copy(), evaluation.residuals[rows]
    if isinstance(loss, IntervalLoss):
        start, (linear, lower, upper) = beta[rows], _split_sides(loss, rows, residuals)
        terms = linear, lower, upper, start
        beta[rows], step = _solve_dual(
            problem, rows, terms, float(np.add.reduce(beta)), tol, is_complete
        )
        return PrimalPoint(point.x + step, beta)
    # The pair is that of the worst violation, in the first of the rows.
    is_free = beta[rows[0]] < loss.upper[rows[0]]
    first = np.where(is_free, residuals[0], -np.inf).argmax()
    second = np.where(np.arange(loss.class_count) == first, np.inf, residuals[0]).argmin()
    direction = np.zeros(loss.class_count)
    direction[[first, second]] = 1, -1
    # The objective is halved, since the direction has a squared norm of 2.
    distance, imbalance = loss.upper[rows] - beta[rows], beta.sum(axis=0) @ direction / 2
    lower, upper = -distance[None, :, second], distance[None, :, first]
    terms = -(residuals @ direction)[None] / 2, lower, upper, np.zeros(len(rows))
    solution, step = _solve_dual(problem, rows, terms, imbalance, tol / 2, is_complete)
    beta[rows] += solution[:, None] * direction
    for index, bound in ((second, lower[0]), (first, upper[0])):
        beta[rows[solution == bound], index] = loss.upper[rows[solution == bound], index]
    return PrimalPoint(point.x + np.multiply.outer(direction, step).ravel(), beta)


def _solve_dual(
    problem: PrimalProblem,
    rows: Array,
    terms: tuple[Array, Array, Array, Array],
    imbalance: float,
    tol: float,
    is_complete: bool,
) -> tuple[Array, Array]:
    """Return new multipliers, whose sum is lower by ``imbalance``, and the step of ``theta``.

    ``terms`` are the gradient and the bounds for each side, and the present multipliers.
    """
    (gradient, lower, upper, start), matrix = terms, problem.design.rows
    gram, equality_count = matrix.compute_row_gram(rows), int(matrix.has_intercept)
    least, greatest = np.add.reduce(lower, None), np.add.reduce(upper, None)
    total = min(max(np.add.reduce(start) - imbalance, least), greatest)
    dual = DualProblem(
        StoredGram(gram, np.inf, is_convex=True),
        np.arange(len(rows)),
        np.array([0, len(rows)]),
        gradient - gram @ start,
        lower,
        upper,
        np.array([[total]])[:equality_count],
    )
    # With unscaled features or an outlier, blocks would be spent on the gradient's rounding error.
    gradient_size = (np.abs(gram) @ np.abs(start)).max() + _RESIDUAL_SIZE * problem.loss.spread
    tol = max(tol, _GRADIENT_PRECISION * gradient_size)
    state = initialize_state(dual, WarmStart(start))
    solver = WorkingSetSolver(dual, state, ignore_progress)
    queue = SubproblemQueue(dual.offsets[:1])
    solver.solve(queue, np.array([tol]), np.array([_MAX_BLOCKS]), False, ())
    solution, changes = np.add.reduce(state.beta), np.zeros(matrix.row_count)
    changes[rows] = solution - start
    step = matrix.multiply_transposed(changes)
    if equality_count:
        step[-1] = (
            -DualCertificate(dual, state).compute_multipliers().item() if is_complete else 0.0
        )
    return solution, step


def _split_sides(loss: IntervalLoss, rows: Array, residuals: Array) -> tuple[Array, Array, Array]:
    """Return the gradient and bounds, with two variables a sample if the tube has a width."""
    lower, upper = loss.lower[rows], loss.upper[rows]
    if not loss.epsilon:
        return -residuals[None], lower[None], upper[None]
    sides = HingeLoss.from_targets(residuals, np.array([upper, -lower]), loss.epsilon)
    return -sides.target, *sides.bounds
