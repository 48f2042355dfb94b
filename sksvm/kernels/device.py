"""Kernel values on a GPU, in double precision, through the array API."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels import dispatch
from sksvm.kernels.array_api import Device
from sksvm.kernels.base import Expansion
from sksvm.kernels.evaluator import Evaluator
from sksvm.kernels.gram import RowSource
from sksvm.kernels.storage import split_rows

# A tile of 256 MB takes far longer than launching its operations.
_TILE_VALUES, _PANEL_SIZE = 2**25, 2**14


class DeviceEvaluator(Evaluator):
    """An `Evaluator` that keeps a copy of dense samples on a device, and computes there.

    RBF values come from inner products, which cancel for a sample far from the center. The CPU
    computes the values of those samples, from coordinate differences.
    """

    # A library's current device and stream belong to the calling thread.
    tile_size, is_thread_safe = 1024, False
    has_single_precision = is_local = False

    def __init__(self, device: Device, *arguments: Any) -> None:
        super().__init__(*arguments)
        # A call costs more than its values, so the solver should request whole tiles.
        self.device, self.xp, self.entry_cost = device, device.xp, 0.0

    @cached_property
    def _points(self) -> Any:
        return self._embed_samples(self.X)

    @cached_property
    def _is_distant(self) -> Array:
        scaled_norms = -self.device.download_array(self._points[:, -1])
        return ~(scaled_norms <= dispatch.tiles.MAX_EXPANDED_NORM / 2)

    def _embed_samples(self, X: Array) -> Any:
        """Return the rows ``[x, 1, b]``. `_swap_offsets` turns them into ``[x, b, 1]``.

        The product of one with the other is the argument of the kernel's elementwise function.
        """
        xp, kernel, is_rbf = self.xp, self.kernel, self.kernel.name == "rbf"
        points = self.device.upload_array(X) - self.device.upload_array(self.center)
        points *= ((1 + is_rbf) * kernel.gamma) ** 0.5
        ones = xp.ones((len(X), 1), dtype=xp.float64, device=self.device.device)
        offsets = xp.sum(points * points, axis=1, keepdims=True) / -2 if is_rbf else 0 * ones
        return xp.concat([points, ones, offsets], axis=1)

    def _swap_offsets(self, points: Any) -> Any:
        return self.xp.concat([points[:, :-2], points[:, -1:], points[:, -2:-1]], axis=1)

    def take_points(self, rows: Array) -> Any:
        """Return the embedded samples ``X[rows]``."""
        return self.xp.take(self._points, self.device.upload_array(rows), axis=0)

    def iterate_tiles(self, left: Any, right: Any) -> Iterator[Any]:
        """Yield the kernel between consecutive rows of some embedded samples and others."""
        right = self._swap_offsets(right).T
        for part in split_rows(left.shape[0], right.shape[1], _TILE_VALUES):
            yield self.kernel.apply_function(left[part, :] @ right, self.xp)

    def find_distant_rows(self, rows: Array) -> Array:
        """Return the positions in ``rows`` of the samples whose values the CPU must compute."""
        return self._is_distant[rows].nonzero()[0]

    def create_row_source(self, is_single: bool = False) -> RowSource:
        return _DeviceRows(self, super().create_row_source())

    # Libraries that are built on NumPy would warn about the values that the CPU replaces.
    @np.errstate(over="ignore", invalid="ignore")
    def evaluate(
        self,
        rows: Array,
        expansion: Expansion,
        function: Callable[[Array], Array],
        is_single: bool = False,
    ) -> Array:
        if expansion.vectors is None:
            vectors = self.take_points(expansion.support)
        else:
            vectors = self._embed_samples(expansion.vectors)
        coef, results = self.device.upload_array(expansion.dual_coef.T), []
        for part in split_rows(len(rows), 1, expansion.max_row_count):
            values = expansion.create_values(part)
            self._add_terms(self.take_points(rows[part]), vectors, coef, expansion, values)
            if len(distant := self.find_distant_rows(rows[part])):
                values[distant] = super().evaluate(rows[part][distant], expansion, np.asarray)
            results.append(function(values))
        return np.concatenate(results)

    def _add_terms(
        self, points: Any, vectors: Any, coef: Any, expansion: Expansion, values: Array
    ) -> None:
        """Add the terms of each class's vectors to the decision values that they are part of."""
        for label, (first, end) in enumerate(pairwise(expansion.class_offsets.tolist())):
            for start in range(first, end, _PANEL_SIZE):
                panel = slice(start, min(start + _PANEL_SIZE, end))
                tiles = self.iterate_tiles(points, vectors[panel, :])
                terms = self.xp.concat([tile @ coef[panel, :] for tile in tiles])
                values[:, expansion.list_function_indices(label)] += self.device.download_array(
                    terms
                )


class _DeviceRows:
    def __init__(self, evaluator: DeviceEvaluator, host_source: RowSource) -> None:
        self.evaluator, self.host_source = evaluator, host_source

    def load_columns(self, columns: Array) -> None:
        self.columns, self.points = columns, self.evaluator.take_points(columns)

    def compute_rows(self, rows: Array, out: Array) -> None:
        evaluator, start = self.evaluator, 0
        for tile in evaluator.iterate_tiles(evaluator.take_points(rows), self.points):
            if evaluator.kernel.name == "rbf":
                tile = evaluator.xp.where(tile > 2.0**evaluator.cutoff, tile, 0.0)
            out[start : start + tile.shape[0]] = evaluator.device.download_array(tile)
            start += tile.shape[0]
        if len(distant := evaluator.find_distant_rows(rows)):
            self.host_source.load_columns(self.columns)
            for part in split_rows(len(distant), len(self.columns)):
                values = np.empty((part.stop - part.start, len(self.columns)))
                self.host_source.compute_rows(rows[distant[part]], values)
                out[distant[part]] = values
