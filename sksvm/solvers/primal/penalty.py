"""The part of the objective that is separable in the parameters, and its conjugate."""

from math import prod
from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array
from sksvm.solvers.primal.reductions import (
    compute_penalty_gap,
    compute_penalty_slopes,
    evaluate_penalty,
)


class PenaltyEvaluation(NamedTuple):
    """A penalty's value, and the sizes of its stationarity residuals; see `evaluate_penalty`."""

    value: float
    squared_norm: float
    largest_entry: float


class Penalty:
    """The function ``ridge @ x**2 / 2 + lasso @ abs(x)`` on the box ``lower <= x <= upper``.

    x starts with parameters of the given shape, and the first ``weight_count`` of each row are
    penalized. Any ``bounds`` set its length.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        weight_count: int,
        is_l1: bool,
        bounds: tuple[Array, Array] | None = None,
    ) -> None:
        size = prod(shape)
        #: The ridge, its inverse or 0, the L1 weights and the bounds, as the rows of one array.
        self.terms = terms = np.zeros((5, size if bounds is None else len(bounds[0])))
        self.ridge, self.inverse_ridge, self.lasso, self.lower, self.upper = terms
        terms[3], terms[4] = bounds or (-np.inf, np.inf)
        weights = self.lasso if is_l1 else self.ridge
        weights[:size].reshape(shape)[..., :weight_count] = 1.0
        terms[1] = self.ridge
        self.is_l1 = is_l1
        #: Whether there is neither an L1 term nor a bound.
        self.is_smooth = not is_l1 and (bounds is None or bool(np.isinf(terms[3:]).all()))
        #: The indices of the intercepts and auxiliary variables, which have no bounds either.
        self.unpenalized = (weights == 0).nonzero()[0]

    def take_terms(self, indices: Array | slice = slice(None)) -> Array:
        """Return the ``terms`` of `primal_descent` for some parameters, less their curvatures."""
        return self.terms[1:, indices].T.copy()

    def clip(self, x: Array) -> Array:
        """Return the nearest point in the box."""
        return np.minimum(np.maximum(x, self.lower), self.upper) + 0.0

    def evaluate(self, x: Array) -> float:
        """Return the value at a point in the box."""
        return float((self.ridge * x) @ x / 2 + (0 if self.is_smooth else self.lasso @ np.abs(x)))

    def compute_slopes(self, x: Array) -> tuple[Array, Array]:
        """Return the left and right derivatives of the nonsmooth part."""
        slopes = compute_penalty_slopes(self.terms, x)
        return slopes[0], slopes[1]

    def evaluate_stationarity(
        self, x: Array, v: Array, rounding_errors: Array | None = None
    ) -> PenaltyEvaluation:
        """Compare a dual gradient, corrected in place by any errors, with the subgradients."""
        return PenaltyEvaluation(
            *evaluate_penalty(self.terms, self.is_smooth, x, v, rounding_errors)
        )

    def compute_gap(self, x: Array, v: Array) -> tuple[float, float]:
        """Return the largest factor up to 1 that gives v a finite conjugate, and the gap there.

        The gap is ``penalty(x) + conjugate(factor * v) - factor * v @ x``.
        """
        return compute_penalty_gap(self.terms, x, v)
