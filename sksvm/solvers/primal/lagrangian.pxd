from sksvm.solvers.primal.cholesky_cache cimport CholeskyCache
from sksvm.solvers.primal.gram_cache cimport GramCache
from sksvm.solvers.primal.proximal cimport MultiplierMap


cdef class AugmentedLagrangian:
    # A Vectors tuple, and the addresses of its arrays.
    cdef readonly object vectors
    cdef double* x
    cdef double* gradient
    cdef double* dual_gradient
    cdef double[::1] direction, diagonal
    # The squared Newton decrement of the latest step, and whether its quadratic model was exact.
    cdef double decrement
    cdef bint is_exact
    # A smaller decrement is mostly rounding error.
    cdef double negligible_decrement
    # Whether so few multipliers are free that steps would be short without secants.
    cdef bint needs_secants
    cdef GramCache cache
    cdef CholeskyCache factor
    cdef MultiplierMap loss, constraints
    cdef readonly Py_ssize_t size, class_count
    # Penalty.terms.
    cdef double[:, ::1] terms

    cdef void update_gradient(self) noexcept nogil
    cdef void enable_secants(self, bint is_enabled) noexcept nogil
    cdef void write_cholesky_step(self) noexcept nogil
    cdef double take_step(self, double max_length, double* target) except -1 nogil
    cdef double find_step_length(
        self, double initial_slope, double ridge, double max_length
    ) noexcept nogil
    cdef void remove_class_mean(self, double* vector) noexcept nogil
