"""Threads that stay for a moment after a task, since starting one takes ten times as long.

A ``ThreadPoolExecutor`` refuses work once the main thread has ended, and its idle threads would
make ``os.fork`` warn.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

_IDLE_TIMEOUT_SECONDS = 0.05


class _Worker(threading.Thread):
    def __init__(self) -> None:
        # A daemon, since Ctrl-C can come between taking a worker and giving it its task.
        super().__init__(name="sksvm", daemon=True)
        #: A function, and the queue that is told when it has returned. None ends the thread.
        self.tasks: SimpleQueue[tuple[Callable[[], None], SimpleQueue[None]] | None] = SimpleQueue()

    def run(self) -> None:
        while task := self._wait_for_task():
            done = task[1]
            try:
                task[0]()
                # The function's arrays must be freed before its caller continues.
                del task
                _idle_workers.append(self)
            finally:
                done.put(None)

    def _wait_for_task(self) -> tuple[Callable[[], None], SimpleQueue[None]] | None:
        with suppress(Empty):
            return self.tasks.get(timeout=_IDLE_TIMEOUT_SECONDS)
        with suppress(ValueError):
            _idle_workers.remove(self)
            return None
        # Another thread has just taken this worker.
        return self.tasks.get()


_idle_workers: list[_Worker] = []


def start_task(function: Callable[[], None], done: SimpleQueue[None]) -> None:
    """Call a function on another thread, and then put an item in ``done``."""
    try:
        _idle_workers.pop().tasks.put((function, done))
    except IndexError:
        worker = _Worker()
        worker.tasks.put((function, done))
        worker.start()


def _stop_idle_workers() -> None:
    with suppress(IndexError):
        while worker := _idle_workers.pop():
            worker.tasks.put(None)
            worker.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_idle_workers, after_in_child=_idle_workers.clear)
