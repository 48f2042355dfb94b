"""Validated training data, and the training sets of its subproblems."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sksvm.aliases import Array, Samples
from sksvm.formulations.base import TrainingBatch, TrainingSet
from sksvm.kernels.shared import Subproblems
from sksvm.solvers.problem import ConstraintBuilder
from sksvm.training.constraint_function import ConstraintFunction
from sksvm.training.duplicates import MergedSamples, merge_duplicates
from sksvm.training.multiclass import BinarySubproblems, list_subproblems


@dataclass(frozen=True)
class Dataset:
    """Every sample that the user passed, and how its classes are split into subproblems."""

    #: X as validated, which ``support_vectors_`` and the user's constraints take samples from.
    X: Samples
    #: Its targets are class indices or regression targets.
    samples: TrainingSet
    sample_weight: Array
    #: Zero for regression and novelty detection.
    class_count: int = 0
    #: "ovo", "ovr" or "crammer_singer".
    multi_class: str = "ovo"
    #: Whether a class weight applies only where its class is positive, as in liblinear.
    weights_positive_class_only: bool = False
    constraints: ConstraintFunction | None = None

    @cached_property
    def merged(self) -> MergedSamples:
        """The distinct samples with positive weight."""
        weight = self.sample_weight if self.weights_positive_class_only else self.samples.weight
        kept, subproblems = (weight > 0).nonzero()[0], None
        if self.subproblems is not None and self.class_count > 2:
            class_sizes = np.bincount(self.samples.y[kept], minlength=self.class_count)
            sizes = np.add(*self.subproblems.count_samples(class_sizes))
            subproblems = Subproblems(sizes, self.samples.y if self.multi_class == "ovo" else None)
        return merge_duplicates(self.samples, kept, subproblems)

    @cached_property
    def subproblems(self) -> BinarySubproblems | None:
        """The binary subproblems, or None if the targets form one problem as they are."""
        if not self.class_count or (self.multi_class == "crammer_singer" and self.class_count > 2):
            return None
        return list_subproblems(self.class_count, self.multi_class)

    @property
    def subproblem_count(self) -> int:
        """The number of problems to solve."""
        return 1 if self.subproblems is None else len(self.subproblems.positive)

    @property
    def layout_row_count(self) -> int:
        """The number of rows of ``dual_coef_``."""
        is_one_versus_rest = self.class_count > 2 and self.multi_class != "ovo"
        return self.class_count if is_one_versus_rest else max(1, self.class_count - 1)

    def build_batch(self, subproblem_indices: Array) -> tuple[Array, TrainingBatch]:
        """Return the merged sample indices of some subproblems, and their training sets."""
        samples = self.merged.samples
        if self.subproblems is None:
            if self.constraints is not None:
                samples = samples._replace(constraints=self._bind_constraints(None))
            return np.arange(len(samples.y)), TrainingBatch.from_set(samples)
        subproblems = self.subproblems.take(subproblem_indices)
        indices, offsets = subproblems.list_samples(samples.y, self.class_count)
        is_positive = samples.y[indices] == subproblems.positive.repeat(offsets[1:] - offsets[:-1])
        weight = samples.weight[indices]
        if self.weights_positive_class_only:
            sample_weight = self.merged.sum_by_group(self.sample_weight)
            weight = np.where(is_positive, weight, sample_weight[indices])
        features, constraints = samples.features.take(indices), self._bind_constraints(subproblems)
        concatenated = TrainingSet(features, 2.0 * is_positive - 1, weight, constraints)
        return indices, TrainingBatch(concatenated, offsets)

    def build_unmerged_set(self) -> TrainingSet:
        """Return the training set of the only subproblem, with every sample as it was passed."""
        if self.subproblem_count > 1:
            raise ValueError(
                f"to_cvxpy states one two-class problem, but y has {self.class_count} classes. "
                "Pass the samples of two classes, or y == label."
            )
        y = self.samples.y
        y = y if self.subproblems is None else self.subproblems.compute_signs(y)[0]
        return self.samples._replace(y=y, constraints=self._bind_constraints(self.subproblems))

    def _bind_constraints(
        self, subproblems: BinarySubproblems | None
    ) -> tuple[ConstraintBuilder, ...]:
        """Return the user's constraints on each decision function, given only its variables."""
        constraints, y, has_weight = self.constraints, self.samples.y, self.samples.weight > 0
        if constraints is None:
            return ()
        if not self.class_count:
            return (constraints.bind(self.X, y, has_weight.nonzero()[0]),)
        subproblems = subproblems or list_subproblems(self.class_count, "ovr")
        return tuple(
            constraints.bind(self.X, signs, np.flatnonzero(has_weight & (signs != 0)), *classes)
            for signs, *classes in zip(subproblems.compute_signs(y), *subproblems, strict=True)
        )
