"""Find the multipliers that go with given weights."""

from dataclasses import replace

import numpy as np

from sksvm.aliases import Array
from sksvm.solvers.primal.losses import IntervalLoss
from sksvm.solvers.primal.newton_system import NewtonSolver, NewtonSystem
from sksvm.solvers.primal.problem import PrimalPoint, PrimalProblem
from sksvm.solvers.primal.smoothing import SmoothedLoss

# A sample this near a breakpoint, relative to the targets' spread, has a free multiplier.
_BREAKPOINT_TOLERANCE = 1e-4
# The same, for a point that is optimal up to rounding.
_MARGIN_TOLERANCE = 1e-9
_LEAST_SQUARES_PASSES = 4


def estimate_multipliers(problem: PrimalProblem, x: Array) -> Array:
    """Return a subgradient of the loss at x that nearly satisfies stationarity."""
    loss = problem.loss
    tolerance = _BREAKPOINT_TOLERANCE * loss.spread * (not loss.is_squared)
    beta = loss.compute_subgradient(problem.compute_residuals(x), tolerance)
    if loss.is_squared or problem.linear_constraints is not None or problem.is_conic:
        return beta
    return refine_multipliers(problem, PrimalPoint(x, beta)).multipliers


def refine_multipliers(problem: PrimalProblem, point: PrimalPoint) -> PrimalPoint:
    """Correct the free multipliers by least squares, so that they satisfy stationarity.

    A multiplier that is computed from a residual has that residual's rounding error times the
    penalty parameter, which a large feature magnifies. A correction has no such error.
    """
    loss, design, penalty = problem.loss, problem.design, problem.penalty
    x, beta = point.x, point.multipliers
    lower = np.full(beta.shape, -np.inf)
    if isinstance(loss, IntervalLoss):
        # Beside a large feature, a sample on its margin can need a multiplier that is too small to
        # be computed from its residual. Any nonzero value makes it free.
        residuals, tolerance = problem.compute_residuals(x), _MARGIN_TOLERANCE * loss.spread
        beta = np.where(beta == 0, 1e-200 * loss.compute_subgradient(residuals, tolerance), beta)
        # Each multiplier keeps its side of the tube, which makes its range a plain interval.
        is_signed = loss.epsilon > 0
        lower = np.where(is_signed & (beta >= 0), 0.0, loss.lower)
        upper = np.where(is_signed & (beta <= 0), 0.0, loss.upper)
        loss = replace(loss, lower=lower, upper=upper, epsilon=0.0)
    # The normal equations are those of a Newton step. A weight on a breakpoint of the penalty has
    # no equation.
    # An outlier's multiplier can be tiny, and an unscaled correction would round it to zero.
    ones, outliers = np.ones(design.rows.row_count), design.outlier_rows
    sizes = np.abs(beta).reshape(len(beta), -1).max(axis=1)
    fractions = np.maximum(sizes / (sizes.max() or 1.0), 1 / design.row_maxima[0])[outliers]
    term = SmoothedLoss(design.rows, loss, beta, ones, outliers, fractions, 1.0)
    left, right = penalty.compute_slopes(x)
    diagonal = problem.to_variables(design.column_scales**2) * np.where(left == right, 1e-8, 1e8)
    solver, slopes = NewtonSolver(), penalty.ridge * x + np.where(left == right, left, 0.0)
    if problem.linear_constraints is not None:
        slopes -= problem.linear_constraints.rows.multiply_transposed(point.constraint_multipliers)
    size = problem.parameter_count
    for _ in range(_LEAST_SQUARES_PASSES):
        # A multiplier at a bound is placed far beyond it, so that it stays there.
        outward = 1.0 * (beta >= loss.upper) - (beta <= lower)
        values = np.divide((beta + 1e9 * loss.costs.max() * outward).T, term.factors, order="F").T
        term.map.project_values(values)
        hessian = term.build_hessian()
        if not hessian.rank:
            break
        residual = term.map.dual_gradient.ravel() - slopes[:size]
        # If no large entry has a free multiplier, the others must not absorb its rounding error.
        errors = problem.estimate_gradient_errors(point._replace(multipliers=beta))[:size]
        residual[np.abs(residual) <= errors / 2] = 0.0
        step = solver.solve(NewtonSystem([hessian], diagonal[:size]), residual)
        changes = design.rows.multiply(problem.get_parameters(step))
        # An outlier's change could exceed any distance from its bound.
        changes[~term.map.curvatures.reshape(len(beta), -1).any(axis=1)] = 0.0
        term.map.project_values(values - changes)
        beta = term.map.multipliers.copy()
    return point._replace(multipliers=beta)
