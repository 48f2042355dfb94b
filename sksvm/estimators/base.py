"""The base class of the SVM estimators, which connects them to `train_model`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from sksvm.aliases import Samples
from sksvm.estimators.dispatching import dispatch_to_backend
from sksvm.estimators.persistence import VersionedEstimator
from sksvm.estimators.state import commit_state, copy_with, create_working_copy
from sksvm.estimators.validation import validate_features, validate_targets
from sksvm.exceptions import warn_caller
from sksvm.formulations.base import Formulation, TrainingSet
from sksvm.kernels.factory import create_kernel
from sksvm.kernels.features import Features
from sksvm.kernels.gram import Gram
from sksvm.kernels.storage import count_rows
from sksvm.lazy import cp
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.solution import SolverStatus
from sksvm.threads import limit_blas_threads
from sksvm.training.constraint_function import ConstraintFunction
from sksvm.training.dataset import Dataset
from sksvm.training.train import InitialModel, TrainedModel, train_model

_WARNINGS = {
    SolverStatus.OUT_OF_ITERATIONS: "Solver terminated early (max_iter={max_iter}).  Consider "
    "pre-processing your data with StandardScaler or MinMaxScaler.",
    SolverStatus.STALLED: "The solver stopped making progress. The likely cause is unscaled "
    "features or targets, a very large C, or a tol near rounding error: scale the data with "
    "StandardScaler, or decrease C.",
    SolverStatus.NO_MARGIN: "nu={nu} gives a zero margin because the classes overlap too much; "
    "increase nu.",
    SolverStatus.UNDECIDED: "A hard margin was neither found nor proved infeasible, so any that "
    "exists is very small. The model is a soft margin with a large C. Scale the features, or use "
    "a finite C.",
}


class BaseSVM(VersionedEstimator):
    """An estimator that trains one formulation.

    A subclass defines ``_build_formulation``, ``_get_initial_model`` and
    ``_set_fitted_attributes``.
    """

    # The values for estimators that do not have these parameters.
    fit_intercept: bool = True
    shrinking: bool = True
    cache_size: float = 200
    n_jobs: int | None = None
    multi_class: str = "ovo"
    constraints: Callable[..., object] | None = None

    #: Whether the estimator follows liblinear, and not libsvm: it keeps no support vectors, and
    #: a class weight applies only where its class is positive.
    _follows_liblinear = False

    tol: float
    max_iter: int
    verbose: bool | int
    warm_start: bool

    @dispatch_to_backend
    def fit(self, X: Samples, y: ArrayLike | None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. If that fails or is interrupted, the estimator is unchanged.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training samples, or their kernel matrix if ``kernel="precomputed"``.
        y : array-like of shape (n_samples,)
            Class labels or regression targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k equals k copies of the sample. Zero or less excludes it.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with limit_blas_threads():
            (fitted,) = fit_candidates(self, X, y, sample_weight, [{}])
        return commit_state(self, fitted)

    @np.errstate(under="ignore")
    def to_cvxpy(
        self, X: Samples, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> cp.Problem:
        """Return the complete program, to read, change or solve. The estimator is unchanged.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training samples, or their kernel matrix if ``kernel="precomputed"``.
        y : array-like of shape (n_samples,)
            Regression targets, or labels of two classes, of which the second is +1.
        sample_weight : array-like of shape (n_samples,), default=None
            As in `fit`.

        Returns
        -------
        cvxpy.Problem
            A problem whose optimal value is the ``objective_`` of a fit. Its ``var_dict``
            holds ``"beta"`` if it is a dual, or ``"coef"`` and ``"intercept"`` if a primal.
        """
        estimator = create_working_copy(self)
        dataset = estimator._build_dataset(X, y, sample_weight)
        return estimator._build_formulation(dataset).to_cvxpy(dataset.build_unmerged_set())

    def _build_formulation(self, dataset: Dataset) -> Formulation:
        """Return the formulation that the parameters describe."""
        raise NotImplementedError

    def _get_initial_model(self, dataset: Dataset, previous: Self) -> InitialModel:
        """Return the coefficients of a fitted estimator, as far as they match the dataset."""
        raise NotImplementedError

    def _set_fitted_attributes(self, dataset: Dataset, model: TrainedModel) -> None:
        """Set the attributes that describe the decision functions."""
        raise NotImplementedError

    def _build_dataset(
        self,
        X: Samples,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        shared_gram: Gram | None = None,
        solve_count: int = 1,
    ) -> Dataset:
        """Validate the data, and set the attributes that describe it."""
        kernel = create_kernel(
            getattr(self, "kernel", "linear"), getattr(self, "degree", 3), getattr(self, "coef0", 0)
        )
        index = X.index if hasattr(X, "iloc") else None
        X = validate_features(self, kernel, X, reset=True)
        solver_X, sample_count = kernel.prepare_training_data(X), count_rows(X)
        targets = validate_targets(self, y, sample_weight, sample_count)
        if class_count := len(targets.classes):
            self.classes_, self.class_weight_ = targets.classes, targets.class_weight
        gamma = getattr(self, "gamma", "auto")
        kernel = kernel.resolve_gamma(gamma, solver_X, targets.sample_weight)
        rows, cache_bytes = np.arange(sample_count), self.cache_size * 2**20
        features = Features(
            solver_X,
            rows,
            kernel,
            self.fit_intercept,
            cache_bytes,
            shared_gram=shared_gram,
            solve_count=solve_count,
        )
        constraints = None
        if self.constraints is not None:
            names = getattr(self, "feature_names_in_", None)
            constraints = ConstraintFunction(self.constraints, names, index, targets.classes)
        return Dataset(
            X,
            TrainingSet(features, targets.y, targets.weight),
            targets.sample_weight,
            class_count,
            self.multi_class,
            self._follows_liblinear and class_count > 2 and self.multi_class == "ovr",
            constraints,
        )

    def _train(self, dataset: Dataset, initial: InitialModel, keep_starts: bool) -> TrainedModel:
        """Train on a dataset, set the fitted attributes, and warn if a solver did not converge."""
        formulation, features = self._build_formulation(dataset), dataset.merged.samples.features
        is_first_fit = not initial.starts
        if (
            is_first_fit
            and not features.is_linear
            and (message := features.diagnose_kernel(self.gamma))
        ):
            warn_caller(message)
        options = SolverOptions(
            self.tol,
            self.max_iter,
            shrinking=self.shrinking,
            cache_bytes=features.cache_bytes,
        )
        model = train_model(
            dataset,
            formulation,
            options,
            initial,
            keep_support=not self._follows_liblinear,
            keep_starts=keep_starts,
            calibration_seed=_draw_seed(self.random_state) if has_probability(self) else None,
            n_jobs=self.n_jobs,
            verbose=bool(self.verbose),
        )
        self.objective_, self.duality_gap_ = model.objective, model.duality_gap
        self.kkt_violation_ = model.kkt_violation
        self.n_iter_: Any = max(model.n_iter.tolist())
        for status in sorted(_WARNINGS.keys() & set(model.status.tolist())):
            warn_caller(
                f"{_WARNINGS[SolverStatus(status)].format_map(vars(self))} The KKT violation is "
                f"{model.kkt_violation.max():.1e}, with tol={self.tol:g}.",
                ConvergenceWarning,
            )
        self._set_fitted_attributes(dataset, model)
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def fit_candidates[T: BaseSVM](
    estimator: T,
    X: Samples,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None,
    candidates: Sequence[dict[str, Any]],
    shared_gram: Gram | None = None,
) -> Iterator[T]:
    """Yield a fitted copy of an estimator for each setting of C and epsilon.

    The data is validated and merged once, and each fit starts from the previous one.
    ``shared_gram`` is the Gram operator of X, if other fits have its values too.
    """
    template = create_working_copy(estimator)
    dataset = template._build_dataset(X, y, sample_weight, shared_gram, len(candidates))
    initial = InitialModel()
    if estimator.warm_start and hasattr(estimator, "n_iter_"):
        initial = template._get_initial_model(dataset, estimator)
    for parameters, following in zip(candidates, [*candidates[1:], None], strict=True):
        fitted = copy_with(template, **parameters)
        model = fitted._train(dataset, initial, keep_starts=following is not None)
        if following is not None:
            initial = InitialModel(starts=model.starts, factor=following["C"] / parameters["C"])
        yield fitted


def has_probability(estimator: BaseEstimator) -> bool:
    """Return whether the parameters request probability estimates."""
    return getattr(estimator, "probability", False) not in (False, "deprecated")


def check_solver(solver: str) -> str:
    """Return a solver's name as cvxpy spells it, if it is installed."""
    if solver != cp.OSQP and solver.upper() not in cp.installed_solvers():
        raise ValueError(f"solver={solver!r} is not one of {cp.installed_solvers()}.")
    return solver.upper()


def _draw_seed(random_state: int | np.random.RandomState | None) -> int:
    return 0 if random_state is None else check_random_state(random_state).randint(2**31 - 1)
