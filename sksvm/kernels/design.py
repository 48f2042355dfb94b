"""The design matrix of a linear model: centered, with robust statistics of its magnitudes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from sksvm.aliases import Array, Matrix
from sksvm.heap import raise_trim_threshold
from sksvm.kernels.rows import RowMatrix
from sksvm.kernels.storage import compute_squared_norms, to_dense

#: An entry this many times its column's scale is an outlier.
OUTLIER_RATIO = 1e3
# Above this density, dense products are faster than sparse ones. The second value allows for the
# cost of compressing a dense matrix.
_MAX_SPARSE_DENSITY, _MAX_COMPRESSED_DENSITY = 0.3, 0.22
# The loop over a sparse row costs as much as this many more stored values.
_ROW_OVERHEAD = 3
# With fewer entries, building a sparse matrix takes longer than it saves.
_MIN_COMPRESSED_SIZE = 50_000
# Any point inside the bulk of the data serves as the center, so a sample is enough.
_CENTER_SAMPLE_SIZE, _MEAN_SAMPLE_SIZE, _MEDIAN_SAMPLE_SIZE = 128, 512, 1024
_MIN_JOINED_LENGTH = 512
# A mean row whose squared norm is less than this fraction of a typical row's hardly slows descent.
_MIN_RELATIVE_MEAN = 0.1


@dataclass(frozen=True)
class Design:
    """The matrix ``A = [X[:, columns] - center, 1]``; a linear model is ``A @ theta``.

    Without an intercept there is no centering and no column of ones. Columns keep their
    units, so the weights in ``theta`` are the user's, unless `standardize` is called.
    """

    rows: RowMatrix
    center: Array
    #: The columns of X that are represented, or None for all of them.
    columns: Array | None
    #: The number of columns of X.
    input_feature_count: int
    #: The design that this one is a subset of, and the indices of its rows in that design.
    parent: tuple[Design, Array] | None = None
    #: What the centered columns have been divided by.
    units: Array | float = 1.0

    @classmethod
    def from_rows(
        cls, X: Matrix, row_indices: Array, fit_intercept: bool, keep_empty_columns: bool = False
    ) -> Design:
        """Return the design matrix of ``X[row_indices]``."""
        raise_trim_threshold()
        if not sp.issparse(X):
            matrix, center = _center_dense_rows(X, row_indices, fit_intercept)
            return cls(RowMatrix(matrix, fit_intercept), center, None, X.shape[1])
        source = RowMatrix(X if X.has_canonical_format else X.copy(), False)
        counts = source.count_stored(row_indices)
        columns = np.arange(len(counts)) if keep_empty_columns else _list_stored(counts)
        counts, center = counts[columns], np.zeros(len(columns))
        row_cost = counts.sum() / len(row_indices) + _ROW_OVERHEAD
        is_dense = row_cost > _MAX_SPARSE_DENSITY * len(columns)
        # Centering fills a column in. One with a large offset is nearly full already.
        is_full = counts > 0.9 * len(row_indices)
        if fit_intercept and is_full.any() and not is_dense:
            sample_rows = row_indices[:: 1 + len(row_indices) // _CENTER_SAMPLE_SIZE].copy()
            sample = source.gather(sample_rows, np.ones(len(sample_rows)), columns[is_full])
            center[is_full] = _compute_center(sample, _compute_column_medians(sample))
        matrix = source.take_centered(row_indices, columns, center)
        if is_dense:
            matrix, center = _center_dense_rows(matrix.toarray(), None, fit_intercept)
        kept = None if len(columns) == X.shape[1] else columns
        return cls(RowMatrix(matrix, fit_intercept), center, kept, X.shape[1])

    def take(self, row_indices: Array) -> Design:
        """Return some rows, with the same center."""
        source = self.rows
        if source.is_sparse and len(row_indices) * source.mean_row_size < 10 * len(self.center):
            kept = _list_stored(source.count_stored(row_indices))
            matrix = source.take_centered(row_indices, kept, np.zeros(len(kept)))
            columns = kept if self.columns is None else self.columns[kept]
            rows = RowMatrix(matrix, source.has_intercept)
            return Design(rows, self.center[kept], columns, self.input_feature_count)
        rows = RowMatrix(source.matrix[row_indices], source.has_intercept)
        return replace(self, rows=rows, parent=(self, row_indices))

    def standardize(self) -> Design:
        """Return the design with each column divided by its scale."""
        units, matrix = self.column_scales[: len(self.center)], self.rows.matrix
        matrix = matrix @ sp.diags_array(1 / units) if self.rows.is_sparse else matrix / units
        rows = RowMatrix(matrix, self.rows.has_intercept)
        return replace(self, rows=rows, parent=None, units=self.units * units)

    @cached_property
    def column_scales(self) -> Array:
        """The typical nonzero magnitude in each column of A, which outliers hardly affect."""
        if self.parent is not None:
            return self.parent[0].column_scales
        return self.rows.compute_column_scales()

    @cached_property
    def row_maxima(self) -> Array:
        """The two largest magnitudes of each row in units of the column scales, at least 1."""
        if self.parent is not None:
            return self.parent[0].row_maxima.take(self.parent[1], axis=1)
        return self.rows.compute_row_maxima(1 / self.column_scales)

    @cached_property
    def outlier_rows(self) -> Array:
        """The indices of the rows that have an outlier."""
        return (self.row_maxima[0] > OUTLIER_RATIO).nonzero()[0]

    @cached_property
    def squared_row_norms(self) -> Array:
        """The squared norm of each row, without the intercept's column."""
        if self.parent is not None:
            return self.parent[0].squared_row_norms[self.parent[1]]
        return compute_squared_norms(self.rows.matrix)

    @cached_property
    def typical_squared_norm(self) -> float:
        """The median of the nonzero squared row norms."""
        if self.parent is not None or self.rows.is_sparse:
            return compute_typical_magnitude(self.squared_row_norms)
        sample = self.rows.matrix[:: 1 + self.rows.row_count // _CENTER_SAMPLE_SIZE]
        return compute_typical_magnitude(compute_squared_norms(sample))

    @cached_property
    def mean_products(self) -> tuple[Array, float]:
        """The products of a mean row with each row and with itself, for implicit centering.

        They are zero if there is no intercept, the mean is negligible, or an outlier would magnify
        the error that remains. Long rows count less in the mean, or it would lengthen the others.
        """
        rows, typical_norm = self.rows, self.typical_squared_norm
        if rows.has_intercept and not len(self.outlier_rows):
            weights, step = np.zeros(rows.row_count), 1 + rows.row_count // _MEAN_SAMPLE_SIZE
            weights[::step] = 1 / (self.squared_row_norms[::step] + typical_norm / 10)
            mean = rows.multiply_transposed(weights / weights.sum())
            mean[-1] = 0.0
            if (squared_norm := float(mean @ mean)) > _MIN_RELATIVE_MEAN * typical_norm:
                return rows.multiply(mean), squared_norm
        return np.zeros(rows.row_count), 0.0

    @cached_property
    def mean_scale_powers(self) -> tuple[float, float]:
        """The mean of the features' scales, and the mean of their squares."""
        scales = self.column_scales[: self.rows.feature_count]
        return float(scales.sum()) / len(scales), float(scales @ scales) / len(scales)

    def to_parameters(self, coef: Matrix, intercept: float | Array) -> Array:
        """Return ``theta``, given weights and intercepts for X."""
        coef = to_dense(coef if self.columns is None else coef[..., self.columns])
        if not self.rows.has_intercept:
            return coef * self.units
        intercepts = np.expand_dims(intercept + coef @ self.center, -1)
        return np.concatenate([coef * self.units, intercepts], axis=-1)

    def to_model(self, theta: Array) -> tuple[Matrix, Array]:
        """Return the weights and intercepts for X; the weights are sparse if most are zero."""
        coef = theta[..., : len(self.center)] / self.units
        intercept = theta[..., -1] * self.rows.has_intercept - coef @ self.center + 0.0
        if self.columns is None:
            return coef, intercept
        shape = (*coef.shape[:-1], self.input_feature_count)
        if 2 * np.count_nonzero(coef != 0) > math.prod(shape):
            dense = np.zeros(shape)
            dense[..., self.columns] = coef
            return dense, intercept
        width, entries = len(self.columns), (coef != 0).ravel().nonzero()[0]
        indptr = entries.searchsorted(np.arange(0, coef.size + 1, width))
        indices = self.columns[entries % width if coef.ndim > 1 else entries]
        return sp.csr_array((coef.take(entries), indices, indptr), shape), intercept

    def build_model_map(self) -> Matrix:
        """Return the sparse matrix that maps ``theta`` to the weights, then the intercept."""
        factors = np.ones(len(self.center)) / self.units
        weights = sp.diags_array(factors, shape=(len(factors), self.rows.parameter_count))
        intercept = np.append(-self.center * factors, np.ones(int(self.rows.has_intercept)))
        return sp.vstack([weights, sp.csr_array(intercept[None])], format="csr")


def sort_sample(values: Array) -> Array:
    """Return an evenly spaced sample of the values, sorted, for estimating quantiles."""
    return np.sort(values[:: 1 + len(values) // _MEDIAN_SAMPLE_SIZE])


def compute_median(values: Array) -> float:
    """Return the lower median of `sort_sample`."""
    sample = sort_sample(values)
    return float(sample[(len(sample) - 1) // 2])


def compute_typical_magnitude(values: Array, center: float = 0.0) -> float:
    """Return the median of the nonzero distances from a center, or 1 if there are none."""
    for sample in (values[:: 1 + len(values) // _MEDIAN_SAMPLE_SIZE], values):
        if len(sample := sample[sample != center]):
            return compute_median(np.abs(sample - center))
    return 1.0


def compute_gram(rows: RowMatrix, row_indices: Array, weights: Array, columns: Array) -> Array:
    """Return ``B.T @ diag(weights) @ B`` for ``B = A[row_indices][:, columns]``."""
    gram = np.zeros((len(columns), len(columns)))
    rows.add_gram(row_indices, weights, columns, gram)
    return gram


def _center_dense_rows(
    X: Array, row_indices: Array | None, fit_intercept: bool
) -> tuple[Matrix, Array]:
    """Return some rows less a center, and that center. Without indices, X may be overwritten.

    The result is sparse if few entries differ from their column's median, as in one-hot encoded
    data, whether or not it is standardized.
    """
    rows = np.arange(len(X)) if row_indices is None else row_indices
    # Wide data has few rows, so a full sample would cost as much as the solve.
    sample_size = _CENTER_SAMPLE_SIZE // min(1 + X.shape[1] // 512, 4)
    sample = X.take(rows[:: 1 + len(rows) // sample_size], axis=0)
    center = _compute_column_medians(sample) if fit_intercept else np.zeros(X.shape[1])
    is_large = len(rows) * X.shape[1] >= _MIN_COMPRESSED_SIZE
    row_size = np.count_nonzero(sample != center) / len(sample) if is_large else np.inf
    if row_size + _ROW_OVERHEAD < _MAX_COMPRESSED_DENSITY * X.shape[1]:
        return RowMatrix(X, False).compress_rows(np.ascontiguousarray(rows), center), center
    matrix = X if row_indices is None else X.take(row_indices, axis=0)
    if fit_intercept:
        center = _compute_center(sample, center)
        _subtract_from_rows(matrix, center)
    return matrix, center


def _subtract_from_rows(matrix: Array, row: Array) -> None:
    """Subtract a row from each row of a C-ordered matrix, in place."""
    # NumPy's overhead for each row would dominate if they are short, so they are joined.
    count = min(1 + _MIN_JOINED_LENGTH // len(row), len(matrix))
    end = len(matrix) - len(matrix) % count
    matrix[:end].reshape(-1, count * len(row))[...] -= np.tile(row, count)
    matrix[end:] -= row


def _list_stored(counts: Array) -> Array:
    """Return the columns that store values, and the first one, so that there is at least one."""
    is_stored = counts > 0
    is_stored[0] = True
    return np.flatnonzero(is_stored)


def _compute_column_medians(sample: Array) -> Array:
    return np.sort(sample, axis=0)[len(sample) // 2]


def _compute_center(sample: Array, median: Array) -> Array:
    """Return each column's winsorized mean, or its median if most values equal the median."""
    deviations = sample - median
    limit = 4 * np.sort(np.abs(deviations), axis=0)[3 * (len(sample) - 1) // 4]
    return median + np.minimum(np.maximum(deviations, -limit), limit).mean(axis=0)
