"""A loss or a set of constraints, smoothed into its term of the augmented Lagrangian."""

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.rows import RowMatrix
from sksvm.solvers.primal.gram_cache import GramCache
from sksvm.solvers.primal.hessian import CrammerSingerHessian, Hessian, RowHessian
from sksvm.solvers.primal.losses import CrammerSingerLoss, Loss
from sksvm.solvers.primal.proximal import IntervalMap
from sksvm.solvers.primal.simplex_map import SimplexMap

# A row's penalty parameter is raised if a round leaves more than this fraction of its residual.
_SUFFICIENT_DECREASE = 0.1


class SmoothedLoss:
    """The Moreau envelope of a loss, shifted by the multipliers of the previous round.

    For a hinge this is the Huber loss. Row i has the penalty parameter ``sigma * factors[i]``,
    and a squared loss is exact once that reaches its own curvature. The factors of the
    ``adaptive`` rows start at a fraction of ``max_factors``, and are multiplied by ``growth``
    after each round that leaves most of their residual, or for least squares any above ``tol``.
    """

    map: IntervalMap | SimplexMap

    def __init__(
        self,
        rows: RowMatrix,
        loss: Loss,
        multipliers: Array,
        max_factors: Array,
        adaptive: Array,
        fractions: Array | float,
        growth: float,
    ) -> None:
        self.rows, self.is_quadratic = rows, loss.is_quadratic
        self.factors = self.max_factors = max_factors
        self.adaptive, self.growth = adaptive, growth
        if len(adaptive):
            self.factors = max_factors.copy()
            self.factors[adaptive] *= fractions
            self.previous_violations = np.full(len(adaptive), np.inf)
        self.cache = None
        if isinstance(loss, CrammerSingerLoss):
            self.map = SimplexMap(rows, loss, multipliers, self.factors)
        else:
            # An update by an adaptive row would leave its rounding error behind. With a squared
            # loss, every nonzero multiplier changes.
            is_incremental = not (len(adaptive) or loss.is_squared)
            self.map = IntervalMap(rows, loss, multipliers, self.factors, is_incremental)
            self.cache = GramCache(rows, self.map.curvatures, adaptive)

    def adapt_factors(self, tol: Array | float) -> bool:
        """Raise the factors of the rows that a round improved too little. Return whether any."""
        if not len(rows := self.adaptive):
            return False
        violations = self.map.compute_violations()[rows]
        threshold = tol
        # Without breakpoints, a larger factor costs no additional steps.
        if not self.is_quadratic:
            threshold = np.maximum(tol, _SUFFICIENT_DECREASE * self.previous_violations)
        slow = rows[(violations > threshold) & (self.factors[rows] < self.max_factors[rows])]
        self.factors[slow] = np.minimum(self.growth * self.factors[slow], self.max_factors[slow])
        self.previous_violations = violations
        return len(slow) > 0

    def build_hessian(self) -> Hessian:
        """Return the generalized Hessian at the current point."""
        if isinstance(self.map, SimplexMap):
            return CrammerSingerHessian(self.rows, self.map)
        return RowHessian(self.rows, self.map.curvatures, self.cache)
