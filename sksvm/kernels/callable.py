"""A kernel that is a user's function of two sequences of samples, which may be of any type."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sksvm.aliases import Array, Matrix, Samples
from sksvm.kernels.array_api import move_to_host
from sksvm.kernels.base import Expansion, Kernel
from sksvm.kernels.gram import Gram, RowSource, StoredGram
from sksvm.kernels.storage import count_rows, split_rows, take_rows, to_dense

_MAX_CALL_VALUES = 2**22
# Few enough that little is wasted off the diagonal, and enough to repay a call.
_DIAGONAL_BLOCK_SIZE = 64


@dataclass(frozen=True)
class CallableKernel(Kernel):
    """Calls a function, never from several threads at once."""

    function: Callable[[Samples, Samples], Matrix]
    name = "callable"
    requires_matrix = False

    def evaluate(self, A: Samples, B: Samples) -> Array:
        """Call the function, and validate its result."""
        values = np.asarray(move_to_host(to_dense(self.function(A, B))), dtype=float, order="C")
        expected = count_rows(A), count_rows(B)
        if values.shape != expected:
            raise ValueError(
                f"kernel={self.function!r} returned shape {values.shape}, but {expected[0]} "
                f"samples against {expected[1]} need shape {expected}."
            )
        if not np.isfinite(values).all():
            raise ValueError(f"kernel={self.function!r} returned NaN or infinity.")
        return values

    def take_support_vectors(self, X: Samples, support: Array) -> Samples:
        return copy.deepcopy(take_rows(X, support))

    def build_gram(self, X: Samples, rows: Array, cache_bytes: float, center: bool) -> Gram:
        free_bytes = cache_bytes - 8 * count_rows(X) ** 2
        if free_bytes < 0:
            return _CallableGram(self, X, cache_bytes)
        return StoredGram(self.evaluate(X, X), free_bytes)

    def predict(
        self, X: Samples, expansion: Expansion, function: Callable[[Array], Array]
    ) -> Array:
        def predict_rows(part: slice) -> Array:
            if not expansion.size:
                return function(expansion.create_values(part))
            samples = take_rows(X, part) if len(parts) > 1 else X
            return function(expansion.compute_values(self.evaluate(samples, expansion.vectors)))

        width = expansion.size + len(expansion.intercept)
        parts = split_rows(count_rows(X), width, _MAX_CALL_VALUES) or [slice(0, 0)]
        return np.concatenate([predict_rows(part) for part in parts])


class _CallableGram(Gram):
    """The Gram matrix of a callable kernel that is too large to store."""

    is_convex = is_thread_safe = False
    # Unknown, so assumed to be high.
    entry_cost = 50.0

    def __init__(self, kernel: CallableKernel, X: Samples, cache_bytes: float) -> None:
        self.kernel, self.X, self.free_bytes = kernel, X, cache_bytes

    @cached_property
    def diagonal(self) -> Array:  # type: ignore[override]
        parts = split_rows(count_rows(self.X), 1, _DIAGONAL_BLOCK_SIZE)
        blocks = (take_rows(self.X, part) for part in parts)
        return np.concatenate(
            [self.kernel.evaluate(each, each).diagonal().copy() for each in blocks]
        )

    def create_row_source(self) -> RowSource:
        return _CallableRows(self.kernel, self.X)


class _CallableRows:
    def __init__(self, kernel: CallableKernel, X: Samples) -> None:
        self.kernel, self.X = kernel, X

    def load_columns(self, columns: Array) -> None:
        self.columns = take_rows(self.X, columns)

    def compute_rows(self, rows: Array, out: Array) -> None:
        out[:] = self.kernel.evaluate(take_rows(self.X, rows), self.columns)
