"""The primal problem of a linear model, and a primal-dual point of it."""

from math import prod
from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.design import OUTLIER_RATIO, Design
from sksvm.solvers.options import ROUNDING_TOLERANCE
from sksvm.solvers.primal.constraints import UserConstraints
from sksvm.solvers.primal.losses import Loss
from sksvm.solvers.primal.penalty import Penalty
from sksvm.solvers.primal.reductions import ResidualErrors

# Constraints hold to this fraction of tol, since a violated one can lower the objective.
_CONSTRAINT_TOLERANCE = 0.01


class PrimalPoint(NamedTuple):
    """Variables ``x``, and multipliers for the loss and for the user's constraints."""

    x: Array
    multipliers: Array
    constraint_multipliers: Array = np.zeros(0)
    #: With conic constraints: an outward normal of the feasible set at x, scaled as their
    #: multipliers are. None if x is not known to be feasible.
    conic_normal: Array | None = None


class PrimalProblem:
    """Minimize ``penalty(x) + loss(A @ theta)`` subject to the user's constraints.

    ``x`` holds ``theta``, one class after another, and then any auxiliary variables of the
    constraints. ``solver`` is the cvxpy solver of the reduced programs. ``is_hard_margin`` states
    that the costs exceed every multiplier, so that no sample has slack.
    """

    def __init__(
        self,
        design: Design,
        loss: Loss,
        penalty: Penalty,
        constraints: UserConstraints | None = None,
        solver: str = "OSQP",
        is_hard_margin: bool = False,
    ) -> None:
        self.design, self.loss, self.penalty, self.constraints = design, loss, penalty, constraints
        self.solver, self.uses_osqp, self.is_hard_margin = solver, solver == "OSQP", is_hard_margin
        #: The shape and the size of ``theta``.
        self.parameter_shape = (*loss.output_shape, design.rows.parameter_count)
        self.parameter_count = prod(self.parameter_shape)
        #: The user's linear constraints, except the bounds that are part of the penalty.
        self.linear_constraints = None if constraints is None else constraints.linear
        #: Whether any of the user's constraints is nonlinear.
        self.is_conic = constraints is not None and constraints.is_conic
        #: Whether the problem has the usual dual: the L2 penalty, and no constraints.
        self.is_plain = constraints is None and penalty.is_smooth
        #: Whether the multipliers are reported, so that the weights they imply must be accurate.
        self.has_dual_coef = self.is_plain and not loss.is_squared and not loss.output_shape
        self.mean_cost = float(np.add.reduce(loss.costs)) / len(loss.costs)
        #: The mean cost, as it would be if the targets were scaled to a spread of 1.
        self.relative_cost = self.mean_cost / (1.0 if loss.is_squared else loss.spread)
        # A row's largest entry cannot cancel on its own, so the second largest sets its rounding
        # error, unless the residuals are differences between classes.
        if loss.output_shape:
            sizes = loss.output_shape[0], design.row_maxima[0], np.ones(len(loss.target))
        else:
            sizes = 1, design.row_maxima[1], loss.target
        self.residual_errors = ResidualErrors(design.column_scales, *sizes)

    def replace_loss(self, loss: Loss) -> PrimalProblem:
        """Return the problem with another loss of the same shape."""
        settings = self.penalty, self.constraints, self.solver, self.is_hard_margin
        return PrimalProblem(self.design, loss, *settings)

    def get_parameters(self, x: Array) -> Array:
        """Return ``theta``, as a view of x."""
        if x.shape == self.parameter_shape:
            return x
        return x[: self.parameter_count].reshape(self.parameter_shape)

    def to_variables(self, theta: Array) -> Array:
        """Return ``theta`` flattened, with zeros for the auxiliary variables. It may be a view."""
        if theta.shape == self.penalty.ridge.shape == self.parameter_shape:
            return theta
        x = np.zeros(len(self.penalty.ridge))
        self.get_parameters(x)[...] = theta
        return x

    def build_constant(self, intercept: Array | float) -> Array:
        """Return the variables of a model with no weights, clipped to the penalty's box."""
        x = np.zeros(len(self.penalty.ridge))
        if self.design.rows.has_intercept:
            self.get_parameters(x)[..., -1] = intercept
        return x if self.constraints is None else self.penalty.clip(x)

    def compute_residuals(self, x: Array) -> Array:
        """Return the argument of the loss."""
        values = np.ascontiguousarray(self.design.rows.multiply(self.get_parameters(x)))
        return np.subtract(self.loss.target, values, out=values)

    def compute_objective(self, x: Array) -> float:
        """Return the objective, whether or not the constraints hold."""
        residuals = self.compute_residuals(x)
        return self.penalty.evaluate(x) + self.loss.evaluate(residuals, 0 * residuals)[0]

    def compute_dual_gradient(self, point: PrimalPoint) -> Array:
        """Return ``v``, which equals a subgradient of the penalty at the optimum."""
        v = self.to_variables(self.design.rows.multiply_transposed(point.multipliers))
        if self.linear_constraints is not None and len(point.constraint_multipliers):
            v += self.linear_constraints.rows.multiply_transposed(point.constraint_multipliers)
        if point.conic_normal is not None:
            v -= point.conic_normal
        return v

    def estimate_gradient_errors(self, point: PrimalPoint) -> Array:
        """Return the rounding error of each entry of `compute_dual_gradient`.

        Errors count as independent between columns. That is false for a row with several
        outliers, where it would excuse any residual, so such rows add nothing.
        """
        multipliers, outliers = point.multipliers, self.design.outlier_rows
        if len(outliers):
            multipliers = multipliers.copy()
            multipliers[outliers[self.design.row_maxima[1, outliers] > OUTLIER_RATIO]] = 0.0
        magnitudes = self.to_variables(self.design.rows.sum_magnitudes(multipliers, False))
        if self.linear_constraints is not None and len(point.constraint_multipliers):
            rows = self.linear_constraints.rows
            magnitudes += rows.sum_magnitudes(point.constraint_multipliers, False)
        return ROUNDING_TOLERANCE * magnitudes

    def estimate_constraint_sizes(self, x: Array) -> Array:
        """Return the size that each linear constraint's residual is measured against.

        It is a fraction of the constraint's terms, if every weight were as large as the largest.
        """
        assert self.linear_constraints is not None
        feature_count, sizes = self.design.rows.feature_count, np.abs(x)
        scales = self.design.column_scales[:feature_count]
        # If the constraints allow only zero weights, what remains of them is rounding error.
        typical = np.minimum(self.loss.spread / scales, self.mean_cost * scales)
        theta_sizes = self.get_parameters(sizes)
        theta_sizes[..., :feature_count] = np.maximum(
            theta_sizes[..., :feature_count].max(), 1e-6 * typical
        )
        theta_sizes[..., feature_count:] += self.loss.spread
        return _CONSTRAINT_TOLERANCE * self.linear_constraints.compute_sizes(sizes)
