cimport cython


@cython.final
cdef class GramModel:
    cdef double[:, ::1] hessian, terms, pieces
    cdef double[::1] gradient, values, factor, scratch
    cdef Py_ssize_t[::1] free
    cdef Py_ssize_t free_count

    cdef int take_step(self) except -1 nogil
    cdef bint run_descent(self) noexcept nogil
    cdef int follow_newton_path(self, double* factor) except -1 nogil
