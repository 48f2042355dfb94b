"""Solve dual problems: the small ones in one compiled loop, the others by decomposition."""

from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.gram import Gram, StoredGram
from sksvm.kernels.submatrix import SubmatrixCache
from sksvm.solvers.dual import dispatch
from sksvm.solvers.dual.certificate import DualCertificate
from sksvm.solvers.dual.decomposition import (
    Decomposition,
    get_block_limit,
    get_max_block_count,
)
from sksvm.solvers.dual.memory import MemoryQuota, MemoryQuotaError
from sksvm.solvers.dual.problem import DualProblem
from sksvm.solvers.dual.retention import borrow_retained_rows, mark_contiguous_subproblems
from sksvm.solvers.dual.state import SolverState
from sksvm.solvers.dual.subproblem_queue import SubproblemQueue
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.solution import SolverStatus
from sksvm.threads import get_thread_count

# A copy of this many stored rows leaves a fifth of the default cache to the Newton system.
_MAX_UNDIVIDED_STORED_SIZE = 4600
# The least time of a subproblem for each of its samples, and the work that repays a thread job,
# in nanoseconds.
_SAMPLE_COST, _MIN_JOB_COST = 2e3, 1.5e5


class DualResult(NamedTuple):
    """The certificate of the final iterate, and the termination status of each subproblem."""

    certificate: DualCertificate
    #: The KKT violation of each subproblem, including an allowance for rounding error.
    violations: Array
    #: A `SolverStatus` for each.
    statuses: Array


def solve_subproblems(
    problem: DualProblem,
    state: SolverState,
    options: SolverOptions,
    tols: Array,
    is_selected: Array | bool = True,
) -> DualResult:
    """Do what `~sksvm.solvers.dual.refinement.solve_dual` does, in one precision.

    Only the subproblems that ``is_selected`` marks are solved.
    """
    gram, sizes = problem.gram, problem.sizes
    max_size = (
        _MAX_UNDIVIDED_STORED_SIZE if isinstance(gram, StoredGram) else gram.max_undivided_size
    )
    is_small = sizes <= min(max_size, gram.max_tile_size)
    if np.count_nonzero(is_small) < len(sizes):
        # Working sets would copy the rows that these read in place, which costs more than it saves.
        is_small |= mark_contiguous_subproblems(problem)
    if len(small := (is_small & is_selected).nonzero()[0]):
        _solve_small_subproblems(problem, state, options, tols, small)
    certificate = DualCertificate(problem, state)
    violations = state.violations + certificate.estimate_rounding_error()
    statuses = np.zeros(len(sizes), int)
    if remaining := (is_selected & ~(is_small & (violations <= tols))).nonzero()[0].tolist():
        results = _decompose_subproblems(problem, state, options, tols, remaining)
        for index, result in results.items():
            violations[index], statuses[index] = result
    options.report(max(violations.tolist()))
    return DualResult(certificate, violations, statuses)


def _solve_small_subproblems(
    problem: DualProblem, state: SolverState, options: SolverOptions, tols: Array, indices: Array
) -> None:
    """Solve subproblems as one working set each. Most finish without returning to Python."""
    gram, sizes, job_count = problem.gram, problem.sizes, 1
    limits = np.minimum(state.block_counts + get_block_limit(sizes), get_max_block_count(options))

    def run_solver(queue: SubproblemQueue) -> None:
        solver = dispatch.working_set.WorkingSetSolver(problem, state, options.report)
        solver.solve(queue, tols, limits, options.polish, retained)

    with borrow_retained_rows(problem, indices) as retained:
        if len(indices) > 1:
            indices = indices[(-sizes[indices]).argsort(kind="stable")]
            job_count = _count_jobs(gram, sizes[indices])
        gram.map_jobs(run_solver, [SubproblemQueue(indices)] * job_count)


def _count_jobs(gram: Gram, sizes: Array) -> int:
    """Return the number of threads for subproblems whose sizes are in descending order."""
    cost = _SAMPLE_COST * sizes.sum().item() + gram.entry_cost / 2 * sizes.dot(sizes).item()
    # The Newton system of a subproblem is at most as large as its matrix.
    capacity = gram.free_bytes / (2 * gram.dtype.itemsize * sizes.item(0) ** 2)
    return max(1, int(min(cost / _MIN_JOB_COST, capacity, len(sizes), get_thread_count())))


def _decompose_subproblems(
    problem: DualProblem,
    state: SolverState,
    options: SolverOptions,
    tols: Array,
    indices: list[int],
) -> dict[int, tuple[float, SolverStatus]]:
    """Solve subproblems by decomposition, as many at once as their working sets allow.

    The size of those is not known in advance. So a solve for which the others leave too little of
    the cache is repeated with fewer threads, which gives the same result.
    """
    gram, is_one_of_several = problem.gram, len(indices) > 1
    results: dict[int, tuple[float, SolverStatus]] = {}
    thread_count = min(get_thread_count(), len(indices)) if gram.is_thread_safe else 1
    caches: list[SubmatrixCache] = []
    # The subproblems that have not started in this round, and those that exceeded the quota.
    queued: set[int] = set()
    deferred: list[int] = []

    def solve_subproblem(index: int) -> None:
        if deferred:
            return
        queued.remove(index)
        part, cache = slice(*problem.offsets[index : index + 2]), caches.pop()
        own = state.take_samples(part, state.statistics[:, index : index + 1].copy())
        try:
            decomposition = Decomposition(
                problem.take_samples(part), options, cache, quota, is_one_of_several
            )
            results[index] = decomposition.solve(own, tols[index])
        except MemoryQuotaError:
            deferred.append(index)
            return
        if queued and not deferred:
            cache.clear()
            caches.append(cache)
        else:
            quota.release_bytes(cache)
        state.beta[:, part], state.values[part], state.pending[part] = own.beta, own.values, 0
        state.statistics[:, index] = own.statistics[:, 0]

    while indices := sorted(set(indices) - set(results), key=lambda i: -problem.sizes[i]):
        caches[:], deferred[:] = [SubmatrixCache(gram) for _ in range(thread_count)], []
        queued, quota = set(indices), MemoryQuota(gram.free_bytes)
        gram.map_jobs(solve_subproblem, indices, thread_count)
        thread_count //= 2
    return results
