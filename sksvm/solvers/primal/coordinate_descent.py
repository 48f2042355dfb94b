"""Dual coordinate descent as an iterative method; `dual_descent` holds its compiled loops."""

import math

import numpy as np

from sksvm.solvers.primal.dual_descent import CrammerSingerDescent, IntervalDescent
from sksvm.solvers.primal.losses import CrammerSingerLoss
from sksvm.solvers.primal.method_selection import DescentProgress
from sksvm.solvers.primal.problem import PrimalPoint, PrimalProblem

# The intercept's penalty parameter, relative to the curvature of a typical coordinate.
_INTERCEPT_PENALTY = 0.02
# Multipliers with small bounds need a penalty of the order of 1 / C to move the intercept. That
# slows the free ones, so it falls with a power of the number of samples that share the work.
_COST_SHARING_EXPONENT = 0.3
_PASSES_PER_ITERATION = 4


class CoordinateDescent:
    """Iterates from the multipliers of a start. One iteration costs a few full passes."""

    loop: CrammerSingerDescent | IntervalDescent

    def __init__(self, problem: PrimalProblem, start: PrimalPoint) -> None:
        self.problem, self.multipliers = problem, start.multipliers.copy()
        rows, loss = problem.design.rows, problem.loss
        beta = self.multipliers.reshape(rows.row_count, -1)
        self.theta = np.zeros((beta.shape[1], rows.feature_count + 1))
        if beta.any():
            self.theta[:, : rows.parameter_count] = rows.multiply_transposed(beta)
            # Multipliers that were derived from weights can be far too large.
            weights = self.theta[:, :-1]
            curvature = np.vdot(weights, weights) + np.vdot(beta.T * loss.ridge, beta.T)
            slope = np.vdot(self.multipliers, loss.target - loss.center)
            factor = np.clip(2 * slope / curvature, 0.0, 1.0) if curvature < np.inf else 0.0
            beta *= factor
            weights *= factor
        self.theta[:, -1] = problem.get_parameters(start.x)[..., -1] * rows.has_intercept
        if rows.has_intercept and not (loss.is_regression or loss.output_shape or start.x.any()):
            # From the mean label, the first pass gives few of the larger class a multiplier.
            self.theta[:, -1] = loss.costs @ loss.target / (problem.mean_cost * rows.row_count)
        #: The pass count and the least violation so far, after each iteration.
        self.history: list[tuple[float, float]] = []
        statistics = problem.design.squared_row_norms, problem.design.mean_products
        state = rows, self.theta, beta, *statistics, _choose_penalties(problem)
        if isinstance(loss, CrammerSingerLoss):
            self.loop = CrammerSingerDescent(loss.labels, loss.costs, *state)
        else:
            terms = np.column_stack([loss.target, loss.lower, loss.upper, loss.ridge])
            self.loop = IntervalDescent(terms, loss.epsilon, *state)

    @property
    def free_count(self) -> int:
        """An upper bound on the number of samples with free multipliers."""
        return self.loop.active_count

    def get_point(self) -> PrimalPoint:
        """Return a copy of the current iterate."""
        theta = self.theta[:, : self.problem.design.rows.parameter_count]
        return PrimalPoint(theta.flatten(), self.multipliers.copy())

    def run_iteration(self, tol: float) -> float:
        """Run some passes, and return an estimate of the KKT violation."""
        is_converged = self.loop.run_passes(_PASSES_PER_ITERATION * self.multipliers.size, tol / 2)
        least = min(
            self.history[-1][1] if self.history else 1e300, max(tol, 2 * self.loop.violation)
        )
        self.history.append((self.loop.work / self.multipliers.size, least))
        return 2 * self.loop.violation if is_converged else max(2 * self.loop.violation, 1.01 * tol)

    def get_progress(self, tol: float) -> DescentProgress:
        """Return the progress, extrapolated from the latter half of the iterations."""
        (pass_count, violation), middle = (
            self.history[-1],
            self.history[(len(self.history) - 1) // 2],
        )
        rate = math.log(middle[1] / violation) / max(pass_count - middle[0], 1.0)
        remaining_passes = math.log(max(violation / tol, 2.0)) / rate if rate > 0 else math.inf
        return DescentProgress(pass_count, remaining_passes, self.loop.active_count, violation)


def _choose_penalties(problem: PrimalProblem) -> tuple[float, float]:
    """Return the minimum and the maximum penalty parameter of the intercept."""
    design, inverse_cost = problem.design, 0.5 / problem.relative_cost
    if not design.rows.has_intercept:
        return 0.0, 0.0
    minimum = _INTERCEPT_PENALTY * design.typical_squared_norm
    if problem.loss.is_squared:
        minimum += _INTERCEPT_PENALTY * inverse_cost
        return minimum, minimum
    inverse_cost /= design.rows.row_count**_COST_SHARING_EXPONENT
    return minimum, minimum + _INTERCEPT_PENALTY * inverse_cost
