"""Training samples, as a Gram operator or a design matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sksvm.aliases import Array, Samples
from sksvm.kernels.base import Kernel
from sksvm.kernels.design import Design
from sksvm.kernels.gram import Gram
from sksvm.kernels.shared import Subproblems, cache_matrix


@dataclass(frozen=True)
class Features:
    """The samples ``X[rows]`` under a kernel. Each view is built on first use."""

    X: Samples
    rows: Array
    kernel: Kernel
    #: Whether the model has a free intercept, which lets a linear kernel be centered.
    fit_intercept: bool
    cache_bytes: float
    #: The features that these are a subset of, and the indices in those.
    origin: tuple[Features, Array] | None = None
    #: The Gram operator of X, if its values are shared with other fits.
    shared_gram: Gram | None = None
    #: The subproblems that are to be taken from these samples, if there are several.
    subproblems: Subproblems | None = None
    #: The number of values of C that each is to be solved for.
    solve_count: int = 1

    @property
    def is_linear(self) -> bool:
        """Whether the model is a weight for each column of X."""
        return self.kernel.name == "linear"

    @property
    def root(self) -> Features:
        """The features that these are a subset of, or else these."""
        return self if self.origin is None else self.origin[0]

    def take(self, indices: Array) -> Features:
        """Return some of the samples, which share the views of these."""
        root, in_root = self, indices
        if self.origin is not None:
            root, in_root = self.origin[0], self.origin[1][indices]
        if len(in_root) == len(root.rows) and (in_root == np.arange(len(in_root))).all():
            return root
        settings = self.kernel, self.fit_intercept, self.cache_bytes
        return Features(self.X, root.rows[in_root], *settings, (root, in_root))

    @property
    def design(self) -> Design:
        """The centered samples. A subset's are not cached, or each pair would keep a copy."""
        return self._design if self.origin is None else self.origin[0].design.take(self.origin[1])

    @cached_property
    def _design(self) -> Design:
        return Design.from_rows(self.X, self.rows, self.fit_intercept)

    @cached_property
    def uncached_gram(self) -> Gram:
        """The Gram operator of X, which is indexed by ``rows``."""
        if self.origin is not None:
            return self.origin[0].uncached_gram
        if self.shared_gram is not None:
            return self.shared_gram
        return self.kernel.build_gram(self.X, self.rows, self.cache_bytes, self.fit_intercept)

    @cached_property
    def gram(self) -> Gram:
        """The same, with its values stored for all subproblems if that pays."""
        if self.origin is not None:
            return self.origin[0].gram
        return cache_matrix(self.uncached_gram, self.rows, self.subproblems, self.solve_count)

    @property
    def norms(self) -> Array:
        """The norm of each sample in feature space."""
        return self.uncached_gram.norms[self.rows]

    def has_equal_rows(self) -> bool:
        """Return whether two samples are known to have the same features."""
        first, _ = self.kernel.group_duplicates(self.X, self.rows, np.zeros(len(self.rows)))
        return len(first) < len(self.rows)

    def diagnose_kernel(self, gamma: str | float) -> str | None:
        """Return a warning if the kernel matrix is unsuitable, given the ``gamma`` parameter."""
        return self.kernel.diagnose_matrix(self.uncached_gram, self.rows, gamma)
