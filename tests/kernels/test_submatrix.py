"""The matrix that is kept between working sets, against scikit-learn's kernel."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from sksvm.kernels.builtin import BuiltinKernel
from sksvm.kernels.submatrix import SubmatrixCache

X = np.random.default_rng(0).normal(size=(800, 5))
EXPECTED = rbf_kernel(X, gamma=0.2)


def create_cache():
    gram = BuiltinKernel("rbf", 0.2).build_gram(X, np.arange(800), 8 * 600**2, center=False)
    return SubmatrixCache(gram)


@given(sizes=st.lists(st.integers(1, 600), min_size=2, max_size=4), seed=st.integers(0, 100))
def test_matrix_is_right_after_growing_and_shrinking(sizes, seed):
    cache, random = create_cache(), np.random.default_rng(seed)
    for size in sizes:
        samples = random.permutation(800)[:size]
        stored, order = cache.load_samples(samples, len(X))
        matrix = stored.matrix[:size, :size]
        assert_allclose(matrix, EXPECTED[np.ix_(samples[order], samples[order])], atol=1e-13)
        assert_array_equal(matrix, matrix.T)
        assert_array_equal(cache.contains_samples(np.arange(800)).nonzero()[0], np.sort(samples))


def test_values_among_the_remaining_samples_are_not_recomputed():
    cache = create_cache()
    cache.load_samples(np.arange(300), 500)[0].matrix[:300, :300] = -1
    stored, _ = cache.load_samples(np.arange(100, 500), 500)
    assert np.count_nonzero(stored.matrix[:400, :400] == -1) == 200**2
