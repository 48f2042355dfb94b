"""Kernel products on a Dask cluster, whose workers each hold a partition of the samples."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.base import MAX_CHUNK_VALUES, Expansion
from sksvm.kernels.evaluator import Evaluator
from sksvm.kernels.storage import split_rows
from sksvm.lazy import distributed

# A product that takes one core fewer nanoseconds than this does not repay a round of messages.
_MIN_REMOTE_COST = 5e7
# Dask cannot interrupt a task, so this is how long one may run on after Ctrl-C.
_MAX_TASK_COST = 1e9
_MAX_ROUND_VALUES = 8 * MAX_CHUNK_VALUES


class ClusterEvaluator(Evaluator):
    """An `Evaluator` that scatters X once, and then sends only expansions and row masks.

    The share of a lost worker is computed in this process, and scattered again for the next round.
    """

    is_local = False

    def __init__(self, client: Any, partition_count: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.client = client
        # Partition i is X[i::count], so that any range of rows is divided evenly.
        self._partitions: list[Any] = [None] * partition_count

    def release_partitions(self) -> None:
        """Free the workers' memory."""
        self._cancel_futures(self._partitions)

    def evaluate(
        self,
        rows: Array,
        expansion: Expansion,
        function: Callable[[Array], Array],
        is_single: bool = False,
    ) -> Array:
        if len(rows) * self.estimate_row_cost(expansion) < _MIN_REMOTE_COST:
            return super().evaluate(rows, expansion, function, is_single)
        if expansion.vectors is None:
            expansion = replace(expansion, vectors=self.X[expansion.support])
        self._scatter_missing_partitions()
        (remote_expansion,) = self._scatter_items([expansion])
        parts = split_rows(len(rows), len(expansion.intercept), _MAX_ROUND_VALUES)
        rounds = (
            self._run_round(rows[part], expansion, remote_expansion, is_single) for part in parts
        )
        try:
            return np.concatenate([function(values) for values in rounds])
        finally:
            # The traceback of Ctrl-C or a lost worker keeps futures alive. This also cancels any
            # remaining tasks, which depend on the expansion.
            self._cancel_futures([remote_expansion])

    def _cancel_futures(self, futures: list[Any]) -> None:
        self.client.cancel([future for future in futures if future is not None])

    def _scatter_items(self, items: list[Any]) -> list[Any]:
        """Send items to the workers in turn. Without a worker, each future is None."""
        try:
            return self.client.scatter(items, hash=False, timeout=0)
        except OSError:
            return [None] * len(items)

    def _scatter_missing_partitions(self) -> None:
        count = len(self._partitions)
        if missing := [i for i, future in enumerate(self._partitions) if not _is_in_memory(future)]:
            items = [
                Evaluator(self.kernel, self.X[i::count].copy(), *self.settings) for i in missing
            ]
            for index, future in zip(missing, self._scatter_items(items), strict=True):
                self._partitions[index] = future

    def _run_round(
        self, rows: Array, expansion: Expansion, remote_expansion: Any, is_single: bool
    ) -> Array:
        """Return the values of an expansion at ``X[rows]``."""
        client, count = self.client, len(self._partitions)
        is_requested = np.zeros(self.X.shape[0], bool)
        is_requested[rows] = True
        positions = is_requested.cumsum() - 1
        values = np.empty((positions[-1] + 1, len(expansion.intercept)))
        max_task_size, tasks = int(_MAX_TASK_COST / self.estimate_row_cost(expansion)), []
        for index, partition in enumerate(self._partitions):
            own = is_requested[index::count].nonzero()[0]
            for part in split_rows(len(own), 1, max_task_size):
                future = None
                if _is_in_memory(partition) and _is_in_memory(remote_expansion):
                    arguments = partition, remote_expansion, is_single, *_pack_rows(own[part])
                    future = client.submit(_evaluate_partition, *arguments, pure=False)
                tasks.append((index + count * own[part], future))
        for task_rows, future in tasks:
            if (result := _wait_for_result(future)) is None:
                result = super().evaluate(task_rows, expansion, np.asarray, is_single)
            values[positions[task_rows]] = result
        return values[positions[rows]]


def _is_in_memory(future: Any) -> bool:
    return future is not None and future.status == "finished"


def _wait_for_result(future: Any) -> Array | None:
    """Return the result of a task, or None if it was lost with a worker."""
    try:
        return None if future is None else future.result()
    except CancelledError, distributed.KilledWorker:
        return None


def _pack_rows(rows: Array) -> tuple[int, Array]:
    """Return the first of some increasing indices, and a bit for each index from there on."""
    return int(rows[0]), np.packbits(np.bincount(rows - rows[0]))


def _evaluate_partition(
    evaluator: Evaluator, expansion: Expansion, is_single: bool, first_row: int, bits: Array
) -> Array:
    rows = first_row + np.unpackbits(bits).nonzero()[0]
    return evaluator.evaluate(rows, expansion, np.asarray, is_single)
