cimport cython


@cython.final
cdef class SampleView:
    cdef bint is_sparse
    cdef Py_ssize_t row_count, column_count
    cdef const double[::1] data
    cdef const Py_ssize_t[::1] indices, indptr

    cdef Py_ssize_t get_start(self, Py_ssize_t row) noexcept nogil
    cdef Py_ssize_t get_column(self, Py_ssize_t entry, Py_ssize_t start) noexcept nogil
    cdef unsigned long long hash_row(
        self, Py_ssize_t row, unsigned long long* factors
    ) noexcept nogil
    cdef bint has_equal_rows(self, Py_ssize_t row, Py_ssize_t other) noexcept nogil
