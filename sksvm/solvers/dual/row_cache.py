# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# cython: infer_types=True, cpow=True
"""The kernel rows of a working set, each computed when it is first needed."""

from collections.abc import Collection

import cython
import numpy as np
from cython.cimports.sksvm.kernels.stored import gather_row

from sksvm.aliases import Array
from sksvm.kernels.gram import StoredGram
from sksvm.solvers.dual.problem import DualProblem


@cython.final
@cython.cclass
class RowCache:
    """Rows of the kernel matrix of one subproblem after another, in the order of their use.

    Rows are requested one by one and computed together, in one matrix product. ``slots`` holds
    the position of each sample's row, or -1 if it has not been requested. The values of a
    `StoredGram` are read without the GIL, and in place if the samples are consecutive.

    Parameters
    ----------
    problem : DualProblem
        The subproblems, whose offsets and samples the caller has validated.
    capacity : int
        The size of the largest subproblem to be selected.
    retained : collection of ndarray
        The `~sksvm.solvers.dual.retention.RetainedRows` of the problem, or empty.
    """

    def __init__(self, problem: DualProblem, capacity: int, retained: Collection[Array]) -> None:
        self.problem, self.all_samples, self.offsets = problem, problem.samples, problem.offsets
        self.is_stored = isinstance(problem.gram, StoredGram)
        # Values are addressed as bytes, since they have either precision.
        self.itemsize, self.is_single = problem.gram.dtype.itemsize, problem.gram.is_single
        if self.is_stored:
            self.matrix, self.positions = problem.gram.matrix.view(np.uint8), problem.gram.positions
        else:
            self.source = problem.gram.create_row_source()
        self.own_slots, self.columns = np.empty(capacity, np.intc), np.empty(capacity, np.intp)
        self.requested = self.requested_array = np.empty(capacity, np.intp)
        self.has_retained_rows = len(retained) > 0
        if self.has_retained_rows:
            self.retained_buffer, self.retained_starts, self.retained_slots = retained
            self.retained_values = self.retained_buffer.view(np.uint8)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def select_subproblem(self, index: cython.Py_ssize_t) -> cython.int:
        """Make a subproblem the working set. Return whether no buffer of rows is allocated."""
        i: cython.int
        self.start = self.offsets[index]
        self.size = self.offsets[index + 1] - self.start
        self.stride = self.size * self.itemsize
        self.row_count = self.requested_count = self.has_columns = 0
        self.retained_start = self.retained_starts[index] if self.has_retained_rows else -1
        self.slots = cython.address(self.own_slots[0])
        is_consecutive: cython.bint = self.is_stored
        for i in range(self.size if self.is_stored else 0):
            self.columns[i] = self.positions[self.all_samples[self.start + i]]
            is_consecutive &= self.columns[i] == self.columns[0] + i
        if is_consecutive:
            corner = cython.address(self.matrix[self.columns[0], self.columns[0] * self.itemsize])
            self.values, self.stride = cython.cast(cython.p_uchar, corner), self.matrix.shape[1]
            for i in range(self.size):
                self.slots[i] = i
        elif self.retained_start >= 0:
            self.values = cython.address(self.retained_values[self.retained_start * self.itemsize])
            self.slots = cython.address(self.retained_slots[self.start])
            for i in range(self.size):
                if self.slots[i] >= 0:
                    self.row_count += 1
        else:
            if self.buffer is None:
                with cython.gil:
                    self.buffer = np.empty(len(self.requested_array) ** 2, self.problem.gram.dtype)
                    self.own_values = self.buffer.view(np.uint8)
            self.values = cython.address(self.own_values[0])
            for i in range(self.size):
                self.slots[i] = -1
        return self.buffer is None

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def get_row(self, index: cython.int) -> cython.p_void:
        """Return the row of a sample, which must have been requested."""
        return self.values + self.slots[index] * self.stride

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def request_row(self, index: cython.int) -> cython.void:
        if self.slots[index] < 0:
            self.slots[index] = self.row_count + self.requested_count
            self.requested[self.requested_count] = self.all_samples[self.start + index]
            self.requested_count += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def compute_requested_rows(self) -> cython.int:
        i: cython.int
        if self.is_stored:
            columns = cython.address(self.columns[0])
            for i in range(self.requested_count):
                row = cython.address(self.matrix[self.positions[self.requested[i]], 0])
                out = self.values + (self.row_count + i) * self.stride
                gather_row(row, columns, self.size, self.is_single, out)
        else:
            with cython.gil:
                self.call_source()
        self.row_count, self.requested_count = self.row_count + self.requested_count, 0
        return 0

    @cython.cfunc
    def call_source(self) -> cython.void:
        size: cython.Py_ssize_t = self.size
        if not self.has_columns:
            self.source.load_columns(self.problem.samples[self.start : self.start + size])
            self.has_columns = True
            is_retained = self.retained_start >= 0
            buffer = self.retained_buffer[self.retained_start :] if is_retained else self.buffer
            self.tile = buffer[: size * size].reshape(size, size)
        rows = self.requested_array[: self.requested_count]
        end = self.row_count + self.requested_count
        self.source.compute_rows(rows, self.tile[self.row_count : end])
