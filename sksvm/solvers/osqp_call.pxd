cimport cython
from cpython.pythread cimport PyThread_type_lock

ctypedef int (*UpdateVectors)(void*, double*, double*, double*) noexcept nogil
ctypedef int (*UpdateMatrices)(void*, double*, int*, int, double*, int*, int) noexcept nogil
ctypedef int (*Solve)(void*) noexcept nogil
ctypedef int (*SignalCheck)() noexcept nogil


@cython.final
cdef class SolveLock:
    cdef PyThread_type_lock handle

    cdef void wait(self) noexcept nogil


cdef class InPlaceSolver:
    cdef readonly double[::1] data, primal, dual

    cdef int solve(self) except -1 nogil


cdef class NativeSolver(InPlaceSolver):
    cdef object workspace
    cdef SolveLock lock
    cdef void* solver
    cdef int* status
    cdef double* fields[5]
    cdef int iterate_statuses, interrupted_status
    cdef UpdateVectors update_vectors
    cdef UpdateMatrices update_matrices
    cdef Solve run_admm
    cdef SignalCheck has_caught_signal

    cdef int solve(self) except -1 nogil
