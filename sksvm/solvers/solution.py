"""Solver results and warm starts."""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array, Matrix
from sksvm.kernels.storage import stack_rows, to_dense


class SolverStatus(enum.IntEnum):
    """The reason that a solver stopped."""

    CONVERGED = 0
    OUT_OF_ITERATIONS = 1
    STALLED = 2
    #: The margin of a nu-SVM is smaller than its KKT violation.
    NO_MARGIN = 3
    #: A hard margin was neither found nor proved infeasible.
    UNDECIDED = 4

    @classmethod
    def from_flags(cls, converged: bool, out_of_iterations: bool) -> SolverStatus:
        """Return the status of a solve that has stopped."""
        if converged:
            return cls.CONVERGED
        return cls.OUT_OF_ITERATIONS if out_of_iterations else cls.STALLED


class Product(NamedTuple):
    """``values = K @ coef``, which a later solve on the same samples can reuse."""

    coef: Array
    values: Array
    #: As in `~sksvm.solvers.dual.state.SolverState`.
    errors: Array
    #: For each subproblem, the sum of the squared terms of ``values``, which sets their error.
    squared_path_lengths: Array


class Solution(NamedTuple):
    """A model ``f(x) = sum_i dual_coef[i] k(x_i, x) + intercept`` and its certificate."""

    dual_coef: Array
    #: A joint multiclass model has one intercept, and one row of ``coef``, for each class.
    intercept: float | Array
    #: The primal objective.
    objective: float
    duality_gap: float
    kkt_violation: float
    n_iter: int
    status: SolverStatus
    #: The norm of f without its intercept, which is the inverse of the margin.
    norm: float = 0.0
    #: The bounds on a positive and on a negative ``dual_coef``, per unit of sample weight.
    unit_bounds: tuple[float, float] = (math.inf, math.inf)
    #: The weights of a linear model.
    coef: Array | None = None
    #: False for a soft margin that replaces an infeasible hard margin.
    separable: bool = True
    product: Product | None = None


class SolutionBatch(NamedTuple):
    """The fields of `Solution` for several subproblems, as arrays with a first axis over them.

    ``dual_coef`` and ``product`` are concatenated over the samples of the subproblems.
    """

    dual_coef: Array
    intercept: Array
    objective: Array
    #: The objective of the dual as a minimization.
    dual_objective: Array
    duality_gap: Array
    kkt_violation: Array
    n_iter: Array
    status: Array
    norm: Array
    separable: Array
    unit_bounds: Array
    coef: Matrix | None = None
    product: Product | None = None

    @classmethod
    def from_solutions(cls, solutions: Sequence[Solution]) -> SolutionBatch:
        """Concatenate solutions. A joint model gives a row of ``coef`` for each class."""
        arrays = {name: np.array([getattr(s, name) for s in solutions]) for name in _STACKED_FIELDS}
        return cls(
            dual_coef=np.concatenate([solution.dual_coef for solution in solutions]),
            intercept=np.array([solution.intercept for solution in solutions]).ravel(),
            dual_objective=arrays["duality_gap"] - arrays["objective"],
            coef=None if solutions[0].coef is None else stack_rows([s.coef for s in solutions]),
            product=None,
            **arrays,
        )

    def to_solution(self) -> Solution:
        """Return the only solution of the batch."""
        fields = {name: getattr(self, name)[0].tolist() for name in _STACKED_FIELDS}
        fields["status"] = SolverStatus(fields["status"])
        coef = None if self.coef is None else self.coef[0]
        return Solution(
            self.dual_coef, self.intercept[0], coef=coef, product=self.product, **fields
        )


_STACKED_FIELDS = (
    "objective",
    "duality_gap",
    "kkt_violation",
    "n_iter",
    "status",
    "norm",
    "separable",
    "unit_bounds",
)


class WarmStart(NamedTuple):
    """An initial point. It changes the duration of a solve, and not the optimum."""

    dual_coef: Array | None = None
    #: The weights of a linear model followed by its intercept. There is a row for each class of
    #: a joint model, or for each subproblem of a batch.
    weights: Array | None = None
    product: Product | None = None

    @classmethod
    def from_solution(cls, solution: Solution | SolutionBatch, factor: float = 1.0) -> WarmStart:
        """Return an initial point for the same samples, with C multiplied by ``factor``."""
        weights = None
        if solution.coef is not None:
            intercept = np.asarray(solution.intercept)[..., None]
            weights = np.concatenate([to_dense(solution.coef), intercept], axis=-1)
        return cls(solution.dual_coef, weights, solution.product).scale(factor)

    def scale(
        self, factor: float, is_scaled: Array | bool = True, sizes: Array | int = 1
    ) -> WarmStart:
        """Return the initial point for C multiplied by ``factor``.

        ``is_scaled`` may select some of the subproblems, whose sample counts are ``sizes``.
        """
        if self.dual_coef is None or factor == 1 or not 0 < factor < math.inf:
            return self
        # Slightly too large, so that rounding leaves no variable just below its new bound.
        factors, product = np.where(is_scaled, factor * (1 + 1e-15), 1.0), self.product
        by_sample = factors.repeat(sizes)
        if product is not None:
            coef, values, errors = (by_sample * vector for vector in product[:3])
            product = Product(coef, values, errors, factors**2 * product.squared_path_lengths)
        return WarmStart(by_sample * self.dual_coef, self.weights, product)
