"""Conversion between dense and sparse storage."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from sklearn import config_context

from sksvm.kernels.storage import to_sparse

SHAPES = array_shapes(min_dims=2, max_dims=2, min_side=0)


@given(arrays(float, SHAPES, elements=st.sampled_from([0.0, -0.0, 1.5, -2.0])))
def test_sparse_copy_is_that_of_scipy(matrix):
    actual, expected = to_sparse(matrix), sp.csr_array(matrix)
    assert actual.shape == expected.shape
    for name in ("data", "indices", "indptr"):
        assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize(
    ("interface", "expected"), [("sparray", sp.csr_array), ("spmatrix", sp.csr_matrix)]
)
def test_container_follows_sparse_interface(convert, interface, expected):
    with config_context(sparse_interface=interface):
        assert type(to_sparse(convert(np.eye(3)))) is expected
