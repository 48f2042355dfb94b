cdef int factorize_lower(double[::1] storage, int size, bint is_single) except -1 nogil
cdef int factorize_accurately(double[::1] storage, int size) except -1 nogil
cdef void solve_factorized(void* factor, int size, bint is_single, void* rhs) noexcept nogil
