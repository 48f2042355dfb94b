"""nu-SVC and nu-SVR (Schölkopf et al., 2000), and the one-class SVM (Schölkopf et al., 2001)."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from sksvm.aliases import Array
from sksvm.formulations.base import Formulation, TrainingBatch, TrainingSet, scale_tolerance
from sksvm.kernels.gram import Gram
from sksvm.lazy import cp
from sksvm.solvers.dual.driver import DualResult
from sksvm.solvers.dual.problem import DualProblem
from sksvm.solvers.dual.refinement import solve_dual
from sksvm.solvers.dual.risk import build_solutions
from sksvm.solvers.dual.state import SolverState, initialize_state
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.solution import SolutionBatch, SolverStatus, WarmStart

_SIDE_SIGNS = np.array([[1.0], [-1.0]])


@dataclass(frozen=True)
class NuFormulation(Formulation):
    """A dual in which the sum of the coefficients is a fraction nu of its maximum."""

    nu: float

    @abstractmethod
    def build_problem(self, batch: TrainingBatch, gram: Gram) -> DualProblem:
        """Return the problem that `solve_batch` solves and `to_cvxpy` states."""

    def to_cvxpy(self, samples: TrainingSet) -> cp.Problem:
        problem = self.build_problem(
            TrainingBatch.from_set(samples), samples.features.uncached_gram
        )
        return problem.to_cvxpy(samples.features.cache_bytes)

    def initialize_problem(
        self, batch: TrainingBatch, start: WarmStart
    ) -> tuple[DualProblem, SolverState]:
        """Return the problem, and a state from the warm start rescaled to the problem's sums."""
        problem = self.build_problem(batch, batch.samples.features.gram)
        if start.dual_coef is not None:
            sums = batch.sum_by_subproblem(np.abs(start.dual_coef) * (batch.samples.weight > 0))
            factors = np.abs(problem.equality_rhs).sum(axis=0) / np.where(sums > 0, sums, np.inf)
            start = WarmStart(start.dual_coef * problem.repeat_by_sample(factors))
        return problem, initialize_state(problem, start)


def _build_two_sided_problem(
    batch: TrainingBatch, gram: Gram, linear: Array, limits: Array, sums: Array
) -> DualProblem:
    """Return the dual with variables up to ``limits[0]``, down to ``-limits[1]``, and two sums."""
    bounds, rows = _SIDE_SIGNS * limits, batch.samples.features.rows
    lower, upper = np.minimum(bounds, 0.0), np.maximum(bounds, 0.0)
    linear = np.array([linear, linear])
    return DualProblem(gram, rows, batch.offsets, linear, lower, upper, _SIDE_SIGNS * sums)


class NuClassification(NuFormulation):
    """Binary classification, with the margin as a variable."""

    def build_problem(self, batch: TrainingBatch, gram: Gram) -> DualProblem:
        samples = batch.samples
        limits = samples.weight * (_SIDE_SIGNS * samples.y > 0)
        totals = batch.sum_by_subproblem(limits)
        # Weights, or the draw of a fold, can make a nu infeasible that suits the class sizes.
        sums = np.minimum(self.nu * totals.sum(axis=0) / 2, totals.min(axis=0))
        return _build_two_sided_problem(batch, gram, np.zeros(len(samples.y)), limits, sums)

    def solve_batch(
        self, batch: TrainingBatch, options: SolverOptions, start: WarmStart
    ) -> SolutionBatch:
        problem, state = self.initialize_problem(batch, start)
        tols = np.full(len(batch.sizes), options.tol)
        while True:
            certificate, violations, statuses = solve_dual(problem, state, options, tols)
            multipliers = certificate.compute_multipliers()
            # The model is divided by its margin, which magnifies the violation if it is small.
            margins = (multipliers[0] - multipliers[1]) / 2
            targets = options.tol * np.minimum(1.0, margins)
            is_unfinished = (violations > targets) & (statuses == SolverStatus.CONVERGED)
            is_unfinished &= violations > 0
            if not is_unfinished.any():
                break
            tighter = np.maximum(0.5 * targets, 1e-3 * violations)
            tols = np.where(is_unfinished, tighter, tols)
        statuses[violations <= targets] = SolverStatus.CONVERGED
        is_late = statuses == SolverStatus.OUT_OF_ITERATIONS
        statuses[(margins <= violations) & ~is_late] = SolverStatus.NO_MARGIN
        # If nu is infeasible, the lighter class is all at its bound, so its multiplier is free in
        # one direction. The less feasible nu is, the more the heavier class should win.
        totals = batch.sum_by_subproblem(np.abs(problem.lower + problem.upper))
        excess = np.maximum(self.nu * totals.sum(axis=0) / (2 * totals.min(axis=0)) - 1, 0)
        shift, lighter = np.maximum(margins, 0) * excess, totals.argmin(axis=0)
        multipliers[lighter, np.arange(len(shift))] += 2 * shift * _SIDE_SIGNS[lighter, 0]
        scales = np.maximum(margins + shift, violations)
        scales[scales == 0] = 1.0
        result = DualResult(certificate, violations / np.minimum(1.0, scales), statuses)
        solutions = build_solutions(batch.samples.features, result, multipliers, scales)
        solutions.unit_bounds[:] = 1 / scales[:, None]
        return solutions


@dataclass(frozen=True)
class NuRegression(NuFormulation):
    """Regression, with the width of the tube as a variable."""

    C: float

    def build_problem(self, batch: TrainingBatch, gram: Gram) -> DualProblem:
        cost = self.C * batch.samples.weight
        sums = self.nu * batch.sum_by_subproblem(cost) / 2
        return _build_two_sided_problem(batch, gram, -batch.samples.y, cost, sums)

    def solve_batch(
        self, batch: TrainingBatch, options: SolverOptions, start: WarmStart
    ) -> SolutionBatch:
        samples = batch.samples
        # Targets with a large offset would cost the gradient its last digits.
        shift = float(np.median(samples.y))
        batch = replace(batch, samples=samples._replace(y=samples.y - shift))
        problem, state = self.initialize_problem(batch, start)
        tols = np.full(len(batch.sizes), scale_tolerance(options, samples.y).tol)
        result = solve_dual(problem, state, options, tols)
        multipliers = result.certificate.compute_multipliers()
        solutions = build_solutions(samples.features, result, multipliers)
        solutions.unit_bounds[:] = self.C
        return solutions._replace(intercept=solutions.intercept + shift)


class OneClass(NuFormulation):
    """The smallest region that excludes at most a fraction nu of the samples."""

    def build_problem(self, batch: TrainingBatch, gram: Gram) -> DualProblem:
        upper, rows = batch.samples.weight[None], batch.samples.features.rows
        zeros = np.zeros(upper.shape)
        return DualProblem(
            gram, rows, batch.offsets, zeros, zeros, upper, self.nu * batch.sum_by_subproblem(upper)
        )

    def solve_batch(
        self, batch: TrainingBatch, options: SolverOptions, start: WarmStart
    ) -> SolutionBatch:
        problem, state = self.initialize_problem(batch, start)
        # Decision values are proportional to the sum and to the scale of the kernel.
        scales = problem.equality_rhs[0] * (np.median(problem.norms) or problem.norms.max()) ** 2
        tols = options.tol * np.where(scales > 0, np.minimum(1.0, scales), 1.0)
        result = solve_dual(problem, state, options, tols)
        # Only samples at their bound may be outliers, and their weight is at most nu. So the
        # threshold goes just below all the others, and not through their mean.
        up = np.where(state.beta < problem.upper, problem.linear + state.values, np.inf)
        error = np.minimum(1000 * result.certificate.estimate_rounding_error(), tols)
        threshold = problem.reduce_by_subproblem(up, np.minimum) - error
        multipliers = np.minimum(result.certificate.compute_multipliers(), threshold)
        solutions = build_solutions(batch.samples.features, result, multipliers)
        solutions.unit_bounds[:] = 1.0
        return solutions
