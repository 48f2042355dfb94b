cdef int project_multipliers(
    double* values, int count, int label, double cost, double* output
) noexcept nogil
