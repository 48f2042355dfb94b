"""The interface of a formulation, and the samples that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.design import sort_sample
from sksvm.kernels.features import Features
from sksvm.lazy import cp
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.primal.constraints import build_constraints
from sksvm.solvers.problem import ConstraintBuilder
from sksvm.solvers.solution import Solution, SolutionBatch, WarmStart

#: The one-versus-rest decision value of a class with zero total weight. It is finite, so that
#: metrics and calibration accept it.
ABSENT_CLASS_SCORE = -1e30


class TrainingSet(NamedTuple):
    """The samples of one binary, regression, one-class or joint multiclass problem."""

    features: Features
    #: +1 or -1 for a binary problem, and class indices for a joint one.
    y: Array
    #: Sample weights times class weights.
    weight: Array
    #: The user's constraints on each decision function; empty if there are none.
    constraints: tuple[ConstraintBuilder, ...] = ()

    def take(self, indices: Array) -> TrainingSet:
        """Return a subset of the samples."""
        if (features := self.features.take(indices)) is self.features:
            return self
        return TrainingSet(features, self.y[indices], self.weight[indices], self.constraints)


@dataclass(frozen=True)
class TrainingBatch:
    """The training sets of several subproblems, concatenated so that compiled code can loop.

    A sample with zero weight is not trained on, but its decision value may be computed.
    """

    #: Its constraints are those of each subproblem in turn, or all those of the only one.
    samples: TrainingSet
    #: Subproblem i has the samples from ``offsets[i]`` to ``offsets[i + 1]``.
    offsets: Array

    @classmethod
    def from_set(cls, samples: TrainingSet) -> TrainingBatch:
        """Return the batch of one problem."""
        return cls(samples, np.array([0, len(samples.y)]))

    @cached_property
    def sizes(self) -> Array:
        """The sample count of each subproblem."""
        return self.offsets[1:] - self.offsets[:-1]

    def sum_by_subproblem(self, values: Array) -> Array:
        """Sum a value of each sample, along the last axis, in each subproblem."""
        return np.add.reduceat(values, self.offsets[:-1], axis=-1)

    def split(self, start: WarmStart) -> tuple[list[TrainingSet], list[WarmStart]]:
        """Return the samples with positive weight, and the warm start, of each subproblem."""
        sets, starts, is_single = [], [], len(self.offsets) == 2
        for index, (first, end) in enumerate(pairwise(self.offsets.tolist())):
            indices = first + (self.samples.weight[first:end] > 0).nonzero()[0]
            samples, weights = self.samples.take(indices), start.weights
            if not is_single:
                samples = samples._replace(constraints=samples.constraints[index : index + 1])
            if weights is not None and len(weights) == len(self.sizes):
                weights = weights[index]
            sets.append(samples)
            dual_coef = None if start.dual_coef is None else start.dual_coef[indices]
            starts.append(WarmStart(dual_coef, weights))
        return sets, starts


class Formulation(ABC):
    """An SVM optimization problem, with its hyperparameters."""

    #: Whether `to_cvxpy` returns the primal program, and not the dual.
    is_primal: bool = False

    @abstractmethod
    def solve_batch(
        self, batch: TrainingBatch, options: SolverOptions, start: WarmStart
    ) -> SolutionBatch:
        """Solve the problem on each training set of a batch."""

    @abstractmethod
    def to_cvxpy(self, samples: TrainingSet) -> cp.Problem:
        """Return the complete program."""


class SequentialFormulation(Formulation):
    """A formulation that solves each subproblem by itself."""

    @abstractmethod
    def solve(self, samples: TrainingSet, options: SolverOptions, start: WarmStart) -> Solution:
        """Solve the problem on one training set."""

    def solve_all(
        self, sets: Sequence[TrainingSet], options: SolverOptions, starts: Sequence[WarmStart]
    ) -> list[Solution]:
        """Solve the problem on each of several training sets."""
        return [self.solve(each, options, start) for each, start in zip(sets, starts, strict=True)]

    def solve_batch(
        self, batch: TrainingBatch, options: SolverOptions, start: WarmStart
    ) -> SolutionBatch:
        sets, starts = batch.split(start)
        solutions = SolutionBatch.from_solutions(self.solve_all(sets, options, starts))
        if len(solutions.dual_coef) == len(batch.samples.y):
            return solutions
        dual_coef = np.zeros(len(batch.samples.y))
        dual_coef[batch.samples.weight > 0] = solutions.dual_coef
        return solutions._replace(dual_coef=dual_coef)


def create_variables(samples: TrainingSet) -> tuple[cp.Variable, cp.Variable, list[cp.Constraint]]:
    """Return ``coef`` and ``intercept`` of a primal program, and the constraints on them."""
    coef = cp.Variable(samples.features.X.shape[1], name="coef")
    intercept = cp.Variable(name="intercept")
    constraints = [] if samples.features.fit_intercept else [intercept == 0]
    for builder in samples.constraints:
        constraints = build_constraints(builder, coef, intercept) + constraints
    return coef, intercept, constraints


def scale_tolerance(options: SolverOptions, y: Array) -> SolverOptions:
    """Make ``tol`` relative to the range of y if that is below 1, since any model would meet it."""
    ordered, target_range = sort_sample(y), np.ptp(y).item()
    if (count := len(ordered)) > 20:
        # An extreme target must not hide the scale of the others.
        low, high = ordered.item(count // 20), ordered.item(-1 - count // 20)
        target_range = min(target_range, 10 * (high - low)) or target_range
    return options._replace(tol=options.tol * target_range) if 0 < target_range < 1 else options
