# cython: boundscheck=False, wraparound=False, initializedcheck=False, infer_types=True
"""Compiled sums by class of one-versus-one decision values, in the order (0, 1), (0, 2), ..."""

import cython
import numpy as np

from sksvm.aliases import Array


@cython.cfunc
def check_pair_count(pair_count: cython.Py_ssize_t, class_count: cython.Py_ssize_t) -> cython.void:
    """Raise unless there is a column for each pair, since the loops do not check bounds."""
    if 2 * pair_count != class_count * (class_count - 1):
        raise ValueError(
            f"{pair_count} decision values are not the pairs of {class_count} classes."
        )


def count_votes(
    first_wins: cython.const[cython.uchar][:, ::1], class_count: cython.Py_ssize_t
) -> Array:
    """Count the pairs that each class wins, given whether the first class of each wins."""
    row: cython.Py_ssize_t
    first: cython.Py_ssize_t
    i: cython.Py_ssize_t
    check_pair_count(first_wins.shape[1], class_count)
    result = np.zeros((first_wins.shape[0], class_count), np.intc)
    out: cython.int[:, ::1] = result
    with cython.nogil:
        for row in range(out.shape[0]):
            start: cython.Py_ssize_t = 0
            for first in range(class_count - 1):
                wins = cython.address(first_wins[row, start])
                votes, total = cython.address(out[row, first + 1]), cython.cast(cython.int, 0)
                for i in range(class_count - first - 1):
                    total += wins[i]
                    votes[i] += 1 - wins[i]
                out[row, first] += total
                start += class_count - first - 1
    return result


def sum_by_class(
    pair_values: cython.const[cython.double][:, ::1], class_count: cython.Py_ssize_t
) -> Array:
    """Add each pair's value to its first class, and subtract it from its second."""
    row: cython.Py_ssize_t
    first: cython.Py_ssize_t
    second: cython.Py_ssize_t
    check_pair_count(pair_values.shape[1], class_count)
    result = np.zeros((pair_values.shape[0], class_count))
    out: cython.double[:, ::1] = result
    with cython.nogil:
        for row in range(out.shape[0]):
            pair: cython.Py_ssize_t = 0
            for first in range(class_count - 1):
                total: cython.double = out[row, first]
                for second in range(first + 1, class_count):
                    total += pair_values[row, pair]
                    out[row, second] -= pair_values[row, pair]
                    pair += 1
                out[row, first] = total
    return result
