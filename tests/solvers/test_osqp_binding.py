"""OSQP solves what cvxpy states, silently and without losing Ctrl-C."""

import signal
import sys
import threading
from collections import defaultdict

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sksvm
from sksvm.programs.dual import dual_program
from sksvm.solvers import osqp_binding
from sksvm.solvers.dual import block, block_step
from tests.conftest import make_classification_data, make_data_for


@pytest.fixture(params=["c_api", "extension"])
def binding(request, monkeypatch):
    """Run a test with OSQP's C functions, and as on a platform that does not export them."""
    if request.param == "extension":
        monkeypatch.setattr(osqp_binding, "_load_c_api", lambda: None)
    monkeypatch.setattr(block_step, "_idle_solvers", defaultdict(list))


def solve_block(block_solver):
    assert block_solver.solver.compute_iterate()
    return np.array(block_solver.solver.primal)


def build_tilted_program(gram, linear, *others):
    return dual_program(3 * gram, 1 - 2 * linear, *others)


def load_block(block_solver, seed):
    """Write a random program to a solver, and return its arguments."""
    random, size = np.random.default_rng(seed), len(block_solver.solver.primal)
    equality_count = len(block_solver.solver.dual) - size
    root = random.normal(size=(size, size))
    arguments = [root @ root.T, random.normal(size=size), -random.random(size), random.random(size)]
    arguments += [random.normal(size=(equality_count, size)), 0.1 * random.random(equality_count)]
    _, source, gain, offset = block_solver.layout
    np.asarray(block_solver.solver.data)[:] = (
        offset + gain * np.concatenate(arguments, axis=None)[source]
    )
    return arguments


@pytest.mark.parametrize("program", [dual_program, build_tilted_program])
@pytest.mark.parametrize("equality_count", [0, 1, 2])
@pytest.mark.usefixtures("binding")
def test_block_solver_follows_the_cvxpy_program(program, equality_count):
    block_solver = block.BlockSolver(program, 6, equality_count, max_iter=2000)
    for seed in range(3):
        expected = program(*load_block(block_solver, seed))
        expected.solve("CLARABEL")
        assert_allclose(solve_block(block_solver), expected.var_dict["beta"].value, atol=1e-5)


def test_changing_the_program_changes_the_steps_of_a_fit(monkeypatch):
    X, y = make_classification_data(300)
    monkeypatch.setattr(
        "sksvm.programs.dual.dual_program", lambda K, p, *rest: dual_program(K, -p, *rest)
    )
    with pytest.warns(UserWarning, match="stopped making progress"):
        assert not sksvm.SVC().fit(X, y).support_.size


@pytest.mark.usefixtures("binding")
def test_error_code_of_osqp_gives_no_iterate():
    block_solver = block.BlockSolver(dual_program, 4, 0)
    load_block(block_solver, 0)
    block_solver.solver.data[0] = -1e6
    assert not block_solver.solver.compute_iterate()


@pytest.mark.skipif(sys.platform != "linux", reason="Other builds may hide OSQP's C functions.")
def test_both_bindings_give_the_same_fit(monkeypatch):
    assert osqp_binding._load_c_api() is not None
    X, y = make_classification_data(300)
    expected = sksvm.SVC().fit(X, y).dual_coef_
    monkeypatch.setattr(osqp_binding, "_load_c_api", lambda: None)
    monkeypatch.setattr(block_step, "_idle_solvers", defaultdict(list))
    assert_allclose(sksvm.SVC().fit(X, y).dual_coef_, expected, rtol=0, atol=0)


@pytest.mark.parametrize("binding", ["extension"], indirect=True)
def test_every_estimator_solves_with_osqp_alone(svm, monkeypatch, binding):
    calls, call_solve = [], osqp_binding._call_solve
    monkeypatch.setattr(osqp_binding, "_call_solve", lambda *a: calls.append(1) or call_solve(*a))
    monkeypatch.delattr(cp.Problem, "solve")
    if isinstance(svm, sksvm.LinearSVC):
        svm.set_params(loss="hinge")
    svm.fit(*make_data_for(svm, 600))
    assert len(calls) >= (svm.n_iter_ if getattr(svm, "kernel", "") == "rbf" else 1) > 0


@pytest.mark.parametrize("is_handled", [False, True])
@pytest.mark.usefixtures("binding")
def test_sigint_during_a_solve_reaches_the_python_handler(is_handled):
    block_solver, signals = block.BlockSolver(dual_program, 24, 1, max_iter=300_000), []
    load_block(block_solver, 0)
    expected = solve_block(block_solver)
    handler = (lambda *_: signals.append(1)) if is_handled else signal.default_int_handler
    previous = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(0.02, signal.raise_signal, [signal.SIGINT])

    def solve_until_signal():
        timer.start()
        while True:
            iterate = solve_block(block_solver)
            if signals:
                return iterate

    try:
        if is_handled:
            assert_allclose(solve_until_signal(), expected)
        else:
            with pytest.raises(KeyboardInterrupt):
                solve_until_signal()
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.filterwarnings("ignore:The solver stopped making progress")
def test_indefinite_blocks_do_not_make_osqp_print(seed, capfd):
    X, y = make_classification_data(400, n_features=4, seed=seed)
    sksvm.SVC(kernel="sigmoid", gamma=20, C=100).fit(X, y)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("noise", [0.03, 1.0, 1e6])
@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.filterwarnings("ignore:The solver stopped", "ignore:The kernel matrix")
def test_noisy_kernel_does_not_make_osqp_print(noise, is_symmetric, capfd):
    X, y = make_classification_data(300)
    errors = noise * np.random.default_rng(0).normal(size=(300, 300))
    sksvm.SVC(kernel="precomputed").fit(X @ X.T + errors + is_symmetric * errors.T, y)
    assert capfd.readouterr() == ("", "")
