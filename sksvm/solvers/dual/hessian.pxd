cimport cython

from sksvm.solvers.dual.step cimport Step


@cython.final
cdef class DampedHessian:
    cdef object reserve_bytes
    cdef int order, panel_count
    cdef bint is_single
    cdef double[::1] storage
    cdef double* scales
    cdef float* scratch

    cdef int allocate_storage(self, Py_ssize_t order, bint is_single) except -1 nogil
    cdef Py_ssize_t get_panel_start(self, int panel) noexcept nogil
    cdef int write_entries(self, Step step) except -1 nogil
    cdef void write_panel(self, Step step, int panel) noexcept nogil
    cdef double multiply_vector(self, double* vector, double* out) except? -1 nogil
    cdef void multiply_panel(self, int panel) noexcept nogil
    cdef int compute_factor(self, Step step) except -1 nogil
    cdef void solve_system(self, double* vector) noexcept nogil
