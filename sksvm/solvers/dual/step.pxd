cimport cython


@cython.final
cdef class Step:
    cdef object buffer, row_cache
    cdef int count, split, equality_count
    cdef bint is_single
    cdef int* indices
    cdef Py_ssize_t* variables
    cdef void** rows
    cdef double* gradient
    cdef double* metric
    cdef double* min_change
    cdef double* max_change
    cdef double* trial
    cdef double* change
    cdef double* product
    cdef double* scratch
    cdef double slope, curvature, squared_norm

    cdef void center_gradient(self) noexcept nogil
    cdef void center_group(self, int first, int end) noexcept nogil
    cdef void project_trial(self) noexcept nogil
    cdef void project_group(self, int first, int end) noexcept nogil
    cdef void evaluate_change(self, bint has_product) noexcept nogil


cdef inline double read_entry(void* row, Py_ssize_t index, bint is_single) noexcept nogil:
    # Compilers move this branch out of loops.
    return (<float*>row)[index] if is_single else (<double*>row)[index]
