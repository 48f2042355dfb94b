"""Select the dual or the primal solver for a problem, and run it."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import scipy.sparse as sp

from sksvm.aliases import Array
from sksvm.kernels.design import compute_median
from sksvm.kernels.features import Features
from sksvm.kernels.storage import stack_rows
from sksvm.solvers.dual.risk import solve_risk_dual
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.primal.linear import solve_linear_problems
from sksvm.solvers.problem import RiskProblem
from sksvm.solvers.solution import Solution, SolutionBatch, SolverStatus, WarmStart

# The dual solver has far less overhead for each problem, but its time grows faster with the
# samples. The first limit is for dense kernel values that several solves share, since computing
# them is expensive beside a pass of coordinate descent.
_MAX_SHARED_DUAL_SAMPLES, _MAX_DUAL_SAMPLES = 2000, 256
# With few features, Newton's steps are so cheap that the first limit is lower.
_DUAL_SAMPLES_PER_FEATURE, _MIN_SHARED_DUAL_SAMPLES = 30, 700
# It is lower for class pairs at one C too, since a kernel value between two classes is used once.
_MAX_PAIR_SAMPLES = 1000
# The dual solver's time also grows with C ||x||², which hardly affects the primal solver. This is
# the limit at the largest sample count.
_MAX_DUAL_SCALED_COST = 1e4
# On wide dense data, kernel values cost less than the passes of coordinate descent up to this many
# samples, from this value of C ||x||².
_MAX_WIDE_DUAL_SAMPLES, _MIN_WIDE_SCALED_COST = 1000, 20.0
# The relative gap is of the order of the KKT violation times C, so it needs a tighter tolerance.
_GAP_TOLERANCE_FACTOR, _MIN_DUAL_TOL = 0.01, 1e-12


def select_solver(problem: RiskProblem, sample_count: int) -> Literal["dual", "primal"]:
    """Return the faster applicable solver, for subproblems of up to ``sample_count`` samples."""
    features, loss = problem.features, problem.loss
    if not features.is_linear:
        return "dual"
    if not problem.has_kernel_dual or loss.squared or problem.is_hard_margin:
        return "primal"
    is_wide, is_dense = sample_count <= features.X.shape[1], not sp.issparse(features.X)
    is_small = sample_count <= _MAX_DUAL_SAMPLES or (is_dense and _is_gram_amortized(features.root))
    if not (is_small or (is_wide and is_dense and sample_count <= _MAX_WIDE_DUAL_SAMPLES)):
        return "primal"
    scaled_cost = _compute_scaled_cost(problem)
    if is_wide:
        # There is usually a hard margin, so a larger C does not slow the dual solver.
        is_dual = is_small or scaled_cost > _MIN_WIDE_SCALED_COST
    else:
        scaled_cost *= (sample_count / _MAX_SHARED_DUAL_SAMPLES) ** 1.5
        is_dual = scaled_cost < _MAX_DUAL_SCALED_COST
    return "dual" if is_dual else "primal"


def _is_gram_amortized(features: Features) -> bool:
    """Return whether several solves share dense kernel values, and are small enough to repay them.

    The largest subproblem decides, since the first one to need the values computes them all.
    """
    limit = max(_DUAL_SAMPLES_PER_FEATURE * features.X.shape[1], _MIN_SHARED_DUAL_SAMPLES)
    limit = min(limit, _MAX_SHARED_DUAL_SAMPLES)
    if features.subproblems is None:
        return features.solve_count > 1 and len(features.rows) <= limit
    if features.subproblems.labels is not None and features.solve_count == 1:
        limit = min(limit, _MAX_PAIR_SAMPLES)
    return features.subproblems.sizes.max() <= limit


def _compute_scaled_cost(problem: RiskProblem) -> float:
    """Return ``C ||x||²`` for a typical sample, relative to half the range of the targets."""
    # One outlier must not decide for every class pair. A pair that fails is solved again.
    cost = problem.loss.cost.max() * compute_median(problem.features.norms) ** 2
    return float(2 * cost / (np.ptp(problem.loss.target) or 2))


def try_dual_solver(
    problem: RiskProblem, offsets: Array, options: SolverOptions, start: WarmStart
) -> tuple[SolutionBatch, Array] | None:
    """Solve concatenated subproblems by their duals, unless `select_solver` prefers the primal.

    Returns the solutions, and the indices of those that the primal solver must replace.
    """
    sample_count = max((offsets[1:] - offsets[:-1]).tolist())
    if select_solver(problem, sample_count) != "dual":
        return None
    if not problem.features.is_linear:
        return solve_risk_dual(problem, offsets, options, start), offsets[:0]
    if start.dual_coef is None and start.weights is not None:
        # Only the primal solver can start from weights.
        return None
    # This many blocks cost about as much as the primal solver, which then takes over.
    max_iter = 150 + sample_count // 8
    max_iter = min(max_iter, options.max_iter) if options.max_iter >= 0 else max_iter
    tol = options.tol * (_GAP_TOLERANCE_FACTOR if problem.bounds_gap else 1)
    if problem.bounds_gap and sample_count <= problem.features.X.shape[1]:
        # With a hard margin, a larger C raises the gap and leaves the objective as it is.
        tol = min(tol, max(options.tol / (1 + _compute_scaled_cost(problem)), _MIN_DUAL_TOL))
    solutions = solve_risk_dual(
        problem, offsets, options._replace(tol=tol, max_iter=max_iter), start
    )
    is_certified = solutions.kkt_violation <= options.tol
    if problem.bounds_gap:
        is_certified &= solutions.duality_gap <= options.tol * solutions.objective
    solutions.status[:] = SolverStatus.CONVERGED
    return solutions, (~is_certified).nonzero()[0]


def build_primal_start(solution: Solution | SolutionBatch) -> WarmStart:
    """Return the primal solver's start, from what the dual solver could not certify."""
    if not np.isfinite(solution.objective).all():
        return WarmStart()
    if sp.issparse(solution.coef):
        # Dense weights for each subproblem could take far more memory than X.
        return WarmStart(solution.dual_coef)
    return WarmStart.from_solution(solution)


def replace_solutions(
    batch: SolutionBatch, indices: Array, entries: Array, solutions: Sequence[Solution]
) -> SolutionBatch:
    """Return a batch of linear models, with other solutions for some subproblems.

    ``entries`` has the indices in the batch's ``dual_coef`` of the samples of those solutions.
    """
    other, count = SolutionBatch.from_solutions(solutions), len(batch.objective)
    order = np.arange(count)
    order[indices] = count + np.arange(len(indices))
    arrays = {
        name: np.concatenate([values, getattr(other, name)])[order]
        for name, values in batch._asdict().items()
        if name not in ("dual_coef", "coef", "product")
    }
    dual_coef, coef = batch.dual_coef.copy(), stack_rows([batch.coef, other.coef])[order]
    dual_coef[entries] = other.dual_coef
    return SolutionBatch(dual_coef, coef=coef, product=None, **arrays)


def solve_problem(problem: RiskProblem, options: SolverOptions, start: WarmStart) -> Solution:
    """Solve a problem with the solver that `select_solver` returns."""
    return solve_problems([problem], options, [start])[0]


def solve_problems(
    problems: Sequence[RiskProblem], options: SolverOptions, starts: Sequence[WarmStart]
) -> list[Solution]:
    """Solve several problems, with one call to the primal solver for those that need it."""
    solutions: dict[int, Solution] = {}
    starts = list(starts)
    for index, problem in enumerate(problems):
        offsets = np.array([0, len(problem.features.rows)])
        if (result := try_dual_solver(problem, offsets, options, starts[index])) is None:
            continue
        if len(result[1]):
            starts[index] = build_primal_start(result[0].to_solution())
        else:
            solutions[index] = result[0].to_solution()
    if indices := [index for index in range(len(problems)) if index not in solutions]:
        solved = solve_linear_problems(
            [problems[index] for index in indices], options, [starts[index] for index in indices]
        )
        solutions.update(zip(indices, solved, strict=True))
    return [solutions[index] for index in range(len(problems))]
