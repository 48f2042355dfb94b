"""Binary subproblems of a multiclass problem, and the combination of their decision values."""

import functools
from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.storage import split_rows
from sksvm.training.votes import count_votes, sum_by_class

#: The negative class of a one-versus-rest subproblem.
REST = -1
#: The exponential of larger log-odds would overflow.
MAX_LOG_ODDS = 700.0
#: As in libsvm, no pair is certain of its winner.
MIN_PAIR_PROBABILITY = 1e-7


class BinarySubproblems(NamedTuple):
    """The positive and the negative class of each of several subproblems."""

    positive: Array
    negative: Array

    def take(self, indices: Array) -> BinarySubproblems:
        """Return some of the subproblems."""
        return BinarySubproblems(self.positive[indices], self.negative[indices])

    def compute_signs(self, labels: Array) -> Array:
        """Return a row for each subproblem, with +1 or -1 for its samples and 0 for the others."""
        is_positive, negative = labels == self.positive[:, None], self.negative[:, None]
        return np.where(is_positive, 1.0, -1.0 * ((labels == negative) | (negative == REST))) + 0.0

    def count_samples(self, class_sizes: Array) -> tuple[Array, Array]:
        """Return the size of the positive and of the negative class of each subproblem."""
        positive = class_sizes[self.positive]
        if self.negative[0] == REST:
            return positive, class_sizes.sum() - positive
        return positive, class_sizes[self.negative]

    def list_samples(self, labels: Array, class_count: int) -> tuple[Array, Array]:
        """Return the concatenated sample indices of the subproblems, and their offsets."""
        count = len(self.positive)
        if class_count == 2 or self.negative[0] == REST:
            indices = np.arange(len(labels))[None].repeat(count, axis=0).ravel()
            return indices, np.arange(0, len(indices) + 1, len(labels))
        class_sizes = np.bincount(labels, minlength=class_count)
        classes = np.array(self).T.ravel()
        positions, offsets = concatenate_ranges(
            (class_sizes.cumsum() - class_sizes)[classes], class_sizes[classes]
        )
        return order_by_class(labels, class_count)[positions], offsets[::2].copy()

    def get_layout_rows(self, labels: Array, owners: Array) -> Array:
        """Return the row of ``dual_coef_`` for samples of these labels in these subproblems."""
        positive, negative = self.positive[owners], self.negative[owners]
        if self.negative[0] == REST:
            return positive
        other = positive + negative - labels
        return other - (other > labels)


def order_by_class(labels: Array, class_count: int) -> Array:
    """Return the indices that sort class indices stably."""
    # NumPy sorts narrow integers by radix, several times as fast.
    return labels.astype(np.min_scalar_type(class_count)).argsort(kind="stable")


def concatenate_ranges(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """Return the concatenation of ``arange(start, start + length)``, and the offsets in it."""
    offsets = np.concatenate([[0], lengths.cumsum()])
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths), offsets


@functools.lru_cache(maxsize=8)
def list_subproblems(class_count: int, multi_class: str) -> BinarySubproblems:
    """Return the binary subproblems, with scikit-learn's order and signs."""
    if class_count == 2:
        return BinarySubproblems(np.array([1]), np.array([0]))
    if multi_class == "ovo":
        return BinarySubproblems(*(~np.tri(class_count, dtype=bool)).nonzero())
    return BinarySubproblems(np.arange(class_count), np.full(class_count, REST))


def select_winners(pair_values: Array, class_count: int) -> Array:
    """Return the class that wins the most pairs, and of several the lowest."""
    return count_votes(np.greater(pair_values, 0, order="C"), class_count).argmax(axis=1)


def compute_class_scores(pair_values: Array, class_count: int) -> Array:
    """Return the votes plus a confidence that is too small to change their order."""
    pair_values = np.ascontiguousarray(pair_values)
    confidence = sum_by_class(pair_values, class_count)
    return count_votes(pair_values >= 0, class_count) + confidence / (3 * (np.abs(confidence) + 1))


def couple_probabilities(pair_probabilities: Array, class_count: int) -> Array:
    """Convert pairwise probabilities ``r`` to class probabilities ``p``.

    This is the second method of Wu, Lin and Weng (2004): minimize the sum of
    ``(r[j, i] p[i] - r[i, j] p[j])²`` subject to ``sum(p) = 1``.
    """
    first, second = list_subproblems(class_count, "ovo")
    diagonal = np.arange(class_count)
    result = np.empty((len(pair_probabilities), class_count))
    for part in split_rows(len(result), class_count**2):
        r = np.zeros((len(result[part]), class_count, class_count))
        r[:, first, second] = np.clip(
            pair_probabilities[part], MIN_PAIR_PROBABILITY, 1 - MIN_PAIR_PROBABILITY
        )
        r[:, second, first] = 1 - r[:, first, second]
        # The added one is constant where p sums to one, and makes the matrix invertible.
        matrix = 1 - r * r.transpose(0, 2, 1)
        matrix[:, diagonal, diagonal] += np.einsum("nji,nji->ni", r, r)
        p = np.maximum(np.linalg.solve(matrix, np.ones((len(r), class_count, 1)))[..., 0], 1e-300)
        result[part] = p / p.sum(axis=1, keepdims=True)
    return result
