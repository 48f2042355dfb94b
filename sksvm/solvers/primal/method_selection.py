"""Choose between coordinate descent and Newton's method, by estimated cost and observed progress.

Newton's method needs few steps whatever the data, but a step can be expensive. Coordinate descent
has cheap passes, but their number grows with C, the row norms and the samples per feature.
"""

import math
from typing import NamedTuple

from sksvm.solvers.primal import costs
from sksvm.solvers.primal.problem import PrimalProblem

# Typical counts, for a smooth loss and for one that needs rounds of smoothing. A squared loss
# does beyond this value of C ||x||², unless its support vectors far outnumber the features.
_MAX_SMOOTH_SCALED_COST = 100.0
_NEWTON_STEPS, _CG_ITERATIONS = {True: 7, False: 30}, {True: 20, False: 60}
_MAX_QUADRATIC_COST = 0.1
_MIN_PASSES = 12
# The overheads of a coordinate update and of a Newton step, in nanoseconds.
_UPDATE_COST, _STEP_COST = 20, 2 * costs.CALL_COST
# Coordinate descent may spend this fraction of Newton's cost before its progress is judged.
_TRIAL_FRACTION = 0.2
# From this violation, Newton's method skips most rounds of smoothing and takes this fraction of
# its steps. Those rounds are the easy ones for conjugate gradients, so only direct solves gain.
_WARM_VIOLATION, _WARM_COST_FRACTION = 0.03, 0.3
# Descent that reaches that violation in fewer passes converges sooner by itself.
_MIN_WARM_PASSES = 72
# This leaves Newton's method most of the default max_iter.
_MAX_PASSES = 1000


class DescentProgress(NamedTuple):
    """What coordinate descent has achieved so far."""

    #: Row operations, in units of one for each multiplier.
    pass_count: float
    remaining_passes: float
    active_count: int
    violation: float


def prefers_coordinate_descent(
    problem: PrimalProblem, progress: DescentProgress | None = None
) -> bool:
    """Return whether to start coordinate descent or, given its progress, to continue it."""
    if not problem.is_plain:
        return False
    rows, loss = problem.design.rows, problem.loss
    pass_cost = loss.target.size * (_UPDATE_COST + costs.estimate_row_cost(rows))
    pass_cost += costs.CALL_COST / 4
    if progress is None:
        affordable_passes = _estimate_newton_cost(problem, rows.row_count // 2, False) / pass_cost
        if _TRIAL_FRACTION * affordable_passes > _MIN_PASSES:
            return True
        scaled_cost = problem.relative_cost * problem.design.typical_squared_norm
        samples_per_feature = rows.row_count / rows.parameter_count
        growth = scaled_cost * math.sqrt(samples_per_feature) * (samples_per_feature > 1)
        return _MIN_PASSES * (1 + growth / 4) < affordable_passes
    is_warm = not loss.is_squared and progress.violation < _WARM_VIOLATION * loss.spread
    is_warm &= progress.pass_count > _MIN_WARM_PASSES
    affordable_passes = _estimate_newton_cost(problem, progress.active_count, is_warm) / pass_cost
    if progress.pass_count > min(2 * affordable_passes, _MAX_PASSES):
        return False
    is_trial = progress.pass_count < max(_TRIAL_FRACTION * affordable_passes, _MIN_PASSES)
    return is_trial or progress.remaining_passes < affordable_passes


def _estimate_newton_cost(problem: PrimalProblem, active_count: int, is_warm: bool) -> float:
    rows, loss = problem.design.rows, problem.loss
    product_cost = costs.estimate_product_cost(rows, active_count)
    scaled_cost = problem.relative_cost * problem.design.typical_squared_norm
    is_overdetermined = active_count > 2 * problem.parameter_count
    is_smooth = loss.is_squared and (scaled_cost < _MAX_SMOOTH_SCALED_COST or is_overdetermined)
    direct_cost = min(
        costs.estimate_factorization_cost(problem.parameter_count)
        + costs.estimate_gram_cost(rows, active_count / 5),
        costs.estimate_woodbury_cost(active_count, product_cost, not rows.is_sparse),
    )
    iterative_cost = _CG_ITERATIONS[is_smooth] * product_cost
    pass_cost = loss.target.size * (10 + costs.estimate_row_cost(rows))
    # A squared loss is nearly a quadratic in regression, and if C is so small that no sample
    # reaches its margin.
    is_quadratic = loss.is_squared and (loss.is_regression or scaled_cost < _MAX_QUADRATIC_COST)
    step_count = 3 if is_quadratic else _NEWTON_STEPS[is_smooth]
    overhead, fraction = _STEP_COST + pass_cost, _WARM_COST_FRACTION if is_warm else 1
    return step_count * min((overhead + direct_cost) * fraction, overhead + iterative_cost)
