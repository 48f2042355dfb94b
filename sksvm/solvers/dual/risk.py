"""Solve risk minimization problems through their duals, and read models from dual points."""

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.builtin import LinearGram
from sksvm.kernels.features import Features
from sksvm.solvers.dual.certificate import DualCertificate
from sksvm.solvers.dual.driver import DualResult
from sksvm.solvers.dual.problem import DualProblem
from sksvm.solvers.dual.refinement import solve_dual
from sksvm.solvers.dual.state import initialize_state
from sksvm.solvers.losses import HingeLoss
from sksvm.solvers.options import ROUNDING_TOLERANCE, SolverOptions
from sksvm.solvers.problem import RiskProblem
from sksvm.solvers.solution import Product, SolutionBatch, SolverStatus, WarmStart


def solve_risk_dual(
    risk: RiskProblem, offsets: Array, options: SolverOptions, start: WarmStart
) -> SolutionBatch:
    """Solve the subproblems on the samples from each of ``offsets`` to the next."""
    features, loss = risk.features, risk.loss
    # Targets with a large offset would cost the gradient its last digits.
    shift = loss.compute_median_target() * features.fit_intercept
    loss = HingeLoss(loss.sign, loss.target - shift, loss.cost) if shift else loss
    problem = DualProblem.from_loss(
        features.gram, features.rows, offsets, loss, features.fit_intercept
    )
    state = initialize_state(problem, start)
    result = solve_dual(problem, state, options, np.full(len(offsets) - 1, options.tol))
    certificate, _, statuses = result
    multipliers = certificate.compute_multipliers()
    for index in statuses.nonzero()[0].tolist():
        if statuses[index] == SolverStatus.STALLED:
            multipliers[0, index] = _improve_primal_objective(certificate, index, multipliers)
    solutions = build_solutions(features, result, multipliers)
    solutions.intercept[:] += shift
    return solutions


def _improve_primal_objective(
    certificate: DualCertificate, index: int, multipliers: Array
) -> float:
    """Scale a stalled point towards the constant model, as far as that lowers the primal objective.

    Returns the multiplier of the scaled point.
    """
    problem, state = certificate.problem, certificate.state
    part = slice(*problem.offsets[index : index + 2])
    own = problem.take_samples(part)
    error = certificate.estimate_rounding_error()[index]
    beta, values, widths = state.beta[:, part], state.values[part], own.upper - own.lower
    candidates = []
    for factor in [*10.0 ** -np.arange(17), 0.0]:
        gradient, multiplier = own.linear + factor * values, multipliers[0, index]
        if len(problem.equality_rhs) and factor < 1:
            # The loss is piecewise linear in the multiplier, and least at a weighted quantile.
            order = gradient.argsort(axis=None)
            position = np.searchsorted(widths.take(order).cumsum(), -own.lower.sum())
            multiplier = gradient.take(order[min(position, len(order) - 1)])
        slope = gradient - multiplier
        loss = -np.vdot(slope, np.where(slope > 0, own.lower, own.upper))
        penalty = factor**2 * abs(np.sum(beta * values)) / 2
        candidates.append((loss + penalty + factor * error * widths.sum(), -factor, multiplier))
    _, negated_factor, multiplier = min(candidates)
    beta *= -negated_factor
    values *= -negated_factor
    state.squared_path_lengths[index] *= negated_factor**2
    return multiplier


def build_solutions(
    features: Features, result: DualResult, multipliers: Array, scales: Array | None = None
) -> SolutionBatch:
    """Return the models of a dual point and its equality multipliers, divided by ``scales``."""
    certificate, violations, statuses = result
    problem, state = certificate.problem, certificate.state
    gap = certificate.compute_duality_gap(multipliers)
    dual_objective = certificate.compute_objective()
    dual_coef = certificate.compute_coefficients()
    norm = np.sqrt(np.maximum(certificate.compute_squared_norms(), 0.0))
    if isinstance(gram := features.uncached_gram, LinearGram):
        error = _estimate_objective_errors(problem, dual_coef, norm)
        # Each objective bounds the optimum from one side, so each takes the error.
        gap, dual_objective = gap + 2 * error, dual_objective + error
    values, errors, path = state.values, state.errors, state.squared_path_lengths
    intercept = 0.0 - (multipliers[0] + multipliers[-1]) / 2
    if scales is not None:
        dual_coef, values, errors = (dual_coef, values, errors) / problem.repeat_by_sample(scales)
        intercept, norm, path = intercept / scales, norm / scales, path / scales**2
    coef = None
    if isinstance(gram, LinearGram):
        coef, origin_values = gram.compute_weights(problem.samples, problem.offsets, dual_coef)
        norm, intercept = np.sqrt((coef * coef).sum(axis=1)), intercept + origin_values
    return SolutionBatch(
        dual_coef=dual_coef,
        intercept=intercept,
        objective=gap - dual_objective,
        dual_objective=dual_objective,
        duality_gap=gap,
        kkt_violation=violations,
        n_iter=state.block_counts.astype(int),
        status=statuses,
        norm=norm,
        separable=np.ones(len(intercept), bool),
        unit_bounds=np.full((len(intercept), 2), np.inf),
        coef=coef,
        product=Product(dual_coef, values, errors, path),
    )


def _estimate_objective_errors(problem: DualProblem, dual_coef: Array, norm: Array) -> Array:
    """Return how far the rounding error of a linear model's weights may move each objective.

    A support vector with an outlier magnifies that error. With features in mixed units, the terms
    of the weights cancel, so the error is relative to the terms.
    """
    starts, widths = problem.offsets[:-1], np.maximum.reduce(problem.upper - problem.lower)
    slopes = widths * problem.norms * (dual_coef != 0)
    term_norms = np.sqrt(np.add.reduceat((dual_coef * problem.norms) ** 2, starts))
    cancellation = np.finfo(float).eps * term_norms * np.add.reduceat(slopes, starts)
    return cancellation + ROUNDING_TOLERANCE * norm * np.maximum.reduceat(slopes, starts)
