"""Hard margins (Boser et al., 1992), found or proved infeasible by increasing C.

If no multiplier reaches C, the soft margin is the hard margin. If some always do, the
multipliers certify infeasibility: for any feasible multipliers, every margin is at most
``||f|| / sum(alpha)``.
"""

import numpy as np

from sksvm.aliases import Array
from sksvm.exceptions import NotSeparableError
from sksvm.kernels.storage import to_dense
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.problem import RiskProblem
from sksvm.solvers.selection import solve_problem
from sksvm.solvers.solution import Solution, SolverStatus, WarmStart

# Margins below these fractions of the data's radius count as zero. The dual works with
# squared norms, so it resolves fewer digits.
_MIN_PRIMAL_MARGIN, _MIN_DUAL_MARGIN = 1e-8, 1e-6
_MAX_C_INCREASES = 40


def solve_hard_margin(problem: RiskProblem, options: SolverOptions, start: WarmStart) -> Solution:
    """Return the model of least norm with zero loss, or raise `NotSeparableError`."""
    features, loss = problem.features, problem.loss._replace(squared=False)
    if len(loss.target) == 1 and features.has_equal_rows():
        raise _create_error("the same sample occurs in both classes")
    problem, target_range = problem._replace(loss=loss), float(np.ptp(loss.target)) or 1.0
    if not features.is_linear:
        radius = float(features.norms.max()) or 1.0
        largest = 0.0 if start.dual_coef is None else np.abs(start.dual_coef).max()
        initial_C = max(target_range / radius**2, 2 * largest)
        return _increase_C(problem, options, start, initial_C, 10, _MIN_DUAL_MARGIN * radius)
    n_iter = 0
    if start.weights is None or not _has_no_slack(problem, start.weights, options.tol):
        # Separability does not depend on the scale of each feature, so it is decided on
        # standardized features.
        standardized = problem._replace(penalty="standardized")
        feasible = _increase_C(
            standardized, options, WarmStart(), 10 * target_range, 1000, _MIN_PRIMAL_MARGIN
        )
        if feasible.status is not SolverStatus.CONVERGED:
            return feasible
        coef, n_iter, start = to_dense(feasible.coef), feasible.n_iter, WarmStart()
        if n_iter == options.max_iter:
            status = SolverStatus.OUT_OF_ITERATIONS
            objective, norm = float(coef @ coef) / 2, float(np.linalg.norm(coef))
            return feasible._replace(
                status=status, objective=objective, duality_gap=objective, norm=norm
            )
    else:
        coef = start.weights[:-1]
    # No multiplier of the maximal margin exceeds its ||w||², which a feasible model bounds.
    sufficient_C = 2 * float(coef @ coef) / target_range or 1.0
    problem = problem._replace(is_hard_margin=problem.penalty == "l2")
    return _increase_C(problem, options, start, sufficient_C, 100, 0.0, n_iter)


def _has_no_slack(problem: RiskProblem, weights: Array, tol: float) -> bool:
    features = problem.features
    values = (features.X @ weights[:-1])[features.rows] + weights[-1]
    return not problem.constraints and bool(problem.loss.compute_residuals(values).max() <= tol)


def _increase_C(
    problem: RiskProblem,
    options: SolverOptions,
    start: WarmStart,
    C: float,
    factor: float,
    min_margin: float,
    n_iter: int = 0,
) -> Solution:
    for _ in range(_MAX_C_INCREASES):
        soft_margin = problem._replace(loss=problem.loss.with_cost(C))
        solution = solve_problem(soft_margin, options.subtract_iterations(n_iter), start)
        n_iter += solution.n_iter
        if np.abs(solution.dual_coef).max() < C * (1 - 1e-9):
            return solution._replace(n_iter=n_iter)
        linear_term = solution.objective - solution.duality_gap + solution.norm**2 / 2
        if solution.norm * np.ptp(problem.loss.target) / 2 < min_margin * linear_term:
            raise _create_error(f"the dual solution at C={C:.3g} proves that there is no margin")
        if solution.status is not SolverStatus.CONVERGED or n_iter == options.max_iter:
            break
        C, start = C * factor, WarmStart.from_solution(solution, factor)
    status = (
        SolverStatus.OUT_OF_ITERATIONS if n_iter == options.max_iter else SolverStatus.UNDECIDED
    )
    return solution._replace(n_iter=n_iter, status=status, separable=False)


def _create_error(reason: str) -> NotSeparableError:
    return NotSeparableError(
        f"The data is not separable with C=inf: {reason}. Use a soft margin, such as "
        "SoftMarginClassifier or a finite C."
    )
