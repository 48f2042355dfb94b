# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The Cholesky factor of a Newton system, kept from one step to the next.

Most steps change the curvature of only a few samples. Each such change is a rank-one update,
which is stored in product form: see Gill, Golub, Murray and Saunders (1974), "Methods for
modifying matrix factorizations". The updated matrix is positive definite despite any rounding.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import sqrt
from cython.cimports.scipy.linalg.cython_blas import daxpy, ddot, dtrsm, dtrsv
from cython.cimports.sksvm.solvers.cholesky import factorize_accurately
from cython.cimports.sksvm.solvers.primal.gram_cache import GramCache, measure_change

from sksvm.kernels.rows import check_length

# A new factorization is cheaper if a step changes more weights than the order divided by this.
ORDER_PER_CHANGE = cython.declare(cython.int, 8)
# Stored updates cost more to apply than the factor, once they number the order divided by this.
ORDER_PER_UPDATE = cython.declare(cython.int, 3)
# An update that multiplies the determinant by more than this, or by less than its inverse, would
# cancel too many digits.
MAX_DETERMINANT_RATIO = cython.declare(cython.double, 1e9)
# An update spreads rounding errors over all variables, and a larger entry would magnify them.
MAX_ENTRY = cython.declare(cython.double, 1e8)
# For fewer vectors, the blocked triangular solve takes longer to copy the factor than it saves.
MIN_BLOCK_SIZE = cython.declare(cython.int, 6)
# This many new vectors stay in cache, so each earlier update is loaded once for all of them.
TILE_SIZE = cython.declare(cython.int, 8)


@cython.final
@cython.cclass
class CholeskyCache:
    """A factorization of ``A.T @ diag(weights) @ A + diag(diagonal)``, for a `GramCache`.

    ``max_entry`` is the largest magnitude in A, in units of its column's scale.
    """

    def __init__(self, gram: GramCache, max_entry: float) -> None:
        self.gram, self.size = gram, gram.rows.parameter_count
        self.max_change_count = self.size // ORDER_PER_CHANGE if max_entry < MAX_ENTRY else 0
        self.max_update_count = self.size // ORDER_PER_UPDATE
        self.factor: Any = None

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def allocate_arrays(self) -> cython.int:
        self.gram.allocate_gram()
        self.factor = np.empty(self.size * (self.size + 1))
        self.weights = np.empty(self.gram.rows.row_count + self.size)
        self.vectors = np.empty((self.max_update_count + 1, self.size + 1))
        self.gains = np.empty(self.max_update_count + 1)
        self.changed = np.empty(self.max_change_count + 1, np.intp)
        return 0

    @cython.ccall
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def factorize_matrix(self, diagonal: cython.double[::1]) -> cython.int:
        """Compute a new factor, and return whether it is accurate."""
        row_count: cython.Py_ssize_t = self.gram.rows.row_count
        self.has_factor = False
        if self.factor is None:
            with cython.gil:
                check_length(diagonal.shape[0], self.size)
                self.allocate_arrays()
        self.gram.write_hessian(diagonal, cython.address(self.factor[0]))
        self.weights[:row_count], self.weights[row_count:] = self.gram.weights, diagonal
        self.update_count = 0
        self.has_factor = factorize_accurately(self.factor, self.size)
        return self.has_factor

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def list_changes(self, diagonal: cython.double[::1]) -> cython.int:
        """Adopt the new weights, and return how many have changed, or -1 if too many have.

        Their indices go to ``changed`` and their changes to ``gains``, with the increases first so
        that no intermediate matrix is nearly singular.
        """
        i: cython.Py_ssize_t
        k: cython.int
        count: cython.int = 0
        increase_count: cython.int = 0
        limit: cython.int = min(self.max_change_count, self.max_update_count - self.update_count)
        row_count: cython.Py_ssize_t = self.gram.rows.row_count
        changes = cython.address(self.gains[self.update_count])
        for i in range(row_count + self.size):
            weight: cython.double = (
                self.gram.weights[i] if i < row_count else diagonal[i - row_count]
            )
            change: cython.double = weight - self.weights[i]
            if measure_change(weight, self.weights[i]) > 0:
                if count == limit:
                    return -1
                k = increase_count if change > 0 else count
                self.changed[count], changes[count] = self.changed[k], changes[k]
                self.changed[k], changes[k], self.weights[i] = i, change, weight
                count, increase_count = count + 1, increase_count + (change > 0)
        return count

    @cython.ccall
    @cython.nogil
    @cython.exceptval(check=False)
    def update_factor(self, diagonal: cython.double[::1]) -> cython.bint:
        """Bring the factor up to date, or return False if a new one is cheaper or more accurate."""
        j: cython.int
        k: cython.int
        count = cython.declare(cython.int, self.list_changes(diagonal) if self.has_factor else -1)
        self.has_factor = False
        if count < 0:
            return False
        first: cython.int = self.update_count
        stride: cython.int = self.size + 1
        one: cython.int = 1
        alpha: cython.double = 1.0
        n, unit, m = cython.address(self.size), cython.address(one), cython.address(count)
        factor, block = cython.address(self.factor[0]), cython.address(self.vectors[first, 0])
        positions = cython.address(self.gram.positions[0])
        for k in range(count):
            index: cython.Py_ssize_t = self.changed[k]
            vector = cython.address(self.vectors[first + k, 0])
            if index < self.gram.rows.row_count:
                self.gram.rows.gather_row(index, 1.0, positions, self.size, vector)
            else:
                for j in range(self.size):
                    vector[j] = j == index - self.gram.rows.row_count
            if count < MIN_BLOCK_SIZE:
                dtrsv(b"L", b"N", b"N", n, factor, n, vector, unit)
        if count >= MIN_BLOCK_SIZE:
            ldb = cython.address(stride)
            dtrsm(b"L", b"L", b"N", b"N", n, m, cython.address(alpha), factor, n, block, ldb)
        for k in range(first, first + count):
            tile_start: cython.int = k - (k - first) % TILE_SIZE
            if k == tile_start:
                self.apply_updates(0, k, min(k + TILE_SIZE, first + count))
            else:
                self.apply_updates(tile_start, k, k + 1)
            vector = cython.address(self.vectors[k, 0])
            change: cython.double = self.gains[k]
            ratio: cython.double = 1 + change * ddot(n, vector, unit, vector, unit)
            if not 1 / MAX_DETERMINANT_RATIO < ratio < MAX_DETERMINANT_RATIO:
                return False
            self.gains[k] = -change / (ratio + sqrt(ratio))
        self.update_count, self.has_factor = first + count, True
        return True

    @cython.ccall
    @cython.nogil
    @cython.exceptval(check=False)
    def solve_system(self, rhs: cython.double[::1]) -> cython.void:
        """Overwrite ``rhs`` with the solution. The factor must be up to date."""
        k: cython.int
        one: cython.int = 1
        n, unit = cython.address(self.size), cython.address(one)
        factor, x = cython.address(self.factor[0]), cython.address(rhs[0])
        dtrsv(b"L", b"N", b"N", n, factor, n, x, unit)
        for k in range(2 * self.update_count):
            self.apply_update(min(k, 2 * self.update_count - 1 - k), x)
        dtrsv(b"L", b"T", b"N", n, factor, n, x, unit)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def apply_updates(self, start: cython.int, middle: cython.int, end: cython.int) -> cython.void:
        """Do `apply_update` for each of ``range(start, middle)``, on ``vectors[middle:end]``."""
        j: cython.int
        k: cython.int
        for j in range(start, middle):
            for k in range(middle, end):
                self.apply_update(j, cython.address(self.vectors[k, 0]))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def apply_update(self, k: cython.int, vector: cython.p_double) -> cython.void:
        """Multiply a vector by the inverse of update k."""
        one: cython.int = 1
        n, unit = cython.address(self.size), cython.address(one)
        source = cython.address(self.vectors[k, 0])
        multiple: cython.double = self.gains[k] * ddot(n, source, unit, vector, unit)
        daxpy(n, cython.address(multiple), source, unit, vector, unit)
