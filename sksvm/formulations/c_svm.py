"""C-SVM classification (Cortes and Vapnik, 1995) and regression (Drucker et al., 1997)."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sksvm.aliases import Array
from sksvm.exceptions import NotSeparableError
from sksvm.formulations.base import (
    SequentialFormulation,
    TrainingBatch,
    TrainingSet,
    create_variables,
    scale_tolerance,
)
from sksvm.formulations.hard_margin import solve_hard_margin
from sksvm.lazy import cp
from sksvm.programs.primal import maximal_margin_program, regression_program, soft_margin_program
from sksvm.solvers.dual.problem import DualProblem
from sksvm.solvers.losses import HingeLoss
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.primal.linear import solve_linear_problems
from sksvm.solvers.problem import Penalty, RiskProblem
from sksvm.solvers.selection import (
    build_primal_start,
    replace_solutions,
    solve_problems,
    try_dual_solver,
)
from sksvm.solvers.solution import Solution, SolutionBatch, WarmStart

#: C of the soft margin that replaces a hard margin, times the variance in feature space.
FALLBACK_C = 1000.0


@dataclass(frozen=True, kw_only=True)
class CostFormulation(SequentialFormulation):
    """A penalty plus C times a hinge loss. An infinite C allows no slack."""

    C: float
    squared: bool = False
    penalty: Penalty = "l2"
    solver: str = "OSQP"
    is_primal: bool = False
    #: Whether C is divided by the total weight of each subproblem.
    average: bool = False

    def get_unit_costs(self, samples: TrainingSet) -> tuple[float, float]:
        """Return the cost of slack below and above a margin, per unit of sample weight."""
        return self.C, self.C

    def scale_options(self, options: SolverOptions, samples: TrainingSet) -> SolverOptions:
        """Return the options, with ``tol`` in the units of the targets."""
        return options

    def compute_costs(self, samples: TrainingSet) -> Array:
        """Return both costs of every sample, of shape ``(2, n_samples)``."""
        unit_costs = np.array(self.get_unit_costs(samples))[:, None]
        if math.isinf(unit_costs.item(0)) or math.isinf(unit_costs.item(1)):
            # A sample with zero weight has zero cost all the same.
            unit_costs = np.where(samples.weight > 0, unit_costs, 0.0)
        return unit_costs * samples.weight

    @abstractmethod
    def build_loss(self, samples: TrainingSet) -> HingeLoss:
        """Return the loss."""

    @abstractmethod
    def build_primal_program(self, samples: TrainingSet, loss: HingeLoss) -> cp.Problem:
        """Return the primal program of a linear model."""

    def build_problem(self, samples: TrainingSet) -> RiskProblem:
        """Return the problem that `solve` solves and `to_cvxpy` states."""
        loss = self.build_loss(samples)
        fields = samples.features, loss, self.penalty, samples.constraints, self.solver
        return RiskProblem(*fields, bounds_gap=self.is_primal)

    def to_cvxpy(self, samples: TrainingSet) -> cp.Problem:
        features, loss = samples.features, self.build_problem(samples).loss
        if self.is_primal:
            return self.build_primal_program(samples, loss)
        gram, offsets = features.uncached_gram, TrainingBatch.from_set(samples).offsets
        dual = DualProblem.from_loss(gram, features.rows, offsets, loss, features.fit_intercept)
        return dual.to_cvxpy(features.cache_bytes)

    def solve_batch(
        self, batch: TrainingBatch, options: SolverOptions, start: WarmStart
    ) -> SolutionBatch:
        samples, result = batch.samples, None
        if math.isfinite(self.C) and not (self.average or self.squared):
            scaled_options = self.scale_options(options, samples)
            problem = self.build_problem(samples)
            result = try_dual_solver(problem, batch.offsets, scaled_options, start)
        if result is None:
            return super().solve_batch(batch, options, start)
        solutions, failed = result
        if len(failed):
            sets, starts = batch.split(build_primal_start(solutions))
            problems = [self.build_problem(sets[index]) for index in failed]
            solved = solve_linear_problems(problems, scaled_options, [starts[i] for i in failed])
            is_failed = np.isin(np.arange(len(sets)), failed).repeat(batch.sizes)
            entries = np.flatnonzero(is_failed & (samples.weight > 0))
            solutions = replace_solutions(solutions, failed, entries, solved)
        solutions.unit_bounds[:] = self.get_unit_costs(samples)
        return solutions

    def solve(self, samples: TrainingSet, options: SolverOptions, start: WarmStart) -> Solution:
        return self.solve_all([samples], options, [start])[0]

    def solve_all(
        self, sets: Sequence[TrainingSet], options: SolverOptions, starts: Sequence[WarmStart]
    ) -> list[Solution]:
        options = self.scale_options(options, sets[0])
        problems = [self.build_problem(samples) for samples in sets]
        if math.isinf(self.C):
            return [
                solve_hard_margin(problem, options, start)
                for problem, start in zip(problems, starts, strict=True)
            ]
        solutions = solve_problems(problems, options, starts)
        return [
            solution._replace(unit_bounds=self.get_unit_costs(samples))
            for samples, solution in zip(sets, solutions, strict=True)
        ]


@dataclass(frozen=True, kw_only=True)
class SoftMargin(CostFormulation):
    """Binary classification, with the slacks summed or averaged."""

    def get_unit_costs(self, samples: TrainingSet) -> tuple[float, float]:
        cost = self.C / (samples.weight.sum() if self.average else 1.0)
        return cost, cost

    def build_loss(self, samples: TrainingSet) -> HingeLoss:
        return HingeLoss.from_labels(samples.y, self.compute_costs(samples)[0], self.squared)

    def build_primal_program(self, samples: TrainingSet, loss: HingeLoss) -> cp.Problem:
        coef, intercept, constraints = create_variables(samples)
        X, y = samples.features.X, samples.y
        if np.isinf(self.C):
            rows = np.flatnonzero(samples.weight)
            return maximal_margin_program(coef, intercept, X[rows], y[rows], constraints)
        form = {"squared": self.squared, "lasso": self.penalty == "l1"}
        return soft_margin_program(coef, intercept, X, y, loss.cost[0], constraints, **form)


@dataclass(frozen=True)
class HardMarginWithFallback(SequentialFormulation):
    """A hard margin or, if the data is not separable, a soft margin with a large C."""

    hard_margin: SoftMargin

    @property
    def is_primal(self) -> bool:  # type: ignore[override]
        return self.hard_margin.is_primal

    def to_cvxpy(self, samples: TrainingSet) -> cp.Problem:
        return self.hard_margin.to_cvxpy(samples)

    def solve(self, samples: TrainingSet, options: SolverOptions, start: WarmStart) -> Solution:
        try:
            return self.hard_margin.solve(samples, options, start)
        except NotSeparableError:
            gram, rows = samples.features.uncached_gram, samples.features.rows
            fraction = samples.weight / samples.weight.sum()
            variance = fraction @ (gram.diagonal[rows] - gram.matvec(rows, rows, fraction))
        soft_margin = replace(self.hard_margin, C=FALLBACK_C / (variance if variance > 0 else 1.0))
        return soft_margin.solve(samples, options, start)._replace(separable=False)


@dataclass(frozen=True, kw_only=True)
class EpsilonRegression(CostFormulation):
    """Regression with the epsilon-insensitive loss, tilted to estimate a quantile."""

    epsilon: float = 0.0
    quantile: float = 0.5

    def get_unit_costs(self, samples: TrainingSet) -> tuple[float, float]:
        return 2 * self.quantile * self.C, 2 * (1 - self.quantile) * self.C

    def scale_options(self, options: SolverOptions, samples: TrainingSet) -> SolverOptions:
        return scale_tolerance(options, samples.y)

    def build_loss(self, samples: TrainingSet) -> HingeLoss:
        costs = self.compute_costs(samples)
        return HingeLoss.from_targets(samples.y, costs, self.epsilon, self.squared)

    def build_primal_program(self, samples: TrainingSet, loss: HingeLoss) -> cp.Problem:
        coef, intercept, constraints = create_variables(samples)
        data = samples.features.X, samples.y, loss.cost[0], self.epsilon
        return regression_program(coef, intercept, *data, constraints, squared=self.squared)
