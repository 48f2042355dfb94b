# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Call OSQP from compiled loops, without the GIL where its C functions are exported.

`sksvm.solvers.osqp_binding` sets up the workspaces, and supplies every address.
"""

import signal
from typing import Any

import cython
from cython.cimports.cpython.pythread import (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
)
from cython.cimports.sksvm.solvers.osqp_call import (
    SignalCheck,
    Solve,
    UpdateMatrices,
    UpdateVectors,
)

# These attempts last for a few blocks. Waking a thread that sleeps takes longer than a block.
SPIN_COUNT = cython.declare(cython.int, 10000)


@cython.final
@cython.cclass
class SolveLock:
    """A lock that compiled code can take without the GIL."""

    def __cinit__(self) -> None:
        self.handle = PyThread_allocate_lock()
        if not self.handle:
            raise MemoryError

    def __dealloc__(self) -> None:
        if self.handle:
            PyThread_free_lock(self.handle)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def wait(self) -> cython.void:
        """Acquire the lock. The caller must not hold the GIL, which the owner may need."""
        _: cython.int
        for _ in range(SPIN_COUNT):
            if PyThread_acquire_lock(self.handle, NOWAIT_LOCK):
                return
        PyThread_acquire_lock(self.handle, WAIT_LOCK)

    def __enter__(self) -> None:
        with cython.nogil:
            self.wait()

    def __exit__(self, *_: object) -> None:
        PyThread_release_lock(self.handle)


@cython.cclass
class InPlaceSolver:
    """OSQP for many problems of one sparsity pattern, whose values are written to ``data``.

    ``data`` is laid out as by `~sksvm.solvers.osqp_binding.StandardForm.concatenate_data`, and
    its bounds must be within 1e30. A solve leaves its iterate in ``primal`` and ``dual``.
    """

    def __init__(self, data: Any, primal: Any, dual: Any) -> None:
        self.data, self.primal, self.dual = data, primal, dual

    def compute_iterate(self) -> bool:
        """Run OSQP, and return whether it gave an iterate and no error."""
        raise NotImplementedError

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def solve(self) -> cython.int:
        """Call `compute_iterate` from code that does not hold the GIL."""
        with cython.gil:
            return self.compute_iterate()


@cython.cfunc
def to_pointer(address: cython.size_t) -> cython.p_void:
    """Convert an address from ctypes."""
    return cython.cast(cython.p_void, address)


@cython.cclass
class NativeSolver(InPlaceSolver):
    """Calls OSQP's C functions, so that threads overlap in all but the ADMM iterations."""

    def __init__(self, workspace: Any, lock: SolveLock) -> None:
        InPlaceSolver.__init__(self, workspace.data, workspace.primal, workspace.dual)
        self.workspace, self.lock = workspace, lock
        self.solver = to_pointer(workspace.address)
        self.status = cython.cast(cython.p_int, to_pointer(workspace.status_address))
        self.interrupted_status = workspace.interrupted_status
        self.iterate_statuses = sum([1 << status for status in workspace.iterate_statuses])
        for index, field in enumerate(workspace.fields):
            self.fields[index] = cython.cast(cython.p_double, to_pointer(field.ctypes.data))
        find = workspace.find_function
        self.update_vectors = cython.cast(UpdateVectors, to_pointer(find("update_data_vec")))
        self.update_matrices = cython.cast(UpdateMatrices, to_pointer(find("update_data_mat")))
        self.run_admm = cython.cast(Solve, to_pointer(find("solve")))
        self.has_caught_signal = cython.cast(SignalCheck, to_pointer(find("is_interrupted")))

    def compute_iterate(self) -> bool:
        result: cython.int
        with cython.nogil:
            result = self.solve()
        return result != 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def solve(self) -> cython.int:
        while True:
            # An update also clears the interrupted status.
            if self.update_vectors(
                self.solver, self.fields[1], self.fields[3], self.fields[4]
            ) or self.update_matrices(
                self.solver, self.fields[0], cython.NULL, 0, self.fields[2], cython.NULL, 0
            ):
                return 0
            self.lock.wait()
            error: cython.int = self.run_admm(self.solver)
            is_interrupted: cython.bint = self.has_caught_signal()
            PyThread_release_lock(self.lock.handle)
            if is_interrupted:
                with cython.gil:
                    signal.raise_signal(signal.SIGINT)
            status: cython.int = self.status[0]
            if status != self.interrupted_status:
                return not error and 0 <= status < 31 and self.iterate_statuses >> status & 1
