cimport cython

from sksvm.solvers.primal.gram_cache cimport GramCache


@cython.final
cdef class CholeskyCache:
    cdef GramCache gram
    cdef readonly int update_count
    cdef int size, max_change_count, max_update_count
    cdef bint has_factor
    # The matrix for weights is L S S' L', where S is the product of the updates.
    cdef double[::1] factor
    # One weight for each row of A, and then one for each row of the identity matrix.
    cdef double[::1] weights
    # The inverse of update k is I + gains[k] * outer(vectors[k], vectors[k]).
    cdef double[:, ::1] vectors
    cdef double[::1] gains
    cdef Py_ssize_t[::1] changed

    cpdef int factorize_matrix(self, double[::1] diagonal) except -1 nogil
    cpdef bint update_factor(self, double[::1] diagonal) noexcept nogil
    cpdef void solve_system(self, double[::1] rhs) noexcept nogil
    cdef int allocate_arrays(self) except -1
    cdef int list_changes(self, double[::1] diagonal) noexcept nogil
    cdef void apply_updates(self, int start, int middle, int end) noexcept nogil
    cdef void apply_update(self, int k, double* vector) noexcept nogil
