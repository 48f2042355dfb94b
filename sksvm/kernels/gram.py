"""The kernel matrix of the training samples as an operator, and the kernel cache."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import batched
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from sksvm.aliases import Array
from sksvm.kernels.storage import split_rows
from sksvm.kernels.stored import combine_rows, gather_submatrix, scatter_symmetric
from sksvm.threads import map_threads

#: The side of a tile of kernel values. A tile of doubles fits in a core's L2 cache.
TILE_SIZE = 256
#: The work of one thread job, in nanoseconds: enough to repay waking a thread.
JOB_COST = 2.5e5
#: Reading a stored kernel value, in nanoseconds, including the page faults of storing it.
STORED_ENTRY_COST = 2.0
#: What the solver takes from the cache for each pair of free variables: an entry of the Newton
#: system, which is in double precision only if memory allows.
MIN_NEWTON_BYTES, MAX_NEWTON_BYTES = 4, 8
# A problem whose matrix is this small is one working set. Two fit in the default cache with their
# Newton systems. Beyond it, updating every gradient after each block also costs about as much as
# recomputing kernel values for each working set.
_MAX_UNDIVIDED_BYTES = 52_000_000
# Each panel of a symmetric product returns a vector with an entry for each sample.
_MAX_CONCURRENT_PANELS = 32


class RowSource(Protocol):
    """Computes rows of a submatrix. One instance serves one thread."""

    def load_columns(self, columns: Array) -> None:
        """Select the samples that are the columns."""

    def compute_rows(self, rows: Array, out: Array) -> None:
        """Write the kernel values between some samples and the columns to ``out``."""


class Approximation(NamedTuple):
    """A Gram operator whose entries are faster to compute and less accurate."""

    gram: Gram
    #: For each sample, the largest error of an entry in its row.
    entry_errors: Array


class Gram(ABC):
    """The kernel matrix K of X. Samples are identified by their row indices in X."""

    #: Whether K is positive semidefinite by construction.
    is_convex: bool
    diagonal: Array
    #: The estimated cost of one entry, in nanoseconds.
    entry_cost: float
    #: The part of ``cache_size`` that stored values leave to the solver.
    free_bytes: float
    #: Whether entries may be computed on several threads.
    is_thread_safe = True
    #: The side of a tile that is computed efficiently.
    tile_size = TILE_SIZE
    #: The precision of the entries.
    dtype: np.dtype = np.dtype(np.float64)
    #: The largest error to expect in ``K @ coef`` for a unit ``coef``, if entries are approximate.
    noise = 0.0
    #: The rows that solvers keep between solves, if `retain_rows` was called.
    retained_rows: dict[object, object] | None = None

    @abstractmethod
    def create_row_source(self) -> RowSource:
        """Return a new source of rows."""

    def create_approximation(self) -> Approximation | None:
        """Return the same operator in single precision, if it has one."""
        return None

    @cached_property
    def norms(self) -> Array:
        """The norm of each sample in feature space."""
        return np.sqrt(np.abs(self.diagonal))

    @property
    def is_single(self) -> bool:
        """Whether the entries are in single precision."""
        return self.dtype.itemsize == 4

    @property
    def max_tile_size(self) -> int:
        """The order of the largest submatrix that fits in the rest of the cache."""
        return max(TILE_SIZE, math.isqrt(int(self.free_bytes / self.dtype.itemsize)))

    @property
    def max_undivided_size(self) -> int:
        """The sample count up to which a problem is not worth dividing into working sets."""
        return math.isqrt(_MAX_UNDIVIDED_BYTES // self.dtype.itemsize)

    def retain_rows(self) -> None:
        """Let solvers keep rows in half of the cache, since the same samples are solved again."""
        if self.retained_rows is None:
            self._min_free_bytes, self.retained_rows = self.free_bytes / 2, {}

    def reserve_bytes(self, size: int) -> bool:
        """Take memory for retained rows from ``free_bytes``, and return whether that succeeded."""
        is_available = self.free_bytes - size >= self._min_free_bytes
        self.free_bytes -= size * is_available
        return is_available

    def map_jobs[T, R](
        self, function: Callable[[T], R], items: Sequence[T], max_threads: int = sys.maxsize
    ) -> list[R]:
        """Apply a function that evaluates the kernel, on threads if the kernel allows that."""
        return map_threads(function, items, max_threads if self.is_thread_safe else 1)

    def compute_submatrix(self, samples: Array) -> Array:
        """Return ``K[samples][:, samples]``."""
        matrix = np.empty((len(samples), len(samples)), self.dtype)
        self.fill_submatrix(matrix, samples, np.arange(len(samples)))
        return matrix

    def fill_submatrix(self, matrix: Array, samples: Array, missing: Array) -> None:
        """Write some rows and columns of ``K[samples][:, samples]``, one triangle of tiles."""
        order = missing
        if len(missing) < len(samples):
            order = np.concatenate([np.delete(np.arange(len(samples)), missing), missing])

        def fill_columns(part: slice) -> None:
            first = len(samples) - len(missing) + part.start
            rows, columns = order[: first + part.stop - part.start], missing[part]
            source = self.create_row_source()
            for band, tile in iterate_tiles(
                source, samples[rows], samples[columns], self.tile_size**2, self.dtype
            ):
                _scatter_tile(tile, rows[band], columns, band.start - first, matrix)

        parts = self._split_panels(len(missing), len(samples))
        if len(missing) * len(samples) * (self.entry_cost + STORED_ENTRY_COST) > 2 * JOB_COST:
            self.map_jobs(fill_columns, parts)
        else:
            list(map(fill_columns, parts))

    def _split_panels(self, column_count: int, order: int) -> list[slice]:
        """Split the last columns of a triangular matrix into panels, with the tallest first."""
        # Narrow panels of equal width keep the tiles on the diagonal a small part of the matrix.
        width = min(self.tile_size, self.tile_size // 5 + order // 8)
        panel_count = math.ceil(column_count / width) or 1
        return split_rows(column_count, 1, math.ceil(column_count / panel_count))[::-1]

    def matvec(self, rows: Array, columns: Array, coef: Array) -> Array:
        """Return ``K[rows][:, columns] @ coef``."""
        product = np.zeros(len(rows))

        def fill_rows(part: slice) -> None:
            source = self.create_row_source()
            for panel in split_rows(len(columns), 1, TILE_SIZE):
                for tile_rows, tile in iterate_tiles(source, rows[part], columns[panel]):
                    product[part][tile_rows] += tile @ coef[panel]

        self.map_jobs(fill_rows, split_jobs(len(rows), len(columns) * self.entry_cost))
        return product

    def multiply_symmetric(self, samples: Array, coef: Array) -> Array:
        """Return ``K[samples][:, samples] @ coef``, from one triangle of tiles."""

        def multiply_panel(panel: slice) -> Array:
            product, source = np.zeros(panel.stop), self.create_row_source()
            # The block on the diagonal is computed whole, so its transpose must add nothing.
            weights = coef[: panel.stop] * (np.arange(panel.stop) < panel.start)
            for band, tile in iterate_tiles(source, samples[: panel.stop], samples[panel]):
                product[band] += tile @ coef[panel]
                product[panel] += weights[band] @ tile
            return product

        total, panels = np.zeros(len(samples)), self._split_panels(len(samples), len(samples))
        for batch in batched(panels, _MAX_CONCURRENT_PANELS, strict=False):
            for product in self.map_jobs(multiply_panel, batch):
                total[: len(product)] += product
        return total

    def store_matrix(self, samples: Array) -> StoredGram:
        """Return an operator that stores the matrix among some samples, in their order."""
        positions = np.zeros(len(self.diagonal), np.intp)
        positions[samples] = np.arange(len(samples))
        matrix = self.compute_submatrix(samples)
        return StoredGram(matrix, self.free_bytes - matrix.nbytes, self.is_convex, positions)


def _scatter_tile(tile: Array, rows: Array, columns: Array, diagonal: int, matrix: Array) -> None:
    def scatter_rows(part: slice) -> None:
        scatter_symmetric(tile[part], rows[part], columns, diagonal + part.start, matrix)

    map_threads(scatter_rows, split_rows(len(rows), len(columns), 2 * TILE_SIZE**2))


def split_jobs(row_count: int, row_cost: float) -> list[slice]:
    """Split rows into thread jobs of equal size, independently of the thread count."""
    job_count = min(row_count * row_cost / JOB_COST, row_count / TILE_SIZE)
    # Fewer and larger jobs have less overhead, as long as they end soon after Ctrl-C.
    job_count = min(job_count, max(16, job_count / 16, row_count * row_cost / (400 * JOB_COST)))
    job_count = 2 * int(job_count / 2) or 1
    return split_rows(row_count, 1, -(-row_count // job_count))


def iterate_tiles(
    source: RowSource,
    rows: Array,
    columns: Array,
    entry_count: int = TILE_SIZE**2,
    dtype: DTypeLike = float,
) -> Iterator[tuple[slice, Array]]:
    """Yield slices of ``rows`` with their kernel values. The next tile overwrites the last."""
    source.load_columns(columns)
    parts = split_rows(len(rows), len(columns), entry_count)
    buffer = np.empty((parts[0].stop if parts else 0, len(columns)), dtype)
    for part in parts:
        tile = buffer[: part.stop - part.start]
        source.compute_rows(rows[part], tile)
        yield part, tile


class StoredGram(Gram):
    """A kernel matrix that is in memory. ``positions`` maps a sample to its row, if not itself."""

    entry_cost = STORED_ENTRY_COST

    def __init__(
        self,
        matrix: Array,
        free_bytes: float,
        is_convex: bool = False,
        positions: Array | None = None,
    ) -> None:
        self.matrix, self.free_bytes, self.is_convex = matrix, free_bytes, is_convex
        self.positions = np.arange(len(matrix)) if positions is None else positions
        self.dtype = matrix.dtype
        self.diagonal = matrix.diagonal()[self.positions].astype(float, copy=False)

    def create_row_source(self) -> RowSource:
        return _StoredRows(self)

    def matvec(self, rows: Array, columns: Array, coef: Array) -> Array:
        # K is symmetric, and its rows are contiguous.
        rows, columns = self.positions[rows], self.positions[columns]
        parts = map_threads(
            lambda part: combine_rows(self.matrix, columns[part], coef[part], rows),
            split_jobs(len(columns), len(rows) * self.entry_cost),
        )
        return sum(parts, np.zeros(len(rows)))


class _StoredRows:
    def __init__(self, gram: StoredGram) -> None:
        self.matrix, self.positions = gram.matrix, gram.positions

    def load_columns(self, columns: Array) -> None:
        self.columns = self.positions[columns]

    def compute_rows(self, rows: Array, out: Array) -> None:
        gather_submatrix(self.matrix, self.positions[rows], self.columns, out)
