"""Detect that a solver has stopped converging."""

import math


class StallDetector:
    """Reports a stall when neither the KKT violation nor the objective improves for too long."""

    def __init__(self, max_stalled_iterations: int) -> None:
        self.max_stalled_iterations = max_stalled_iterations
        self.initial_objective: float | None = None
        self.violation, self.decrease, self.last_progress = math.inf, 0.0, 0.0

    def update(self, iteration: float, violation: float, objective: float) -> bool:
        """Record the state of a minimization, and return whether it has stalled."""
        if self.initial_objective is None:
            self.initial_objective = objective
        decrease = self.initial_objective - objective
        if violation < 0.9 * self.violation or decrease > 1.002 * self.decrease:
            self.violation, self.decrease = (
                min(violation, self.violation),
                max(decrease, self.decrease),
            )
            self.last_progress = iteration
        # A solve that has needed many iterations also needs many for each further improvement.
        limit = max(self.max_stalled_iterations, self.last_progress / 4)
        return iteration - self.last_progress > limit
