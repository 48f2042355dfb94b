"""Solve dual problems of any size by decomposition (Osuna et al., 1997) with shrinking.

A small problem is one working set. A large one repeatedly fixes all but a subset of its samples,
solves for those, and updates the gradient of the others. A subset that is itself large is solved
recursively, and shrinking (Joachims, 1999) is the case where it has every sample that may move.
"""

import math
from dataclasses import replace

import numpy as np

from sksvm.aliases import Array
from sksvm.kernels.gram import MIN_NEWTON_BYTES, StoredGram
from sksvm.kernels.submatrix import SubmatrixCache
from sksvm.solvers.dual import dispatch
from sksvm.solvers.dual.certificate import DualCertificate
from sksvm.solvers.dual.memory import MemoryQuota
from sksvm.solvers.dual.problem import DualProblem
from sksvm.solvers.dual.state import SolverState
from sksvm.solvers.dual.subproblem_queue import SubproblemQueue
from sksvm.solvers.monitor import StallDetector
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.solution import SolverStatus

_MIN_ENTERING_COUNT = 1024
# The factors by which a subset and a shrunk problem reduce their violation before the other
# samples are updated.
_SUBSET_REDUCTION, _SHRUNK_REDUCTION = 0.3, 0.01
_MAX_SHRUNK_FRACTION, _MAX_LAZY_FREE_FRACTION = 0.8, 0.3
# Selecting a subset scans every sample, so the subset must not be a tiny fraction of them.
_NESTING_RATIO = 8
# The updates that are left, in units of the next one, and the nanoseconds that a stored byte adds.
_UPDATE_COUNT, _STORAGE_COST = 9, 0.5
# A matrix of over half of the cache excludes a concurrent subproblem, and costs this much more.
# Once this fraction of a working set changes, later working sets would exclude one too.
_EXCLUSION_FACTOR, _MIN_GROWING_FRACTION = 3, 0.7
# If conjugate gradients need fewer, blocks converge fast enough without a large Newton system.
_MIN_ILL_CONDITIONED_ITERATIONS = 30


def get_block_limit(size: Array | int) -> Array | int:
    """Return the number of blocks after which a working set returns to the stall detector."""
    return 100 + size


def get_max_block_count(options: SolverOptions) -> float:
    """Return the number of blocks that ``max_iter`` allows."""
    return options.max_iter if options.max_iter >= 0 else np.inf


class Decomposition:
    """The solve of one subproblem.

    Its working sets are sized for the whole cache, and ``quota`` raises if concurrent solves leave
    too little for one. ``is_one_of_several`` says that there could be such solves.
    """

    def __init__(
        self,
        problem: DualProblem,
        options: SolverOptions,
        cache: SubmatrixCache,
        quota: MemoryQuota,
        is_one_of_several: bool,
    ) -> None:
        self.problem, self.options, self._cache, self.quota = problem, options, cache, quota
        self.is_one_of_several = is_one_of_several
        self.max_block_count = get_max_block_count(options)
        self.detector = StallDetector(max_stalled_iterations=2000 + 2 * len(problem.samples))
        # Seeded, so that the same data always gives the same model.
        self.random = np.random.default_rng(0)

    def solve(self, state: SolverState, tol: float) -> tuple[float, SolverStatus]:
        """Return the violation, including its rounding error, and the status."""
        problem, error = self.problem, 0.0
        while True:
            changed = state.pending.nonzero()[0]
            self._add_columns(problem, state, slice(None), changed, state.pending[changed])
            state.squared_path_lengths[0] += np.sum((state.pending * problem.norms) ** 2)
            state.pending[:] = 0
            target = max(tol - error, error)
            violation = self._minimize(problem, state, target, self.max_block_count)
            error = DualCertificate(problem, state).estimate_rounding_error()[0]
            coef = state.beta.sum(axis=0)
            if violation + error <= tol:
                return violation + error, SolverStatus.CONVERGED
            is_stale = state.squared_path_lengths[0] > 16 * np.sum((coef * problem.norms) ** 2)
            if is_stale and error > 0.01 * tol:
                # The values carry the rounding error of far larger coefficients than these.
                state.values[:], state.pending[:], state.squared_path_lengths[:] = 0, coef, 0
            elif violation > target or violation <= error:
                is_late = state.block_counts[0] >= self.max_block_count
                return violation + error, SolverStatus.from_flags(False, is_late)

    def _minimize(
        self, problem: DualProblem, state: SolverState, target: float, max_block_count: float
    ) -> float:
        """Iterate until the violation is within ``target`` or cannot get there, and return it."""
        certificate, is_stuck = DualCertificate(problem, state), False
        while True:
            scores, violation = certificate.score_samples()
            self.options.report(violation)
            block_count, size = state.block_counts[0], len(problem.samples)
            if problem is self.problem:
                objective = certificate.compute_objective()[0]
                is_stuck |= self.detector.update(block_count, violation, objective)
            noise, squared_path_length = problem.gram.noise, state.squared_path_lengths[0]
            threshold = dispatch.working_set.adjust_tolerance(target, noise, squared_path_length)
            if not violation > threshold or block_count >= max_block_count or is_stuck:
                return violation
            subset, reduction, is_nested = self._select_subset(problem, state, scores, violation)
            tol = max(target, reduction * violation)
            if is_nested:
                part_state = state.take_samples(subset, state.statistics)
                limit = min(max_block_count, block_count + self.detector.max_stalled_iterations)
                self._minimize(problem.take_samples(subset), part_state, tol, limit)
            else:
                subset, part_state = self._solve_working_set(problem, state, subset, tol)
            change = (part_state.beta - state.beta[:, subset]).sum(axis=0)
            is_stuck = bool((part_state.beta == state.beta[:, subset]).all())
            changed = change.nonzero()[0]
            state.beta[:, subset] = part_state.beta
            if not is_nested and self._is_cheaper_undivided(
                problem, state, len(subset), len(changed)
            ):
                # The stored matrix will give the new values.
                state.pending[subset] = change
                subset, part_state = self._solve_working_set(
                    problem, state, np.arange(size), target
                )
                state.beta[:, subset], state.pending[:] = part_state.beta, 0
            else:
                others = np.delete(np.arange(size), subset)
                self._add_columns(problem, state, others, subset[changed], change[changed])
            state.values[subset] = part_state.values

    def _is_cheaper_undivided(
        self, problem: DualProblem, state: SolverState, subset_size: int, changed_count: int
    ) -> bool:
        """Return whether to store the rest of the matrix, instead of updating the other samples."""
        gram, size, itemsize = problem.gram, len(problem.samples), problem.gram.dtype.itemsize
        fraction = (itemsize + _get_newton_bytes(state)) * size**2 / gram.free_bytes
        if subset_size == size or fraction > 1:
            return False
        update_cost = (size - subset_size) * changed_count * gram.entry_cost
        storage_cost = (size**2 - subset_size**2) / 2 * (gram.entry_cost + _STORAGE_COST * itemsize)
        is_growing = changed_count >= _MIN_GROWING_FRACTION * subset_size
        if self.is_one_of_several and fraction > 0.5 and not is_growing:
            storage_cost *= _EXCLUSION_FACTOR
        return _UPDATE_COUNT * update_cost > storage_cost

    def _prefers_lazy_rows(self, problem: DualProblem, state: SolverState, size: int) -> bool:
        """Return whether a working set fetches rows on demand, instead of storing its matrix."""
        if isinstance(problem.gram, StoredGram):
            return True
        if size > problem.gram.max_undivided_size or len(self._cache.samples):
            return False
        # With few free samples, most rows are never needed, and the next working set reuses few.
        return len(_find_free_samples(problem, state)) < _MAX_LAZY_FREE_FRACTION * size

    def _solve_working_set(
        self, problem: DualProblem, state: SolverState, subset: Array, tol: float
    ) -> tuple[Array, SolverState]:
        """Return a working set, in the order of its stored matrix, and its new state."""
        is_lazy = self._prefers_lazy_rows(problem, state, len(subset))
        max_size = len(self.problem.samples)
        if is_lazy:
            row_bytes = self._cache.count_resident_bytes(0, max_size)
            row_bytes += problem.gram.dtype.itemsize * len(subset) ** 2
        else:
            row_bytes = self._cache.count_resident_bytes(len(subset), max_size)

        def reserve_bytes(newton_bytes: float) -> None:
            self.quota.reserve_bytes(self._cache, row_bytes + newton_bytes)

        reserve_bytes(0)
        if is_lazy:
            part = problem.take_samples(subset)
        else:
            gram, order = self._cache.load_samples(problem.samples[subset], max_size)
            subset = subset[order]
            part = replace(problem.take_samples(subset), gram=gram, samples=np.arange(len(subset)))
        part_state = state.take_samples(subset, state.statistics)
        limit = np.minimum(state.block_counts + get_block_limit(len(subset)), self.max_block_count)
        polish = self.options.polish and len(subset) == len(self.problem.samples)
        solver = dispatch.working_set.WorkingSetSolver(
            part, part_state, self.options.report, reserve_bytes
        )
        queue = SubproblemQueue(np.zeros(1, np.intp))
        solver.solve(queue, np.array([tol]), limit, polish, ())
        return subset, part_state

    def _select_subset(
        self, problem: DualProblem, state: SolverState, scores: Array, violation: float
    ) -> tuple[Array, float, bool]:
        """Return samples to solve for, the factor to reduce the violation by, and whether to nest.

        A nested subset is itself decomposed. Any other is a working set.
        """
        size, max_size = len(problem.samples), problem.gram.max_tile_size
        if self.options.shrinking and 2 * size > _MIN_ENTERING_COUNT:
            # A sample whose gradient is beyond that of the maximal violator cannot be in a pair.
            active = (scores > -0.5 * violation).any(axis=0).nonzero()[0]
            if len(active) < _MAX_SHRUNK_FRACTION * size:
                return active, _SHRUNK_REDUCTION, True
        free = _find_free_samples(problem, state)
        # Leave the Newton step its memory for the free samples, or for a whole working set. The
        # factor of 0.94 allows for the spare capacity of the stored matrix.
        ratio = _get_newton_bytes(state) / problem.gram.dtype.itemsize
        entry_count = max(max_size**2 - ratio * len(free) ** 2, max_size**2 / (1 + ratio))
        max_size = int(0.94 * math.sqrt(entry_count))
        count = min(
            max(_MIN_ENTERING_COUNT, len(free) // 2), max(max_size - len(free), max_size // 3)
        )
        if size <= min(len(free) + 2 * count, max_size):
            return np.arange(size), 0.0, False
        is_nested = size > _NESTING_RATIO**2 * count and size > 3 * len(free)
        if is_nested:
            count = size // _NESTING_RATIO
        elif len(free) > max_size - count:
            # Keep those whose kernel values are stored. The others compete with the violators.
            keys = self.random.random(len(free)) - self._cache.contains_samples(
                problem.samples[free]
            )
            free = free[np.argpartition(keys, max_size - count)[: max_size - count]]
            # A Newton step on some free samples does not spare later working sets any blocks.
            state.newton_credits[:] = 0
        subset = self._add_violators(free, scores, count)
        # The more of the problem a subset covers, the further it is worth solving.
        return subset, _SUBSET_REDUCTION * (1 - len(subset) / size), is_nested

    def _add_violators(self, free: Array, scores: Array, count: int) -> Array:
        """Return some free samples, the largest violators, and other violators at random."""
        # The largest violators have correlated kernel rows, unless the kernel matrix has a high
        # rank. The number of free samples estimates that rank.
        greedy_fraction = min(max(0.1, 0.5 * len(free) / count), 0.9)
        is_chosen, count = np.zeros(scores.shape[1], bool), count // len(scores)
        is_chosen[free], greedy_count = True, max(1, int(count * greedy_fraction))
        for row in scores:
            row[is_chosen] = -np.inf
            if len(violators := (row > 0).nonzero()[0]) <= count:
                is_chosen[np.argpartition(-row, count)[:count]] = True
                continue
            violators = violators[np.argpartition(-row[violators], greedy_count)]
            drawn = self.random.choice(len(violators) - greedy_count, count - greedy_count, False)
            is_chosen[violators[:greedy_count]] = is_chosen[violators[greedy_count + drawn]] = True
        return is_chosen.nonzero()[0]

    @staticmethod
    def _add_columns(
        problem: DualProblem, state: SolverState, rows: Array | slice, columns: Array, coef: Array
    ) -> None:
        """Add ``K[rows][:, columns] @ coef`` to the values."""
        if len(columns) and len(row_samples := problem.samples[rows]):
            state.values[rows] += problem.gram.matvec(row_samples, problem.samples[columns], coef)


def _get_newton_bytes(state: SolverState) -> float:
    """Return the memory to leave the Newton system, for each pair of free samples."""
    is_ill_conditioned = state.iteration_counts[0] >= _MIN_ILL_CONDITIONED_ITERATIONS
    return MIN_NEWTON_BYTES if is_ill_conditioned else MIN_NEWTON_BYTES / 16


def _find_free_samples(problem: DualProblem, state: SolverState) -> Array:
    """Return the indices of the samples with a variable strictly between its bounds."""
    return ((state.beta > problem.lower) & (state.beta < problem.upper)).any(axis=0).nonzero()[0]
