"""The Newton step when the penalty has an L1 term or bounds.

The step minimizes the quadratic model plus the penalty, over a working set of variables, as in
Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions".
Coordinate descent finds which variables lie on a breakpoint, and a projected Newton step on the
others removes the effect of ill-conditioning.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sksvm.aliases import Array, Matrix
from sksvm.kernels.rows import RowMatrix
from sksvm.kernels.storage import compute_squared_norms
from sksvm.solvers.primal.costs import CALL_COST, estimate_factorization_cost
from sksvm.solvers.primal.hessian import RowHessian
from sksvm.solvers.primal.newton_system import NewtonSolver, NewtonSystem, factorize_cholesky
from sksvm.solvers.primal.penalty import Penalty
from sksvm.solvers.primal.primal_descent import (
    GramModel,
    list_free_variables,
    run_factor_descent,
)
from sksvm.solvers.primal.problem import PrimalProblem

_MIN_ENTERING_COUNT = 100
# The most passes of descent on a factor, by itself and before a Newton step.
_MAX_PASSES, _MAX_INITIAL_PASSES = 1000, 15
# The dense model gives exact steps, and is worth this many products with the Hessian. The second
# value is for an L1 penalty with a squared loss, since descent is slow only on a smoothed hinge.
_GRAM_VALUE, _LASSO_GRAM_VALUE = 1000, 150
# Extracting and transposing a factor, in nanoseconds.
_FACTOR_SETUP_COST = 100 * CALL_COST


class ProximalPoint(NamedTuple):
    """The result of `find_proximal_point`."""

    x: Array
    #: Whether the working set had every violator.
    is_complete: bool
    #: Whether only coordinate descent was used, whose cost grows with the condition number.
    is_first_order: bool
    #: The passes that the latest descent on a factor took.
    pass_count: int


def find_proximal_point(
    system: NewtonSystem, problem: PrimalProblem, x: Array, gradient: Array, pass_count: int
) -> ProximalPoint:
    """Return a near minimizer of the model with this Hessian and this gradient at x.

    ``pass_count`` is that of the previous result.
    """
    penalty, target = problem.penalty, x.copy()
    columns, is_complete = _select_working_set(penalty, x, gradient)
    if not len(columns):
        return ProximalPoint(target, is_complete, False, pass_count)
    values = x[columns]
    product_cost = sum(hessian.product_cost for hessian in system.hessians)
    terms = penalty.take_terms(columns)
    if problem.loss.is_squared and problem.design.rows.is_sparse:
        # Descent visits only the selected columns.
        product_cost *= len(columns) / len(x)
    gram_value = _LASSO_GRAM_VALUE if problem.loss.is_squared and penalty.is_l1 else _GRAM_VALUE
    # The measured pass_count raises that estimate, at two products for each pass.
    descent_cost = _FACTOR_SETUP_COST + max(gram_value, 2 * pass_count) * product_cost
    if pass_count == _MAX_PASSES:
        # Descent did not converge, so further inexact steps would only get shorter.
        descent_cost = np.inf
    if uses_gram := estimate_factorization_cost(len(columns)) < descent_cost:
        gram = system.compute_gram(columns)

        def factorize_submatrix(free: Array) -> Array:
            submatrix = gram.take(free, 0).take(free, 1)
            # Collinear features give small pivots too, but their digits do not matter.
            if len(problem.design.outlier_rows) or problem.linear_constraints is not None:
                return system.factorize_by_rows(submatrix, columns[free])
            return factorize_cholesky(submatrix)

        GramModel(gram, gradient[columns], values, terms).minimize_model(factorize_submatrix)
    else:
        factor = system.build_factor(columns).matrix
        pass_count = _minimize_by_factor(
            factor, system.diagonal[columns], gradient[columns], values, terms, penalty.is_l1
        )
    target[columns] = values
    return ProximalPoint(target, is_complete, penalty.is_l1 and not uses_gram, pass_count)


def _select_working_set(penalty: Penalty, x: Array, gradient: Array) -> tuple[Array, bool]:
    """Return the variables that are off a breakpoint or violate most, and whether that is all."""
    left, right = penalty.compute_slopes(x)
    is_selected, violations = left == right, np.maximum(-gradient - right, gradient + left)
    entering = (~is_selected & (violations > 0)).nonzero()[0]
    # Most violators stop violating once the worst have entered.
    count = max(_MIN_ENTERING_COUNT, int(np.count_nonzero(is_selected)))
    if not (is_complete := len(entering) <= count):
        entering = entering[np.argpartition(-violations[entering], count)[:count]]
    is_selected[entering] = True
    return is_selected.nonzero()[0], is_complete


def _minimize_by_factor(
    factor: Matrix, diagonal: Array, gradient: Array, values: Array, terms: Array, is_l1: bool
) -> int:
    """Lower the model with Hessian ``factor.T @ factor + diag(diagonal)``, in place.

    Without a ridge the Newton system is often singular, so descent does all the work. Return the
    number of its passes.
    """
    transposed = factor.T.tocsr() if sp.issparse(factor) else np.ascontiguousarray(factor.T)
    start, terms[:, 0] = values.copy(), diagonal + compute_squared_norms(transposed)
    max_passes = _MAX_PASSES if is_l1 else _MAX_INITIAL_PASSES
    rows = RowMatrix(transposed, False)
    pass_count = run_factor_descent(rows, diagonal, gradient, values, terms, max_passes)
    free, (current, _, lower, upper) = list_free_variables(values, terms)
    if is_l1 or not len(free) or not factor.shape[0]:
        return pass_count
    change = values - start
    gradient = (gradient + diagonal * change + transposed @ (factor @ change))[free]
    hessian = RowHessian(RowMatrix(factor[:, free], False), np.ones(factor.shape[0]))
    system = NewtonSystem([hessian], diagonal[free])
    direction = NewtonSolver().solve(system, -gradient)
    # Backtrack along the projection of the direction onto the bounds.
    for length in 0.3 ** np.arange(8):
        moved = np.clip(current + length * direction, lower, upper)
        if (moved - current) @ (gradient + system.multiply(moved - current) / 2) < 0:
            values[free] = moved
            break
    return pass_count
