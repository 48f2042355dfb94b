cimport cython


@cython.final
cdef class ResidualErrors:
    cdef const double[::1] column_scales, row_sizes, targets
    cdef Py_ssize_t output_count
    cdef double tolerance

    cdef void write_errors(self, double* x, double factor, double[::1] output) noexcept nogil


cdef Py_ssize_t list_positive_indices(
    double* values, Py_ssize_t size, Py_ssize_t first_index, Py_ssize_t* indices
) noexcept nogil
cdef double compute_upward_slope(
    double residual, double beta, double upper, double epsilon
) noexcept nogil
cdef void write_penalty_measures(
    double[:, ::1] terms, bint is_smooth, double* x, double* v, double* errors, double* results
) noexcept nogil
cpdef double measure_stationarity(
    double squared_norm, double largest_entry, double objective
) noexcept nogil
