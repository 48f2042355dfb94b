"""State a primal program of `sksvm.programs.primal` on a working set of samples, and solve it.

The other samples keep their multipliers, which turns their loss into a linear term, or a
quadratic one if the loss is squared. Weights that stay on a breakpoint are left out too.
"""

import operator
import threading
import warnings

import numpy as np

from sksvm.aliases import Array, Matrix
from sksvm.kernels.design import compute_gram
from sksvm.lazy import cp
from sksvm.programs import primal as programs
from sksvm.solvers.primal.certificate import SampleEvaluation
from sksvm.solvers.primal.losses import CrammerSingerLoss, IntervalLoss
from sksvm.solvers.primal.osqp_refinement import refine_with_osqp
from sksvm.solvers.primal.primal_descent import list_free_variables
from sksvm.solvers.primal.problem import PrimalPoint, PrimalProblem

# cvxpy keeps global state while it compiles.
_CVXPY_LOCK = threading.RLock()
# A multiplier this close to a bound, relative to the largest multiplier, is set to the bound.
_SNAP_TOLERANCE = 1e-10
# The most variables for which the decided samples of a squared loss become a dense quadratic.
_MAX_QUADRATIC_ORDER = 300


class ReducedProgram:
    """The program on the samples ``rows``, around a point."""

    def __init__(self, problem: PrimalProblem, evaluation: SampleEvaluation, rows: Array) -> None:
        self.problem, self.evaluation, self.rows = problem, evaluation, rows
        self.point, self.loss = evaluation.point, problem.loss.take(rows)
        matrix, point = problem.design.rows, self.point
        self.X = matrix.matrix[rows]
        self.columns = columns = _select_columns(problem, point, self.X)
        #: The indices in x of ``coef``, and of ``intercept``.
        indices = problem.get_parameters(np.arange(len(point.x)))
        self.coef = cp.Variable((*self.loss.output_shape, len(columns)), name="coef")
        self.variables = [(self.coef, indices[..., columns])]
        self.intercept: cp.Expression = cp.Constant(np.zeros(self.loss.output_shape))
        if matrix.has_intercept:
            self.intercept = cp.Variable(self.loss.output_shape, name="intercept")
            self.variables.append((self.intercept, indices[..., -1]))
        self.indices = np.concatenate([index.ravel() for _, index in self.variables])
        self.stacked = cp.hstack([cp.vec(variable, order="C") for variable, _ in self.variables])
        self.fixed_multipliers = point.multipliers.copy()
        self.fixed_multipliers[rows] = 0.0
        self.bounds = self._build_bounds()
        self.couplings = self._build_couplings()

    def solve(self) -> PrimalPoint | None:
        """Return the solution, or None if the solver finds none."""
        with _CVXPY_LOCK:
            program = self._build_program()
            return self._read_point(program) if self._run_solver(program) else None

    def compute_budget_multiplier(self, budget: float) -> float:
        """Return the multiplier of a bound on the loss, with only the penalty minimized."""
        with _CVXPY_LOCK:
            # Outside the working set, a sample with slack has a multiplier equal to its cost.
            fixed_loss = np.abs(self.fixed_multipliers).sum() + self._build_fixed_loss()
            program = programs.budget_program(
                *self._build_model(), self.loss.costs, budget - fixed_loss, self.constraints
            )
            limit = program.constraints[2]
            is_solved = self._run_solver(program, (limit, np.ones(())))
            return float(np.squeeze(limit.dual_value)) if is_solved else 1.0

    def _run_solver(self, program: cp.Problem, *multipliers: tuple[cp.Constraint, Array]) -> bool:
        if self.problem.uses_osqp:
            self._refine_point(program, *multipliers)
            return True
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            try:
                program.solve(solver=self.problem.solver)
            except cp.SolverError:
                return False
        return program.status in cp.settings.SOLUTION_PRESENT

    def _refine_point(self, program: cp.Problem, *multipliers: tuple[cp.Constraint, Array]) -> None:
        """Solve a program whose first constraint holds the margins by OSQP, from the point."""
        point, beta = self.point, self.point.multipliers[self.rows]
        values = [(variable, point.x[indices]) for variable, indices in self.variables]
        margins = program.constraints[0]
        alpha = -beta[self._other_classes] if beta.ndim == 2 else self._margin_signs * beta
        duals = [(margins, np.maximum(alpha, 0).reshape(margins.shape)), *multipliers]
        duals += [(each, -point.constraint_multipliers[rows]) for each, rows in self.couplings]
        # The scaled problem has too few digits for a step that is smaller still.
        step_size = np.clip(self.evaluation.kkt_violation, 1e-5, 1.0) * self.loss.spread
        refine_with_osqp(program, values, duals, min(step_size, self.problem.loss.spread))

    @property
    def constraints(self) -> list[cp.Constraint]:
        """The user's constraints, on this program's variables."""
        user = self.problem.constraints
        stated = user.stated if user is not None and user.is_conic else []
        return [coupling for coupling, _ in self.couplings] + self.bounds + stated

    @property
    def _margin_signs(self) -> Array:
        """The sign in ``beta`` of each margin's multiplier, for one decision function."""
        return np.array([[1.0], [-1.0]]) if self.loss.is_regression else self.loss.target[None]

    @property
    def _other_classes(self) -> tuple[Array, Array]:
        """The index in ``beta`` of each margin's multiplier, for Crammer and Singer's loss."""
        assert isinstance(self.loss, CrammerSingerLoss)
        shifts = np.arange(1, self.loss.class_count)[:, None]
        return np.arange(len(self.rows)), (self.loss.labels + shifts) % self.loss.class_count

    def _build_model(self) -> tuple[cp.Variable, cp.Expression, Matrix, Array]:
        """Return ``coef``, ``intercept``, X and y. Fixed weights become part of the intercept."""
        intercept, loss = self.intercept, self.loss
        if not self.problem.penalty.is_smooth:
            fixed_weights = self.point.x[: self.X.shape[1]].copy()
            fixed_weights[self.columns] = 0.0
            intercept = intercept + self.X @ fixed_weights
        y = loss.labels if isinstance(loss, CrammerSingerLoss) else loss.target
        return self.coef, intercept, self.X[:, self.columns], y

    def _build_program(self) -> cp.Problem:
        loss, model, constraints = self.loss, self._build_model(), self.constraints
        squared, lasso = loss.is_squared, self.problem.penalty.is_l1
        if isinstance(loss, CrammerSingerLoss):
            program = programs.crammer_singer_program(*model, loss.costs, constraints)
        elif loss.is_regression:
            program = programs.regression_program(
                *model, loss.costs, loss.epsilon, constraints, squared=squared
            )
        elif self.problem.is_hard_margin:
            program = programs.maximal_margin_program(*model, constraints)
        else:
            program = programs.soft_margin_program(
                *model, loss.costs, constraints, squared=squared, lasso=lasso
            )
        objective = program.objective.expr + self._build_fixed_loss()
        return cp.Problem(cp.Minimize(objective), program.constraints)

    def _build_fixed_loss(self) -> cp.Expression:
        """Return the loss of the samples outside the working set, up to a constant."""
        problem, beta = self.problem, self.fixed_multipliers
        slope = -problem.compute_dual_gradient(PrimalPoint(self.point.x, beta))[self.indices]
        active = np.flatnonzero(beta) if self._has_quadratic_loss else self.rows[:0]
        if not len(active):
            return slope @ self.stacked
        hessian = compute_gram(
            problem.design.rows, active, 2 * problem.loss.costs[active], self.indices
        )
        slope -= hessian @ self.point.x[self.indices]
        return slope @ self.stacked + cp.quad_form(self.stacked, hessian / 2, assume_PSD=True)

    @property
    def _has_quadratic_loss(self) -> bool:
        return self.loss.is_squared and len(self.indices) <= _MAX_QUADRATIC_ORDER

    def _build_bounds(self) -> list[cp.Constraint]:
        penalty, bounds = self.problem.penalty, []
        for bound, relation in ((penalty.lower, operator.ge), (penalty.upper, operator.le)):
            if (is_finite := np.isfinite(bound[self.columns])).any():
                bounds.append(relation(self.coef[is_finite], bound[self.columns][is_finite]))
        return bounds

    def _build_couplings(self) -> list[tuple[cp.Constraint, Array]]:
        """Return the constraints that couple variables, each with its rows in the user's."""
        problem, linear = self.problem, self.problem.linear_constraints
        if problem.constraints is not None and problem.is_conic:
            model_map = problem.constraints.model_map[:, self.indices]
            return [(model_map @ self.stacked == problem.constraints.model, self.rows[:0])]
        if linear is None:
            return []
        auxiliary = np.arange(problem.parameter_count, len(self.point.x))
        product = linear.matrix[:, self.indices] @ self.stacked
        if len(auxiliary):
            self.variables.append((cp.Variable(len(auxiliary), name="auxiliary"), auxiliary))
            product += linear.matrix[:, auxiliary] @ self.variables[-1][0]
        return [
            (relation(product[rows], linear.rhs[rows]), rows)
            for relation, is_selected in (
                (operator.eq, linear.is_equality),
                (operator.le, ~linear.is_equality),
            )
            if len(rows := np.flatnonzero(is_selected))
        ]

    def _read_point(self, program: cp.Problem) -> PrimalPoint:
        """Return the solution of a solved program as a point of the whole problem."""
        problem, x, beta = self.problem, self.point.x.copy(), self.fixed_multipliers.copy()
        for variable, indices in self.variables:
            x[indices] = variable.value
        if self._has_quadratic_loss and isinstance(problem.loss, IntervalLoss):
            change = problem.design.rows.multiply(problem.get_parameters(x - self.point.x))
            beta -= 2 * problem.loss.costs * change * (beta != 0)
            beta = np.clip(beta, problem.loss.lower, problem.loss.upper)
        beta[self.rows] = self._read_multipliers(program)
        constraint_multipliers, conic_normal = self.point.constraint_multipliers.copy(), None
        for coupling, rows in self.couplings:
            if problem.constraints is not None and problem.is_conic:
                conic_normal = coupling.dual_value @ problem.constraints.model_map
            elif problem.linear_constraints is not None:
                upper = problem.linear_constraints.loss.upper[rows]
                constraint_multipliers[rows] = np.minimum(-coupling.dual_value, upper)
        point = PrimalPoint(x, beta, constraint_multipliers, conic_normal)
        return point if problem.penalty.is_smooth else _snap_to_breakpoints(problem, point)

    def _read_multipliers(self, program: cp.Problem) -> Array:
        """Return multipliers within their bounds, and exactly on those that are active."""
        loss, margins = self.loss, program.constraints[0]
        alpha = np.array(margins.dual_value).reshape(-1, len(self.rows))
        scale = max(alpha.max(), 1e-300)
        # An interior-point solver leaves both a multiplier and its constraint's slack positive.
        distance = -np.reshape(margins.expr.value, alpha.shape) / self.problem.loss.spread
        alpha[alpha <= scale * np.clip(distance, _SNAP_TOLERANCE, 1e-4)] = 0.0
        totals = alpha.sum(axis=0)
        if not loss.is_squared:
            slack = (
                np.maximum(program.var_dict["slack"].value, 0) if "slack" in program.var_dict else 0
            )
            tolerance = np.clip(slack / self.problem.loss.spread, _SNAP_TOLERANCE, 1e-4)
            is_full = (totals > 0) & (
                loss.costs - totals <= tolerance * np.minimum(scale, loss.costs)
            )
            alpha[:, is_full] = alpha[:, is_full] / totals[is_full] * loss.costs[is_full]
            totals[is_full] = loss.costs[is_full]
        if isinstance(loss, CrammerSingerLoss):
            beta = loss.target * totals[:, None]
            beta[self._other_classes] = -alpha
            return beta
        return (self._margin_signs * alpha).sum(axis=0)


def _select_columns(problem: PrimalProblem, point: PrimalPoint, X: Matrix) -> Array:
    """Return the features whose weights can change."""
    feature_count, penalty = X.shape[1], problem.penalty
    is_selected = np.ones(feature_count, bool)
    if problem.linear_constraints is not None or problem.is_conic:
        return np.flatnonzero(is_selected)
    v = problem.compute_dual_gradient(point)
    if not penalty.is_smooth:
        # A weight stays on its breakpoint unless its gradient is within 5% of moving it.
        (left, right), gradient = penalty.compute_slopes(point.x), penalty.ridge * point.x - v
        is_fixed = np.minimum(gradient + right, -gradient - left) > 0.05 * penalty.lasso
        is_selected &= ~is_fixed[:feature_count]
    if problem.design.rows.is_sparse and not problem.loss.is_squared:
        is_selected &= np.bincount(X.indices, minlength=feature_count) > 0
    is_selected[0] |= not is_selected.any()
    return np.flatnonzero(is_selected)


def _snap_to_breakpoints(problem: PrimalProblem, point: PrimalPoint) -> PrimalPoint:
    """Move each weight that only the solver's tolerance keeps off a breakpoint onto it."""
    penalty, x = problem.penalty, problem.penalty.clip(point.x)
    free, (values, _, lower, upper) = list_free_variables(x, penalty.take_terms())
    nearest = np.where(values - lower < upper - values, lower, upper)
    scales = problem.to_variables(problem.design.column_scales)
    size = np.abs(problem.get_parameters(x * scales)).max()
    tolerance = _SNAP_TOLERANCE if problem.uses_osqp else 1e-7
    is_near = np.isfinite(nearest) & (np.abs(values - nearest) * scales[free] <= tolerance * size)
    x[free[is_near]] = nearest[is_near] + 0.0
    return PrimalPoint(x, point.multipliers, point.constraint_multipliers, point.conic_normal)
