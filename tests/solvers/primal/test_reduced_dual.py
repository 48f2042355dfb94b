"""The dual program on the undecided samples."""

import numpy as np
import pytest

import sksvm
from sksvm.solvers.primal import reduced_dual


@pytest.mark.parametrize("has_outlier", [False, True])
def test_few_blocks_are_spent_on_rounding_error(monkeypatch, has_outlier):
    random, states, initialize_state = np.random.default_rng(0), [], reduced_dual.initialize_state
    X = (random.normal(size=(200, 20)) + random.normal(size=20)) * np.logspace(-2, 4, 20)
    y, C = random.integers(8, size=200), 1.0
    if has_outlier:
        X, C = random.normal(size=(200, 20)), 1e4
        X[7, 0] = 1e7
    monkeypatch.setattr(
        reduced_dual,
        "initialize_state",
        lambda *arguments: states.append(initialize_state(*arguments)) or states[-1],
    )
    block_counts = []
    for precision in (reduced_dual._GRADIENT_PRECISION, 0.0):
        monkeypatch.setattr(reduced_dual, "_GRADIENT_PRECISION", precision)
        model = sksvm.LinearSVC(loss="hinge", C=C).fit(X, y)
        assert model.kkt_violation_.max() <= model.tol
        block_counts.append(sum(state.block_counts[0] for state in states))
        states.clear()
    assert block_counts[0] < block_counts[1] / 2
