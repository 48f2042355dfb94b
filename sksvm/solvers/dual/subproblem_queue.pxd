cimport cython


@cython.final
cdef class SubproblemQueue:
    cdef const Py_ssize_t[::1] indices
    cdef Py_ssize_t position
    cdef cython.pymutex lock

    cdef Py_ssize_t pop_index(self) noexcept nogil
