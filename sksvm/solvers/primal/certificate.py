"""The certificate of a primal-dual point: its objective, duality gap and KKT violation.

The gap is taken at a feasible dual point, made by scaling the multipliers down, as in Massias,
Gramfort and Salmon (2018), "Celer: a fast solver for the lasso with dual extrapolation". So the
optimum is at least ``objective - duality_gap``, up to rounding, however poor the point is.
"""

import math
from dataclasses import dataclass

import numpy as np

from sksvm.aliases import Array
from sksvm.solvers.options import ROUNDING_TOLERANCE
from sksvm.solvers.primal.losses import IntervalLoss
from sksvm.solvers.primal.problem import PrimalPoint, PrimalProblem
from sksvm.solvers.primal.reductions import find_max_excess, measure_stationarity, sum_by_sign

# An outlier in y adds a huge constant to a piecewise linear objective, beside which any gap
# looks small. The relative gap counts slacks up to this multiple of the targets' spread.
_MAX_RELATIVE_SLACK = 10.0


@dataclass(slots=True)
class SampleEvaluation:
    """The part of a certificate that screening needs, which takes one product with the design."""

    point: PrimalPoint
    residuals: Array
    #: Each sample's violation, from the loss's ``evaluate``.
    sample_violations: Array
    #: The worst violation of complementarity. A `Certificate` adds stationarity and constraints.
    kkt_violation: float
    objective: float


@dataclass(slots=True)
class Certificate(SampleEvaluation):
    """How far a point is from optimal, in the user's units."""

    duality_gap: float
    relative_gap: float
    #: The quantity that ``tol`` bounds.
    error: float


def evaluate_samples(problem: PrimalProblem, point: PrimalPoint) -> SampleEvaluation:
    """Evaluate the loss at a point."""
    residuals = problem.compute_residuals(point.x)
    loss_value, _, violations = problem.loss.evaluate(residuals, point.multipliers)
    objective = loss_value + problem.penalty.evaluate(point.x)
    violation = max(2 * float(np.maximum.reduce(violations)), 0.0)
    return SampleEvaluation(point, residuals, violations, violation, objective)


def certify_point(problem: PrimalProblem, point: PrimalPoint) -> Certificate:
    """Evaluate a point on every sample."""
    loss, penalty, x = problem.loss, problem.penalty, point.x
    residuals = problem.compute_residuals(x)
    residual_errors = problem.residual_errors.estimate_errors(x, 4.0)
    gradient_errors = problem.estimate_gradient_errors(point)
    loss_value, loss_gap, sample_violations = loss.evaluate(residuals, point.multipliers)

    dual = _balance_multipliers(problem, point)
    v = problem.compute_dual_gradient(dual)
    evaluation = penalty.evaluate_stationarity(x, v, gradient_errors)
    dual_scale, penalty_value, penalty_gap = 1.0, evaluation.value, evaluation.squared_norm / 2
    if not penalty.is_smooth:
        dual_scale, penalty_gap = penalty.compute_gap(x, v)
    beta = dual_scale * dual.multipliers if dual_scale < 1 else dual.multipliers
    if beta is not point.multipliers:
        loss_gap = loss.evaluate(residuals, beta)[1]
    objective, gap = penalty_value + loss_value, penalty_gap + loss_gap

    # These two give the relative gap.
    reference, tested_gap = objective, gap
    if isinstance(loss, IntervalLoss) and loss.is_regression:
        limit = loss.epsilon + _MAX_RELATIVE_SLACK * loss.spread
        if not loss.is_squared and np.abs(residuals).max() > limit:
            loss_value, loss_gap, _ = loss.evaluate(np.clip(residuals, -limit, limit), beta)
            reference, tested_gap = penalty_value + loss_value, penalty_gap + loss_gap
        # Interpolated targets leave slacks of rounding size, which no solver can remove.
        rounding = ROUNDING_TOLERANCE * (loss.spread + abs(loss.center))
        tested_gap -= float(loss.costs.sum()) * rounding ** (1 + loss.is_squared)

    if len(outliers := problem.design.outlier_rows):
        # Where several outliers cancel, a sample's loss may be nothing but rounding error.
        error = float(np.sum(np.abs(beta[outliers]).T * residual_errors[outliers]))
        gap, tested_gap = gap + error, tested_gap + error

    # Two samples can each violate, so doubling gives libsvm's maximal violating pair.
    violations = [
        2 * find_max_excess(sample_violations, residual_errors),
        measure_stationarity(evaluation.squared_norm, evaluation.largest_entry, reference),
    ]
    if problem.has_dual_coef:
        if dual is not point:
            v = problem.compute_dual_gradient(point)
            penalty.evaluate_stationarity(x, v, gradient_errors)
        shift = penalty.ridge * x - v
        shift *= penalty.inverse_ridge * (np.abs(shift) > 10 * gradient_errors)
        if dual is not point:
            shift[:-1] -= problem.design.center / problem.design.units * point.multipliers.sum()
        if np.count_nonzero(shift):
            implied = residuals + problem.design.rows.multiply(shift)
            excess = loss.evaluate(implied, point.multipliers)[2]
            # On a row with an outlier, those weights have too few digits to be tested.
            excess[problem.design.outlier_rows] = 0.0
            violations.append(2 * find_max_excess(excess, residual_errors))
    if problem.linear_constraints is not None:
        slacks = problem.linear_constraints.compute_slacks(x)
        infeasibility = problem.linear_constraints.compute_infeasibility(x)
        violations.append((infeasibility / problem.estimate_constraint_sizes(x)).max())
        gap -= dual_scale * float(dual.constraint_multipliers @ slacks)
        tested_gap += float(np.abs(point.constraint_multipliers) @ np.abs(slacks))
    if problem.is_conic and point.conic_normal is None:
        violations.append(np.inf)
    violation = math.nan if math.isnan(sum(violations)) else float(max(violations))
    relative_gap = tested_gap / reference if reference else 0.0
    error = max(violation, relative_gap) if math.isfinite(violation + relative_gap) else math.inf
    gaps = max(gap, 0.0), relative_gap
    return Certificate(point, residuals, sample_violations, violation, objective, *gaps, error)


def _balance_multipliers(problem: PrimalProblem, point: PrimalPoint) -> PrimalPoint:
    """Scale groups of multipliers so that the dual's equality constraints hold.

    There is one for each unpenalized variable. Scaling by factors from 0 to 1 keeps every
    multiplier within its bounds.
    """
    unpenalized, constraints = problem.penalty.unpenalized, problem.linear_constraints
    if not len(unpenalized):
        return point
    if problem.constraints is None and point.multipliers.ndim == 1:
        # The usual case has a closed form: the larger of the two sums is scaled to the smaller.
        beta, (negative, positive) = point.multipliers, sum_by_sign(point.multipliers)
        if not abs(positive - negative) > ROUNDING_TOLERANCE * (positive + negative):
            return point
        if positive > negative:
            return PrimalPoint(point.x, np.minimum(beta, beta * (negative / positive)))
        return PrimalPoint(point.x, np.maximum(beta, beta * (positive / negative)))
    groups, sums = problem.loss.group_multipliers(point.multipliers)
    group_count = sums.shape[1]
    # Each column of terms is one group's part of each equality. The intercepts come first.
    terms = sums if problem.design.rows.has_intercept else sums[:0]
    active = np.flatnonzero(point.constraint_multipliers)
    if constraints is not None:
        columns = constraints.rows.gather(active, np.ones(len(active)), unpenalized).T
        terms = np.pad(terms, ((0, len(unpenalized) - len(terms)), (0, 0)))
        terms = np.hstack([terms, columns * point.constraint_multipliers[active]])
    if point.conic_normal is not None:
        terms = np.hstack([terms, -point.conic_normal[unpenalized, None]])
    magnitudes = np.abs(terms).sum(axis=1)
    terms = terms[magnitudes > 0] / magnitudes[magnitudes > 0, None]
    imbalance = terms.sum(axis=1)
    if np.abs(imbalance).max(initial=0.0) <= ROUNDING_TOLERANCE:
        return point
    factors = np.maximum(1 - np.linalg.lstsq(terms, imbalance, rcond=1e-13)[0], 0.0)
    factors /= max(1.0, factors[:group_count].max())
    if np.abs(terms @ factors).max() > 100 * ROUNDING_TOLERANCE:
        return PrimalPoint(point.x, 0 * point.multipliers, 0 * point.constraint_multipliers)
    constraint_multipliers = point.constraint_multipliers.copy()
    constraint_multipliers[active] *= factors[group_count:][: len(active)]
    return point._replace(
        multipliers=np.multiply(point.multipliers.T, factors[groups], order="F").T,
        constraint_multipliers=constraint_multipliers,
        conic_normal=None if point.conic_normal is None else factors[-1] * point.conic_normal,
    )
