"""The test for a symmetric positive semidefinite matrix."""

import numpy as np
import pytest

from sksvm.kernels.stored import is_kernel_matrix


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize(("relative_size", "expected"), [(0.0, True), (0.9, True), (1.1, False)])
def test_defects_are_relative_to_the_norm(scale, relative_size, expected):
    # The norm is 5, so rtol=1e-3 allows an eigenvalue of -0.005 and an asymmetry of that norm.
    indefinite, asymmetric = np.diag([3.0, 4.0, 0.0]), np.diag([3.0, 4.0, 0.0])
    indefinite[2, 2] = -0.005 * relative_size
    asymmetric[0, 1] = 0.005 * relative_size / np.sqrt(2)
    assert is_kernel_matrix(scale * indefinite, 1e-3) == expected
    assert is_kernel_matrix(scale * asymmetric, 1e-3) == expected


@pytest.mark.parametrize("shape", [(0, 0), (2, 3)])
def test_shape_is_validated(shape):
    with pytest.raises(ValueError, match="unsupported shape"):
        is_kernel_matrix(np.ones(shape), 1e-3)
