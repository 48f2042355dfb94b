cimport cython

from sksvm.solvers.dual.step cimport Step
from sksvm.solvers.osqp_call cimport InPlaceSolver

# OSQP's time grows as the cube of the block size, and a larger block gains too little more.
# Smaller blocks are padded to a multiple of SIZE_INCREMENT, since cvxpy compiles each size.
cdef enum:
    BLOCK_SIZE = 24
    SIZE_INCREMENT = 8


@cython.final
cdef class SizedSolver:
    cdef tuple key
    cdef InPlaceSolver solver
    cdef int size
    cdef double[::1] arguments, gain, offset
    cdef Py_ssize_t[::1] source

    cdef int compute_step(self, Step step, double rho, bint is_convex) except -1 nogil
    cdef double write_block(self, Step step, double rho) noexcept nogil
    cdef bint is_block_convex(self, Step step) noexcept nogil


@cython.final
cdef class BlockMethod:
    cdef double rho
    cdef bint is_convex
    cdef list solvers
    cdef void* solvers_by_size[BLOCK_SIZE + 1]

    cdef void acquire_solver(self, int size, int equality_count) except *
    cdef double compute_step(self, Step step, bint is_pair) except -1 nogil
