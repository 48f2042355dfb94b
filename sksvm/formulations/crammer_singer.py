"""The multiclass SVM of Crammer and Singer (2001), which fits all classes in one program."""

from dataclasses import dataclass

import numpy as np

from sksvm.formulations.base import ABSENT_CLASS_SCORE, SequentialFormulation, TrainingSet
from sksvm.kernels.storage import to_dense
from sksvm.lazy import cp
from sksvm.programs.primal import crammer_singer_program
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.primal.constraints import build_constraints
from sksvm.solvers.primal.linear import solve_crammer_singer
from sksvm.solvers.primal.losses import CrammerSingerLoss
from sksvm.solvers.solution import Solution, WarmStart


@dataclass(frozen=True)
class CrammerSinger(SequentialFormulation):
    """A linear model for each of ``class_count`` classes, with one slack for each sample."""

    C: float
    class_count: int
    solver: str = "OSQP"
    is_primal = True

    def to_cvxpy(self, samples: TrainingSet) -> cp.Problem:
        X = samples.features.X
        coef = cp.Variable((self.class_count, X.shape[1]), name="coef")
        intercept = cp.Variable(self.class_count, name="intercept")
        constraints = [] if samples.features.fit_intercept else [intercept == 0]
        for label, builder in enumerate(samples.constraints):
            constraints += build_constraints(builder, coef[label], intercept[label])
        cost = self.C * samples.weight
        return crammer_singer_program(coef, intercept, X, samples.y, cost, constraints)

    def solve(self, samples: TrainingSet, options: SolverOptions, start: WarmStart) -> Solution:
        present, labels = np.unique(samples.y, return_inverse=True)
        constraints = [samples.constraints[label] for label in present if samples.constraints]
        loss = CrammerSingerLoss(labels, len(present), self.C * samples.weight)
        start = WarmStart(weights=None if start.weights is None else start.weights[present])
        solution = solve_crammer_singer(
            samples.features, loss, constraints, self.solver, options, start
        )
        if len(present) == self.class_count:
            return solution
        coef = np.zeros((self.class_count, samples.features.X.shape[1]))
        intercept = np.full(self.class_count, ABSENT_CLASS_SCORE)
        coef[present], intercept[present] = to_dense(solution.coef), solution.intercept
        return solution._replace(coef=coef, intercept=intercept)
