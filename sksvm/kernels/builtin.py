"""The linear, polynomial, RBF and sigmoid kernels."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from sksvm.aliases import Array, Matrix
from sksvm.kernels import storage
from sksvm.kernels.backend import active_backend
from sksvm.kernels.base import Expansion, Kernel
from sksvm.kernels.design import compute_median
from sksvm.kernels.evaluator import TileRows, estimate_entry_cost
from sksvm.kernels.gram import JOB_COST, Approximation, Gram, RowSource
from sksvm.kernels.labels import (
    LabelSelector,
    compute_label_margins,
    estimate_entry_errors,
    estimate_single_precision_error,
)
from sksvm.kernels.scans import SampleView
from sksvm.kernels.wide import compute_wide_matrix, is_wide

# Sparse data this small is faster dense, and then gives exactly the dense model.
_MAX_DENSIFIED_ENTRIES = 2**16
# RBF values below these powers of two are zero. In training that keeps subnormal numbers out of
# factorizations; in prediction it is the range of double precision.
_TRAINING_CUTOFF, _PREDICTION_CUTOFF = -100, -1000
_MAX_INDEXED_QUERIES = 16
# Five standard deviations of the error of an RBF value in single precision, at gamma="scale".
_SINGLE_PRECISION_NOISE = 2.5e-7


@dataclass(frozen=True)
class BuiltinKernel(Kernel):
    """A built-in kernel, with scikit-learn's names and parameters."""

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    def prepare_training_data(self, X: Matrix) -> Matrix:
        storage.check_magnitude(X, "X")
        is_small = X.shape[0] * X.shape[1] <= _MAX_DENSIFIED_ENTRIES
        return storage.to_dense(X) if is_small else X

    def resolve_gamma(self, gamma: str | float, X: Matrix, sample_weight: Array) -> Kernel:
        if gamma == "auto" or (gamma == "scale" and self.name == "linear"):
            gamma = 1 / X.shape[1]
        elif gamma == "scale":
            gamma = storage.compute_scale_gamma(X, sample_weight)
        return BuiltinKernel(self.name, float(gamma), self.degree, self.coef0)

    def group_duplicates(self, X: Matrix, rows: Array, target: Array) -> tuple[Array, Array]:
        return storage.group_duplicates(X, rows, target)

    def diagnose_matrix(self, gram: Gram, samples: Array, gamma: str | float) -> str | None:
        if self.name != "rbf" or gamma != "scale" or len(samples) < 2:
            return None
        # The merged samples are in a pseudorandom order.
        source, row = gram.create_row_source(), np.empty((1, min(len(samples), 16)))
        source.load_columns(samples[:16])
        source.compute_rows(samples[:1], row)
        if 0 < 1 - row.min() < 1e-6:
            return (
                f"gamma='scale' is {self.gamma:.3g}, so the kernel is nearly constant. The "
                "features have very different offsets, or X has extreme values. Center the "
                "features, remove the extreme values, or pass a numeric gamma."
            )
        return None

    def get_state(self) -> dict[str, Any]:
        return vars(self).copy()

    def build_gram(self, X: Matrix, rows: Array, cache_bytes: float, center: bool) -> Gram:
        if self.name == "linear":
            return LinearGram(self, X, rows, cache_bytes, center)
        return BuiltinGram(self, X, rows, cache_bytes)

    def predict(self, X: Matrix, expansion: Expansion, function: Callable[[Array], Array]) -> Array:
        vectors, row_count = expansion.vectors, X.shape[0]
        if sp.issparse(X) != sp.issparse(vectors):
            X, vectors = sp.csr_array(X), sp.csr_array(vectors)
            expansion = replace(expansion, vectors=vectors)
        if row_count <= _MAX_INDEXED_QUERIES:
            return function(expansion.compute_values(_compute_tile(self, X, vectors)))
        center = self.find_center(vectors)
        is_large = row_count * expansion.size * estimate_entry_cost(X) > 4 * JOB_COST
        if isinstance(function, LabelSelector) and is_large and self.name == "rbf":
            return self._predict_labels(X, expansion, function.select, center)
        evaluator = active_backend.get().create_evaluator(self, X, center, _PREDICTION_CUTOFF)
        return evaluator.evaluate(np.arange(row_count), expansion, function)

    def _predict_labels(
        self, X: Matrix, expansion: Expansion, select: Callable[[Array], Array], center: Array
    ) -> Array:
        """Predict in single precision, and again in double where that could change the label."""

        def select_with_margins(values: Array) -> Array:
            labels = select(values)
            return np.column_stack([labels, compute_label_margins(expansion, values, labels)])

        evaluator = active_backend.get().create_evaluator(self, X, center, _PREDICTION_CUTOFF)
        rows = np.arange(X.shape[0])
        labels, margins = evaluator.evaluate(rows, expansion, select_with_margins, is_single=True).T
        errors = estimate_single_precision_error(expansion, self.gamma, X, center)
        if len(uncertain := np.flatnonzero(~(margins > errors))):
            labels[uncertain] = self.predict(X[uncertain], expansion, select)
        return labels.astype(np.intp)

    def apply_function(self, arguments: Any, xp: Any) -> Any:
        """Return kernel values in any array namespace, as the compiled tiles do in NumPy's.

        The ``arguments`` are ``gamma * x @ z``, or ``-gamma * ||x - z||²`` for the RBF kernel.
        """
        if self.name == "rbf":
            return xp.exp(arguments)
        shifted = arguments + self.coef0
        return xp.tanh(shifted) if self.name == "sigmoid" else shifted**self.degree

    def find_center(self, X: Matrix, rows: Array | None = None) -> Array:
        """Return the point that dense samples are measured from, for accuracy."""
        if sp.issparse(X):
            return np.empty(0)
        if self.name != "rbf" or not len(X):
            return np.zeros(X.shape[1])
        if len(X) == 1:
            return X[0]
        return storage.estimate_median(X, np.arange(len(X)) if rows is None else rows)


def _compute_tile(kernel: BuiltinKernel, X: Matrix, vectors: Matrix) -> Array:
    """Return the kernel between a few samples and many vectors, which are slower to load."""
    views = SampleView(vectors), SampleView(X)
    source = TileRows(kernel, *views, kernel.find_center(X), _PREDICTION_CUTOFF)
    source.load_columns(np.arange(X.shape[0]))
    tile = np.empty((vectors.shape[0], X.shape[0]))
    source.compute_rows(np.arange(len(tile)), tile)
    return np.ascontiguousarray(tile.T)


def multiply_weights(X: Matrix, weights: Matrix) -> Array:
    """Return ``X @ weights.T``, in time independent of the column count if both are sparse."""
    if not (sp.issparse(X) and sp.issparse(weights)):
        return X @ weights.T
    return _compute_tile(BuiltinKernel("linear"), X, weights)


class BuiltinGram(Gram):
    """The Gram matrix of a built-in kernel. Only the samples ``X[rows]`` may be accessed."""

    def __init__(self, kernel: BuiltinKernel, X: Matrix, rows: Array, cache_bytes: float) -> None:
        self.kernel, self.X, self.free_bytes = kernel, X, cache_bytes
        center = kernel.find_center(X, rows)
        self.evaluator = active_backend.get().create_evaluator(kernel, X, center, _TRAINING_CUTOFF)
        self.entry_cost, self.tile_size = self.evaluator.entry_cost, self.evaluator.tile_size
        self.is_thread_safe = self.evaluator.is_thread_safe
        self.is_convex = kernel.name != "sigmoid" and (kernel.name != "poly" or kernel.coef0 >= 0)
        self.diagonal = np.ones(X.shape[0])
        if kernel.name == "rbf":
            return
        self.diagonal = storage.compute_squared_norms(X)
        if kernel.name != "linear":
            with np.errstate(over="ignore"):
                self.diagonal = kernel.apply_function(kernel.gamma * self.diagonal, np)
        if not np.abs(self.diagonal[rows]).max() < 1e300:
            raise ValueError(
                f"The values of kernel={kernel.name!r} overflow double precision with "
                f"gamma={kernel.gamma:g} and degree={kernel.degree}. Scale the features, or "
                "decrease gamma or degree."
            )

    def create_row_source(self) -> RowSource:
        return self.evaluator.create_row_source(self.is_single)

    def compute_submatrix(self, samples: Array) -> Array:
        matrix = None
        if self.evaluator.is_local and is_wide(self.X, len(samples)):
            matrix = compute_wide_matrix(self.evaluator, samples)
        return super().compute_submatrix(samples) if matrix is None else matrix

    @cached_property
    def _entry_errors(self) -> Array:
        return estimate_entry_errors(self.kernel.gamma, self.X, self.evaluator.center)

    def create_approximation(self) -> Approximation | None:
        if self.kernel.name != "rbf" or not self.evaluator.has_single_precision:
            return None
        gram = copy.copy(self)
        gram.dtype, gram.entry_cost = np.dtype(np.float32), self.entry_cost / 2
        gram.noise, gram.is_convex, gram.retained_rows = _SINGLE_PRECISION_NOISE, False, None
        return Approximation(gram, self._entry_errors)

    def matvec(self, rows: Array, columns: Array, coef: Array) -> Array:
        class_offsets, dual_coef = np.array([0, len(columns)]), np.ascontiguousarray(coef[None])
        expansion = Expansion(None, columns, dual_coef, class_offsets, np.zeros(1))
        return self.evaluator.evaluate(rows, expansion, np.ravel, self.is_single)

    def multiply_symmetric(self, samples: Array, coef: Array) -> Array:
        if self.evaluator.is_local:
            return super().multiply_symmetric(samples, coef)
        return self.matvec(samples, samples, coef)


def _choose_origin(X: Matrix, rows: Array) -> Array:
    """Return the median of ``X[rows]``, or zero if it is too small to cause cancellation."""
    median = storage.estimate_median(X, rows)
    squared_norm = compute_median(storage.compute_squared_norms(X[rows[:: 1 + len(rows) // 8]]))
    # A zero origin saves a copy of X.
    return median * (median @ median > squared_norm / 3)


class LinearGram(BuiltinGram):
    """The linear kernel, on centered samples if ``center``. Products go through the weights."""

    def __init__(
        self, kernel: BuiltinKernel, X: Matrix, rows: Array, cache_bytes: float, center: bool
    ) -> None:
        #: The features that store any value, which are the columns of ``self.X``.
        self.feature_count, (X, self.features) = X.shape[1], storage.drop_empty_columns(X)
        self.origin = _choose_origin(X, rows) if center else np.zeros(X.shape[1])
        super().__init__(kernel, storage.subtract_row(X, self.origin), rows, cache_bytes)

    def matvec(self, rows: Array, columns: Array, coef: Array) -> Array:
        weights = coef @ self.X[columns]
        # Reading every sample in place is faster than copying many of them.
        is_small = 4 * len(rows) < self.X.shape[0]
        return self.X[rows] @ weights if is_small else (self.X @ weights)[rows]

    def compute_weights(self, samples: Array, offsets: Array, coef: Array) -> tuple[Matrix, Array]:
        """Return the weights and intercepts, for X as given, of several kernel expansions.

        Expansion i has the ``samples`` and ``coef`` from ``offsets[i]`` to ``offsets[i + 1]``.
        """
        selector = sp.csr_array(
            (coef, samples, offsets), (len(offsets) - 1, self.X.shape[0]), copy=True
        )
        selector.eliminate_zeros()
        weights = selector @ self.X
        intercepts = 0.0 - weights @ self.origin
        if sp.issparse(weights):
            parts = weights.data, self.features[weights.indices], weights.indptr
            weights = sp.csr_array(parts, (len(intercepts), self.feature_count)).sorted_indices()
        return weights, intercepts
