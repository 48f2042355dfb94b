"""Kernel regressors: `SVR` and `NuSVR`."""

from sklearn.base import RegressorMixin

from sksvm.aliases import Array, Samples
from sksvm.estimators.dispatching import dispatch_to_backend
from sksvm.estimators.kernel_machine import KernelMachine
from sksvm.estimators.parameters import (
    EXTENDED_C,
    register_estimator,
)
from sksvm.formulations.base import Formulation
from sksvm.formulations.c_svm import EpsilonRegression
from sksvm.formulations.nu_svm import NuRegression
from sksvm.kernels.factory import KernelParameter
from sksvm.training.dataset import Dataset


class KernelRegressor(RegressorMixin, KernelMachine):
    """A regressor made of one kernel machine."""

    @dispatch_to_backend
    def predict(self, X: Samples) -> Array:
        """Predict targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples, or their kernel against the training samples if ``kernel="precomputed"``.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions.
        """
        return self._map_decision_values(X, lambda values: values[:, 0])


@register_estimator(C=EXTENDED_C)
class SVR(KernelRegressor):
    r"""Support vector regression, a drop-in for ``sklearn.svm.SVR``.

    With weights :math:`s_i`, quantile :math:`q` and :math:`\beta = \beta^+ + \beta^-`, it solves

    .. math::

        \min\ \tfrac12 \beta^\top K \beta - (y - \varepsilon)^\top \beta^+
        - (y + \varepsilon)^\top \beta^- \\ \text{subject to}\quad
        0 \le \beta_i^+ \le 2 q C s_i,\ \ -2 (1 - q) C s_i \le \beta_i^- \le 0,\ \
        \textstyle\sum_i \beta_i = 0

    where :math:`\varepsilon` is zero unless :math:`q = 0.5`.

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    <support>
    <certificate>

    Examples
    --------
    >>> from sksvm import SVR
    >>> model = SVR(kernel="linear", epsilon=0.5).fit([[0], [1], [2]], [0, 1, 2])
    >>> model.predict([[0], [2]]).round(6).tolist()
    [0.5, 1.5]
    """

    def __init__(
        self,
        *,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        quantile: float = 0.5,
        fit_intercept: bool = True,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.quantile = quantile
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _build_formulation(self, dataset: Dataset) -> Formulation:
        # A tube would move the estimate by epsilon towards the median.
        epsilon = self.epsilon if self.quantile == 0.5 else 0.0
        return EpsilonRegression(C=self.C, epsilon=epsilon, quantile=self.quantile)


@register_estimator()
class NuSVR(KernelRegressor):
    r"""Support vector regression with nu in place of epsilon, a drop-in for ``sklearn.svm.NuSVR``.

    With weights :math:`s_i` and :math:`\beta = \beta^+ + \beta^-`, it solves

    .. math::

        \min\ \tfrac12 \beta^\top K \beta - y^\top \beta \quad\text{subject to}\quad
        0 \le \pm\beta_i^\pm \le C s_i,\ \
        \textstyle\sum_i \beta_i^\pm = \pm\tfrac12 \nu C \sum_i s_i

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    <support>
    <certificate>

    Examples
    --------
    >>> from sksvm import NuSVR
    >>> model = NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [0, 1, 2])
    >>> model.predict([[3]]).round(6).tolist()
    [3.0]
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.nu = nu
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _build_formulation(self, dataset: Dataset) -> Formulation:
        return NuRegression(self.nu, self.C)
