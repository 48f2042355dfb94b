"""Keep the kernel rows of small subproblems from one solve to the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.gram import StoredGram
from sksvm.solvers.dual.problem import DualProblem


class RetainedRows(NamedTuple):
    """The storage of a `~sksvm.solvers.dual.row_cache.RowCache` for several subproblems."""

    values: Array
    #: For each subproblem, the start of its rows in ``values``, or -1 if they are not retained.
    starts: Array
    #: For each sample, the position of its row among those of its subproblem, or -1.
    slots: Array


@contextmanager
def borrow_retained_rows(
    problem: DualProblem, subproblems: Array
) -> Iterator[RetainedRows | tuple[()]]:
    """Yield the rows that the Gram operator retains for a problem, if it retains any.

    They are absent from the operator while in use, so concurrent solves never share them, and an
    interrupted solve discards them.
    """
    retained = problem.gram.retained_rows
    # Several subproblems gather stored rows into one buffer, which stays in the processor's cache,
    # in less time than it takes to allocate a copy for each.
    if retained is None or (isinstance(problem.gram, StoredGram) and len(problem.sizes) > 1):
        yield ()
        return
    key = problem.samples.tobytes(), problem.offsets.tobytes()
    rows = retained.pop(key, None)
    if not isinstance(rows, RetainedRows):
        rows = _allocate_rows(problem, subproblems)
    yield rows
    retained[key] = rows


def mark_contiguous_subproblems(problem: DualProblem) -> Array:
    """Return whether each subproblem is a block of a stored matrix, so that no row is copied."""
    if not isinstance(problem.gram, StoredGram):
        return np.zeros(len(problem.sizes), bool)
    shifts = problem.gram.positions[problem.samples] - np.arange(len(problem.samples))
    smallest = problem.reduce_by_subproblem(shifts, np.minimum)
    return smallest == problem.reduce_by_subproblem(shifts, np.maximum)


def _allocate_rows(problem: DualProblem, subproblems: Array) -> RetainedRows:
    """Reserve the kernel matrices of as many subproblems as the cache allows."""
    starts, total = np.full(len(problem.sizes), -1), 0
    copied = subproblems[~mark_contiguous_subproblems(problem)[subproblems]]
    for index, size in zip(copied.tolist(), problem.sizes[copied].tolist(), strict=True):
        if problem.gram.reserve_bytes(problem.gram.dtype.itemsize * size**2):
            starts[index], total = total, total + size**2
    # NumPy requests huge pages for a large array, which avoids most page faults.
    values = np.empty(total, problem.gram.dtype)
    return RetainedRows(values, starts, np.full(len(problem.samples), -1, np.intc))
