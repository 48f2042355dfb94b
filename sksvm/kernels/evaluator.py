"""The product of kernel columns with coefficients, which dominates large fits and predictions."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from sksvm.aliases import Array, Matrix
from sksvm.kernels import dispatch
from sksvm.kernels.base import Expansion
from sksvm.kernels.gram import JOB_COST, TILE_SIZE, RowSource, iterate_tiles
from sksvm.kernels.scans import SampleView
from sksvm.kernels.storage import count_stored_per_row, split_rows
from sksvm.threads import get_thread_count, limit_blas_threads, map_threads

# A job is at most this multiple of JOB_COST, so that it ends soon after Ctrl-C.
_MAX_JOB_COST_RATIO = 200
# A job takes the remaining tiles divided by this times the thread count.
_JOBS_PER_THREAD = 1.5


class Evaluator:
    """Evaluates a built-in kernel at the samples X, on the threads of this process.

    Subclasses do the same on a cluster or a GPU.

    Parameters
    ----------
    kernel : BuiltinKernel
        The kernel function.
    X : {ndarray, sparse matrix} of shape (n_samples, n_features)
        The samples.
    center, cutoff
        As in `~sksvm.kernels.tiles.KernelTile`.
    """

    #: As in `~sksvm.kernels.gram.Gram`.
    tile_size, is_thread_safe = TILE_SIZE, True
    #: Whether ``is_single`` has any effect, and whether products run on this process's CPU.
    has_single_precision = is_local = True

    def __init__(self, kernel: Any, X: Matrix, center: Array, cutoff: float) -> None:
        self.kernel, self.X, self.center, self.cutoff = kernel, X, center, cutoff
        self.settings = center, cutoff
        #: The approximate time for one kernel value among X, in nanoseconds.
        self.entry_cost = estimate_entry_cost(X)

    def __reduce__(self) -> tuple:
        # Neither a compiled view nor a backend can be sent to a worker process.
        return Evaluator, (self.kernel, self.X, *self.settings)

    @cached_property
    def _samples(self) -> object:
        return SampleView(self.X)

    def create_row_source(self, is_single: bool = False) -> RowSource:
        """Return a source of kernel values among the samples X."""
        return TileRows(self.kernel, self._samples, self._samples, *self.settings, is_single)

    def evaluate(
        self,
        rows: Array,
        expansion: Expansion,
        function: Callable[[Array], Array],
        is_single: bool = False,
    ) -> Array:
        """Apply a function to the values of an expansion at ``X[rows]``, in bounded chunks."""
        samples = vectors = self._samples
        columns = expansion.support
        if expansion.vectors is not None:
            vectors, columns = SampleView(expansion.vectors), np.arange(len(columns))

        # Each panel embeds every sample again, so it is as wide as the L2 cache holds. In single
        # precision the embedding is a larger fraction of the time, so panels are wider.
        min_panel_size = 3 * TILE_SIZE if is_single else TILE_SIZE
        panel_size = min(max(min_panel_size, 2**15 // count_stored_per_row(self.X)), 8 * TILE_SIZE)
        # Each tile packs the panel again, so it may exceed the usual size by half.
        max_height = 3 * TILE_SIZE**2 // (2 * min(max(TILE_SIZE, len(columns)), panel_size))
        cost = len(rows) * self.estimate_row_cost(expansion)
        # Jobs are whole tiles of a fixed grid, so no value depends on the thread count. An even
        # number of equal tiles leaves no thread waiting for the last.
        tile_count = math.ceil(len(rows) / min(max_height, expansion.max_row_count)) or 1
        tile_count += tile_count % 2 * (cost > 2 * JOB_COST)
        tile_height = math.ceil(len(rows) / tile_count)

        def evaluate_rows(part: slice) -> Array:
            values, own_rows = expansion.create_values(part), rows[part]
            source = TileRows(self.kernel, samples, vectors, *self.settings, is_single)
            for panel in split_rows(len(columns), 1, panel_size):
                entry_count = tile_height * (panel.stop - panel.start)
                for tile_rows, tile in iterate_tiles(source, own_rows, columns[panel], entry_count):
                    expansion.accumulate(tile, panel.start, values[tile_rows])
            return function(values)

        if cost < JOB_COST / 5 and len(rows) <= expansion.max_row_count:
            return evaluate_rows(slice(0, len(rows)))
        with limit_blas_threads():
            parts = _group_tiles(len(rows), tile_height, cost, expansion.max_row_count)
            return np.concatenate(map_threads(evaluate_rows, parts))

    def estimate_row_cost(self, expansion: Expansion) -> float:
        """Return the approximate time for one sample on one core, in nanoseconds."""
        return expansion.size * (estimate_entry_cost(self.X) + len(expansion.dual_coef) / 20)


def _group_tiles(row_count: int, tile_height: int, cost: float, max_row_count: int) -> list[slice]:
    """Split rows into thread jobs of whole tiles, by guided self-scheduling.

    Each job loads every panel, so most rows are in large jobs. The last ones are small, so that
    threads of unequal speed finish together.
    """
    tile_count = math.ceil(row_count / tile_height)
    min_size = JOB_COST * tile_count / max(cost, JOB_COST)
    max_size = min(math.ceil(_MAX_JOB_COST_RATIO * min_size), max_row_count // tile_height)
    bounds = [0]
    while (remaining := tile_count - bounds[-1]) > 0:
        size = max(remaining / (_JOBS_PER_THREAD * get_thread_count()), min_size)
        bounds.append(bounds[-1] + min(math.ceil(size), max_size))
    return [slice(i * tile_height, min(j * tile_height, row_count)) for i, j in pairwise(bounds)]


def estimate_entry_cost(X: Matrix) -> float:
    """Return the approximate time for one kernel value on one core, in nanoseconds."""
    return 1.5 + (0.15 if sp.issparse(X) else 0.05) * count_stored_per_row(X)


class TileRows:
    """The `RowSource` of a built-in kernel between two `~sksvm.kernels.scans.SampleView`."""

    def __init__(self, kernel: Any, rows: object, columns: object, *settings: Any) -> None:
        self.samples, self.tile = rows, dispatch.tiles.KernelTile(kernel, columns, *settings)

    def load_columns(self, columns: Array) -> None:
        self.tile.load_columns(columns)

    def compute_rows(self, rows: Array, out: Array) -> None:
        if out.size <= 4 * TILE_SIZE**2:
            self.tile.compute_rows(self.samples, rows, out)
            return
        parts = split_rows(len(rows), min(out.shape[1], TILE_SIZE * 4), TILE_SIZE**2)
        map_threads(lambda part: self.tile.compute_rows(self.samples, rows[part], out[part]), parts)
