cimport cython

from sksvm.solvers.dual.hessian cimport DampedHessian
from sksvm.solvers.dual.step cimport Step


@cython.final
cdef class NewtonMethod:
    cdef double damping, iteration_count, max_bytes
    cdef int max_count, fixed_count
    cdef bint is_direct
    cdef DampedHessian hessian

    cdef void limit_memory(self, double max_bytes) noexcept nogil
    cdef double estimate_cost(self, double count, double row_length) noexcept nogil
    cdef double estimate_iteration_limit(self, double count) noexcept nogil
    cdef int compute_step(self, Step step) except -1 nogil
    cdef bint accept_step(self, Step step) noexcept nogil
    cdef int minimize_iteratively(self, Step step) except -2 nogil
    cdef int minimize_directly(self, Step step) except -2 nogil
    cdef bint iterate_admm(self, Step step, int max_iter) noexcept nogil
    cdef int choose_penalties(self, Step step) except -1 nogil
    cdef bint solve_normals(self, Step step, double* normals) noexcept nogil
