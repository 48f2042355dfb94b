"""The losses of the linear models, as functions of residuals, with their conjugates.

A loss is ``max(beta * residuals - conjugate(beta))`` over the multipliers ``beta``, which are
the dual coefficients. Both have one entry for each sample, or for each sample and class.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.design import compute_median, compute_typical_magnitude
from sksvm.solvers.losses import HingeLoss
from sksvm.solvers.primal.reductions import evaluate_interval_loss


@dataclass
class IntervalLoss:
    """The conjugate ``epsilon |beta| + ridge beta² / 2`` on ``lower <= beta <= upper``.

    The residual is ``target - f``. This covers the hinge and epsilon-insensitive losses, which
    have finite bounds, their squares, which have a ridge, and linear constraints.
    """

    target: Array
    epsilon: float
    lower: Array
    upper: Array
    ridge: Array
    #: The factor of each sample's slack or squared slack.
    costs: Array
    is_regression: bool = False
    output_shape = ()

    def __post_init__(self) -> None:
        #: Whether slacks are squared, which makes the loss differentiable.
        self.is_squared = bool(self.ridge[0] > 0)
        #: The best constant f, roughly, and the typical size of its residuals.
        self.center, self.spread = 0.0, 1.0
        if self.is_regression:
            self.center = compute_median(self.target)
            self.spread = compute_typical_magnitude(self.target, self.center)

    @classmethod
    def from_hinge_loss(cls, loss: HingeLoss) -> IntervalLoss:
        """Merge each sample's one or two hinges."""
        target, costs, epsilon = loss.target[0], loss.cost[0], 0.0
        upper = np.full(len(costs), np.inf) if loss.squared else costs
        if is_regression := len(loss.target) == 2:
            # The sample nearest to zero has lost the fewest digits of epsilon.
            edges = loss.target[:, np.abs(target).argmin()]
            epsilon = float(edges[1] - edges[0]) / 2
            lower = -upper if loss.squared else -loss.cost[1]
            target, costs = (target + loss.target[1]) / 2, (costs + loss.cost[1]) / 2
        else:
            limit = loss.sign[0] * upper
            lower, upper = np.minimum(limit, 0.0), np.maximum(limit, 0.0)
        ridge = 0.5 / costs if loss.squared else np.zeros(len(costs))
        return cls(target, epsilon, lower, upper, ridge, costs, is_regression)

    @property
    def is_quadratic(self) -> bool:
        """Whether this is the loss of least squares, which has no breakpoint."""
        return self.is_squared and self.is_regression and not self.epsilon

    @cached_property
    def margin_signs(self) -> Array:
        """The sign of the change in f that cannot increase the loss, or 0 if there is none."""
        return 1.0 * (self.upper > 0) - (self.lower < 0)

    def take(self, rows: Array) -> IntervalLoss:
        """Return the loss of some samples."""
        names = "target", "lower", "upper", "ridge", "costs"
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def evaluate(self, residuals: Array, beta: Array) -> tuple[float, float, Array]:
        """Return the loss, its part of the duality gap, and each sample's KKT violation.

        The violation is in the units of f. For a multiplier that is decided, it is negative, by
        the distance to the breakpoint.
        """
        return self._evaluate_slopes(residuals, beta)[:3]

    def compute_intercept_interval(self, residuals: Array, beta: Array) -> tuple[float, float]:
        """Return the least and the greatest shift of f for which ``beta`` stays optimal."""
        up_slope, down_slope = self._evaluate_slopes(residuals, beta)[3:]
        return up_slope, -down_slope

    def compute_subgradient(self, residuals: Array, tolerance: float = 0.0) -> Array:
        """Return optimal multipliers, with the middle value for residuals near a breakpoint."""
        beta = np.zeros(len(residuals))
        for shifted in (residuals - tolerance, residuals + tolerance):
            excess = shifted - np.clip(shifted, -self.epsilon, self.epsilon)
            if self.is_squared:
                beta += np.clip(excess / self.ridge, self.lower, self.upper) / 2
            else:
                beta += ((excess > 0) * self.upper + (excess < 0) * self.lower) / 2
        return beta

    def group_multipliers(self, beta: Array) -> tuple[Array, Array]:
        """Return groups of samples that can be scaled together, and each group's sum."""
        groups = (beta > 0).astype(np.intp)
        return groups, np.bincount(groups, beta, 2)[None]

    def fit_constant(self) -> Array:
        """Return the constant f with the least loss."""
        low, high = self.target.min(), self.target.max()
        while low < (middle := (low + high) / 2) < high and high - low > 1e-15 * self.spread:
            if self.compute_subgradient(self.target - middle).sum() > 0:
                low = middle
            else:
                high = middle
        return np.array(middle)

    def _evaluate_slopes(
        self, residuals: Array, beta: Array
    ) -> tuple[float, float, Array, float, float]:
        bounds = self.lower, self.upper
        return evaluate_interval_loss(residuals, beta, *bounds, self.ridge, self.epsilon)


@dataclass(frozen=True)
class CrammerSingerLoss:
    """The loss ``cost * max_k(f_k + [k != label] - f_label)`` of Crammer and Singer (2001).

    The residual is ``e_label - f``. A sample's multipliers sum to zero, and are at most
    ``cost * e_label``. The methods are those of `IntervalLoss`.
    """

    labels: Array
    class_count: int
    costs: Array
    is_squared = is_regression = is_quadratic = False
    center, spread = 0.0, 1.0

    @property
    def output_shape(self) -> tuple[int]:
        """The shape of f for one sample."""
        return (self.class_count,)

    @cached_property
    def target(self) -> Array:
        """The one-hot encoded labels."""
        return np.eye(self.class_count)[self.labels]

    @cached_property
    def upper(self) -> Array:
        """The upper bounds of the multipliers."""
        return self.costs[:, None] * self.target

    @cached_property
    def ridge(self) -> Array:
        """The curvature of each sample's conjugate."""
        return np.zeros(len(self.labels))

    @property
    def margin_signs(self) -> Array:
        """The change in f that cannot increase the loss."""
        return self.target

    def take(self, rows: Array) -> CrammerSingerLoss:
        return CrammerSingerLoss(self.labels[rows], self.class_count, self.costs[rows])

    def evaluate(self, residuals: Array, beta: Array) -> tuple[float, float, Array]:
        # With a row for each class, the reductions run along the long axis.
        excess, distances = residuals.T.copy(), np.ascontiguousarray((self.upper - beta).T)
        excess -= excess.min(axis=0)
        violations, is_free = (excess * (distances > 0)).max(axis=0), distances > 0
        is_decided = (violations == 0) & (is_free.sum(axis=0) == 1)
        margins = np.where(is_free, np.inf, excess).min(axis=0)
        loss = self.costs @ excess[self.labels, np.arange(len(self.labels))]
        return loss, np.vdot(distances, excess), np.where(is_decided, -margins, violations)

    def compute_subgradient(self, residuals: Array, tolerance: float = 0.0) -> Array:
        is_tied = residuals <= residuals.min(axis=1, keepdims=True) + tolerance
        return self.upper - is_tied * (self.costs / np.maximum(is_tied.sum(axis=1), 1))[:, None]

    def group_multipliers(self, beta: Array) -> tuple[Array, Array]:
        return self.labels, beta.T @ self.target

    def fit_constant(self) -> Array:
        totals = np.bincount(self.labels, self.costs, self.class_count)
        return 1.0 * (2 * totals > totals.sum())


type Loss = IntervalLoss | CrammerSingerLoss
