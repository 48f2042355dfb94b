"""The semismooth Newton augmented Lagrangian method, for every loss, penalty and constraint.

Each round minimizes the penalty plus the smoothed loss by Newton steps with an exact line
search, and then updates the multipliers. See Li, Sun and Toh (2018), "A highly efficient
semismooth Newton augmented Lagrangian method for solving lasso problems". For a squared loss it
reduces to Keerthi and DeCoste (2005), "A modified finite Newton method for fast solution of
large scale linear SVMs". `newton_loop` holds the compiled loop.
"""

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.design import OUTLIER_RATIO
from sksvm.solvers.primal.constraints import LinearConstraints
from sksvm.solvers.primal.costs import estimate_gram_cost
from sksvm.solvers.primal.newton_loop import NewtonLoop
from sksvm.solvers.primal.newton_system import NewtonSolver, NewtonSystem
from sksvm.solvers.primal.problem import PrimalPoint, PrimalProblem
from sksvm.solvers.primal.projected_newton import find_proximal_point
from sksvm.solvers.primal.smoothing import SmoothedLoss

# Newton's method takes short steps while the loss is much steeper than the penalty, so the
# first round's curvature along a row is at most this multiple of the penalty's.
_INITIAL_CONDITION = 100.0
# The first and the least width of a hinge's quadratic region, relative to the targets' spread.
_INITIAL_WIDTH, _MIN_WIDTH = 2.0, 1e-7
# A warm start skips the smoothest rounds, the more the smaller its violation.
_MAX_WARM_FACTOR = 20.0
# Up to this many variables, the dense Hessian is the cheapest whatever its rank.
_MAX_SMALL_ORDER = 128
# First-order steps slow down as the penalty parameter grows, so it then grows only after a round
# that leaves more than this fraction of the infeasibility.
_SUFFICIENT_DECREASE = 0.7
# The work between reports of progress and checks for an interrupt, in nanoseconds.
_COST_PER_CALL = 3e7


class NewtonMethod(NewtonLoop):
    """Iterates from a start. One iteration is one Newton step."""

    def __init__(self, problem: PrimalProblem, start: PrimalPoint) -> None:
        self.problem, self.pass_count = problem, 0
        design, loss = problem.design, problem.loss
        x, multipliers, warm_factor = start.x, start.multipliers, 1.0
        if np.count_nonzero(multipliers):
            loss_value, _, violations = loss.evaluate(problem.compute_residuals(x), multipliers)
            constant = problem.build_constant(loss.center)
            if loss_value + problem.penalty.evaluate(x) < problem.compute_objective(constant):
                warm_factor = loss.spread / max(violations.max(), loss.spread / _MAX_WARM_FACTOR)
            else:
                # An outlier can magnify a start's error beyond what the first steps can resolve.
                x, multipliers = constant, np.zeros(multipliers.shape)

        max_sigma = problem.relative_cost * (2 if loss.is_squared else 1 / _MIN_WIDTH)
        sigma = problem.relative_cost * (2 if loss.is_squared else 1 / _INITIAL_WIDTH)
        if not loss.is_quadratic:
            sigma = min(sigma, _INITIAL_CONDITION * _estimate_penalty_curvature(problem))
        sigma = min(max_sigma, sigma * max(warm_factor, 1.0))
        # A row with an outlier starts as if it were scaled down, to keep the Hessian accurate.
        factors, outliers = loss.costs / problem.mean_cost, design.outlier_rows
        fractions = (OUTLIER_RATIO / design.row_maxima[0, outliers]) ** 2 if len(outliers) else 1.0
        self.smoothed_terms = [
            SmoothedLoss(design.rows, loss, multipliers, factors, outliers, fractions, 1e4)
        ]
        if len(outliers):
            # Aiming past the margin keeps an outlier's rounding error from becoming slack.
            signs = np.zeros(loss.target.shape)
            signs[outliers] = loss.margin_signs[outliers]
            self.smoothed_terms[0].map.set_margin_signs(signs)
        self.squared_scales = problem.to_variables(design.column_scales**2)
        if problem.linear_constraints is not None:
            self._add_constraints(problem.linear_constraints, start.constraint_multipliers)
        class_count = len(x) // design.rows.parameter_count if problem.constraints is None else 1
        maps, cache = [term.map for term in self.smoothed_terms], self.smoothed_terms[0].cache
        super().__init__(maps, cache, problem.penalty.terms, x, class_count)
        self.has_one_cache = cache is not None and len(maps) == 1
        self.solver = NewtonSolver(self.has_one_cache)
        is_small = self.has_one_cache and len(x) <= _MAX_SMALL_ORDER
        is_adaptive = len(outliers) > 0 or len(maps) > 1
        self.configure_rounds(problem, sigma, max_sigma, self.squared_scales, is_small, is_adaptive)
        rows = design.rows
        step_cost = 50 * rows.row_count + estimate_gram_cost(rows, rows.row_count / 5 + len(x))
        #: The most iterations for one call of `run_steps`.
        self.max_batch_size = 1 + is_small * int(_COST_PER_CALL / step_cost)

    def _add_constraints(self, constraints: LinearConstraints, multipliers: Array) -> None:
        """Add their term, with a curvature along each that is comparable to the objective's."""
        sample_count, count = self.problem.design.rows.row_count, self.problem.parameter_count
        scales = self.squared_scales
        scales += self.problem.penalty.ridge / (self.problem.relative_cost * sample_count)
        scales[count:] = constraints.estimate_auxiliary_sizes(scales[:count] ** -0.5) ** -2
        # At first it suits the row's most mobile variable, but that one may be fixed at a bound.
        matrix = constraints.matrix
        mobilities = matrix.data**2 / scales[matrix.indices]
        initial = sample_count / np.add.reduceat(mobilities, matrix.indptr[:-1])
        final = 1e12 * sample_count / np.minimum.reduceat(mobilities, matrix.indptr[:-1])
        rows, loss, adaptive = constraints.rows, constraints.loss, np.arange(len(final))
        self.smoothed_terms.append(
            SmoothedLoss(rows, loss, multipliers, final, adaptive, initial / final, 10.0)
        )

    def get_point(self) -> PrimalPoint:
        """Return a copy of the current iterate."""
        return PrimalPoint(
            self.vectors.x.copy(), *(term.map.multipliers.copy() for term in self.smoothed_terms)
        )

    def solve_system(self) -> None:
        system = self._build_system()
        # The compiled call saves two copies of the matrix.
        is_direct = self.has_one_cache and self.solver.prefers_cholesky(system)
        if not (is_direct and self.try_cholesky_step()):
            self.vectors.direction[:] = self.solver.solve(system, -self.vectors.gradient)

    def find_target(self) -> Array:
        target, self.is_complete, is_first_order, self.pass_count = find_proximal_point(
            self._build_system(),
            self.problem,
            self.vectors.x,
            self.vectors.gradient,
            self.pass_count,
        )
        self.sufficient_decrease = _SUFFICIENT_DECREASE * is_first_order
        return target

    def adapt_factors(self, tol: float) -> bool:
        is_changed = self.smoothed_terms[0].adapt_factors(tol)
        for term in self.smoothed_terms[1:]:
            sizes = self.problem.estimate_constraint_sizes(self.vectors.x)
            is_changed |= term.adapt_factors(tol * sizes)
        return is_changed

    def measure_infeasibility(self) -> float:
        violations = self.smoothed_terms[1].map.compute_violations()
        return float((violations / self.problem.estimate_constraint_sizes(self.vectors.x)).max())

    def _build_system(self) -> NewtonSystem:
        hessians = [term.build_hessian() for term in self.smoothed_terms]
        system = NewtonSystem(hessians, self.vectors.diagonal, self.class_count)
        self.free_count = system.hessians[0].rank
        return system


def _estimate_penalty_curvature(problem: PrimalProblem) -> float:
    """Return the penalty's curvature as a function of f, along a typical row."""
    mean_scale, mean_square = problem.design.mean_scale_powers
    # An L1 term acts like a ridge with the same slope, at a weight that moves f by the spread.
    mobility = mean_scale * problem.loss.spread if problem.penalty.is_l1 else mean_square
    return 1 / (mobility * problem.design.rows.mean_row_size)
