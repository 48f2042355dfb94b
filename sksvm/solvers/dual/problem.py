"""Dual problems as vectors and a Gram operator."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.gram import Gram
from sksvm.kernels.stored import is_kernel_matrix
from sksvm.lazy import cp
from sksvm.programs.dual import dual_program
from sksvm.solvers.losses import HingeLoss

# cvxpy holds about this many copies of a dense matrix while it compiles a problem.
_CVXPY_COPIES = 8
_MAX_PROGRAM_MEGABYTES = 4096


@dataclass(frozen=True)
class DualProblem:
    """The arguments of `~sksvm.programs.dual.dual_program` for independent subproblems.

    The samples of the subproblems are concatenated. A sample has one variable on each of one or
    two *sides*, such as the edges of a regression tube, and its coefficient is their sum.
    """

    gram: Gram
    #: Row indices in X. Subproblem i has those from ``offsets[i]`` to ``offsets[i + 1]``.
    samples: Array
    offsets: Array
    #: Of shape ``(n_sides, n_samples)``.
    linear: Array
    lower: Array
    upper: Array
    #: Of shape ``(n_equalities, n_subproblems)``. One equality fixes the sum of all variables,
    #: and two fix the sum on each side.
    equality_rhs: Array

    @classmethod
    def from_loss(
        cls, gram: Gram, samples: Array, offsets: Array, loss: HingeLoss, fit_intercept: bool
    ) -> DualProblem:
        """Return the dual of ``||f||² / 2`` plus a hinge loss that is not squared."""
        target, (lower, upper) = loss.target, loss.bounds
        # np.array_equal would take 1% of a small fit.
        if len(target) == 2 and not np.count_nonzero(target[0] - target[1]):
            # A tube of zero width needs only one variable for each sample.
            target, lower, upper = target[:1], lower.sum(axis=0)[None], upper.sum(axis=0)[None]
        rhs = np.zeros((int(fit_intercept), len(offsets) - 1))
        return cls(gram, samples, offsets, -target, lower, upper, rhs)

    @cached_property
    def sizes(self) -> Array:
        """The sample count of each subproblem."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def norms(self) -> Array:
        """The norm of each sample in feature space."""
        return self.gram.norms[self.samples]

    def repeat_by_sample(self, values: Array) -> Array:
        """Repeat the value of each subproblem, along the last axis, for each of its samples."""
        return values if len(self.offsets) == 2 else values.repeat(self.sizes, axis=-1)

    def reduce_by_subproblem(self, values: Array, operation: np.ufunc = np.add) -> Array:
        """Reduce the values of all variables, or of all samples, in each subproblem."""
        by_side = operation.reduceat(values, self.offsets[:-1], axis=-1)
        return by_side if values.ndim == 1 else operation.reduce(by_side)

    def take_samples(self, indices: Array | slice) -> DualProblem:
        """Return one problem on some samples. Its solvers keep the sums of their initial point."""
        samples = self.samples[indices]
        vectors = (
            np.ascontiguousarray(v[:, indices]) for v in (self.linear, self.lower, self.upper)
        )
        linear, lower, upper = vectors
        rhs = np.full((len(self.equality_rhs), 1), np.nan)
        return DualProblem(
            self.gram, samples, np.array([0, len(samples)]), linear, lower, upper, rhs
        )

    def to_cvxpy(self, cache_bytes: float) -> cp.Problem:
        """Return the program of the only subproblem, with its variables ordered by side."""
        sides, indices = np.indices(self.linear.shape).reshape(2, -1)
        is_fixed = self.lower == self.upper
        if len(self.linear) == 2 and is_fixed.any(axis=0).all():
            # In nu-SVC each sample uses only the side of its class.
            sides, indices = is_fixed[0].astype(int), np.arange(len(self.samples))
        megabytes = _CVXPY_COPIES * 8 * len(indices) ** 2 / 2**20
        if megabytes > max(_MAX_PROGRAM_MEGABYTES, cache_bytes / 2**20):
            raise ValueError(
                f"The whole program has {len(indices):,} variables, and would take about "
                f"{megabytes / 1024:,.1f} GB in cvxpy. Pass fewer samples, use fit, which never "
                f"forms it, or allow the memory with cache_size={megabytes + 1:.0f}."
            )
        gram = self.gram.compute_submatrix(self.samples)
        if not self.gram.is_convex and not is_kernel_matrix(gram, rtol=1e-6):
            raise ValueError(
                f"The kernel is indefinite on these {len(gram)} samples, so the dual is not convex."
            )
        gram, rhs = ((gram + gram.T) / 2)[np.ix_(indices, indices)], self.equality_rhs[:, 0]
        matrix = np.eye(2)[:, sides] if len(rhs) == 2 else np.ones((len(rhs), len(sides)))
        linear, lower, upper = np.array([self.linear, self.lower, self.upper])[:, sides, indices]
        return dual_program(gram, linear, lower, upper, matrix, rhs)
