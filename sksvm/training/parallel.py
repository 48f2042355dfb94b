"""Run independent jobs through joblib, with an optional progress bar."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sksvm.kernels.backend import active_backend
from sksvm.threads import limit_blas_threads, raise_if_cancelled
from sksvm.workers import count_workers

#: Runs some jobs, and reports to a `Progress`. Returns a result for each job.
type Worker[J, R] = Callable[[Sequence[J], Progress], list[R]]


class Progress:
    """Receives progress reports, and displays none."""

    def add_solved_problems(self, count: int) -> None:
        """Record that ``count`` problems are solved."""

    def report(self, violation: float) -> None:
        """Record the current KKT violation, as a `ProgressCallback`."""
        raise_if_cancelled()


class _ProgressBar(Progress):
    """Shows the solved problems or, if there is only one, the logarithm of its violation."""

    def __init__(self, bar: tqdm, tol: float) -> None:
        self.bar, self.tol, self.initial_violation = bar, tol, 0.0

    def add_solved_problems(self, count: int) -> None:
        self.bar.update(min(count, self.bar.total - self.bar.n))

    def report(self, violation: float) -> None:
        super().report(violation)
        bar = self.bar
        increment: float = 0
        self.initial_violation = self.initial_violation or violation
        if bar.total == 1 and self.tol < violation < self.initial_violation:
            remaining = math.log(violation / self.tol, self.initial_violation / self.tol)
            increment = max(0.0, 1 - remaining - bar.n)
        bar.set_postfix_str(f"violation {violation:.1e}, tol {self.tol:.0e}", refresh=False)
        bar.update(increment)


@contextmanager
def show_progress(verbose: bool, total: int, unit: str, tol: float) -> Iterator[Progress]:
    """Yield a receiver of progress reports, which displays a bar if ``verbose``."""
    if not verbose:
        yield Progress()
        return
    layout = "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]" if total == 1 else None
    with tqdm(total=total, unit=unit, file=sys.stdout, miniters=0, bar_format=layout) as bar:
        yield _ProgressBar(bar, tol)


class _CountingProgress(Progress):
    """Counts the solved problems in a joblib worker, which cannot reach the bar."""

    count = 0

    def add_solved_problems(self, count: int) -> None:
        self.count += count


def _run_partition[J, R](worker: Worker[J, R], jobs: Sequence[J]) -> tuple[list[R], int]:
    progress = _CountingProgress()
    with limit_blas_threads():
        return worker(jobs, progress), progress.count


def run_jobs[J, R](
    worker: Worker[J, R],
    jobs: Sequence[J],
    n_jobs: int | None,
    progress: Progress,
    is_dynamic: bool = False,
) -> list[R]:
    """Return the result of each job, in order.

    Each process gets one call with its whole partition of the jobs, so the data is sent once to
    each. If ``is_dynamic``, each job is a call that the next idle process takes. The data is
    inside ``worker``: passing it as an argument would make Dask scatter it, and scattered data is
    lost with the worker that holds it.
    """
    worker_count = min(count_workers(n_jobs), len(jobs)) if len(jobs) > 1 else 1
    # Other workers would compute on their CPUs.
    if worker_count == 1 or active_backend.get().accelerator:
        return worker(jobs, progress)
    results: dict[int, R] = {}
    # A bar needs updates before the end, which is worth more copies of the data. They come in
    # rounds because joblib's multiprocessing backend cannot return a generator.
    has_bar = isinstance(progress, _ProgressBar)
    stride = len(jobs) if is_dynamic else min(len(jobs), worker_count * (3 if has_bar else 1))
    round_size = worker_count if has_bar else stride
    with Parallel(n_jobs, batch_size=1) as parallel:
        for first in range(0, stride, round_size):
            offsets = range(first, min(first + round_size, stride))
            calls = (delayed(partial(_run_partition, worker, jobs[i::stride]))() for i in offsets)
            for offset, (partition, count) in zip(offsets, parallel(calls), strict=True):
                results.update(zip(range(offset, len(jobs), stride), partition, strict=True))
                progress.add_solved_problems(count)
    return [results[index] for index in range(len(jobs))]
