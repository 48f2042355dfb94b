"""The kernel matrix of a working set, kept from one working set to the next."""

from functools import cached_property

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.gram import Gram, StoredGram
from sksvm.kernels.storage import split_rows


class SubmatrixCache:
    """Stores the kernel among up to ``gram.max_tile_size`` samples.

    Consecutive working sets share their free support vectors, so only the rows and columns of
    the entering samples are computed.
    """

    def __init__(self, gram: Gram) -> None:
        self.gram, self.capacity = gram, min(gram.max_tile_size, len(gram.diagonal))
        self.matrix, self.samples = np.empty((0, 0)), np.empty(0, np.intp)
        self.positions, self._resident_order = np.full(len(gram.diagonal), -1), 0

    @cached_property
    def buffer(self) -> Array:
        """The memory of the matrix, of which only the pages that it has used are resident."""
        return np.empty(self.capacity**2, self.gram.dtype)

    def clear(self) -> None:
        """Forget the samples. Reusing the memory saves its page faults."""
        if self.matrix.nbytes > self.gram.free_bytes / 2:
            # The solver may need this memory beside a smaller matrix.
            del self.buffer
            self._resident_order = 0
        self.positions[self.samples] = -1
        self.matrix, self.samples = np.empty((0, 0)), self.samples[:0]

    def contains_samples(self, samples: Array) -> Array:
        """Return whether each sample is stored."""
        return self.positions[samples] >= 0

    def count_resident_bytes(self, size: int, max_size: int) -> int:
        """Return the memory that is in use after loading ``size`` samples."""
        order = max(self._resident_order, self._choose_order(size, max_size))
        return self.gram.dtype.itemsize * order**2

    def _choose_order(self, size: int, max_size: int) -> int:
        if size <= len(self.matrix):
            return len(self.matrix)
        return min(size + size // 16, self.capacity, max_size)

    def load_samples(self, samples: Array, max_size: int) -> tuple[StoredGram, Array]:
        """Return the matrix of distinct samples, and the order of the samples in it.

        No later call has more than ``max_size`` samples.
        """
        size, positions = len(samples), self.positions[samples]
        if size > len(self.matrix):
            self._grow_matrix(self._choose_order(size, max_size))
        is_entering = (positions < 0) | (positions >= size)
        vacant = np.delete(np.arange(size), positions[~is_entering])
        positions[is_entering] = vacant
        order = np.argsort(positions)
        self.positions[self.samples] = -1
        self.positions[samples], self.samples = positions, samples[order]
        self.gram.fill_submatrix(self.matrix, self.samples, vacant)
        free_bytes = self.gram.free_bytes - self.matrix.nbytes
        stored = StoredGram(self.matrix, free_bytes, self.gram.is_convex, np.arange(size))
        stored.noise = self.gram.noise
        return stored, order

    def _grow_matrix(self, size: int) -> None:
        matrix, count = self.buffer[: size**2].reshape(size, size), len(self.samples)
        # Both are views of the buffer, so the last rows must move first.
        for rows in reversed(split_rows(count, count)):
            matrix[rows, :count] = self.matrix[rows, :count]
        self.matrix, self._resident_order = matrix, max(self._resident_order, size)
