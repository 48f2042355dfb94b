cimport cython


@cython.final
cdef class RowCache:
    cdef object problem, source, buffer, retained_buffer, requested_array, tile
    cdef const Py_ssize_t[::1] all_samples, offsets, positions, retained_starts
    cdef const unsigned char[:, ::1] matrix
    cdef unsigned char[::1] own_values, retained_values
    cdef int[::1] own_slots, retained_slots
    cdef Py_ssize_t[::1] requested, columns
    cdef unsigned char* values
    cdef int* slots
    cdef Py_ssize_t start, retained_start, stride, itemsize
    cdef int size, row_count, requested_count
    cdef bint is_single, is_stored, has_retained_rows, has_columns

    cdef int select_subproblem(self, Py_ssize_t index) except -1 nogil
    cdef void* get_row(self, int index) noexcept nogil
    cdef void request_row(self, int index) noexcept nogil
    cdef int compute_requested_rows(self) except -1 nogil
    cdef void call_source(self) except *
