"""Merge duplicate samples into weights, and map coefficients between the two forms."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sksvm.aliases import Array
from sksvm.formulations.base import TrainingSet
from sksvm.kernels.shared import Subproblems
from sksvm.solvers.dual.segments import fill_in_order
from sksvm.training.multiclass import concatenate_ranges


@dataclass(frozen=True)
class MergedSamples:
    """The distinct samples with positive weight, and the original samples that they represent."""

    samples: TrainingSet
    #: For each original sample that is kept: its index in X, its merged index, and its weight.
    kept: Array
    group: Array
    weight: Array

    def sum_by_group(self, values: Array) -> Array:
        """Sum a value of each sample of X by merged sample."""
        return np.bincount(self.group, values[self.kept])

    @cached_property
    def _members(self) -> tuple[Array, Array, Array]:
        counts = np.bincount(self.group)
        return np.argsort(self.group, kind="stable"), counts.cumsum() - counts, counts

    def expand_coefficients(
        self, indices: Array, coef: Array, unit_bounds: Array
    ) -> tuple[Array, Array, Array]:
        """Divide the nonzero coefficients of some merged samples among their duplicates.

        Duplicates are filled to their bounds in order, so that few become support vectors.

        Returns
        -------
        rows, coef, origins : ndarray of shape (n_terms,)
            The index in X, the coefficient, and the position in ``indices`` of each term.
        """
        rows, origins = self.samples.features.rows[indices], np.arange(len(indices))
        if len(self.kept) == len(self.samples.y) or not len(indices):
            return rows, coef, origins
        order, starts, counts = self._members
        is_single = counts[indices] == 1
        if not len(repeated := (~is_single).nonzero()[0]):
            return rows, coef, origins
        groups, amounts = indices[repeated], np.abs(coef[repeated])
        positions, offsets = concatenate_ranges(starts[groups], counts[groups])
        members, sources = order[positions], repeated.repeat(counts[groups])
        weight = self.weight[members]
        # Nested in one expression, these take mypy over a minute.
        first_weights = weight.take(offsets[:-1])
        finite_bounds = 2 * amounts / first_weights
        bounds = np.minimum(unit_bounds[repeated], finite_bounds)
        sizes = fill_in_order(bounds.repeat(counts[groups]) * weight, offsets, amounts)
        used = sizes.nonzero()[0]
        return (
            np.concatenate([rows[is_single], self.kept[members[used]]]),
            np.concatenate([coef[is_single], np.copysign(sizes[used], coef[sources[used]])]),
            np.concatenate([origins[is_single], sources[used]]),
        )


def merge_duplicates(
    samples: TrainingSet, kept: Array, subproblems: Subproblems | None
) -> MergedSamples:
    """Merge those of the samples at indices ``kept`` that have equal features and targets."""
    X, kernel = samples.features.X, samples.features.kernel
    first, group = kernel.group_duplicates(X, kept, samples.y[kept].astype(float))
    rows, weight = kept[first], samples.weight[kept]
    features = replace(samples.features, rows=rows, subproblems=subproblems)
    merged = TrainingSet(features, samples.y[rows], np.bincount(group, weight))
    return MergedSamples(merged, kept, group, weight)
