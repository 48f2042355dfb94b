"""Kernel values that are computed once for all class pairs, folds and values of C."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array, Samples
from sksvm.kernels.base import Expansion, Kernel
from sksvm.kernels.gram import MAX_NEWTON_BYTES, Gram, StoredGram, iterate_tiles
from sksvm.kernels.storage import split_rows

# Values that cost more nanoseconds than this are worth leaving the solver proportionally less.
_EXPENSIVE_COST = 6.0
# In nanoseconds: the entry cost at which one solve takes as long on stored values as without them,
# and the calls that compute the rows of a subproblem.
_BREAK_EVEN_COST, _SUBPROBLEM_COST = 5.0, 3e4


class Subproblems(NamedTuple):
    """The subproblems that read one kernel matrix."""

    #: The sample count of each.
    sizes: Array
    #: For class pairs, the class of each row of X. Storing each class together makes a pair's
    #: values contiguous.
    labels: Array | None = None


def cache_matrix(
    gram: Gram, samples: Array, subproblems: Subproblems | None = None, solve_count: int = 1
) -> Gram:
    """Return an operator that stores the matrix among some samples, if that pays and fits.

    Each subproblem is to be solved ``solve_count`` times. By default the samples are one problem.
    A larger matrix is not stored in part, since solvers gain more by keeping their own rows.
    """
    if isinstance(gram, StoredGram):
        return gram
    sizes, labels = subproblems or Subproblems(np.array([len(samples)]))
    unstored_cost = solve_count * (sizes @ sizes * gram.entry_cost + _SUBPROBLEM_COST * len(sizes))
    if unstored_cost < _BREAK_EVEN_COST * len(samples) ** 2:
        return gram
    if not _has_memory(gram, len(samples), max(sizes.tolist()), labels is None):
        return gram
    return gram.store_matrix(samples if labels is None else _sort_samples(samples, labels))


def _sort_samples(samples: Array, keys: Array) -> Array:
    return samples[keys[samples].argsort(kind="stable")]


def _has_memory(gram: Gram, sample_count: int, subproblem_size: int, is_in_place: bool) -> bool:
    # The solver needs its Newton system, and a copy of the rows unless it reads them in place. With
    # less, large values of C lose more time than the stored values save.
    pair_bytes = MAX_NEWTON_BYTES + (0 if is_in_place else gram.dtype.itemsize)
    solver_bytes: float = pair_bytes * min(subproblem_size, gram.max_undivided_size) ** 2
    solver_bytes *= _EXPENSIVE_COST / max(_EXPENSIVE_COST, gram.entry_cost)
    return gram.dtype.itemsize * sample_count**2 + solver_bytes <= gram.free_bytes


def compute_shared_gram(
    kernel: Kernel,
    X: Samples,
    labels: Array,
    is_training: Array,
    is_held_out: Array,
    has_pairs: bool,
    cache_bytes: float,
) -> StoredGram | None:
    """Return the stored kernel matrix of the samples of some folds, or None if it does not fit.

    ``labels`` are class indices or regression targets, and ``has_pairs`` says that the subproblems
    are class pairs. The matrix is in the order that solvers have the samples of any fold in, so
    that they read its rows sequentially, and those of a single fold in place.
    """
    X, rows = kernel.prepare_training_data(X), (is_training | is_held_out).nonzero()[0]
    gram = kernel.build_gram(X, rows, cache_bytes, False)
    if isinstance(gram, StoredGram):
        return gram
    size = int(is_training.sum())
    if has_pairs:
        size = int(np.sort(np.bincount(labels[is_training]))[-2:].sum())
    is_in_place = not has_pairs and not (is_training & is_held_out).any()
    if not _has_memory(gram, len(rows), size, is_in_place):
        return None
    # A sample that is trained on comes before its held-out duplicates, and represents them.
    rows = _sort_samples(rows, ~is_training)
    first, group = kernel.group_duplicates(X, rows, labels[rows].astype(float))
    samples, originals = rows[first], np.arange(len(labels))
    originals[rows] = samples[group]
    keys = labels if has_pairs else ~is_training
    return take_samples(gram.store_matrix(_sort_samples(samples, keys)), originals)


def take_samples(gram: StoredGram, rows: Array) -> StoredGram:
    """Return the Gram operator of ``X[rows]``, on the stored values of that of X."""
    return StoredGram(gram.matrix, gram.free_bytes, gram.is_convex, gram.positions[rows])


class IndexedSamples(NamedTuple):
    """Samples whose kernel against a model's training samples is in a Gram operator."""

    X: Samples
    gram: StoredGram
    #: The indices in ``gram`` of X and of the training samples.
    rows: Array
    training_rows: Array

    def predict(self, expansion: Expansion, function: Callable[[Array], Array]) -> Array:
        """Apply a function to the decision values of X, as `Kernel.predict` does."""
        source, columns = self.gram.create_row_source(), self.training_rows[expansion.support]
        # Stored rows are read fastest in order, and vectors may be reordered within a class.
        offsets, results = expansion.class_offsets, []
        classes = np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])
        order = (classes * len(self.gram.matrix) + self.gram.positions[columns]).argsort()
        columns, expansion = (
            columns[order],
            replace(expansion, dual_coef=expansion.dual_coef.take(order, axis=1)),
        )
        for part in split_rows(len(self.rows), 1, expansion.max_row_count):
            values = expansion.create_values(part)
            if len(columns):
                for rows, tile in iterate_tiles(source, self.rows[part], columns):
                    expansion.accumulate(tile, 0, values[rows])
            results.append(function(values))
        return np.concatenate(results)
