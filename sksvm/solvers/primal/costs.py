"""Estimated costs of linear algebra, in nanoseconds, for choosing between methods.

They depend only on shapes, never on a clock, so that a fit is reproducible.
"""

from sksvm.kernels.rows import RowMatrix

#: No larger matrix is factorized: this takes 140 MB and half a second, and covers 4,096 features.
MAX_DENSE_ORDER = 4200
#: The overhead of a short sequence of NumPy calls.
CALL_COST = 2e4
_BLAS_FLOP_COST = 0.035
# The part of the products between rows that an average step computes, if they are cached.
_UNCACHED_FRACTION = 0.3


def estimate_row_cost(rows: RowMatrix) -> float:
    """Return the cost of one dot product with a row, or one update by it."""
    return 5 + rows.mean_row_size * (1.0 if rows.is_sparse else 0.25)


def estimate_product_cost(rows: RowMatrix, row_count: float) -> float:
    """Return the cost of one product with ``B.T @ B``, where B is some of the rows."""
    return CALL_COST + rows.row_count + 2 * row_count * estimate_row_cost(rows)


def estimate_gram_cost(rows: RowMatrix, row_count: float) -> float:
    """Return the cost of forming ``B.T @ B``, where B is some of the rows."""
    dense_cost = rows.parameter_count * (1 + _BLAS_FLOP_COST * rows.parameter_count)
    return row_count * (
        min(dense_cost, rows.mean_squared_row_size) if rows.is_sparse else dense_cost
    )


def estimate_factorization_cost(order: float) -> float:
    """Return the cost of copying and factorizing a dense matrix, or inf if it is too large."""
    if order > MAX_DENSE_ORDER:
        return float("inf")
    return order**2 * (4 + _BLAS_FLOP_COST * order / 3)


def estimate_woodbury_cost(rank: float, product_cost: float, is_cached: bool) -> float:
    """Return the cost of forming and factorizing ``B @ B.T``, given the cost of a product."""
    # A row of B @ B.T costs a fraction of a product, thanks to BLAS or to sparsity.
    product_count = 10 + rank / 12 * (_UNCACHED_FRACTION if is_cached else 1)
    return 5 * CALL_COST + estimate_factorization_cost(rank) + product_cost * product_count
