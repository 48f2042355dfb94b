"""The textbook classifiers, which expose their geometry."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sksvm.aliases import Array, Samples
from sksvm.estimators.base import check_solver
from sksvm.estimators.dispatching import dispatch_to_backend
from sksvm.estimators.kernel_classifier import KernelClassifier
from sksvm.estimators.parameters import register_estimator
from sksvm.estimators.validation import ClassWeight
from sksvm.exceptions import NotSeparableWarning, warn_caller
from sksvm.export.model import FittedModel
from sksvm.formulations.base import Formulation
from sksvm.formulations.budget import Budget
from sksvm.formulations.c_svm import HardMarginWithFallback, SoftMargin
from sksvm.kernels.factory import KernelParameter
from sksvm.training import multiclass
from sksvm.training.dataset import Dataset
from sksvm.training.train import TrainedModel


class MarginClassifier(KernelClassifier):
    """A classifier that reports its margin and each sample's slack."""

    _has_sparse_coefficients = False

    def _set_fitted_attributes(self, dataset: Dataset, model: TrainedModel) -> None:
        super()._set_fitted_attributes(dataset, model)
        self._norms = model.norm
        with np.errstate(divide="ignore"):
            margin = np.where(model.separable, 1 / model.norm, np.nan)
        subproblems = multiclass.list_subproblems(dataset.class_count, self.multi_class)
        signs = subproblems.compute_signs(dataset.samples.y).T
        values = self._evaluate(dataset.samples.features.kernel, dataset.X, lambda values: values)
        slack = np.abs(signs) - signs * values
        # Samples on the margin violate it by rounding error or by tol, which is not slack.
        slack[slack <= np.minimum(self.kkt_violation_, self.tol) + 1e-9] = 0.0
        is_binary = dataset.class_count == 2
        self.margin_ = float(margin[0]) if is_binary else margin
        self.slack_ = slack[:, 0] if is_binary else slack
        if hasattr(self, "if_inseparable") and (inseparable_count := np.sum(~model.separable)):
            warn_caller(
                f"The data is not separable in {inseparable_count} of {len(margin)} two-class "
                "problems, so if_inseparable='warn' fits a soft margin with a large C. Use "
                "SoftMarginClassifier to choose C.",
                NotSeparableWarning,
            )

    def _describe_model(self) -> FittedModel:
        model = super()._describe_model()
        parameters = model.parameters
        if parameters.get("reduction") == "sum" and parameters["budget"] is None:
            return model
        # A hard margin or a budget equals the soft margin whose C is its largest multiplier.
        multipliers = np.abs(self.dual_coef_) / self.class_weight_.repeat(self.n_support_)
        return replace(
            model, parameters=parameters | {"C": float(multipliers.max(initial=0)) or 1.0}
        )

    @dispatch_to_backend
    def signed_distance(self, X: Samples) -> Array:
        """Measure the distance from each sample to the boundary, in feature space.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples, or their kernel against the training samples if ``kernel="precomputed"``.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_problems)
            Each problem's decision value divided by the norm of its weights.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            distance = self._map_decision_values(X, lambda values: values / self._norms)
        return distance[:, 0] if len(self.classes_) == 2 else distance


@register_estimator()
class MaximalMarginClassifier(MarginClassifier):
    r"""The hyperplane that separates two classes by the widest margin, :math:`1 / \|w\|`.

    .. math::

        \min_{w, b}\ \tfrac12 \|w\|^2 \quad\text{subject to}\quad y_i (w \cdot x_i + b) \ge 1

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    separable_ : bool
        Whether every two-class problem has a hard margin.
    <geometry>
    <classes>
    <support>
    <certificate>

    Examples
    --------
    >>> from sksvm import MaximalMarginClassifier
    >>> model = MaximalMarginClassifier().fit([[0], [1], [5], [9]], [0, 0, 1, 1])
    >>> round(model.margin_, 6), model.support_.tolist()
    (2.0, [1, 2])
    """

    def __init__(
        self,
        *,
        kernel: KernelParameter = "linear",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        if_inseparable: str = "warn",
        class_weight: ClassWeight = None,
        multi_class: str = "ovo",
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        constraints: Callable[..., object] | None = None,
        solver: str = "OSQP",
        tol: float = 1e-4,
        max_iter: int = -1,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        cache_size: float = 200,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.if_inseparable = if_inseparable
        self.class_weight = class_weight
        self.multi_class = multi_class
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.constraints = constraints
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.cache_size = cache_size

    def _build_formulation(self, dataset: Dataset) -> Formulation:
        solver, is_linear = check_solver(self.solver), self.kernel == "linear"
        if not is_linear and (self.constraints is not None or solver != "OSQP"):
            raise ValueError(
                f"constraints and solver act on coef, so they need kernel='linear', but "
                f"kernel={self.kernel!r}."
            )
        hard_margin = SoftMargin(C=np.inf, solver=solver, is_primal=is_linear)
        if self.if_inseparable == "raise":
            return hard_margin
        return HardMarginWithFallback(hard_margin)

    @property
    def separable_(self) -> bool:
        """Whether every two-class problem has a hard margin."""
        return not np.isnan(self.margin_).any()


@register_estimator()
class SoftMarginClassifier(MarginClassifier):
    r"""The soft-margin classifier, with a penalty on the slack or a budget for it.

    With weights :math:`s_i` it solves

    .. math::

        \min_{w, b, \xi}\ \tfrac12 \|w\|^2 + C \sum_i s_i \xi_i
        \quad\text{subject to}\quad y_i (w \cdot x_i + b) \ge 1 - \xi_i,\ \ \xi \ge 0

    or, given a budget, minimizes :math:`\tfrac12 \|w\|^2` with :math:`\sum_i s_i \xi_i` at
    most that. Summed hinge loss plus :math:`\lambda \|w\|^2` is :math:`C = 1 / (2 \lambda)`.

    Parameters
    ----------
    <parameters>

    Attributes
    ----------
    <geometry>
    <classes>
    <support>
    <certificate>

    Examples
    --------
    >>> from sksvm import SoftMarginClassifier
    >>> model = SoftMarginClassifier(budget=1).fit([[-3], [-1], [1], [3]], [0, 0, 1, 1])
    >>> round(model.margin_, 6), round(float(model.slack_.sum()), 6)
    (2.0, 1.0)
    """

    kernel, gamma = "linear", "auto"

    def __init__(
        self,
        *,
        C: float = 1.0,
        budget: float | None = None,
        reduction: str = "sum",
        class_weight: ClassWeight = None,
        multi_class: str = "ovo",
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        constraints: Callable[..., object] | None = None,
        solver: str = "OSQP",
        tol: float = 1e-4,
        max_iter: int = -1,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.C = C
        self.budget = budget
        self.reduction = reduction
        self.class_weight = class_weight
        self.multi_class = multi_class
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.constraints = constraints
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _build_formulation(self, dataset: Dataset) -> Formulation:
        solver, average = check_solver(self.solver), self.reduction == "mean"
        if self.budget is not None:
            return Budget(self.budget, solver)
        return SoftMargin(C=self.C, solver=solver, is_primal=True, average=average)
