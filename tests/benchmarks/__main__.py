"""Time sksvm beside its peers: python -m tests.benchmarks --help."""

import argparse
import re
import subprocess
import sys
from collections import defaultdict

from scipy.stats import gmean

from tests.benchmarks import data as sets
from tests.benchmarks.measure import measure_best_time, measure_contenders
from tests.benchmarks.suites import KERNEL_LIBRARIES, SUITES

_QUICK_SAMPLES = 5_000
_FIRST_FIT = "from {} import SVC; SVC().fit([[i, i % 7] for i in range(150)], [0, 1, 1] * 50)"


def parse_arguments(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks")
    names = [*SUITES, "startup"]
    parser.add_argument("--suites", nargs="+", choices=names, help="default: all")
    parser.add_argument("--data", help="a directory of .npz files; default: generated data")
    parser.add_argument("--quick", action="store_true", help="kernel and linear, on 5,000 rows")
    parser.add_argument("--match", default="", help="a regular expression for 'group: data set'")
    parser.add_argument("--skip", nargs="+", default=[], help="peers to leave out")
    parser.add_argument("--seed", type=int, default=0, help="the seed of generated cases")
    parser.add_argument("--cases", type=int, default=10, help="sweep cases of each kind")
    parser.add_argument("--max-samples", type=int, default=sets.MAX_SAMPLES, help="of a data set")
    parser.add_argument("--limit", type=float, default=300, help="seconds allowed for a fit")
    parser.add_argument("--rounds", type=int, default=1, help="measurements of each contender")
    options = parser.parse_args(arguments)
    options.suites = options.suites or (["kernel", "linear"] if options.quick else names)
    return options


def format_ratio(ratio):
    factor = max(ratio, 1 / ratio)
    return f"{factor:.{int(factor < 9.95)}f}x{' slower' if ratio < 0.952 else ''}"


def run_case(case, options, ratios):
    """Print one case, and add to ``ratios`` how many times faster sksvm is than each peer."""
    models = {label: model for label, model in case.contenders.items() if label not in options.skip}
    results = measure_contenders(models, case.data, case.operations, options.limit, options.rounds)
    print(f"{case.group}: {case.data.name} {case.data.X.shape}")
    own_seconds = results["sksvm"].seconds
    for label, result in results.items():
        times = [
            f"{name} {'>' * result.timed_out}{seconds:.4g} s"
            + (
                f" ({seconds / own_seconds[name]:.2f}x)"
                if label != "sksvm" and name in own_seconds
                else ""
            )
            for name, seconds in result.seconds.items()
        ]
        notes = [] if result.timed_out else [f"{result.megabytes:.0f} MB", result.quality]
        print(f"  {label:14}", ", ".join(times + notes), flush=True)
    for name, seconds in own_seconds.items():
        peers = {label: r.seconds[name] for label, r in results.items() if name in r.seconds}
        del peers["sksvm"]
        if len(peers) > 1:
            peers["fastest peer"] = min(t for label, t in peers.items() if label != "GridSearchCV")
        for label, peer_seconds in peers.items():
            ratios[case.group, name, label].append(peer_seconds / seconds)


def time_startup():
    print("startup: import and first fit, in a fresh process")
    for label, library in KERNEL_LIBRARIES.items():
        command = [sys.executable, "-c", _FIRST_FIT.format(library.__name__)]
        seconds = min(
            measure_best_time(lambda c=command: subprocess.run(c, check=True)) for _ in range(3)
        )
        print(f"  {label:14} {seconds:.3g} s")


def main(arguments=None):
    options = parse_arguments(arguments)
    datasets = list(sets.load_directory(options.data) if options.data else sets.load_bundled())
    sample_count = _QUICK_SAMPLES if options.quick else options.max_samples
    datasets = [data.head(sample_count) for data in datasets]
    ratios = defaultdict(list)
    for name in options.suites:
        if name == "startup":
            time_startup()
            continue
        for case in SUITES[name](datasets, options):
            if re.search(options.match, f"{case.group}: {case.data.name}"):
                run_case(case, options, ratios)
    print("\nsksvm against each peer: geometric mean (worst case), and the number of cases")
    for (group, name, label), values in ratios.items():
        summary = f"{format_ratio(gmean(values))} ({format_ratio(min(values))})"
        print(f"  {group:26} {name:8} {label:14} {summary}, {len(values)}")


if __name__ == "__main__":
    main()
