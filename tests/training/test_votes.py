"""Sums by class against the incidence matrix of the class pairs."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sksvm.training.votes import count_votes, sum_by_class


@pytest.mark.parametrize("class_count", [3, 40])
def test_votes_and_confidence_follow_the_order_of_the_pairs(class_count):
    first, second = np.eye(class_count)[np.array(list(combinations(range(class_count), 2))).T]
    values = np.random.default_rng(0).normal(size=(5, len(first)))
    expected = (values > 0) @ first + (values <= 0) @ second
    assert_array_equal(count_votes(values > 0, class_count), expected)
    assert_allclose(sum_by_class(values, class_count), values @ (first - second), atol=1e-12)


@pytest.mark.parametrize(("function", "dtype"), [(count_votes, bool), (sum_by_class, float)])
def test_wrong_pair_count_is_rejected(function, dtype):
    with pytest.raises(ValueError, match="5 decision values are not the pairs of 4 classes"):
        function(np.zeros((2, 5), dtype), 4)
