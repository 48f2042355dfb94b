"""The inner products between dense rows, kept from one Newton step to the next."""

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.design import compute_median


class RowProductCache:
    """The products of the latest step's rows, over the columns that have the median weight.

    Under a ridge penalty those are all but the intercept's, whose weight depends on the damping.
    """

    def __init__(self) -> None:
        self.row_indices, self.is_cached = np.zeros(0, np.intp), np.zeros(0, bool)
        self.products = np.zeros((0, 0))

    def compute_gram(
        self, matrix: Array, row_indices: Array, scales: Array, weights: Array
    ) -> Array:
        """Return ``matrix @ diag(weights) @ matrix.T``.

        Row i of ``matrix`` is ``scales[i]`` times row ``row_indices[i]``, and those increase.
        """
        median_weight = compute_median(weights)
        is_cached = weights == median_weight
        missing = np.isin(row_indices, self.row_indices, invert=True).nonzero()[0]
        # A symmetric product takes half of the operations.
        if 2 * len(missing) > len(matrix) or not np.array_equal(is_cached, self.is_cached):
            block = matrix * is_cached
            products = block @ block.T / np.outer(scales, scales)
        else:
            positions = self.row_indices.searchsorted(row_indices)
            products = self.products.take(positions, 0, mode="clip").take(positions, 1, mode="clip")
            block = matrix[missing] * is_cached @ matrix.T / np.outer(scales[missing], scales)
            products[missing], products[:, missing] = block, block.T
        self.row_indices, self.is_cached, self.products = row_indices, is_cached, products
        uncached = matrix[:, ~is_cached] * np.sqrt(weights[~is_cached])
        gram = np.outer(median_weight * scales, scales)
        gram *= products
        gram += uncached @ uncached.T
        return gram
