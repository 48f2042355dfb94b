from sksvm.kernels.rows cimport RowMatrix


cdef class MultiplierMap:
    cdef readonly object multipliers, curvatures, dual_gradient
    cdef readonly double update_norm, multiplier_norm, max_violation
    # If false, the curvatures that are computed next equal the derivatives.
    cdef bint keeps_secants
    cdef RowMatrix rows
    cdef Py_ssize_t size, output_count, moving_count, crossing_count
    cdef double sigma, constant_curvature
    cdef const double[::1] target, ridge, factors, margin_signs
    # weights is a flat view of curvatures.
    cdef double[::1] beta, weights, centers, estimates, derivatives, residuals, direction
    cdef double[::1] gains, smoothing, rounding_errors
    cdef double[:, ::1] gradient
    cdef Py_ssize_t[::1] moving_rows, crossing_rows

    cdef int start_round(self, double* x, double sigma) except -1 nogil
    cdef void predict_next_round(self, double sigma) noexcept nogil
    cdef int set_direction(self, double* x) except -1 nogil
    cdef void evaluate_all(self) noexcept nogil
    cdef void prepare_line(self, double max_length) noexcept nogil
    cdef void evaluate_line(self, double length, double* slope, double* curvature) noexcept nogil
    cdef Py_ssize_t apply_step(self, double length) noexcept nogil
    cdef void recompute_gradient(self) noexcept nogil
    cdef void measure_update(self, double* violations) noexcept nogil


cdef double compute_secant(double estimate, double beta, double value) noexcept nogil
