"""Solve Newton's equations by the cheapest of three methods.

They are Cholesky factorization, the Woodbury identity when few samples have curvature, and
preconditioned conjugate gradients (Nocedal and Wright, 2006, "Numerical optimization").
"""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp

from sksvm.aliases import Array
from sksvm.kernels.design import OUTLIER_RATIO, compute_median
from sksvm.kernels.storage import to_dense
from sksvm.solvers.cholesky import solve_cholesky, try_cholesky
from sksvm.solvers.primal.costs import estimate_factorization_cost, estimate_woodbury_cost
from sksvm.solvers.primal.factors import Factor, KroneckerFactor, MatrixFactor
from sksvm.solvers.primal.hessian import Hessian
from sksvm.solvers.primal.row_products import RowProductCache
from sksvm.threads import raise_if_cancelled

_CG_TOLERANCE = 0.03
_MAX_CG_ITERATIONS = 500
# The fraction of steps that need a new Cholesky factor, if the others update it.
_KEPT_FACTOR_FRACTION = 0.4
_MAX_QR_ENTRIES = 2**21
# The Woodbury identity cancels digits, which a few iterations of refinement recover.
_REFINEMENT_TOLERANCE, _MAX_REFINEMENTS = 1e-6, 20
# The most diagonal entries that are raised to their lower bound individually, not by one factor.
_MAX_FLOORED_COUNT = 8


class NewtonSystem:
    """The matrix ``diag(diagonal) + sum(hessians)``; a Hessian covers the leading variables.

    If ``class_count`` exceeds 1, the right-hand sides have zero mean over that many classes.
    """

    def __init__(self, hessians: Sequence[Hessian], diagonal: Array, class_count: int = 1) -> None:
        self.hessians, self.diagonal, self.class_count = hessians, diagonal, class_count
        #: Whether `build_factor` uses a cache.
        self.is_cacheable = len(hessians) == 1 and not hessians[0].rows.is_sparse

    def multiply(self, vector: Array) -> Array:
        """Return the product with a vector."""
        product = self.diagonal * vector
        for hessian in self.hessians:
            product[: hessian.size] += hessian.multiply(vector[: hessian.size])
        return product

    def compute_diagonal(self) -> Array:
        """Return the diagonal of the whole matrix."""
        diagonal = self.diagonal.copy()
        for hessian in self.hessians:
            diagonal[: hessian.size] += hessian.compute_diagonal()
        return diagonal

    def compute_gram(self, columns: Array | None = None) -> Array:
        """Return the matrix, or its principal submatrix on sorted columns, as a dense array."""
        gram = None
        for hessian in reversed(self.hessians):
            part = hessian.compute_gram(_take_columns_below(columns, hessian.size))
            if gram is None:
                gram = part
            else:
                gram[: len(part), : len(part)] += part
        assert gram is not None
        gram.ravel()[:: len(gram) + 1] += (
            self.diagonal if columns is None else self.diagonal[columns]
        )
        return gram

    def factorize_by_rows(self, gram: Array, columns: Array) -> Array:
        """Return the lower Cholesky factor of an ill-conditioned ``compute_gram(columns)``.

        The QR factorization, which is slower, works on the rows and keeps twice as many digits.
        """
        rank = sum(hessian.rank for hessian in self.hessians)
        if (rank + len(columns)) * len(columns) >= _MAX_QR_ENTRIES:
            return factorize_cholesky(gram)
        rows = to_dense(self.build_factor(columns).matrix)
        return np.linalg.qr(np.vstack([rows, np.diag(self.diagonal[columns] ** 0.5)]), "r").T

    def build_factor(
        self, columns: Array | None = None, cache: RowProductCache | None = None
    ) -> Factor:
        """Return B such that the Hessians, or their submatrices on columns, sum to ``B.T @ B``."""
        cache = cache if self.is_cacheable and columns is None else None
        factors = [
            each.build_factor(_take_columns_below(columns, each.size), cache)
            for each in self.hessians
        ]
        if len(factors) == 1:
            return factors[0]
        blocks = [sp.csr_array(factor.matrix) for factor in factors]
        for block in blocks:
            block.resize(block.shape[0], len(self.diagonal if columns is None else columns))
        return MatrixFactor(sp.vstack(blocks, format="csr"))


def _take_columns_below(columns: Array | None, size: int) -> Array | None:
    return None if columns is None else columns[columns < size]


class NewtonSolver:
    """Solves a sequence of systems, and learns from each how conjugate gradients fare.

    ``keeps_factor`` states that the caller would update a Cholesky factor for later systems.
    """

    def __init__(self, keeps_factor: bool = False) -> None:
        self.factorization_fraction = _KEPT_FACTOR_FRACTION if keeps_factor else 1.0
        self.expected_iteration_count, self.cache = 10.0, RowProductCache()

    def prefers_cholesky(self, system: NewtonSystem) -> bool:
        """Return whether `solve` would go straight to a Cholesky factorization."""
        is_cholesky, affordable_count = _compare_methods(system, self.factorization_fraction)
        return is_cholesky and not affordable_count > self.expected_iteration_count

    def solve(self, system: NewtonSystem, rhs: Array) -> Array:
        """Return an exact or approximate solution, which is a descent direction."""
        is_cholesky, affordable_count = _compare_methods(system, self.factorization_fraction)
        rank = sum(hessian.rank for hessian in system.hessians)
        if affordable_count > self.expected_iteration_count:
            limit = int(min(affordable_count, _MAX_CG_ITERATIONS))
            solution, count = run_conjugate_gradients(
                system.multiply, _build_jacobi(system, rank), rhs, _CG_TOLERANCE, limit
            )
            self.expected_iteration_count = count if count < limit else 2 * limit
            if count < limit or np.isinf(affordable_count):
                return solution
        if is_cholesky:
            gram = system.compute_gram()
            _add_mean_curvature(gram, system.class_count)
            if (factor := try_cholesky(gram)) is None:
                factor = system.factorize_by_rows(gram, np.arange(len(rhs)))
            return solve_cholesky(factor, rhs)
        return run_conjugate_gradients(
            system.multiply,
            _build_woodbury(system, rank, self.cache),
            rhs,
            _REFINEMENT_TOLERANCE,
            _MAX_REFINEMENTS,
        )[0]


def _add_mean_curvature(gram: Array, class_count: int) -> None:
    """Add curvature along the mean of the classes, where the loss has none.

    That avoids small pivots, and does not change a solution whose mean is zero.
    """
    if class_count > 1:
        curvatures = np.add.reduce(gram.diagonal().reshape(class_count, -1)) / class_count**2
        blocks = gram.reshape(class_count, len(curvatures), class_count, len(curvatures))
        np.einsum("kjlj->klj", blocks)[...] += curvatures


def _compare_methods(system: NewtonSystem, factorization_fraction: float) -> tuple[bool, float]:
    """Return whether Cholesky is the cheaper direct method, and the limit on CG iterations."""
    cholesky_cost, product_cost, rank = estimate_factorization_cost(len(system.diagonal)), 0.0, 0
    cholesky_cost *= factorization_fraction
    for hessian in system.hessians:
        cholesky_cost += hessian.gram_cost
        product_cost += hessian.product_cost
        rank += hessian.rank
    woodbury_cost = estimate_woodbury_cost(rank, product_cost, system.is_cacheable)
    # Conjugate gradients may spend as much as the direct method would. That is exact, and so
    # saves Newton steps: it is worth twice its cost.
    return cholesky_cost <= woodbury_cost, min(cholesky_cost, woodbury_cost) / product_cost / 2


def factorize_cholesky(matrix: Array) -> Array:
    """Return the lower Cholesky factor, with the diagonal inflated as far as rounding requires."""
    for inflation in (0.0, 1e-13, 1e-10, 1e-7, 1e-4):
        if inflation:
            matrix.ravel()[:: len(matrix) + 1] *= 1 + inflation
        if (factor := try_cholesky(matrix, must_be_accurate=False)) is not None:
            return factor
    return np.diag(np.sqrt(np.abs(matrix.diagonal())))


def run_conjugate_gradients(
    multiply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    rhs: Array,
    tol: float,
    max_iterations: int,
) -> tuple[Array, int]:
    """Return the solution and the iteration count.

    Unlike SciPy's, the residual is measured in the preconditioner's norm, which does not depend
    on the units of the features.
    """
    solution, residual = np.zeros(len(rhs)), rhs.copy()
    direction = precondition(residual)
    squared_norm = residual @ direction
    threshold = tol**2 * squared_norm
    for count in range(max_iterations):
        if not squared_norm > threshold:
            return solution, count
        raise_if_cancelled()
        product = multiply(direction)
        if not (curvature := direction @ product) > 0:
            break
        solution += squared_norm / curvature * direction
        residual -= squared_norm / curvature * product
        preconditioned = precondition(residual)
        previous, squared_norm = squared_norm, residual @ preconditioned
        direction = preconditioned + squared_norm / previous * direction
    return solution, max_iterations


def _build_jacobi(system: NewtonSystem, rank: int) -> Callable[[Array], Array]:
    """Return a diagonal preconditioner."""
    diagonal = system.compute_diagonal()
    if rank < len(diagonal):
        # Most eigenvalues then equal the ridge. To keep that cluster, only the columns that
        # exceed the mean of the other eigenvalues are scaled.
        total = np.minimum(diagonal, OUTLIER_RATIO * compute_median(diagonal)).sum()
        diagonal = np.maximum(diagonal, total / max(rank, 1))
    return (1 / diagonal).__mul__


def _build_woodbury(
    system: NewtonSystem, rank: int, cache: RowProductCache
) -> Callable[[Array], Array]:
    """Return a function that applies a close approximation of the inverse."""
    # The floor bounds the cancellation in the identity, for an intercept above all. A higher one
    # would exceed the ridge of large features, and refinement would then converge slowly.
    floor = 1e-12 * system.compute_diagonal()
    # Each entry that it raises adds an iteration, but a common factor adds only one in all.
    index = max(len(floor) - 1 - _MAX_FLOORED_COUNT, 0)
    common_factor = max(np.partition(floor / system.diagonal, index)[index], 1.0)
    diagonal = np.maximum(common_factor * system.diagonal, floor)
    if not rank:
        return (1 / diagonal).__mul__
    factor = system.build_factor(cache=cache)
    if isinstance(factor, KroneckerFactor):
        class_count = factor.contrasts.shape[1]
        diagonal = np.tile(diagonal.reshape(class_count, -1).max(axis=0), class_count)
    gram = factor.compute_row_gram(1 / diagonal)
    gram.ravel()[:: rank + 1] += 1.0
    cholesky = factorize_cholesky(gram)

    def apply_inverse(vector: Array) -> Array:
        coefficients = solve_cholesky(cholesky, factor.multiply(vector / diagonal))
        return (vector - factor.multiply_transposed(coefficients)) / diagonal

    return apply_inverse
