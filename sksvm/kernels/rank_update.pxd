cdef int add_outer_products(
    double* gram, int order, double* block, int row_count, double sign
) except -1 nogil
