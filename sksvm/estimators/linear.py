"""Linear models that keep only their weights: `LinearSVC` and `LinearSVR`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from sksvm.aliases import Array, Matrix, Samples
from sksvm.estimators.base import BaseSVM, check_solver
from sksvm.estimators.dispatching import dispatch_to_backend
from sksvm.estimators.parameters import UNUSED_RANDOM_STATE, describe_choice, register_estimator
from sksvm.estimators.validation import ClassWeight, validate_features
from sksvm.export.model import FittedModel
from sksvm.formulations.base import ABSENT_CLASS_SCORE, Formulation
from sksvm.formulations.c_svm import EpsilonRegression, SoftMargin
from sksvm.formulations.crammer_singer import CrammerSinger
from sksvm.kernels.builtin import BuiltinKernel
from sksvm.kernels.storage import to_dense, to_sparse
from sksvm.training.dataset import Dataset
from sksvm.training.train import InitialModel, TrainedModel


class LinearMachine(BaseSVM):
    """An SVM that is stored as one weight for each feature."""

    _follows_liblinear = True

    coef_: Matrix
    intercept_: Array | float

    def _get_initial_model(self, dataset: Dataset, previous: Self) -> InitialModel:
        coef = np.atleast_2d(to_dense(previous.coef_))
        if coef.shape != (dataset.layout_row_count, dataset.X.shape[1]):
            return InitialModel()
        intercept = np.where(previous.intercept_ == ABSENT_CLASS_SCORE, 0.0, previous.intercept_)
        return InitialModel(weights=np.c_[coef, intercept * np.ones(len(coef))])

    def _set_fitted_attributes(self, dataset: Dataset, model: TrainedModel) -> None:
        self.coef_ = to_dense(model.coef)
        if not dataset.class_count:
            self.coef_ = np.ravel(self.coef_)
        self.intercept_ = model.intercept if self.fit_intercept or model.intercept.any() else 0.0

    def _describe_model(self) -> FittedModel:
        model = super()._describe_model()
        weights = self.coef_.reshape(-1, self.n_features_in_)
        intercept = np.broadcast_to(model.intercept, weights.shape[0])
        return replace(model, weights=weights, intercept=intercept)

    @np.errstate(under="ignore")
    def _compute_decision_values(self, X: Samples) -> Array:
        check_is_fitted(self)
        X = validate_features(self, BuiltinKernel("linear"), X, reset=False)
        return to_dense(X @ self.coef_.T) + self.intercept_


@register_estimator(
    loss=describe_choice("hinge squared_hinge", "The hinge loss or its square."),
    multi_class=describe_choice(
        "ovr crammer_singer",
        "Whether to fit each class against the rest, or all in one program, which always has "
        "the hinge loss and the L2 penalty. With one-versus-rest, as in liblinear, a class weight "
        "applies only where its class is positive.",
    ),
    random_state=UNUSED_RANDOM_STATE,
)
class LinearSVC(ClassifierMixin, LinearMachine):
    r"""Linear support vector classifier, a drop-in for ``sklearn.svm.LinearSVC``.

    For each two-class problem, with labels :math:`y_i = \pm 1` and weights :math:`s_i`, it solves

    .. math::

        \min_{w, b}\ R(w) + C \sum_i s_i \max(0,\ 1 - y_i (w \cdot x_i + b))^p

    where :math:`R(w)` is :math:`\tfrac12 \|w\|^2` or :math:`\|w\|_1`, and :math:`p` is 1 or 2.

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The weights.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts, or 0.0 without any.
    <classes>
    <certificate>

    Examples
    --------
    >>> from sksvm import LinearSVC
    >>> X, y = [[0, 1], [1, 2], [3, 0], [4, 1]], [0, 0, 1, 1]
    >>> model = LinearSVC(constraints=lambda coef, intercept, X, y: [coef >= 0]).fit(X, y)
    >>> model.coef_.round(3).tolist()
    [[0.8, 0.0]]
    """

    def __init__(
        self,
        penalty: Literal["l1", "l2"] = "l2",
        loss: str = "squared_hinge",
        *,
        dual: str | bool = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: ClassWeight = None,
        verbose: bool | int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        constraints: Callable[..., object] | None = None,
        solver: str = "OSQP",
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.constraints = constraints
        self.solver = solver
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _build_formulation(self, dataset: Dataset) -> Formulation:
        solver = check_solver(self.solver)
        if self.multi_class == "ovr":
            squared = self.loss == "squared_hinge"
            return SoftMargin(
                C=self.C, squared=squared, penalty=self.penalty, solver=solver, is_primal=True
            )
        if dataset.class_count > 2:
            return CrammerSinger(self.C, dataset.class_count, solver)
        # With two classes the joint program is this one, for the difference of the weights.
        return SoftMargin(C=2 * self.C, solver=solver, is_primal=True)

    @dispatch_to_backend
    def decision_function(self, X: Samples) -> Array:
        """Evaluate the decision functions.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, positive means ``classes_[1]``.
        """
        values = self._compute_decision_values(X)
        return values[:, 0] if len(self.classes_) == 2 else values

    @dispatch_to_backend
    def predict(self, X: Samples) -> Array:
        """Predict class labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            A label from ``classes_`` for each sample.
        """
        values = self.decision_function(X)
        return self.classes_.take(values > 0 if values.ndim == 1 else values.argmax(axis=1))

    def sparsify(self) -> Self:
        """Store ``coef_`` as a sparse matrix, which saves memory when most weights are zero.

        Returns
        -------
        self : object
            The estimator.
        """
        check_is_fitted(self)
        self.coef_ = to_sparse(self.coef_)
        return self

    def densify(self) -> Self:
        """Store ``coef_`` as an array again.

        Returns
        -------
        self : object
            The estimator.
        """
        check_is_fitted(self)
        self.coef_ = to_dense(self.coef_)
        return self


@register_estimator(
    loss=describe_choice(
        "epsilon_insensitive squared_epsilon_insensitive",
        "The epsilon-insensitive loss or its square.",
    ),
    random_state=UNUSED_RANDOM_STATE,
)
class LinearSVR(RegressorMixin, LinearMachine):
    r"""Linear support vector regression, a drop-in for ``sklearn.svm.LinearSVR``.

    With weights :math:`s_i`, and :math:`p` equal to 1 or 2, it solves

    .. math::

        \min_{w, b}\ \tfrac12 \|w\|^2
        + C \sum_i s_i \max(0,\ |y_i - w \cdot x_i - b| - \varepsilon)^p

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights.
    intercept_ : ndarray of shape (1,)
        The intercept, or 0.0 without one.
    <certificate>

    Examples
    --------
    >>> from sksvm import LinearSVR
    >>> LinearSVR().fit([[0], [1], [2]], [500, 501, 502]).predict([[3]]).round(6).tolist()
    [503.0]
    """

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: str | bool = "auto",
        verbose: bool | int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        constraints: Callable[..., object] | None = None,
        solver: str = "OSQP",
        warm_start: bool = False,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.constraints = constraints
        self.solver = solver
        self.warm_start = warm_start

    def _build_formulation(self, dataset: Dataset) -> Formulation:
        return EpsilonRegression(
            C=self.C,
            epsilon=self.epsilon,
            squared=self.loss.startswith("squared"),
            solver=check_solver(self.solver),
            is_primal=True,
        )

    @dispatch_to_backend
    def predict(self, X: Samples) -> Array:
        """Predict targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions.
        """
        return self._compute_decision_values(X)
