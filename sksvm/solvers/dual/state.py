"""The iterate of the dual solver, and its initialization."""

from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array
from sksvm.solvers.dual.problem import DualProblem
from sksvm.solvers.dual.segments import check_offsets, satisfy_equalities, saturate_small_boxes
from sksvm.solvers.solution import WarmStart

# The initial ADMM penalty and Newton damping, which adapt during a solve.
_INITIAL_RHO, _INITIAL_DAMPING = 0.2, 0.05
# The number of rows of `SolverState.statistics`.
_STATISTIC_COUNT = 7


class SolverState(NamedTuple):
    """A feasible point of a `DualProblem`, in arrays that the solver updates in place."""

    beta: Array
    #: ``K @ (beta.sum(axis=0) - pending)``, so ``pending`` is what the values do not yet include.
    values: Array
    pending: Array
    #: A bound on the error of each value that came from an approximate kernel, or else zero.
    errors: Array
    #: A column for each subproblem. The rows are the first three properties below, rho, the
    #: damping and the other two properties, which one working set passes to the next.
    statistics: Array

    @property
    def block_counts(self) -> Array:
        """The number of blocks that OSQP has solved."""
        return self.statistics[0]

    @property
    def violations(self) -> Array:
        """The KKT violation when the solver last stopped."""
        return self.statistics[1]

    @property
    def squared_path_lengths(self) -> Array:
        """The sum of the squared terms that were added to ``values``, which sets their error."""
        return self.statistics[2]

    @property
    def newton_credits(self) -> Array:
        """The time spent on blocks since the last Newton step, in microseconds."""
        return self.statistics[5]

    @property
    def iteration_counts(self) -> Array:
        """The conjugate gradient iterations that a Newton step is expected to need."""
        return self.statistics[6]

    def check_shapes(self, problem: DualProblem) -> None:
        """Raise unless compiled loops can index this state and a problem alike."""
        shape, count = problem.linear.shape, len(problem.offsets) - 1
        if (
            (problem.lower.shape, problem.upper.shape, self.beta.shape) != (shape,) * 3
            or (len(problem.samples), len(self.values), len(self.pending)) != (shape[1],) * 3
            or self.statistics.shape != (_STATISTIC_COUNT, count)
            or not len(problem.equality_rhs) <= shape[0] <= 2
            or not self.beta.flags.c_contiguous
        ):
            raise ValueError(f"The problem and state do not match linear of shape {shape}.")
        check_offsets(problem.offsets, shape[1])

    def take_samples(self, indices: Array | slice, statistics: Array) -> SolverState:
        """Return a copy of the state of some samples."""
        values, pending, errors = (
            v[indices].copy() for v in (self.values, self.pending, self.errors)
        )
        return SolverState(
            self.beta[:, indices].copy(order="C"), values, pending, errors, statistics
        )


def initialize_state(problem: DualProblem, start: WarmStart) -> SolverState:
    """Return a feasible point near a warm start, or else near zero or a corner of the box."""
    beta: Array = np.zeros(problem.linear.shape)
    bounds = problem.lower, problem.upper
    if start.dual_coef is not None:
        np.minimum(np.maximum(start.dual_coef, problem.lower), problem.upper, out=beta)
    elif not np.count_nonzero(problem.equality_rhs):
        saturate_small_boxes(beta, *bounds, problem.offsets, problem.linear, problem.norms)
    satisfy_equalities(beta, *bounds, problem.offsets, problem.equality_rhs)
    statistics = np.zeros((_STATISTIC_COUNT, len(problem.sizes)))
    statistics[3], statistics[4] = _INITIAL_RHO, _INITIAL_DAMPING
    values, errors = np.zeros((2, beta.shape[1]))
    state = SolverState(beta, values, beta.sum(axis=0), errors, statistics)
    if start.product is not None:
        coef, values[:], errors[:], state.squared_path_lengths[:] = start.product
        difference = state.pending - coef
        # Scaling by C leaves coefficients on their bounds different by a rounding error.
        difference[np.abs(difference) <= 4e-15 * np.abs(coef)] = 0
        state.pending[:] = difference
    return state
