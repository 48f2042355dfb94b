"""Bound the error of RBF values in single precision, and find the labels that it could change."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from sksvm.aliases import Array, Matrix
from sksvm.kernels.base import Expansion
from sksvm.kernels.storage import compute_squared_norms, split_rows

# Independent rounding errors add up as the root of their sum of squares. The bound is this many
# times that, with every term at its largest.
SAFETY_FACTOR = 8


@dataclass(frozen=True)
class LabelSelector:
    """Marks a function of decision values that returns the winning class, or one sign."""

    select: Callable[[Array], Array]

    def __call__(self, values: Array) -> Array:
        return self.select(values)


def compute_label_margins(expansion: Expansion, values: Array, labels: Array) -> Array:
    """Return how far every decision value of a sample can move without changing its label."""
    class_count = len(expansion.class_offsets) - 1
    if values.shape[1] == 1:
        return np.abs(values[:, 0])
    if class_count == 1:
        second, first = np.partition(values, -2, axis=1)[:, -2:].T
        return (first - second) / 2
    # A class that wins all of its pairs has the most votes, whatever the other pairs say.
    own_values = np.take_along_axis(
        values, expansion.list_function_indices(labels[:, None]), axis=1
    )
    is_second = np.arange(class_count - 1) < labels[:, None]
    return np.where(is_second, -own_values, own_values).min(axis=1)


@np.errstate(over="ignore", invalid="ignore")
def estimate_entry_errors(gamma: float, X: Matrix, center: Array) -> Array:
    """Estimate the largest error of each sample's RBF values in single precision.

    The exponent of ``k(x, z)`` sums terms whose magnitudes total at most ``2 gamma (||x||² +
    ||z||²)``. Times ``k(x, z)``, that is below ``6 gamma ||x||² + 2`` for every z.
    """
    parts = (X[part] - center for part in split_rows(*X.shape)) if len(center) else [X]
    magnitudes = 6 * gamma * np.concatenate(list(map(compute_squared_norms, parts))) + 2
    term_counts = np.diff(X.indptr) if sp.issparse(X) else X.shape[1]
    return 2.0**-24 * np.sqrt(term_counts + 4) * magnitudes


@np.errstate(over="ignore", invalid="ignore")
def estimate_single_precision_error(
    expansion: Expansion, gamma: float, X: Matrix, center: Array
) -> Array:
    """Bound the error of each sample's decision values, with RBF values in single precision."""
    squared = replace(
        expansion, dual_coef=expansion.dual_coef**2, intercept=0 * expansion.intercept
    )
    coef_norm = np.sqrt(squared.compute_values(np.ones((1, expansion.size))).max())
    errors = estimate_entry_errors(gamma, X, center)
    # The bound is of first order, so it holds only while the exponents are accurate.
    return np.where(errors < 1e-2, SAFETY_FACTOR * coef_norm * errors, np.inf)
