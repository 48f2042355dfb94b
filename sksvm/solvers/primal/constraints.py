"""The user's cvxpy constraints, validated and expressed in the solver's variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from sksvm.aliases import Array, Matrix
from sksvm.kernels.design import Design
from sksvm.kernels.rows import RowMatrix
from sksvm.lazy import cp
from sksvm.solvers.osqp_binding import StandardForm, compute_variable_bounds
from sksvm.solvers.primal.losses import IntervalLoss
from sksvm.solvers.problem import ConstraintBuilder


def build_constraints(
    builder: ConstraintBuilder, coef: cp.Expression, intercept: cp.Expression
) -> list[cp.Constraint]:
    """Call the user's function, and check that it returned convex cvxpy constraints."""
    built = builder(coef, intercept)
    constraints = list(built) if np.iterable(built) else [built]
    for constraint in constraints:
        if not isinstance(constraint, cp.Constraint):
            raise ValueError(
                "`constraints` must return cvxpy constraints, such as [coef >= 0], but it "
                f"returned a {type(constraint).__name__}."
            )
        is_integer = cp.Problem(cp.Minimize(0), [constraint]).is_mixed_integer()
        if is_integer or not constraint.is_dcp():
            raise ValueError(
                f"The constraint `{constraint}` is not convex by cvxpy's DCP rules. Use "
                "affine == affine, convex <= concave, and no integer variables."
            )
    return constraints


@dataclass(frozen=True)
class LinearConstraints:
    """The constraints ``matrix @ x <= rhs``, some of which are equalities.

    After ``theta``, x holds the auxiliary variables that cvxpy adds for functions like ``abs``.
    """

    matrix: Matrix
    rhs: Array
    is_equality: Array

    @cached_property
    def rows(self) -> RowMatrix:
        """The matrix, for compiled products."""
        return RowMatrix(self.matrix, False)

    @cached_property
    def loss(self) -> IntervalLoss:
        """The indicator function of the constraints. Inequalities have multipliers <= 0."""
        ones, upper = np.ones(len(self.rhs)), np.where(self.is_equality, np.inf, 0.0)
        return IntervalLoss(self.rhs, 0.0, -np.inf * ones, upper, 0 * ones, np.inf * ones)

    def compute_slacks(self, x: Array) -> Array:
        """Return ``rhs - matrix @ x``."""
        return self.rhs - self.rows.multiply(x)

    def compute_infeasibility(self, x: Array) -> Array:
        """Return the amount by which each constraint is violated."""
        slacks = self.compute_slacks(x)
        return np.where(self.is_equality, np.abs(slacks), -slacks)

    def compute_sizes(self, variable_sizes: Array) -> Array:
        """Return the sum of the magnitudes of each constraint's terms."""
        return np.maximum(self._magnitudes @ variable_sizes + np.abs(self.rhs), 1e-300)

    def estimate_auxiliary_sizes(self, parameter_sizes: Array) -> Array:
        """Return each auxiliary variable's size, from the rows that couple it to ``theta``."""
        count = len(parameter_sizes)
        row_sizes = self._magnitudes[:, :count] @ parameter_sizes
        entries = self._magnitudes[:, count:].tocoo()
        sizes = np.zeros(entries.shape[1])
        np.maximum.at(sizes, entries.col, row_sizes[entries.row] / entries.data)
        return np.where(sizes > 0, sizes, sizes.max(initial=0.0) or 1.0)

    @cached_property
    def _magnitudes(self) -> Matrix:
        return abs(self.matrix)


@dataclass(frozen=True)
class UserConstraints:
    """Constraints on ``model = model_map @ theta``, the user's weights and intercepts."""

    stated: list[cp.Constraint]
    model: cp.Expression
    model_map: Matrix
    is_conic: bool
    #: If all constraints are linear: the bounds on single weights, and all the others.
    bounds: tuple[Array, Array] | None = None
    linear: LinearConstraints | None = None

    @classmethod
    def from_builders(
        cls, builders: Sequence[ConstraintBuilder], design: Design, solver: str
    ) -> UserConstraints | None:
        """Build the constraints of each decision function. Return None if there are none."""
        stated, variables = [], []
        for builder in builders:
            coef = cp.Variable(design.input_feature_count, name="coef")
            intercept = cp.Variable(name="intercept")
            stated += build_constraints(builder, coef, intercept)
            variables += [coef, intercept]
        if not stated:
            return None
        if not design.rows.has_intercept:
            stated += [intercept == 0 for intercept in variables[1::2]]
        model = cp.hstack(variables)
        model_map = sp.csr_array(sp.block_diag([design.build_model_map()] * len(builders)))
        # Each variable's column in cvxpy's matrices shows as its tag in the compiled objective.
        tagged = cp.Problem(cp.Minimize(np.arange(1.0, model.size + 1) @ model), stated)
        is_conic = not tagged.is_lp()
        if solver == cp.OSQP and is_conic:
            raise ValueError(
                "These constraints are conic, and solver='OSQP' takes only linear ones. Pass "
                'solver="CLARABEL".'
            )
        _check_feasibility(stated)
        if is_conic:
            return cls(stated, model, model_map, True)
        # The projected Newton step handles bounds for one decision function only.
        weight_count = design.rows.feature_count * (len(builders) == 1)
        return cls(
            stated, model, model_map, False, *_compile_constraints(tagged, model_map, weight_count)
        )


def _check_feasibility(constraints: list[cp.Constraint]) -> None:
    problem = cp.Problem(cp.Minimize(0), constraints)
    for variable in problem.variables():
        variable.value = variable.project(np.zeros(variable.shape))
    with np.errstate(all="ignore"):
        if all(np.all(constraint.violation() == 0) for constraint in constraints):
            return
    problem.solve(solver=cp.CLARABEL)
    if problem.status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
        raise ValueError("The constraints are infeasible: no coef and intercept satisfy them all.")


def _compile_constraints(
    tagged: cp.Problem, model_map: Matrix, weight_count: int
) -> tuple[tuple[Array, Array], LinearConstraints | None]:
    """Return the bounds on the first ``weight_count`` variables, and the other constraints."""
    form = StandardForm.from_cvxpy(tagged.get_problem_data(cp.OSQP)[0])
    auxiliary, tagged_columns = np.split(np.argsort(form.q), [len(form.q) - model_map.shape[0]])
    blocks = [sp.csr_array(form.A[:, tagged_columns] @ model_map), form.A[:, auxiliary]]
    matrix = sp.csr_array(sp.hstack(blocks))
    matrix.eliminate_zeros()
    entry_counts = np.diff(matrix.indptr)
    if np.any(np.maximum(form.lower, -form.upper)[entry_counts == 0] > 0):
        raise ValueError("The constraints are infeasible: one of them can never hold.")
    is_bound = (entry_counts == 1) & (np.diff(matrix[:, :weight_count].indptr) == 1)
    lower, upper = compute_variable_bounds(
        matrix[is_bound], form.lower[is_bound], form.upper[is_bound]
    )
    rows = np.flatnonzero(~is_bound & (entry_counts > 0) & np.isfinite(form.upper))
    linear = LinearConstraints(matrix[rows], form.upper[rows], (form.lower == form.upper)[rows])
    return (np.minimum(lower, upper), upper), linear if len(rows) else None
