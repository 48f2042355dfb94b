"""Factors B of a Hessian ``B.T @ B``, with the operations that the Woodbury identity needs."""

import numpy as np
import scipy.sparse as sp

from sksvm.aliases import Array, Matrix
from sksvm.kernels.design import compute_gram
from sksvm.kernels.rows import RowMatrix
from sksvm.solvers.primal.row_products import RowProductCache


class MatrixFactor:
    """A factor that is stored, dense or sparse."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.transposed = matrix, matrix.T

    @classmethod
    def from_rows(
        cls,
        rows: RowMatrix,
        row_indices: Array,
        weights: Array,
        columns: Array | None = None,
        cache: RowProductCache | None = None,
    ) -> MatrixFactor:
        """Return ``sqrt(weights)[:, None] * A[row_indices][:, columns]``, in the storage of A.

        A ``cache`` requires a dense A and all columns.
        """
        if cache is not None:
            return CachedFactor(rows, row_indices, weights, cache)
        columns = np.arange(rows.parameter_count) if columns is None else columns
        if not rows.is_sparse:
            return cls(rows.gather(row_indices, np.sqrt(weights), columns))
        # The intercept's column stores nothing, so subtracting -1 gives its ones.
        block = rows.take_centered(row_indices, columns, -1.0 * (columns == rows.feature_count))
        block.data *= np.repeat(np.sqrt(weights), np.diff(block.indptr))
        return cls(block)

    def multiply(self, vector: Array) -> Array:
        """Return ``B @ vector``."""
        return self.matrix @ vector

    def multiply_transposed(self, vector: Array) -> Array:
        """Return ``B.T @ vector``."""
        return self.transposed @ vector

    def compute_row_gram(self, weights: Array) -> Array:
        """Return ``B @ diag(weights) @ B.T``, for a sparse B. `CachedFactor` handles a dense B."""
        columns = RowMatrix(self.transposed.tocsr(), False)
        used = np.flatnonzero(np.diff(columns.matrix.indptr))
        return compute_gram(columns, used, weights[used], np.arange(self.matrix.shape[0]))


class CachedFactor(MatrixFactor):
    """The factor ``sqrt(weights)[:, None] * A[row_indices]`` of a dense A, with a cache."""

    def __init__(
        self, rows: RowMatrix, row_indices: Array, weights: Array, cache: RowProductCache
    ) -> None:
        self.row_indices, self.scales, self.cache = row_indices, np.sqrt(weights), cache
        super().__init__(rows.gather(row_indices, self.scales, np.arange(rows.parameter_count)))

    def compute_row_gram(self, weights: Array) -> Array:
        return self.cache.compute_gram(self.matrix, self.row_indices, self.scales, weights)


class KroneckerFactor:
    """The factor whose row r is ``kron(contrasts[r], base[samples[r]])``.

    The methods are those of `MatrixFactor`, for weights that are the same in every class.
    """

    def __init__(self, base: MatrixFactor, samples: Array, contrasts: Array) -> None:
        self.base, self.samples, self.contrasts = base, samples, contrasts

    @property
    def matrix(self) -> Matrix:
        """The factor, as a sparse matrix."""
        (rows, classes), base = self.contrasts.nonzero(), sp.csr_array(self.base.matrix)
        # Each nonzero contrast gives one run of a row, and the runs are in order.
        runs, width = base[self.samples[rows]], base.shape[1]
        lengths = np.diff(runs.indptr)
        data = runs.data * self.contrasts[rows, classes].repeat(lengths)
        indices = runs.indices + (classes * width).repeat(lengths)
        indptr = runs.indptr[rows.searchsorted(np.arange(len(self.samples) + 1))]
        shape = len(self.samples), self.contrasts.shape[1] * width
        return sp.csr_array((data, indices, indptr), shape)

    def multiply(self, vector: Array) -> Array:
        scores = self.base.multiply(vector.reshape(self.contrasts.shape[1], -1).T)
        return np.einsum("rk,rk->r", scores[self.samples], self.contrasts)

    def multiply_transposed(self, vector: Array) -> Array:
        starts = np.flatnonzero(np.diff(self.samples, prepend=-1))
        sums = np.add.reduceat(vector[:, None] * self.contrasts, starts)
        return self.base.multiply_transposed(sums).T.ravel()

    def compute_row_gram(self, weights: Array) -> Array:
        gram = self.base.compute_row_gram(weights[: self.base.matrix.shape[1]])
        product = self.contrasts @ self.contrasts.T
        product *= gram.take(self.samples, 0).take(self.samples, 1)
        return product


type Factor = MatrixFactor | KroneckerFactor
