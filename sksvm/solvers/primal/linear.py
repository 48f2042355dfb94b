"""Entry points of the primal solver."""

import math
from collections.abc import Sequence

import numpy as np

from sksvm.kernels.design import Design
from sksvm.kernels.features import Features
from sksvm.kernels.storage import count_stored_per_row
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.primal.certificate import Certificate, certify_point
from sksvm.solvers.primal.constraints import UserConstraints
from sksvm.solvers.primal.driver import PrimalSolver
from sksvm.solvers.primal.losses import CrammerSingerLoss, IntervalLoss, Loss
from sksvm.solvers.primal.multipliers import estimate_multipliers
from sksvm.solvers.primal.penalty import Penalty
from sksvm.solvers.primal.problem import PrimalPoint, PrimalProblem
from sksvm.solvers.primal.reduced_program import ReducedProgram
from sksvm.solvers.primal.screening import select_undecided
from sksvm.solvers.problem import ConstraintBuilder, RiskProblem
from sksvm.solvers.solution import Solution, SolverStatus, WarmStart
from sksvm.threads import map_threads

# With less work in a pass over a problem, threads spend their time waiting for the GIL. The unit
# is a stored value, and each sample adds the work of several.
_MIN_THREADED_WORK, _WORK_PER_SAMPLE = 20_000, 20


def solve_linear(risk: RiskProblem, options: SolverOptions, start: WarmStart) -> Solution:
    """Solve a binary or regression problem with the linear kernel."""
    return _run_solver(_convert_problem(risk), options, start)


def solve_linear_problems(
    risks: Sequence[RiskProblem], options: SolverOptions, starts: Sequence[WarmStart]
) -> list[Solution]:
    """Solve several problems, on threads if they spend most of their time outside the GIL."""

    def solve_problem(index: int) -> Solution:
        risk = risks[index]
        if risk.features is not features or risk.constraints:
            return solve_linear(risk, options, starts[index])
        # One-versus-rest problems differ only in their losses.
        loss = IntervalLoss.from_hinge_loss(risk.loss) if index else first.loss
        return _run_solver(first.replace_loss(loss), options, starts[index])

    features = risks[0].features
    if not risks[0].constraints:
        first = _convert_problem(risks[0])
    work = len(features.rows) * (count_stored_per_row(features.X) + _WORK_PER_SAMPLE)
    # The user's constraint function may not be thread-safe.
    if len(risks) == 1 or risks[0].constraints or work < _MIN_THREADED_WORK:
        return [solve_problem(index) for index in range(len(risks))]
    # The threads would otherwise each compute the statistics that they share.
    _ = first.design.squared_row_norms
    return map_threads(solve_problem, range(len(risks)))


def compute_budget_multiplier(risk: RiskProblem, solution: WarmStart, budget: float) -> float:
    """Return the factor on the costs at which the loss, at the present costs, equals ``budget``.

    It comes from `~sksvm.programs.primal.budget_program` on the samples that are undecided at the
    problem's solution, so it is exact only if it is near 1.
    """
    problem = _convert_problem(risk)
    with np.errstate(all="ignore"):
        certificate = certify_point(problem, _build_start(problem, solution))
        rows = select_undecided(problem, certificate)
        return ReducedProgram(problem, certificate, rows).compute_budget_multiplier(budget)


def solve_crammer_singer(
    features: Features,
    loss: CrammerSingerLoss,
    constraints: Sequence[ConstraintBuilder],
    solver: str,
    options: SolverOptions,
    start: WarmStart,
) -> Solution:
    """Solve `~sksvm.programs.primal.crammer_singer_program`."""
    return _run_solver(_build_problem(features, loss, "l2", constraints, solver), options, start)


def _run_solver(problem: PrimalProblem, options: SolverOptions, start: WarmStart) -> Solution:
    solver = PrimalSolver(problem, options)
    # A step that overflows is rejected, and a point that does fails its certificate.
    with np.errstate(all="ignore"):
        certificate, status = solver.solve(_build_start(problem, start))
    return _build_solution(problem, certificate, solver.iteration_count, status)


def _convert_problem(risk: RiskProblem) -> PrimalProblem:
    loss = IntervalLoss.from_hinge_loss(risk.loss)
    settings = risk.penalty, risk.constraints, risk.solver, risk.is_hard_margin
    return _build_problem(risk.features, loss, *settings)


def _build_problem(
    features: Features,
    loss: Loss,
    penalty_name: str,
    builders: Sequence[ConstraintBuilder],
    solver: str,
    is_hard_margin: bool = False,
) -> PrimalProblem:
    if builders:
        # A constraint can give weight to a column that stores nothing.
        design = Design.from_rows(features.X, features.rows, features.fit_intercept, True)
    else:
        design = features.design
    design = design.standardize() if penalty_name == "standardized" else design
    constraints = UserConstraints.from_builders(builders, design, solver)
    shape = (*loss.output_shape, design.rows.parameter_count)
    bounds = None if constraints is None else constraints.bounds
    penalty = Penalty(shape, design.rows.feature_count, penalty_name == "l1", bounds)
    return PrimalProblem(design, loss, penalty, constraints, solver, is_hard_margin)


def _build_start(problem: PrimalProblem, start: WarmStart) -> PrimalPoint:
    loss, linear = problem.loss, problem.linear_constraints
    x, multipliers = problem.build_constant(loss.center), np.zeros(loss.target.shape)
    if start.weights is not None:
        theta = problem.design.to_parameters(start.weights[..., :-1], start.weights[..., -1])
        x = problem.penalty.clip(problem.to_variables(theta))
    if start.dual_coef is not None and isinstance(loss, IntervalLoss):
        multipliers = np.clip(start.dual_coef, loss.lower, loss.upper)
    elif start.weights is not None:
        multipliers = estimate_multipliers(problem, x)
    return PrimalPoint(x, multipliers, np.zeros(0 if linear is None else len(linear.rhs)))


def _build_solution(
    problem: PrimalProblem, certificate: Certificate, n_iter: int, status: SolverStatus
) -> Solution:
    point = certificate.point
    coef, intercept = problem.design.to_model(problem.get_parameters(point.x))
    if status is SolverStatus.CONVERGED:
        intercept += _compute_intercept_shift(problem, certificate)
    is_joint = bool(problem.loss.output_shape)
    if is_joint and problem.constraints is None:
        # Only the differences between the intercepts matter.
        intercept = intercept - intercept.mean()
    return Solution(
        dual_coef=np.zeros(len(point.multipliers)) if is_joint else point.multipliers,
        intercept=intercept if is_joint else float(intercept),
        objective=certificate.objective,
        duality_gap=certificate.duality_gap,
        kkt_violation=certificate.kkt_violation,
        n_iter=n_iter,
        status=status,
        norm=math.sqrt((problem.penalty.ridge * point.x) @ point.x),
        coef=coef,
    )


def _compute_intercept_shift(problem: PrimalProblem, certificate: Certificate) -> float:
    """Return the distance to the midpoint of the optimal intercepts, which libsvm chooses."""
    loss, beta = problem.loss, certificate.point.multipliers
    has_free_intercept = problem.design.rows.has_intercept and problem.constraints is None
    if not isinstance(loss, IntervalLoss) or loss.is_squared or not has_free_intercept:
        return 0.0
    low, high = loss.compute_intercept_interval(certificate.residuals, beta)
    return (low + high) / 2 if -np.inf < low < high < np.inf else 0.0
