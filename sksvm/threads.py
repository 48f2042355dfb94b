"""Run array work on the threads that the user permits.

BLAS is limited to one thread while sksvm works, and the threads that it would have used run
whole tiles or subproblems instead. That parallelizes ``exp`` and the solver as well as the
products, and makes results independent of the thread count.
"""

import contextvars
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from queue import SimpleQueue
from typing import NamedTuple

import joblib
import numpy as np
from threadpoolctl import LibController, ThreadpoolController

from sksvm.thread_pool import start_task


class _Controllers(NamedTuple):
    #: BLAS builds with one limit for the process, and with one for each calling thread.
    process_wide: ThreadpoolController
    per_thread: ThreadpoolController
    #: The libraries whose limits state how many threads the user permits.
    permitting: ThreadpoolController
    #: Limits nothing. threadpoolctl ignores other threads until the one that last set a limit
    #: has left such a context.
    ownership: AbstractContextManager[object]


@functools.cache
def _find_controllers() -> _Controllers:
    # Scanning for libraries takes milliseconds, longer than a small fit.
    libraries = ThreadpoolController()
    blas = libraries.select(user_api="blas")
    # Serial builds, which cvxpy's solvers bundle, always report one thread.
    threaded = blas.select(threading_layer=["pthreads", "openmp", "intel", "gnu", "tbb"])
    return _Controllers(
        blas.select(threading_layer="pthreads"),
        blas.select(threading_layer=["openmp", "intel", "gnu"]),
        # threadpoolctl does not see Apple's Accelerate, and the same settings limit OpenMP.
        threaded if len(threaded) else libraries.select(user_api="openmp"),
        libraries.select().limit(),
    )


def _set_limits(limits: dict[LibController, int]) -> None:
    if limits:
        with _find_controllers().ownership:
            for library, limit in limits.items():
                library.set_num_threads(limit)


class _SharedLimit:
    """The limit on a process-wide BLAS pool, reference-counted across concurrent fits.

    If each fit set and restored its own limit, two that overlap would restore them in the wrong
    order and leave BLAS on one thread.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: list[int] = []
        self.thread_count = 1
        self.original_limits: dict[LibController, int] = {}

    def acquire(self) -> None:
        controllers = _find_controllers()
        with self.lock:
            if not self.holders:
                # ThreadpoolController.limit takes three times as long, a tenth of a small fit.
                limits = {each: each.num_threads for each in controllers.permitting.lib_controllers}
                self.thread_count = min(limits.values()) if limits else joblib.cpu_count()
                shared = controllers.process_wide.lib_controllers
                self.original_limits = {each: limits[each] for each in shared if limits[each] > 1}
                _set_limits(dict.fromkeys(self.original_limits, 1))
            self.holders.append(threading.get_ident())

    def release(self, holder: int) -> None:
        with self.lock:
            self.holders.remove(holder)
            if not self.holders:
                self.thread_count = 1
                _set_limits(self.original_limits)

    def release_other_threads(self) -> None:
        """Release the lock and limits of the threads that do not exist in a forked child."""
        self.lock.release()
        for holder in [each for each in self.holders if each != threading.get_ident()]:
            self.release(holder)


_LIMIT = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LIMIT.lock.acquire,
        after_in_parent=_LIMIT.lock.release,
        after_in_child=_LIMIT.release_other_threads,
    )


class _Team(NamedTuple):
    """The state of the parallel `map_threads` calls that a thread is inside of."""

    #: The errors that the threads of each call have raised.
    errors: tuple[list[BaseException], ...]
    #: A token for each permitted thread that has no work. A nested call takes those it can use.
    idle: deque[None]


_team: contextvars.ContextVar[_Team | None] = contextvars.ContextVar("team", default=None)


class _CancelledError(Exception):
    """Stops a thread of `map_threads` after another has failed."""


def _limit_this_thread() -> AbstractContextManager[object]:
    libraries = _find_controllers().per_thread
    return libraries.limit(limits=1) if len(libraries) else nullcontext()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Move the permitted threads from BLAS to `map_threads`, and ignore underflow."""
    holder = threading.get_ident()
    _LIMIT.acquire()
    try:
        # Kernel values underflow by design, whatever np.seterr says.
        with _limit_this_thread(), np.errstate(under="ignore"):
            yield
    finally:
        _LIMIT.release(holder)


def get_thread_count() -> int:
    """Return the number of threads that `map_threads` can count on here."""
    return _LIMIT.thread_count if _team.get() is None else 1


def raise_if_cancelled() -> None:
    """Stop the calling thread if another thread of its `map_threads` has raised an exception."""
    if (team := _team.get()) and any(team.errors):
        raise _CancelledError


def map_threads[T, R](
    function: Callable[[T], R], items: Sequence[T], max_threads: int = sys.maxsize
) -> list[R]:
    """Return ``function(item)`` for each item. A nested call uses the threads that are idle."""
    outer = _team.get()
    idle, helper_count = outer.idle if outer else deque([None] * (_LIMIT.thread_count - 1)), 0
    with suppress(IndexError):
        while helper_count + 1 < min(len(items), max_threads):
            idle.pop()
            helper_count += 1
    if not helper_count:
        return [function(item) for item in items]
    results: dict[int, R] = {}
    errors: list[BaseException] = []
    pending = enumerate(items)

    def run_pending(is_idle_afterwards: bool) -> None:
        _team.set(_Team((*outer.errors, errors) if outer else (errors,), idle))
        try:
            with _limit_this_thread():
                for index, item in pending:
                    raise_if_cancelled()
                    results[index] = function(item)
        except BaseException as error:
            errors.append(error)
        if is_idle_afterwards:
            idle.append(None)

    done: SimpleQueue[None] = SimpleQueue()
    try:
        for _ in range(helper_count):
            start_task(functools.partial(contextvars.copy_context().run, run_pending, True), done)
        contextvars.copy_context().run(run_pending, outer is None)
        for _ in range(helper_count):
            done.get()
    except BaseException as error:
        errors.append(error)
        raise
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]
