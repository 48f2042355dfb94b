"""Generalized Hessians of the smoothed losses, as operators, Gram matrices and factors.

Costs are estimates in nanoseconds. Only their ratios matter.
"""

from itertools import combinations

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.design import compute_gram
from sksvm.kernels.rows import RowMatrix
from sksvm.solvers.primal.costs import CALL_COST, estimate_gram_cost, estimate_product_cost
from sksvm.solvers.primal.factors import Factor, KroneckerFactor, MatrixFactor
from sksvm.solvers.primal.gram_cache import GramCache
from sksvm.solvers.primal.row_products import RowProductCache
from sksvm.solvers.primal.simplex_map import SimplexMap


class RowHessian:
    """The matrix ``A.T @ diag(weights) @ A``. A cache must be bound to the same weights."""

    def __init__(self, rows: RowMatrix, weights: Array, cache: GramCache | None = None) -> None:
        self.rows, self.weights, self.size = rows, weights, rows.parameter_count
        self.cache = cache or GramCache(rows, weights, np.zeros(0, np.intp))
        self.cache.count_changes()
        #: The number of rows of the factor.
        self.rank = self.cache.rank

    @property
    def product_cost(self) -> float:
        """The cost of `multiply`."""
        return estimate_product_cost(self.rows, self.rank)

    @property
    def gram_cost(self) -> float:
        """The cost of `compute_gram` on all columns."""
        # The first Gram matrix serves later steps too.
        discount = 1.0 if self.cache.has_gram else 0.3
        return discount * estimate_gram_cost(self.rows, self.cache.update_count)

    def multiply(self, vector: Array) -> Array:
        """Return the product with a vector."""
        return self.rows.multiply_gram(self.weights, vector)

    def compute_diagonal(self) -> Array:
        """Return the diagonal."""
        return self.rows.sum_magnitudes(self.weights, True)

    def compute_gram(self, columns: Array | None = None) -> Array:
        """Return a new dense array with the matrix, or its principal submatrix."""
        columns = np.arange(self.size) if columns is None else columns
        # The submatrix is taken from the cache if it is a large part of the whole.
        if 3 * len(columns) > self.size:
            return self.cache.compute_gram(columns)
        active = np.flatnonzero(self.weights)
        return compute_gram(self.rows, active, self.weights[active], columns)

    def build_factor(
        self, columns: Array | None = None, cache: RowProductCache | None = None
    ) -> MatrixFactor:
        """Return B, with ``rank`` rows, such that the matrix or submatrix is ``B.T @ B``."""
        active = np.flatnonzero(self.weights)
        return MatrixFactor.from_rows(self.rows, active, self.weights[active], columns, cache)


class CrammerSingerHessian:
    """The sum over samples of ``kron(diag(w) - outer(w, w) / sum(w), outer(a, a))``.

    w holds a sample's curvatures. The methods are those of `RowHessian`.
    """

    def __init__(self, rows: RowMatrix, multiplier_map: SimplexMap) -> None:
        self.rows, self.map = rows, multiplier_map
        self.class_count = multiplier_map.curvatures.shape[1]
        self.size = self.class_count * rows.parameter_count
        #: The samples that have curvature, and their curvatures.
        self.active, free_counts = multiplier_map.list_free_samples()
        self.weights = multiplier_map.curvatures.take(self.active, axis=0)
        self.rank = int(free_counts.sum()) - len(self.active)
        self.product_cost = estimate_product_cost(rows, self.rank + len(self.active))
        term_count = int(free_counts @ (free_counts - 1)) // 2
        pair_count = min(self.class_count * (self.class_count - 1) // 2, term_count)
        self.gram_cost = estimate_gram_cost(rows, term_count) + CALL_COST * pair_count

    def multiply(self, vector: Array) -> Array:
        vectors = vector.reshape(self.class_count, -1)
        return self.map.multiply_hessian(self.active, vectors).ravel()

    def compute_diagonal(self) -> Array:
        weights = np.zeros(self.map.curvatures.shape)
        weights[self.active] = self.weights * (1 - self.weights / self.weights.sum(axis=1)[:, None])
        return self.rows.sum_magnitudes(weights, True).ravel()

    def compute_gram(self, columns: Array | None = None) -> Array:
        # Each pair of classes adds w_k w_l / sum(w) times outer(d, d), for d = e_k - e_l.
        width, classes = self.rows.parameter_count, np.arange(self.class_count)
        blocks, all_columns = np.zeros((len(classes), len(classes), width, width)), np.arange(width)
        weights = np.ascontiguousarray(self.weights.T / np.sqrt(self.weights.sum(axis=1)))
        has_curvature = weights > 0
        for first, second in combinations(classes.tolist(), 2):
            if len(shared := (has_curvature[first] & has_curvature[second]).nonzero()[0]):
                block = blocks[first, second]
                products = -weights[first][shared] * weights[second][shared]
                self.rows.add_gram(self.active[shared], products, all_columns, block)
                blocks[second, first] = block
        blocks[classes, classes] = -blocks.sum(axis=1)
        gram = blocks.transpose(0, 2, 1, 3).reshape(self.size, self.size)
        return gram if columns is None else gram[np.ix_(columns, columns)]

    def build_factor(
        self, columns: Array | None = None, cache: RowProductCache | None = None
    ) -> Factor:
        # Helmert's contrasts set each class against the weighted mean of those before it.
        scales = self.weights.max(axis=1)
        weights = self.weights / scales[:, None]
        sums = weights.cumsum(axis=1)
        samples, previous = np.nonzero(sums[:, :-1] * weights[:, 1:])
        earlier_sums, own_weights = sums[samples, previous], weights[samples, previous + 1]
        contrasts = weights[samples] * (np.arange(self.class_count) <= previous[:, None])
        contrasts[np.arange(len(samples)), previous + 1] = -earlier_sums
        contrasts *= np.sqrt(own_weights / (earlier_sums * (earlier_sums + own_weights)))[:, None]
        base = MatrixFactor.from_rows(self.rows, self.active, scales, None, cache)
        factor = KroneckerFactor(base, samples, contrasts)
        return factor if columns is None else MatrixFactor(factor.matrix[:, columns])


type Hessian = RowHessian | CrammerSingerHessian
