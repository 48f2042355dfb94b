"""The maximal margin subject to a budget on the total slack.

The multiplier of the budget constraint is a value of C, and the slack decreases with C. So a
root search finds the C at which the soft margin's slack is close to the budget. OSQP then solves
the budget program on the samples near that margin, and its multiplier is the exact C.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from sksvm.exceptions import NotSeparableError
from sksvm.formulations.base import SequentialFormulation, TrainingSet, create_variables
from sksvm.formulations.hard_margin import solve_hard_margin
from sksvm.kernels.storage import to_dense
from sksvm.lazy import cp
from sksvm.programs.primal import budget_program
from sksvm.solvers.losses import HingeLoss
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.primal.linear import compute_budget_multiplier, solve_linear
from sksvm.solvers.problem import RiskProblem
from sksvm.solvers.solution import Solution, SolverStatus, WarmStart

# The step in log(C), and the number of steps, of the search for a bracket of the root.
_BRACKET_STEP = np.log(30.0)
_MAX_BRACKET_STEPS = 30
# The relative errors in the slack at which the budget program takes over, and the search ends.
_COARSE_TOLERANCE, _FINE_TOLERANCE = 1e-3, 1e-9


class _RootSearch:
    """Memoized solutions of a problem as a function of log(C). Its costs are those at C=1."""

    def __init__(
        self, problem: RiskProblem, options: SolverOptions, start: WarmStart, budget: float
    ) -> None:
        self.problem, self.options, self.start, self.budget = problem, options, start, budget
        self.weight, self.n_iter = problem.loss.cost[0], 0
        self.solutions: dict[float, Solution] = {}
        #: The slack minus the budget, relative to the budget.
        self.excesses: dict[float, float] = {}

    @property
    def best_log_C(self) -> float:
        return min(self.excesses, key=lambda log_C: abs(self.excesses[log_C]))

    def compute_excess(self, log_C: float, tolerance: float) -> float:
        """Return the relative excess, or zero if it is within tolerance or max_iter is reached."""
        if log_C not in self.solutions:
            start = self.start
            if self.solutions:
                if self.n_iter == self.options.max_iter:
                    return 0.0
                nearest = min(self.solutions, key=lambda other: abs(other - log_C))
                start = WarmStart.from_solution(self.solutions[nearest], np.exp(log_C - nearest))
            self.solutions[log_C] = solution = self._solve_soft_margin(
                self._scale_costs(log_C), start
            )
            self.excesses[log_C] = self._compute_slack(solution) / self.budget - 1
        return self.excesses[log_C] * (abs(self.excesses[log_C]) > tolerance)

    def find_root(self, log_C: float, step: float, tolerance: float) -> None:
        direction = np.sign(self.compute_excess(log_C, tolerance))
        for _ in range(_MAX_BRACKET_STEPS if direction else 0):
            previous, log_C = log_C, log_C + direction * step
            if np.sign(self.compute_excess(log_C, tolerance)) != direction:
                brentq(self.compute_excess, previous, log_C, (tolerance,), xtol=1e-10)
                return
            step = min(10 * step, _BRACKET_STEP)

    def solve_budget_program(self) -> float:
        """Return log(C) at the solution of the budget program around the best solution so far."""
        log_C = self.best_log_C
        if self.n_iter == self.options.max_iter:
            return log_C
        self.n_iter += 1
        start, budget = WarmStart.from_solution(self.solutions[log_C]), self.budget * np.exp(log_C)
        factor = compute_budget_multiplier(self._scale_costs(log_C), start, budget)
        return log_C + np.log(factor) if 0.1 < factor < 10 else log_C

    def compute_min_slack(self) -> float:
        """Return the smallest total slack of any hyperplane, or zero if max_iter is reached."""
        problem = self._scale_costs(np.log(1e9 / self.weight.mean()))
        solution = self._solve_soft_margin(problem._replace(penalty="standardized"), WarmStart())
        slack = self._compute_slack(solution) * (solution.status != SolverStatus.OUT_OF_ITERATIONS)
        return slack if slack > 1e-6 * self.weight.min() else 0.0

    def _scale_costs(self, log_C: float) -> RiskProblem:
        return self.problem._replace(loss=self.problem.loss.with_cost(np.exp(log_C) * self.weight))

    def _solve_soft_margin(self, problem: RiskProblem, start: WarmStart) -> Solution:
        solution = solve_linear(problem, self.options.subtract_iterations(self.n_iter), start)
        self.n_iter += solution.n_iter
        return solution

    def _compute_slack(self, solution: Solution) -> float:
        features = self.problem.features
        values = (features.X @ to_dense(solution.coef))[features.rows] + solution.intercept
        return self.problem.loss.evaluate(values)


@dataclass(frozen=True)
class Budget(SequentialFormulation):
    """Binary classification, with the weighted sum of the slacks at most ``budget``."""

    budget: float
    solver: str = "OSQP"
    is_primal = True

    def to_cvxpy(self, samples: TrainingSet) -> cp.Problem:
        coef, intercept, constraints = create_variables(samples)
        data = samples.features.X, samples.y, samples.weight
        return budget_program(coef, intercept, *data, self.budget, constraints)

    def solve(self, samples: TrainingSet, options: SolverOptions, start: WarmStart) -> Solution:
        y, weight = samples.y, samples.weight
        loss = HingeLoss.from_labels(y, weight)
        problem = RiskProblem(samples.features, loss, "l2", samples.constraints, self.solver)
        search = _RootSearch(problem, options, start, self.budget)
        # The slack of the best constant model.
        max_slack = 2 * min(weight[y > 0].sum(), weight[y < 0].sum())
        if self.budget >= max_slack and not samples.constraints:
            raise self._create_range_error(search, max_slack)
        if self.budget == 0:
            try:
                return solve_hard_margin(problem, options, start)
            except NotSeparableError:
                raise self._create_range_error(search, max_slack) from None

        squared_radius = samples.features.design.typical_squared_norm
        log_C = -float(np.log(squared_radius))
        if start.dual_coef is not None and start.dual_coef.any():
            log_C = np.log(np.abs(start.dual_coef / weight).max())
        is_exceeded = search.compute_excess(log_C, _FINE_TOLERANCE) > 0
        if is_exceeded and self.budget < search.compute_min_slack() * (1 - _FINE_TOLERANCE):
            raise self._create_range_error(search, max_slack)
        search.find_root(log_C, _BRACKET_STEP, _COARSE_TOLERANCE)
        search.find_root(search.solve_budget_program(), _COARSE_TOLERANCE, _FINE_TOLERANCE)

        log_C = search.best_log_C
        solution, excess = search.solutions[log_C], search.excesses[log_C]
        is_constant = search.solutions[min(search.solutions)].norm ** 2 * squared_radius < 1e-18
        is_unspent = max(search.excesses.values()) < -options.tol
        if is_constant and is_unspent and search.n_iter != options.max_iter:
            raise self._create_range_error(search, max_slack)
        C, objective = float(np.exp(log_C)), solution.norm**2 / 2
        gap = max(0.0, objective - (solution.objective - solution.duality_gap - C * self.budget))
        violation = max(solution.kkt_violation, excess)
        is_converged = solution.status is SolverStatus.CONVERGED and excess <= options.tol
        is_converged &= abs(excess) <= options.tol or gap <= options.tol * objective
        return solution._replace(
            objective=objective,
            duality_gap=gap,
            kkt_violation=violation,
            n_iter=search.n_iter,
            status=SolverStatus.from_flags(is_converged, search.n_iter == options.max_iter),
            unit_bounds=(C, C),
        )

    def _create_range_error(self, search: _RootSearch, max_slack: float) -> ValueError:
        search.options = search.options._replace(max_iter=-1)
        min_slack = search.compute_min_slack()
        reason = "is too small to be feasible" if self.budget < min_slack else "allows w = 0"
        return (NotSeparableError if self.budget == 0 else ValueError)(
            f"budget={self.budget:g} {reason}. The usable range for these samples is "
            f"{min_slack:.8g} <= budget < {max_slack:.8g}."
        )
