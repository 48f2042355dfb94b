"""Solve a cvxpy program to high accuracy with OSQP, from a point near its solution.

OSQP (Stellato et al., 2020) solves for the step from that point, after equilibration. ADMM
finds the active constraints long before the last digits, so between runs OSQP is asked to hold
the active rows as equalities and drop the others. Unlike OSQP's own polishing this prints
nothing, and it starts from ADMM's multipliers, which keeps their signs on degenerate problems.
"""

from collections.abc import Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from sksvm.aliases import Array
from sksvm.kernels.design import compute_typical_magnitude
from sksvm.lazy import cp
from sksvm.solvers import osqp_binding
from sksvm.solvers.osqp_binding import StandardForm, Status

# The target residual, in the scaled problem, where the step and the multipliers are of order 1.
_TOLERANCE = 1e-9
_ADMM_ITERATIONS = (50, 100, 200)
# With only equalities and a large rho, ADMM is iterative refinement of their linear system.
_POLISH_RHO, _POLISH_ITERATIONS, _MAX_ACTIVE_SET_CHANGES = 100.0, 20, 3
_EQUILIBRATION_PASSES = 8
# With larger data OSQP cannot improve on the start, and may print an error.
_MAX_MAGNITUDE = 1e15
_UNBOUNDED = (Status.OSQP_DUAL_INFEASIBLE, Status.OSQP_DUAL_INFEASIBLE_INACCURATE)


def refine_with_osqp(
    program: cp.Problem,
    values: Sequence[tuple[cp.Variable, Array]],
    multipliers: Sequence[tuple[cp.Constraint, Array]],
    step_size: float,
) -> None:
    """Store the best solution that OSQP finds in the program's variables and constraints.

    ``values`` and ``multipliers`` are the start; those of epigraph variables are derived.
    ``step_size`` is the expected change in the left-hand sides of the given constraints.
    """
    data, chain, inverse = program.get_problem_data(cp.OSQP)
    form = StandardForm.from_cvxpy(data)
    # Passing indices back through cvxpy, as if they were a solution, reveals its layout.
    column_indices, row_indices = np.arange(1.0 * len(form.q)), np.arange(1.0 * len(form.upper))
    layout = chain.invert(_create_result(column_indices, row_indices), inverse)
    x = _scatter_values(values, layout.primal_vars, len(form.q))
    y = _scatter_values(multipliers, layout.dual_vars, len(form.upper))
    _derive_values(form, x)

    row_scales, column_scales = _compute_equilibration(form)
    step_size *= compute_typical_magnitude(row_scales[~np.isnan(y)])
    scale_columns, is_equality = sp.diags_array(column_scales), form.lower == form.upper
    A = sp.csc_matrix(sp.diags_array(row_scales) @ form.A @ scale_columns)
    gradient = column_scales * _compute_gradient(form, x)
    upper = np.minimum(row_scales * (form.upper - form.A @ x) / step_size, _MAX_MAGNITUDE)
    y = _derive_multipliers(A, gradient, y / row_scales, upper, is_equality)
    cost_scale = compute_typical_magnitude(y[np.abs(y) > _TOLERANCE * np.abs(y).max()])
    P = sp.csc_matrix(scale_columns @ form.P @ scale_columns * (step_size / cost_scale))
    scaled = StandardForm(P, gradient / cost_scale, A, np.where(is_equality, upper, -np.inf), upper)

    step, y = np.zeros(len(x)), y / cost_scale
    magnitudes = np.abs(np.concatenate([P.data, scaled.q, y, upper[is_equality | ~(upper > 0)]]))
    if magnitudes.max() < _MAX_MAGNITUDE:
        step, y = _solve_scaled(scaled, y)
    result = _create_result(x + step_size * column_scales * step, cost_scale * row_scales * y)
    program.unpack_results(result, chain, inverse)


def _scatter_values(
    items: Sequence[tuple[cp.Variable | cp.Constraint, Array]], layout: dict[int, Array], size: int
) -> Array:
    """Return a vector with each item's value at its indices, and NaN elsewhere."""
    vector = np.full(size, np.nan)
    for item, value in items:
        if item.id in layout:
            vector[np.asarray(layout[item.id]).astype(np.intp)] = value
    return vector


def _compute_gradient(form: StandardForm, x: Array) -> Array:
    # P holds only the upper triangle.
    return form.P @ x + x @ form.P - form.P.diagonal() * x + form.q


def _create_result(x: Array, y: Array) -> SimpleNamespace:
    # The caller's certificate judges the solution, so OSQP's status is not passed on.
    info = SimpleNamespace(status_val=Status.OSQP_SOLVED, obj_val=0.0, run_time=0.0, iter=0)
    return SimpleNamespace(x=x, y=y, info=info)


def _derive_values(form: StandardForm, x: Array) -> None:
    """Replace each NaN by the least value that satisfies the variable's rows."""
    A, is_unknown = form.A.tocoo(), np.isnan(x)
    slack = form.upper - form.A @ np.where(is_unknown, 0.0, x)
    defines = is_unknown[A.col] & ((A.data < 0) | (form.lower == form.upper)[A.row]) & (A.data != 0)
    np.fmax.at(x, A.col[defines], slack[A.row[defines]] / A.data[defines])
    x[np.isnan(x)] = 0.0


def _derive_multipliers(
    A: sp.csc_matrix, gradient: Array, y: Array, slack: Array, is_equality: Array
) -> Array:
    """Replace each NaN by a least-squares multiplier if its row is nearly tight, or by zero."""
    rows, y = np.flatnonzero(np.isnan(y) & (is_equality | (slack < 1))), np.nan_to_num(y)
    if len(rows):
        solution = lsqr(A.tocsr()[rows].T, -gradient - y @ A, atol=1e-14, btol=1e-14, iter_lim=20)[
            0
        ]
        y[rows] = np.where(is_equality[rows], solution, np.maximum(solution, 0.0))
    return y


def _compute_equilibration(form: StandardForm) -> tuple[Array, Array]:
    """Return row and column scales that bring the norms of A near 1 (Ruiz, 2001)."""
    A = form.A.tocoo()
    rows, columns = np.ones(A.shape[0]), np.ones(A.shape[1])
    for _ in range(_EQUILIBRATION_PASSES):
        for scales, indices in ((columns, A.col), (rows, A.row)):
            norms = np.bincount(indices, (rows[A.row] * A.data * columns[A.col]) ** 2, len(scales))
            scales /= np.sqrt(np.where(norms > 0, norms, 1.0))
    return rows, columns


def _solve_scaled(form: StandardForm, y: Array) -> tuple[Array, Array]:
    """Return the step and the multipliers with the least residual."""
    workspace = osqp_binding.create_workspace(
        form,
        rho=_POLISH_RHO,
        sigma=1e-8,
        scaling=0,
        adaptive_rho=0,
        eps_abs=_TOLERANCE / 10,
        eps_rel=0.0,
        eps_prim_inf=1e-300,
        eps_dual_inf=1e-300,
        check_dualgap=False,
    )
    x, rho = np.zeros(len(form.q)), 0.5
    points = _polish_point(workspace, form, x, y, y > 1e-9)
    for iteration_count in _ADMM_ITERATIONS:
        if any(point.residual <= _TOLERANCE for point in points):
            break
        workspace.update(l=form.lower, u=form.upper)
        workspace.update_settings(max_iter=iteration_count, alpha=1.6, rho=rho)
        workspace.warm_start(x, y)
        result = osqp_binding.solve_workspace(workspace)
        if result.info.status_val in _UNBOUNDED or not np.isfinite(result.x).all():
            break
        x, y, rho = result.x.copy(), result.y.copy(), np.clip(result.info.rho_estimate, 1e-3, 1e3)
        points.append(_evaluate_point(form, x, y))
        workspace.update_settings(rho=_POLISH_RHO)
        points += _polish_point(workspace, form, x, y, y > form.upper - form.A @ x)
    return min(points, key=attrgetter("residual"))[1:] if points else (x, y)


class _Point(NamedTuple):
    #: The worst residual of feasibility, complementarity or stationarity.
    residual: float
    x: Array
    y: Array


def _evaluate_point(form: StandardForm, x: Array, y: Array) -> _Point:
    value = form.A @ x
    primal = value - np.clip(value + y, form.lower, form.upper)
    residual = np.abs(np.append(primal, _compute_gradient(form, x) + y @ form.A)).max()
    return _Point(residual if residual < np.inf else np.inf, x, y)


def _polish_point(
    workspace: Any, form: StandardForm, x: Array, y: Array, is_active: Array
) -> list[_Point]:
    """Solve with the active rows as equalities, and correct the active set while that is easy."""
    workspace.update_settings(max_iter=_POLISH_ITERATIONS, alpha=1.0)
    is_equality, points = form.lower == form.upper, []
    is_active, max_change_count = is_equality | is_active, 10
    for _ in range(_MAX_ACTIVE_SET_CHANGES):
        workspace.update(
            l=np.where(is_active, form.upper, -np.inf), u=np.where(is_active, form.upper, np.inf)
        )
        workspace.warm_start(x, y * is_active)
        result = osqp_binding.solve_workspace(workspace)
        if result.info.status_val in _UNBOUNDED:
            break
        multipliers = np.where(is_equality, result.y, np.maximum(result.y, 0) * is_active)
        points.append(_evaluate_point(form, result.x.copy(), multipliers))
        errors = np.where(is_active, -result.y, form.A @ result.x - form.upper)
        is_wrong = ~is_equality & (errors > _TOLERANCE)
        if not 0 < is_wrong.sum() <= max_change_count:
            break
        is_active, max_change_count = is_active ^ is_wrong, is_wrong.sum()
    return points
