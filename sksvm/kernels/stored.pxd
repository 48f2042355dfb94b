cdef void check_indices(const Py_ssize_t[::1] indices, Py_ssize_t size) except *
cdef void gather_row(
    const void* row, const Py_ssize_t* columns, Py_ssize_t count, bint is_single, void* out
) noexcept nogil
