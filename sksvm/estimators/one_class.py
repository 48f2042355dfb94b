"""Novelty detection: `OneClassSVM`."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from sksvm.aliases import Array, Samples
from sksvm.estimators.dispatching import dispatch_to_backend
from sksvm.estimators.kernel_machine import KernelMachine
from sksvm.estimators.parameters import register_estimator
from sksvm.formulations.base import Formulation
from sksvm.formulations.nu_svm import OneClass
from sksvm.kernels.factory import KernelParameter
from sksvm.kernels.labels import LabelSelector
from sksvm.training.dataset import Dataset


@register_estimator()
class OneClassSVM(OutlierMixin, KernelMachine):
    r"""Novelty detection, a drop-in for ``sklearn.svm.OneClassSVM``.

    At most a fraction nu of the training samples are outliers. With weights :math:`s_i`, it solves

    .. math::

        \min_\beta\ \tfrac12 \beta^\top K \beta \quad\text{subject to}\quad
        0 \le \beta_i \le s_i,\ \ \textstyle\sum_i \beta_i = \nu \sum_i s_i

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        The value of `score_samples` at the boundary.
    <support>
    <certificate>

    Examples
    --------
    >>> from sksvm import OneClassSVM
    >>> model = OneClassSVM(nu=0.1, gamma=0.1).fit([[0], [1], [2], [3]])
    >>> model.predict([[1.5], [9]]).tolist()
    [1, -1]
    """

    # The origin is the other class, so the samples cannot be centered.
    fit_intercept = False

    def __init__(
        self,
        *,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(
        self, X: Samples, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the boundary of the data.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training samples, or their kernel matrix if ``kernel="precomputed"``.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k equals k copies of the sample. Zero or less excludes it.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return super().fit(X, y, sample_weight)

    def _build_formulation(self, dataset: Dataset) -> Formulation:
        return OneClass(self.nu)

    @property
    def offset_(self) -> Array:
        """The value of `score_samples` at the boundary."""
        return -self.intercept_

    @dispatch_to_backend
    def decision_function(self, X: Samples) -> Array:
        """Evaluate the decision function.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples, or their kernel against the training samples if ``kernel="precomputed"``.

        Returns
        -------
        ndarray of shape (n_samples,)
            Negative for outliers.
        """
        return self._map_decision_values(X, lambda values: values[:, 0])

    @dispatch_to_backend
    def score_samples(self, X: Samples) -> Array:
        """Evaluate the decision function without its offset.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples, or their kernel against the training samples if ``kernel="precomputed"``.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower for samples that are less similar to the training samples.
        """
        return self.decision_function(X) + self.offset_

    @dispatch_to_backend
    def predict(self, X: Samples) -> Array:
        """Predict whether each sample is an inlier or an outlier.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples, or their kernel against the training samples if ``kernel="precomputed"``.

        Returns
        -------
        ndarray of shape (n_samples,)
            +1 for inliers and -1 for outliers.
        """
        selector = LabelSelector(lambda values: np.where(values[:, 0] >= 0, 1, -1))
        return self._map_decision_values(X, selector)
