"""Split the time of a fit on a Dask cluster into its parts: python -m tests.benchmarks.cluster."""

import argparse
import time
from collections import Counter
from unittest import mock

import joblib
from distributed import Client, get_task_stream
from threadpoolctl import threadpool_limits

import sksvm
from sksvm.kernels.cluster import ClusterEvaluator
from tests.benchmarks.data import make_classes
from tests.optimality import compute_violation

_MODELLED_WORKER_COUNTS = 8, 64


def measure_fit(client, data):
    """Return the model, and the seconds of the fit, its rounds and the busiest worker's tasks."""
    rounds, evaluate = [], ClusterEvaluator.evaluate

    def record_round(*arguments):
        start = time.time()
        result = evaluate(*arguments)
        rounds.append((start, time.time()))
        return result

    with (
        mock.patch.object(ClusterEvaluator, "evaluate", record_round),
        joblib.parallel_config(backend="dask"),
        get_task_stream(client) as stream,
    ):
        start = time.time()
        model = sksvm.SVC(n_jobs=-1).fit(data.X, data.y)
        total_seconds = time.time() - start
    tasks = [
        (task["worker"], span["start"], span["stop"])
        for task in stream.data
        for span in task["startstops"]
        if span["action"] == "compute"
    ]
    round_seconds, busiest_seconds = [], 0.0
    for start, stop in rounds:
        by_worker = Counter()
        for worker, first, last in tasks:
            by_worker[worker] += (last - first) * (start < (first + last) / 2 < stop)
        if by_worker.total():
            round_seconds.append(stop - start)
            busiest_seconds += max(by_worker.values())
    task_seconds = sum(last - first for _, first, last in tasks)
    return model, total_seconds, round_seconds, busiest_seconds, task_seconds


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.cluster")
    parser.add_argument("--samples", type=int, nargs="+", default=[100_000, 300_000])
    parser.add_argument("--features", type=int, default=20)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--verify", action="store_true", help="recompute the KKT violation")
    options = parser.parse_args()
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=options.workers, **settings) as client, threadpool_limits(1):
        measure_fit(client, make_classes("warm-up", 20_000, options.features))
        for sample_count in options.samples:
            data = make_classes("generated", sample_count, options.features)
            model, total, rounds, busiest, parallel = measure_fit(client, data)
            serial, overhead = total - sum(rounds), sum(rounds) - busiest
            print(
                f"{sample_count} samples, {len(model.support_)} support vectors: {total:.1f} s, "
                f"{len(rounds)} rounds with {1e3 * overhead / len(rounds):.0f} ms of overhead, "
                f"{parallel:.1f} s in tasks, {serial:.1f} s in the caller "
                f"({serial / (serial + parallel):.1%})"
            )
            for count in _MODELLED_WORKER_COUNTS:
                speedup = (serial + parallel) / (serial + overhead + parallel / count)
                print(f"  modelled on {count} workers: {speedup:.1f}x one core")
            if options.verify:
                print(f"  violation {compute_violation(model, data.X, data.y):.1e}")


if __name__ == "__main__":
    main()
