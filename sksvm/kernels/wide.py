"""The kernel matrix of a few dense samples of many features.

Tiles would copy each sample several times, and be too few to share among threads. So threads
divide the features instead, and each computes one triangle of inner products.
"""

import math

import numpy as np

from sksvm.aliases import Array, Matrix
from sksvm.kernels import dispatch
from sksvm.kernels.evaluator import Evaluator
from sksvm.kernels.storage import split_rows
from sksvm.threads import map_threads

# With more samples, tiles are as fast and need less memory.
_MAX_SAMPLES = 512
# A block of features must repay adding its products to the total.
_MIN_BLOCK_FEATURES, _MIN_BLOCK_ENTRIES = 512, 2**16
# Fixed, so that no value depends on the thread count.
_MAX_JOB_COUNT = 4


def is_wide(X: Matrix, sample_count: int) -> bool:
    """Return whether `compute_wide_matrix` is faster than tiles, for so many rows of X."""
    return isinstance(X, np.ndarray) and 0 < sample_count <= min(_MAX_SAMPLES, X.shape[1] / 2)


@np.errstate(over="ignore", invalid="ignore")
def compute_wide_matrix(evaluator: Evaluator, samples: Array) -> Array | None:
    """Return the kernel among some samples, or None if inner products would cancel."""
    X, kernel = evaluator.X, evaluator.kernel
    blocks = split_rows(X.shape[1], 1, max(_MIN_BLOCK_FEATURES, _MIN_BLOCK_ENTRIES // len(samples)))
    job_count = min(len(blocks), _MAX_JOB_COUNT)

    def multiply_blocks(first: int) -> Array:
        total = np.zeros((len(samples), len(samples)))
        for features in blocks[first::job_count]:
            block = X[samples, features]
            block -= evaluator.center[features]
            total += block @ block.T
        return total

    products, *others = map_threads(multiply_blocks, range(job_count))
    for other in others:
        products += other
    if kernel.name == "linear":
        return products
    products *= kernel.gamma
    if kernel.name != "rbf":
        return kernel.apply_function(products, np)
    norms = products.diagonal()
    if not norms.max() < dispatch.tiles.MAX_EXPANDED_NORM / 2:
        return None
    exponents = 2 * products - (norms + norms[:, None])
    return kernel.apply_function(exponents, np) * (exponents > evaluator.cutoff * math.log(2))
