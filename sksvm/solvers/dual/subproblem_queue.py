# cython: boundscheck=False, wraparound=False, initializedcheck=False, auto_pickle=False
"""Distribute subproblems among threads that do not hold the GIL."""

import cython

from sksvm.aliases import Array


@cython.final
@cython.cclass
class SubproblemQueue:
    """Subproblem indices, from which concurrent solvers each take the next."""

    def __init__(self, indices: Array) -> None:
        self.indices = indices

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def pop_index(self) -> cython.Py_ssize_t:
        """Return the next index, or -1 if none is left."""
        with self.lock:
            position: cython.Py_ssize_t = self.position
            self.position += 1
        return self.indices[position] if position < self.indices.shape[0] else -1
