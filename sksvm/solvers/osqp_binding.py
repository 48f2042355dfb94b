"""Convert a cvxpy problem to OSQP's matrices, and call OSQP on them safely.

This is the only module that uses osqp. Its wrapper discards error codes and doubles the cost of a
small solve. So blocks go to the C API where the extension module exports it, and elsewhere to the
private ``OSQP._solver``, the extension object.
"""

import ctypes
import functools
import itertools
import os
import signal
import weakref
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from sksvm.aliases import Array, Matrix
from sksvm.lazy import osqp, osqp_extension
from sksvm.solvers.osqp_call import InPlaceSolver, NativeSolver, SolveLock


class Status(IntEnum):
    """Values of ``osqp.SolverStatus``, which are needed before osqp is imported."""

    OSQP_SOLVED = 1
    OSQP_SOLVED_INACCURATE = 2
    OSQP_DUAL_INFEASIBLE = 5
    OSQP_DUAL_INFEASIBLE_INACCURATE = 6
    OSQP_MAX_ITER_REACHED = 7
    OSQP_SIGINT = 10


_INTERRUPTED = int(Status.OSQP_SIGINT)
_HAS_ITERATE = frozenset(
    map(int, (Status.OSQP_SOLVED, Status.OSQP_SOLVED_INACCURATE, Status.OSQP_MAX_ITER_REACHED))
)

# During a solve OSQP replaces the process's SIGINT handler. Overlapping solves restore the
# handlers out of order, after which Python never receives Ctrl-C.
_solve_lock = SolveLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_solve_lock.__enter__,
        after_in_parent=_solve_lock.__exit__,
        after_in_child=_solve_lock.__exit__,
    )


@functools.cache
def _load_signal_check() -> Callable[[], int]:
    # A Ctrl-C after OSQP's last iteration is missing from its status and remains only in this C
    # flag. Builds that hide the symbol rely on the status alone.
    return getattr(ctypes.PyDLL(osqp_extension.__file__), "osqp_is_interrupted", bool)


class StandardForm(NamedTuple):
    """Minimize ``x'Px / 2 + q'x`` subject to ``lower <= Ax <= upper``."""

    P: Matrix
    q: Array
    A: Matrix
    lower: Array
    upper: Array

    @classmethod
    def from_cvxpy(cls, data: dict[str, Any]) -> StandardForm:
        """Read the data that ``Problem.get_problem_data`` returns for OSQP."""
        size = len(data["q"])
        return cls(
            sp.csc_matrix(sp.triu(data["P"]) if data.get("P") is not None else (size, size)),
            data["q"],
            sp.csc_matrix(sp.vstack([data["A"], data["F"]])),
            np.concatenate([data["b"], np.full(len(data["G"]), -np.inf)]),
            np.concatenate([data["b"], data["G"]]),
        )

    def merge_bound_rows(self) -> StandardForm:
        """Replace cvxpy's two rows for the bounds of each variable by one, and put those first."""
        A = self.A.tocsr()
        is_bound = (np.diff(A.indptr) == 1) & (self.lower < self.upper)
        lower, upper = compute_variable_bounds(
            A[is_bound], self.lower[is_bound], self.upper[is_bound]
        )
        return self._replace(
            A=sp.csc_matrix(sp.vstack([sp.identity(len(self.q)), A[~is_bound]])),
            lower=np.concatenate([lower, self.lower[~is_bound]]),
            upper=np.concatenate([upper, self.upper[~is_bound]]),
        )

    def get_data(self) -> list[Array]:
        """Return the stored values of each field."""
        return [self.P.data, self.q, self.A.data, self.lower, self.upper]

    def concatenate_data(self) -> Array:
        """Return the stored values of all fields in one array."""
        return np.concatenate(self.get_data())


def compute_variable_bounds(rows: Matrix, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Convert ``lower <= rows @ x <= upper``, with one entry in each row, to bounds on x."""
    entries = rows.tocoo()
    ends = np.sort(np.array([lower, upper]) / entries.data, axis=0)
    minimum, maximum = np.full(rows.shape[1], -np.inf), np.full(rows.shape[1], np.inf)
    np.maximum.at(minimum, entries.col, ends[0])
    np.minimum.at(maximum, entries.col, ends[1])
    return minimum, maximum


def create_workspace(form: StandardForm, **settings: float) -> osqp.OSQP:
    """Return a silent OSQP workspace for a problem."""
    # Installing another OSQP backend would otherwise change the default algebra.
    workspace = osqp.OSQP(algebra="builtin")
    workspace.setup(*form, verbose=False, **settings)
    return workspace


def _call_solve[R](solve: Callable[[], R], solver: osqp_extension.OSQPSolver, info: Any) -> R:
    """Call a function that runs OSQP, and pass any Ctrl-C that OSQP caught on to Python."""
    has_caught_signal = _load_signal_check()
    while True:
        with _solve_lock:
            result = solve()
            is_incomplete = info.status_val == _INTERRUPTED
            is_interrupted = is_incomplete or has_caught_signal()
        if is_incomplete:
            # The interrupted status persists until the next data update, even an empty one.
            solver.update_data_vec(None, None, None)
        if is_interrupted:
            signal.raise_signal(signal.SIGINT)
        # Reached after a signal only on other threads, or if the user handles SIGINT.
        if not is_incomplete:
            return result


def solve_workspace(workspace: osqp.OSQP) -> Any:
    """Return the result of ``workspace.solve``."""
    solver = workspace._solver
    return _call_solve(lambda: workspace.solve(raise_error=False), solver, solver.info)


def _split_data(form: StandardForm) -> tuple[Array, list[Array]]:
    """Return the concatenated data of a problem, and a view of each field in it."""
    data = form.concatenate_data()
    return data, np.split(data, list(itertools.accumulate(map(len, form.get_data())))[:-1])


class _ExtensionSolver(InPlaceSolver):
    """Calls the methods of OSQP's extension object, which need the GIL."""

    def __init__(self, form: StandardForm, **settings: float) -> None:
        self._solver = create_workspace(form, **settings)._solver
        self._info, self._solution = self._solver.info, self._solver.solution
        self._primal, self._dual = np.zeros(len(form.q)), np.zeros(len(form.lower))
        data, self._fields = _split_data(form)
        super().__init__(data, self._primal, self._dual)

    def compute_iterate(self) -> bool:
        solver, (P, q, A, lower, upper) = self._solver, self._fields
        has_failed = (
            solver.update_data_vec(q, lower, upper)
            or solver.update_data_mat(P, None, A, None)
            or _call_solve(solver.solve, solver, self._info)
            or self._info.status_val not in _HAS_ITERATE
        )
        self._primal[:], self._dual[:] = self._solution.x, self._solution.y
        return not has_failed


def _declare_fields(layout: str) -> list[tuple[str, Any]]:
    """Return the ctypes fields of ``layout``, in which a trailing dot marks a double."""
    return [
        (name.rstrip("."), ctypes.c_double if name.endswith(".") else ctypes.c_int)
        for name in layout.split()
    ]


class _Settings(ctypes.Structure):
    """``OSQPSettings`` of ``osqp_api_types.h``."""

    _fields_ = _declare_fields(
        """device linsys_solver allocate_solution verbose profiler_level warm_starting scaling
        polishing rho. rho_is_vec sigma. alpha. cg_max_iter cg_tol_reduction cg_tol_fraction.
        cg_precond adaptive_rho adaptive_rho_interval adaptive_rho_fraction.
        adaptive_rho_tolerance. max_iter eps_abs. eps_rel. eps_prim_inf. eps_dual_inf.
        scaled_termination check_termination check_dualgap time_limit. delta. polish_refine_iter"""
    )


_C_FUNCTIONS = "setup cleanup solve update_data_vec update_data_mat is_interrupted"
# OSQPInfo starts with the status as text, and then as a number.
_STATUS_OFFSET = 32


@functools.cache
def _load_c_api() -> ctypes.PyDLL | None:
    """Return OSQP's C API, or None unless it is exported and has the types that are declared."""
    library = ctypes.PyDLL(osqp_extension.__file__)
    names = ["OSQPCscMatrix_new", "OSQPCscMatrix_free", "OSQPSettings_new", "OSQPSettings_free"]
    names += [f"osqp_{name}" for name in ("version", *_C_FUNCTIONS.split())]
    if not all(hasattr(library, name) for name in names):
        return None
    library.osqp_version.restype = ctypes.c_char_p
    library.OSQPSettings_new.restype = ctypes.POINTER(_Settings)
    library.OSQPCscMatrix_new.restype = ctypes.POINTER(ctypes.c_char)
    if (
        not library.osqp_version().startswith(b"1.")
        or osqp_extension.OSQP_USE_LONG
        or osqp_extension.OSQP_USE_FLOAT
    ):
        return None
    # If the layout had changed, the defaults would differ from those of the Python binding.
    expected, actual = osqp_extension.OSQPSettings(), library.OSQPSettings_new()
    osqp_extension.osqp_set_default_settings(expected)
    is_compatible = all(
        getattr(actual.contents, name, None) == getattr(value, "value", value)
        for name in dir(expected)
        if not name.startswith("_")
        for value in [getattr(expected, name)]
    )
    library.OSQPSettings_free(actual)
    return library if is_compatible else None


class _NativeWorkspace:
    """Owns an ``OSQPSolver`` of the C API, and describes it to a `NativeSolver`."""

    interrupted_status, iterate_statuses = _INTERRUPTED, _HAS_ITERATE

    def __init__(self, library: ctypes.PyDLL, form: StandardForm, **settings: float) -> None:
        self._library, (self.data, self.fields) = library, _split_data(form)
        to_pointer = np.ctypeslib.as_ctypes
        c_settings, solver = library.OSQPSettings_new(), ctypes.POINTER(ctypes.c_void_p)()
        for name, value in {"verbose": False, **settings}.items():
            setattr(c_settings.contents, name, value)
        # osqp_setup copies its arguments.
        matrices = form.P.sorted_indices(), form.A.sorted_indices()
        arrays = [[M.data, M.indices.astype(np.intc), M.indptr.astype(np.intc)] for M in matrices]
        P, A = (
            library.OSQPCscMatrix_new(*M.shape, M.nnz, *map(to_pointer, parts))
            for M, parts in zip(matrices, arrays, strict=True)
        )
        _, q, _, lower, upper = map(to_pointer, self.fields)
        error = library.osqp_setup(
            ctypes.byref(solver), P, q, A, lower, upper, *form.A.shape, c_settings
        )
        library.OSQPCscMatrix_free(P)
        library.OSQPCscMatrix_free(A)
        library.OSQPSettings_free(c_settings)
        # At exit a daemon thread may still be solving.
        weakref.finalize(self, library.osqp_cleanup, solver).atexit = False
        if error:
            raise RuntimeError(f"osqp_setup returned error code {error}.")
        # OSQPSolver points to the settings, the solution and the info; OSQPSolution to x and y.
        self.address = ctypes.addressof(solver.contents)
        solution = ctypes.cast(solver[1], ctypes.POINTER(ctypes.POINTER(ctypes.c_double)))
        self.status_address = solver[2] + _STATUS_OFFSET
        self.primal = np.ctypeslib.as_array(solution[0], form.q.shape)
        self.dual = np.ctypeslib.as_array(solution[1], form.lower.shape)

    def find_function(self, name: str) -> int | None:
        """Return the address of ``osqp_<name>``."""
        return ctypes.cast(getattr(self._library, f"osqp_{name}"), ctypes.c_void_p).value


def create_in_place_solver(form: StandardForm, **settings: float) -> InPlaceSolver:
    """Return the fastest `InPlaceSolver` that this build of OSQP allows."""
    if (library := _load_c_api()) is None:
        return _ExtensionSolver(form, **settings)
    return NativeSolver(_NativeWorkspace(library, form, **settings), _solve_lock)
