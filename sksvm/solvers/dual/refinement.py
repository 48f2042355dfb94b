"""Solve dual problems by mixed-precision iterative refinement (Moler, 1967).

Kernel values in single precision take half the time and memory. So a large subproblem is solved
with those first. The gradients that the certificate depends on are then recomputed in double
precision, and the solve continues in double precision if they do not meet the tolerance.
"""

from dataclasses import replace

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.labels import SAFETY_FACTOR
from sksvm.solvers.dual.certificate import DualCertificate
from sksvm.solvers.dual.driver import DualResult, solve_subproblems
from sksvm.solvers.dual.problem import DualProblem
from sksvm.solvers.dual.state import SolverState
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.solution import SolverStatus

# A kernel matrix that takes fewer nanoseconds than this does not repay recomputing its gradients.
_MIN_MATRIX_COST = 8e6
# The error bound is of first order, so a subproblem with a larger entry error stays in double.
_MAX_ENTRY_ERROR = 1e-3


def solve_dual(
    problem: DualProblem, state: SolverState, options: SolverOptions, tols: Array
) -> DualResult:
    """Advance a state until the KKT violation of each subproblem is within its tolerance."""
    if problem.gram.entry_cost * len(problem.samples) ** 2 > _MIN_MATRIX_COST:
        _solve_approximately(problem, state, options, tols)
    while True:
        result = solve_subproblems(problem, state, options, tols)
        if not _recompute_values(problem, state, result.statuses):
            return result


def _solve_approximately(
    problem: DualProblem, state: SolverState, options: SolverOptions, tols: Array
) -> None:
    """Solve the subproblems that gain by it in single precision, and recompute their values."""
    gram, sizes = problem.gram, problem.sizes
    # A solve that is resumed has too little left to do.
    is_selected = (gram.entry_cost * sizes**2 > _MIN_MATRIX_COST) & (state.block_counts == 0)
    if gram.retained_rows is not None:
        is_selected &= sizes > gram.max_undivided_size
    if not is_selected.any() or (approximation := gram.create_approximation()) is None:
        return
    # With coefficients of order 1, a tighter tol would need every value again in double precision.
    is_selected &= approximation.gram.noise * np.sqrt(sizes) < tols
    entry_errors = approximation.entry_errors[problem.samples]
    is_selected &= problem.reduce_by_subproblem(entry_errors, np.maximum) < _MAX_ENTRY_ERROR
    if not is_selected.any():
        return
    magnitudes = np.abs(state.beta.sum(axis=0) - state.pending)
    approximate = replace(problem, gram=approximation.gram)
    solve_subproblems(approximate, state, options._replace(polish=False), tols, is_selected)
    # The errors of the terms that remain may all have one sign. Those of the steps that have
    # cancelled since are independent.
    totals = problem.reduce_by_subproblem(magnitudes + np.abs(state.beta.sum(axis=0)))
    totals += SAFETY_FACTOR * np.sqrt(state.squared_path_lengths)
    mask = is_selected.repeat(sizes)
    state.errors[mask] += entry_errors[mask] * totals.repeat(sizes)[mask]
    _recompute_values(problem, state, np.full(len(sizes), SolverStatus.CONVERGED))


def _recompute_values(problem: DualProblem, state: SolverState, statuses: Array) -> bool:
    """Recompute the approximate values that the certificate needs. Return whether there were any.

    A value is screened out if its coefficient is zero, and is optimal for any error within its
    bound. A stalled subproblem is not screened, since its point is rescaled afterwards.
    """
    if not np.count_nonzero(state.errors):
        return False
    gram, samples, coef = problem.gram, problem.samples, state.beta.sum(axis=0) - state.pending
    multipliers = problem.repeat_by_sample(DualCertificate(problem, state).compute_multipliers())
    slopes = problem.linear + state.values - multipliers
    may_move = (state.beta < problem.upper) & ~(slopes > state.errors)
    may_move |= (state.beta > problem.lower) & ~(slopes < -state.errors)
    is_stalled = statuses == SolverStatus.STALLED
    is_stale = may_move.any(axis=0) | (coef != 0) | is_stalled.repeat(problem.sizes)
    is_stale &= state.errors != 0

    def recompute_subproblem(index: int) -> None:
        first, end = problem.offsets[index : index + 2]
        support, rows = (first + each[first:end].nonzero()[0] for each in (coef, is_stale))
        if is_stale[support].all():
            state.values[support] = gram.multiply_symmetric(samples[support], coef[support])
            rows = rows[coef[rows] == 0]
        if len(rows):
            state.values[rows] = gram.matvec(samples[rows], samples[support], coef[support])

    indices = problem.reduce_by_subproblem(is_stale, np.logical_or).nonzero()[0].tolist()
    gram.map_jobs(recompute_subproblem, indices)
    state.errors[is_stale] = 0
    return bool(indices)
