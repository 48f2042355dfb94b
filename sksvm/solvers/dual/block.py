"""Solve small blocks of the dual program with OSQP, without recompiling the program.

``Problem.solve`` takes a hundred times as long as OSQP needs for a block. So the program is
compiled a few times for each block size, on probe values that reveal which argument each entry
of OSQP's data comes from, and that data is then updated in place.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sksvm.aliases import Array
from sksvm.lazy import cp
from sksvm.solvers.osqp_binding import StandardForm, create_in_place_solver

type Program = Callable[..., cp.Problem]

# A block is soon selected again, so more iterations gain less than another block does.
ADMM_ITERATIONS = 8


class _Layout(NamedTuple):
    """OSQP's concatenated data as ``offset + gain * arguments[source]``."""

    form: StandardForm
    source: Array
    gain: Array
    offset: Array


def split_arguments(arguments: Array, size: int, equality_count: int) -> list[Array]:
    """Return views of a flat array as the arguments of the dual program."""
    ends = itertools.accumulate([size * size, size, size, size, equality_count * size])
    gram, linear, lower, upper, matrix, rhs = np.split(arguments, list(ends))
    return [gram.reshape(size, size), linear, lower, upper, matrix.reshape(-1, size), rhs]


def _count_arguments(size: int, equality_count: int) -> int:
    return size * (size + 3 + equality_count) + equality_count


@functools.cache
def _compile_layout(program: Program, size: int, equality_count: int) -> _Layout:
    def compile_program(values: Array) -> StandardForm:
        gram, *vectors = split_arguments(values, size, equality_count)
        problem = program(np.tril(gram) + np.tril(gram, -1).T, *vectors)
        return StandardForm.from_cvxpy(problem.get_problem_data(cp.OSQP)[0]).merge_bound_rows()

    indices = np.arange(_count_arguments(size, equality_count), dtype=float)
    form = compile_program(np.ones_like(indices))
    at_one = form.concatenate_data()
    gain = compile_program(np.full_like(indices, 2.0)).concatenate_data() - at_one
    change = compile_program(1 + indices).concatenate_data() - at_one
    source = np.divide(change, gain, out=np.zeros_like(gain), where=gain != 0)
    if not np.allclose(source, source.round().clip(0, indices[-1]), rtol=0, atol=1e-6):
        raise ValueError(f"Each entry that {program!r} compiles to must follow one argument.")
    return _Layout(form, source.round().astype(np.intp), gain, at_one - gain)


class BlockSolver:
    """OSQP for blocks of one size.

    The caller writes ``arguments``, of which only the lower triangle of the Gram matrix is read,
    maps them to ``solver.data`` by ``layout``, and calls ``solver.compute_iterate``.
    """

    def __init__(
        self, program: Program, size: int, equality_count: int, max_iter: int = ADMM_ITERATIONS
    ) -> None:
        self.layout = _compile_layout(program, size, equality_count)
        self.arguments = np.zeros(_count_arguments(size, equality_count))
        # A fixed number of iterations from zero, with no state carried over, makes a solve
        # reproducible and independent of the scale of the step. The caller sets the effective
        # rho by scaling the objective.
        self.solver = create_in_place_solver(
            self.layout.form,
            max_iter=max_iter,
            rho=1.0,
            sigma=1e-6,
            alpha=1.5,
            scaling=0,
            adaptive_rho=0,
            rho_is_vec=0,
            check_termination=0,
            warm_starting=False,
            eps_prim_inf=1e-300,
            eps_dual_inf=1e-300,
        )
