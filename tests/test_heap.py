"""Repeated linear fits reuse their memory."""

import platform
import subprocess
import sys

import pytest

# A fresh process, since any large array that this one has freed has the same effect.
PROGRAM = """
import resource
import numpy as np
from sksvm import LinearSVR

X = np.random.default_rng(0).normal(size=(20_000, 8))
counts = []
for _ in range(5):
    LinearSVR(loss="squared_epsilon_insensitive").fit(X, X[:, 0].copy())
    counts.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
print(np.diff(counts).min() * resource.getpagesize() / X.nbytes)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The trim threshold is glibc's.")
def test_repeated_fit_faults_in_less_memory_than_one_copy_of_the_data(monkeypatch):
    # Starting a Dask cluster sets this variable, which makes the threshold fixed.
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    assert float(result.stdout) < 1
