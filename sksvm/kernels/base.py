"""The interface of a kernel, and the kernel expansion that a fitted model is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sksvm.aliases import Array, Samples
from sksvm.kernels.gram import Gram, iterate_tiles
from sksvm.kernels.storage import take_rows
from sksvm.kernels.stored import accumulate_decision_values, is_kernel_matrix

_SPOT_CHECK_SAMPLES = 32
MAX_CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class Expansion:
    """Decision functions ``dual_coef @ k(vectors, x) + intercept`` on shared support vectors."""

    #: None while the training samples are at hand, which ``support`` then selects from.
    vectors: Samples
    #: The indices of the vectors among the training samples.
    support: Array
    dual_coef: Array
    #: As in `~sksvm.kernels.stored.accumulate_decision_values`.
    class_offsets: Array
    intercept: Array

    @property
    def size(self) -> int:
        """The number of support vectors."""
        return self.dual_coef.shape[1]

    @property
    def max_row_count(self) -> int:
        """The number of samples whose decision values may be held at once."""
        return max(1, MAX_CHUNK_VALUES // len(self.intercept))

    def list_function_indices(self, label: int | Array) -> Array:
        """Return the decision function that each row of ``dual_coef`` adds to, for one class."""
        rows, class_count = np.arange(len(self.dual_coef)), len(self.class_offsets) - 1
        if class_count == 1:
            return rows
        others = rows + (rows >= label)
        first, second = np.minimum(label, others), np.maximum(label, others)
        return first * (2 * class_count - first - 3) // 2 + second - 1

    def create_values(self, rows: slice) -> Array:
        """Return the decision values of the intercepts alone."""
        return self.intercept[None].repeat(rows.stop - rows.start, axis=0)

    def accumulate(self, tile: Array, first_vector: int, values: Array) -> None:
        """Add the terms of a tile of kernel values to decision values."""
        accumulate_decision_values(tile, first_vector, self.dual_coef, self.class_offsets, values)

    def compute_values(self, kernel_values: Array) -> Array:
        """Return the decision values, given the kernel between samples and all vectors."""
        values = self.create_values(slice(0, len(kernel_values)))
        self.accumulate(kernel_values, 0, values)
        return values


class Kernel(ABC):
    """A kernel function, and the handling of X that depends on its kind."""

    name: str
    #: Whether X must be a numeric matrix.
    requires_matrix: ClassVar[bool] = True

    def check_input(self, X: Samples) -> None:  # noqa: B027
        """Reject a container that this kernel cannot take."""

    def prepare_training_data(self, X: Samples) -> Samples:
        """Check validated training samples, and return them in the form that solvers read."""
        return X

    def resolve_gamma(self, gamma: str | float, X: Samples, sample_weight: Array) -> Kernel:
        """Return the kernel with the numeric value of the ``gamma`` parameter."""
        return self

    def group_duplicates(self, X: Samples, rows: Array, target: Array) -> tuple[Array, Array]:
        """Group samples as `~sksvm.kernels.storage.group_duplicates` does, if X has features."""
        return np.arange(len(rows)), np.arange(len(rows))

    def take_fold(self, X: Samples, rows: Array, training_rows: Array) -> Samples:
        """Return ``X[rows]`` as the input of a model that is trained on ``training_rows``."""
        return take_rows(X, rows)

    def take_support_vectors(self, X: Samples, support: Array) -> Samples:
        """Return the value of ``support_vectors_``, sharing no memory with X."""
        return take_rows(X, support)

    def diagnose_matrix(self, gram: Gram, samples: Array, gamma: str | float) -> str | None:
        """Return a warning if the training kernel matrix is unsuitable."""
        subset = np.ascontiguousarray(samples[:: 1 + len(samples) // _SPOT_CHECK_SAMPLES])
        ((_, matrix),) = iterate_tiles(gram.create_row_source(), subset, subset)
        if is_kernel_matrix(matrix, rtol=1e-2):
            return None
        return (
            f"The kernel matrix of kernel={self.name!r} is far from symmetric positive "
            "semidefinite, so the problem is not convex. If it holds distances, convert them to "
            "similarities."
        )

    def get_state(self) -> dict[str, Any]:
        """Return the plain values that `~sksvm.kernels.factory.restore_kernel` takes."""
        return {"name": self.name, "gamma": 0.0}

    @abstractmethod
    def build_gram(self, X: Samples, rows: Array, cache_bytes: float, center: bool) -> Gram:
        """Return the Gram operator of ``X[rows]``. ``center`` permits translating the samples."""

    @abstractmethod
    def predict(
        self, X: Samples, expansion: Expansion, function: Callable[[Array], Array]
    ) -> Array:
        """Apply a function to the decision values of X, in chunks of bounded size."""
