"""Options and tolerances that every solver shares."""

from collections.abc import Callable
from typing import NamedTuple

#: The error of a float64 sum, relative to the sum of the magnitudes of its terms.
ROUNDING_TOLERANCE = 2.0**-46

#: Receives the current KKT violation during a solve.
type ProgressCallback = Callable[[float], None]


def ignore_progress(violation: float) -> None:
    """Discard a progress report."""


class SolverOptions(NamedTuple):
    """Stopping criteria and resource limits of a solve."""

    tol: float
    #: Negative means no limit.
    max_iter: int = -1
    #: Whether to continue past ``tol`` to rounding error, if that takes only a few more steps.
    polish: bool = False
    shrinking: bool = True
    cache_bytes: float = 200 * 2**20
    report: ProgressCallback = ignore_progress

    def subtract_iterations(self, count: int) -> SolverOptions:
        """Return the options for a further solve, after ``count`` iterations."""
        return self if self.max_iter < 0 else self._replace(max_iter=max(self.max_iter - count, 0))
