"""The regularized risk minimization problem, which either solver may take."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from sksvm.kernels.features import Features
from sksvm.lazy import cp
from sksvm.solvers.losses import HingeLoss

#: Returns the user's constraints on the variables ``coef`` and ``intercept``.
type ConstraintBuilder = Callable[[cp.Variable, cp.Variable], object]
#: "standardized" is the L2 norm of the weights of standardized features.
type Penalty = Literal["l2", "l1", "standardized"]


class RiskProblem(NamedTuple):
    """Minimize a penalty on the weights plus a hinge loss, subject to the user's constraints."""

    features: Features
    loss: HingeLoss
    penalty: Penalty = "l2"
    #: Empty if the problem is unconstrained.
    constraints: tuple[ConstraintBuilder, ...] = ()
    #: The name of a cvxpy solver.
    solver: str = "OSQP"
    #: Whether the costs are known to exceed every multiplier, so that no sample has slack.
    is_hard_margin: bool = False
    #: Whether ``tol`` bounds a linear model's relative gap even if the dual solver fits it.
    bounds_gap: bool = True

    @property
    def has_kernel_dual(self) -> bool:
        """Whether the dual of the problem is `~sksvm.programs.dual.dual_program`."""
        return self.penalty == "l2" and self.solver == "OSQP" and not self.constraints
