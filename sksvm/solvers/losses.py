"""The hinge and epsilon-insensitive losses, in one form for the dual and primal solvers."""

from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.design import compute_median

# The sign of each edge of a tube.
_TUBE_SIGNS = np.array([[1.0], [-1.0]])


class HingeLoss(NamedTuple):
    """The loss ``sum(cost * max(0, sign * (target - f)))``, with each term squared or not.

    Arrays have shape ``(n_sides, n_samples)``: one side for classification, and one for
    each edge of the tube for regression. ``sign`` may have one column for all samples.
    """

    sign: Array
    target: Array
    cost: Array
    squared: bool = False

    @classmethod
    def from_labels(cls, y: Array, cost: Array, squared: bool = False) -> HingeLoss:
        """Return the hinge loss of labels that are +1 or -1."""
        return cls(y[None], y[None], cost[None], squared)

    @classmethod
    def from_targets(
        cls, y: Array, cost: Array, epsilon: float, squared: bool = False
    ) -> HingeLoss:
        """Return the epsilon-insensitive loss. ``cost`` may have a row for each edge."""
        costs = cost if np.shape(cost) == (2, len(y)) else np.full((2, len(y)), cost)
        return cls(_TUBE_SIGNS, y - epsilon * _TUBE_SIGNS, costs, squared)

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The lower and upper bound of each term's signed multiplier."""
        limit = self.sign * (np.inf if self.squared else self.cost)
        return np.minimum(limit, 0.0), np.maximum(limit, 0.0)

    def compute_residuals(self, values: Array) -> Array:
        """Return the margin residuals of decision values: positive where a margin is violated."""
        return self.sign * (self.target - values)

    def compute_median_target(self) -> float:
        """Estimate the median regression target, or return zero for classification."""
        return compute_median(self.target[0] + self.target[1]) / 2 if len(self.target) == 2 else 0.0

    def evaluate(self, values: Array) -> float:
        """Return the loss of decision values."""
        slack = np.maximum(self.compute_residuals(values), 0)
        return float(np.vdot(self.cost, slack**2 if self.squared else slack))

    def with_cost(self, cost: Array | float) -> HingeLoss:
        """Return the same loss with other costs."""
        return self._replace(cost=cost * np.ones(self.target.shape))
