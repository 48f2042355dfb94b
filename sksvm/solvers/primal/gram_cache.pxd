cimport cython

from sksvm.kernels.rows cimport RowMatrix


@cython.final
cdef class GramCache:
    # The number of nonzero weights, and of rows that the next update has to visit.
    cdef readonly Py_ssize_t rank, update_count
    cdef readonly bint has_gram
    # Whether to recompute the matrix, because that visits fewer rows than an update.
    cdef bint is_stale
    cdef RowMatrix rows
    # Subtracting an outlier's term would leave its rounding error behind, so none is cached.
    cdef Py_ssize_t[::1] outliers
    # gram is the lower triangle, for cached_weights.
    cdef double[::1] weights, cached_weights, gram
    cdef int[::1] positions

    cpdef void scale_weights(self, double factor) noexcept nogil
    cpdef void count_changes(self) noexcept nogil
    cdef void allocate_gram(self)
    cdef int write_hessian(self, double[::1] diagonal, double* output) except -1 nogil
    cdef int update_gram(self) except -1 nogil
    cdef int complete_matrix(self, int* positions, int order, double* output) except -1 nogil


cdef double measure_change(double weight, double cached_weight) noexcept nogil
