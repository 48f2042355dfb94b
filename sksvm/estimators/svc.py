"""Kernel classifiers: `SVC` and `NuSVC`."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, log_expit, softmax
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sksvm.aliases import Array, Samples
from sksvm.estimators.base import has_probability
from sksvm.estimators.dispatching import dispatch_to_backend
from sksvm.estimators.kernel_classifier import KernelClassifier
from sksvm.estimators.parameters import EXTENDED_C, register_estimator
from sksvm.estimators.validation import ClassWeight
from sksvm.export.model import FittedModel
from sksvm.formulations.base import Formulation
from sksvm.formulations.c_svm import SoftMargin
from sksvm.formulations.nu_svm import NuClassification
from sksvm.kernels.factory import KernelParameter
from sksvm.training import multiclass
from sksvm.training.dataset import Dataset
from sksvm.training.feasibility import check_nu
from sksvm.training.train import TrainedModel


def check_probability(estimator: BaseEstimator) -> bool:
    """Raise the ``AttributeError`` that ``available_if`` needs, unless ``probability=True``."""
    if not has_probability(estimator):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class ProbabilisticClassifier(KernelClassifier):
    """A kernel classifier that can also fit probabilities."""

    def _set_fitted_attributes(self, dataset: Dataset, model: TrainedModel) -> None:
        super()._set_fitted_attributes(dataset, model)
        self.probA_, self.probB_ = np.empty(0), np.empty(0)
        if has_probability(self):
            slope, offset = model.log_odds.T
            self.probA_, self.probB_ = -slope, self._get_offset_sign() * offset

    def _get_offset_sign(self) -> int:
        # libsvm's sigmoid is for the lower class, which with two classes is the negative one.
        return 1 if len(self.classes_) == 2 else -1

    def _get_log_odds(self) -> tuple[Array, Array]:
        """Return the slope and offset that convert each decision value to log-odds."""
        return -self.probA_, self._get_offset_sign() * self.probB_

    def _describe_model(self) -> FittedModel:
        model = super()._describe_model()
        if has_probability(self) and self.probA_.size:
            return replace(model, log_odds=self._get_log_odds())
        return model

    @available_if(check_probability)
    @dispatch_to_backend
    def predict_proba(self, X: Samples) -> Array:
        """Estimate the probability of each class. Needs ``probability=True``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples, or their kernel against the training samples if ``kernel="precomputed"``.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities in the order of ``classes_``. They are calibrated separately, so
            near a boundary the likeliest class can differ from the one that `predict` gives.
        """
        check_is_fitted(self)
        if not self.probA_.size:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._map_decision_values(X, self._compute_probabilities)

    @available_if(check_probability)
    @dispatch_to_backend
    def predict_log_proba(self, X: Samples) -> Array:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            As in `predict_proba`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Log-probabilities in the order of ``classes_``.
        """
        return np.log(self.predict_proba(X))

    def _compute_probabilities(self, values: Array) -> Array:
        slope, offset = self._get_log_odds()
        limit = multiclass.MAX_LOG_ODDS
        log_odds = np.clip(slope * values + offset, -limit, limit)
        if len(self.classes_) == 2:
            return expit(log_odds * [-1, 1])
        if self._has_class_pairs:
            return multiclass.couple_probabilities(expit(log_odds), len(self.classes_))
        return softmax(log_expit(log_odds), axis=1)


@register_estimator(C=EXTENDED_C)
class SVC(ProbabilisticClassifier):
    r"""Support vector classifier, a drop-in for ``sklearn.svm.SVC``.

    For each two-class problem, with labels :math:`y_i = \pm 1` and weights :math:`s_i`, it solves

    .. math::

        \min_\beta\ \tfrac12 \beta^\top K \beta - y^\top \beta \quad\text{subject to}\quad
        0 \le y_i \beta_i \le C s_i,\ \ \textstyle\sum_i \beta_i = 0

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    <classes>
    <support>
    <platt>
    <certificate>

    Examples
    --------
    >>> from sksvm import SVC
    >>> model = SVC(kernel="linear").fit([[-3], [-1], [1], [3]], ["no", "no", "yes", "yes"])
    >>> model.predict([[0.5]]).tolist(), model.support_.tolist()
    (['yes'], [1, 2])
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        multi_class: str = "ovo",
        fit_intercept: bool = True,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _build_formulation(self, dataset: Dataset) -> Formulation:
        return SoftMargin(C=self.C)


@register_estimator()
class NuSVC(ProbabilisticClassifier):
    r"""Support vector classifier with nu in place of C, a drop-in for ``sklearn.svm.NuSVC``.

    For each two-class problem, with labels :math:`y_i = \pm 1` and weights :math:`s_i`, it solves

    .. math::

        \min_\beta\ \tfrac12 \beta^\top K \beta \quad\text{subject to}\quad
        0 \le y_i \beta_i \le s_i,\ \ \textstyle\sum_i \beta_i = 0,\ \
        \sum_i y_i \beta_i = \nu \sum_i s_i

    and scales the solution so that the margins are at :math:`\pm 1`.

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    <classes>
    <support>
    <platt>
    <certificate>

    Examples
    --------
    >>> from sksvm import NuSVC
    >>> NuSVC(nu=0.5).fit([[-3], [-1], [1], [3]], [0, 0, 1, 1]).predict([[2]]).tolist()
    [1]
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelParameter = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        multi_class: str = "ovo",
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.multi_class = multi_class
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _build_formulation(self, dataset: Dataset) -> Formulation:
        check_nu(dataset, self.nu)
        return NuClassification(self.nu)
