"""Operations on X that depend on whether it is dense, sparse or another container."""

import math

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.utils import _safe_indexing  # Documented and public, despite its name.

from sksvm.aliases import Array, Matrix, Samples
from sksvm.kernels.scans import SampleView, compute_l1_norm
from sksvm.threads import map_threads

_CHUNK_ENTRIES, _THREADED_ENTRIES = 2**16, 2**21
# Kernels square their inputs, and double precision ends near 1e308.
_MAX_MAGNITUDE, _MIN_MAGNITUDE = 1e150, 1e-150
_MIN_MEDIAN_SAMPLES, _MAX_MEDIAN_SAMPLES = 8, 32


def to_sparse(matrix: Matrix) -> Matrix:
    """Return a CSR matrix or array, according to scikit-learn's ``sparse_interface`` setting."""
    is_array = get_config().get("sparse_interface") == "sparray"
    container = sp.csr_array if is_array else sp.csr_matrix
    if sp.issparse(matrix):
        return matrix if type(matrix) is container else container(matrix)
    # SciPy converts through COO, which takes several times as long.
    rows, columns = matrix.nonzero()
    indptr = rows.searchsorted(np.arange(len(matrix) + 1))
    index_type = sp.get_index_dtype(maxval=matrix.size)
    parts = matrix[rows, columns], columns.astype(index_type), indptr.astype(index_type)
    return container(parts, matrix.shape)


def to_dense(X: Matrix) -> Array:
    """Return X as an array, whatever its storage."""
    if not sp.issparse(X):
        return X
    if X.ndim == 1 or X.format != "csr" or math.prod(X.shape) <= _THREADED_ENTRIES:
        return X.toarray()
    # Most of the time is page faults, as for the weights of hashed features.
    out = np.empty(X.shape, X.dtype)
    parts = split_rows(X.shape[0], X.shape[1], _THREADED_ENTRIES // 2)
    map_threads(lambda part: X[part].toarray(out=out[part]), parts)
    return out


def count_rows(X: Samples) -> int:
    """Return the number of rows of an array, a data frame, a sparse matrix or any sequence."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Samples, rows: Array | slice) -> Samples:
    """Return some rows of X, in the same kind of container."""
    # scikit-learn's test for data frames takes a tenth of a small fit.
    return X[rows] if isinstance(X, np.ndarray | sp.csr_array) else _safe_indexing(X, rows)


def stack_rows(parts: list[Matrix]) -> Matrix:
    """Stack vectors or matrices into a matrix, which is sparse if any of them is."""
    if not any(map(sp.issparse, parts)):
        return np.vstack(parts)
    # SciPy would convert and validate each part several times.
    blocks = [part if isinstance(part, sp.csr_array) else sp.csr_array(part) for part in parts]
    indptr = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]).cumsum()
    data = np.concatenate([block.data for block in blocks])
    indices = np.concatenate([block.indices for block in blocks])
    return sp.csr_array((data, indices, indptr), (len(indptr) - 1, blocks[0].shape[-1]))


def split_rows(row_count: int, width: int, entries: int = _CHUNK_ENTRIES) -> list[slice]:
    """Split rows of ``width`` values into slices of at most ``entries`` values, or one row."""
    step = max(1, entries // max(1, width))
    return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]


def count_stored_per_row(X: Matrix) -> int:
    """Return the mean number of stored values in a row."""
    return max(1, X.size // max(1, X.shape[0]))


def check_magnitude(X: Matrix, name: str) -> None:
    """Reject values whose squares overflow or underflow double precision."""
    values = (X if isinstance(X, np.ndarray) else X.data).ravel()
    if len(values) * _MIN_MAGNITUDE <= compute_l1_norm(values) <= _MAX_MAGNITUDE:
        return
    largest = max(values.max(initial=0.0), -values.min(initial=0.0))
    if largest > _MAX_MAGNITUDE or 0 < largest < _MIN_MAGNITUDE:
        raise ValueError(
            f"The dual coefficients or intercepts are not finite when {name} is of order "
            f"{largest:.0e}. Rescale it to between {_MIN_MAGNITUDE:.0e} and {_MAX_MAGNITUDE:.0e}."
        )


def compute_squared_norms(X: Matrix) -> Array:
    """Return the squared norm of each row."""
    if not sp.issparse(X):
        return np.vecdot(X, X)
    # X.power would scan and copy the indices.
    return sp.csr_array((X.data**2, X.indices, X.indptr), X.shape).sum(axis=1)


def estimate_median(X: Matrix, rows: Array) -> Array:
    """Return each feature's median over a subset of ``X[rows]``, a center robust to outliers."""
    if isinstance(X, np.ndarray):
        # Sorting a column costs as much as a hundred kernel values, so few rows get a small subset.
        size = min(_MAX_MEDIAN_SAMPLES, max(_MIN_MEDIAN_SAMPLES, len(rows) // 16))
        subset = X[rows[:: 1 + len(rows) // size]]
        subset.sort(axis=0)
        return subset[len(subset) // 2]
    subset = X[rows[:: 1 + len(rows) // _MAX_MEDIAN_SAMPLES]]
    median, stored = np.zeros(X.shape[1]), np.unique(subset.indices)
    median[stored] = estimate_median(subset[:, stored].toarray(), np.arange(subset.shape[0]))
    return median


def subtract_row(X: Matrix, row: Array) -> Matrix:
    """Return ``X - row`` in the storage of X. Only the nonzero entries of ``row`` cause fill-in."""
    if not row.any():
        return X
    if not sp.issparse(X):
        return X - row
    return (X - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(row[None])).sorted_indices()


def drop_empty_columns(X: Matrix) -> tuple[Matrix, Array]:
    """Return X without the sparse columns that store nothing, and the indices of the others."""
    if not sp.issparse(X):
        return X, np.arange(X.shape[1])
    columns, indices = np.unique(X.indices, return_inverse=True)
    return sp.csr_array((X.data, indices, X.indptr), (X.shape[0], len(columns))), columns


def compute_scale_gamma(X: Matrix, weight: Array) -> float:
    """Return ``1 / (n_features * X.var())``, with row i counted ``weight[i]`` times."""
    samples, weight = SampleView(X), np.asarray(weight, float)
    mean, mean_square = samples.compute_moments(weight, 0.0)
    variance = mean_square - mean**2
    if variance < mean_square / 2:
        # The subtraction cancels. A centered pass also measures the rounding error of the mean.
        error, mean_square = samples.compute_moments(weight, mean)
        variance = max(mean_square - error**2, 0.0)
    return 1.0 if math.sqrt(variance) <= 1e-14 * abs(mean) else 1 / (X.shape[1] * variance)


def group_duplicates(X: Matrix, rows: Array, target: Array) -> tuple[Array, Array]:
    """Group the given rows that have equal features and equal targets.

    The groups are in a pseudorandom order that depends only on their values, so the order of the
    rows does not affect a fit.

    Returns
    -------
    first : ndarray of shape (n_groups,)
        The index in ``rows`` of the first member of each group.
    group : ndarray of shape (len(rows),)
        The group of each row.
    """
    return SampleView(X).group_duplicates(rows, target)
