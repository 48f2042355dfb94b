"""Time one estimator on one data set, in a process of its own."""

import multiprocessing
import os
import resource
import signal
import sys
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.base import clone

from tests.optimality import compute_linear_objective, compute_violation

#: An operation is repeated until it has taken this long, and its best time counts.
_REPEAT_SECONDS = 0.25
_STARTUP_SECONDS = 10
#: OpenBLAS restarts its threads in a forked process, and they occupy both cores for 0.1 s.
_BLAS_SPIN_SECONDS = 0.15
_PREDICTED_ROWS, _WARM_UP_ROWS = 5_000, 300


@dataclass
class Measurement:
    seconds: dict = field(default_factory=dict)
    #: Whether the fit was stopped, so that its time is a lower bound.
    timed_out: bool = False
    #: The rise of the process's peak resident memory.
    megabytes: float = np.nan
    quality: str = ""


def measure_best_time(work):
    times = []
    while sum(times) < _REPEAT_SECONDS and len(times) < 30:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def _get_peak_megabytes():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def _describe_quality(model, data):
    if hasattr(model, "best_score_"):
        return f"score {model.best_score_:.4f}"
    if hasattr(model, "loss"):
        return f"objective {compute_linear_objective(model, data.X, data.y):.7g}"
    return f"violation {compute_violation(model, data.X, data.y):.1e}"


def _create_operation(model, name, X):
    if name == "one_row":
        return lambda row=X[:1]: model.predict(row)
    return lambda rows=X[:_PREDICTED_ROWS]: getattr(model, name)(rows)


def _run_contender(model, data, operations, pipe):
    # A process group lets a timeout stop the joblib workers too.
    os.setpgid(0, 0)
    warnings.simplefilter("ignore")
    # Costs that a process pays once are timed by the "startup" suite.
    few = data.head(_WARM_UP_ROWS)
    few_X = few.X[:, : len(few.y)] if model.get_params().get("kernel") == "precomputed" else few.X
    warm_up = clone(model)
    if "nu" in warm_up.get_params():
        warm_up.set_params(nu=1e-3, max_iter=100)
    warm_up.fit(few_X, few.y)
    time.sleep(_BLAS_SPIN_SECONDS)
    pipe.send("started")
    before, result = _get_peak_megabytes(), Measurement()
    result.seconds["fit"] = measure_best_time(lambda: model.fit(data.X, data.y))
    pipe.send("fitted")
    for name in operations:
        result.seconds[name] = measure_best_time(_create_operation(model, name, data.X))
    result.megabytes = _get_peak_megabytes() - before
    result.quality = _describe_quality(model, data)
    get_reusable_executor().shutdown(kill_workers=True)
    pipe.send(result)


def measure_contender(model, data, operations, limit):
    """Return a `Measurement`, stopping a fit that takes more than ``limit`` seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.benchmarks.suites"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run_contender, args=(model, data, operations, sender))
    process.start()
    sender.close()
    try:
        # A peer can take as long to warm up on part of the data as to fit all of it.
        for timeout in (limit + _STARTUP_SECONDS, limit):
            if not receiver.poll(timeout):
                return Measurement({"fit": limit}, timed_out=True)
            receiver.recv()
        return receiver.recv()
    except EOFError:
        return Measurement(quality="failed")
    finally:
        process.join(1)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def measure_contenders(models, data, operations, limit, round_count):
    """Measure models in alternation, since a shared machine's speed drifts. Keep the best times."""
    results = {}
    for _ in range(round_count):
        for label, model in models.items():
            best = results.get(label)
            if best is None:
                results[label] = measure_contender(model, data, operations, limit)
            elif not best.timed_out:
                seconds = measure_contender(model, data, operations, limit).seconds
                for name in best.seconds.keys() & seconds.keys():
                    best.seconds[name] = min(best.seconds[name], seconds[name])
    return results
