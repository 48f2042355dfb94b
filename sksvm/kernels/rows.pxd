cimport cython


@cython.final
cdef class RowMatrix:
    cdef readonly object matrix
    cdef readonly int row_count, feature_count, parameter_count
    cdef readonly bint is_sparse, has_intercept
    cdef readonly double mean_row_size, mean_squared_row_size
    cdef const double[::1] values
    cdef const int[::1] indices
    cdef const long long[::1] indptr

    cdef double dot_row(self, Py_ssize_t row, double* vector) noexcept nogil
    cdef void add_row(self, Py_ssize_t row, double factor, double* vector) noexcept nogil
    cdef Py_ssize_t get_start(self, Py_ssize_t row) noexcept nogil
    cdef void gather_row(
        self, Py_ssize_t row, double factor, int* positions, int width, double* output
    ) noexcept nogil
    cdef void add_rows(
        self, Py_ssize_t* rows, double* factors, Py_ssize_t count, double* vector
    ) noexcept nogil
    cdef void write_product(self, double* vector, double* output) noexcept nogil
    cdef void write_transposed_product(
        self, double* weights, Py_ssize_t output_count, double* output
    ) noexcept nogil
    cdef int add_lower_gram(
        self, Py_ssize_t* rows, double* weights, Py_ssize_t count,
        int* positions, int width, double* gram
    ) except -1 nogil
    cdef int add_block_products(
        self, Py_ssize_t* rows, double* weights, Py_ssize_t row_count,
        int* positions, int width, double* gram
    ) except -1 nogil
    cdef int add_sparse_products(
        self, Py_ssize_t* rows, double* weights, Py_ssize_t row_count,
        int* positions, int width, double* gram
    ) noexcept nogil


cdef void copy_lower_triangle(double* matrix, Py_ssize_t order) noexcept nogil
