"""The base class of estimators that are stored as support vectors and dual coefficients."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sksvm.aliases import Array, Matrix, Samples
from sksvm.estimators.base import BaseSVM
from sksvm.estimators.validation import validate_features
from sksvm.export.model import FittedModel
from sksvm.kernels.base import MAX_CHUNK_VALUES, Expansion, Kernel
from sksvm.kernels.builtin import multiply_weights
from sksvm.kernels.factory import KernelParameter, restore_kernel
from sksvm.kernels.shared import IndexedSamples
from sksvm.kernels.storage import split_rows, to_dense, to_sparse
from sksvm.training.dataset import Dataset
from sksvm.training.train import InitialModel, TrainedModel


class KernelMachine(BaseSVM):
    """An SVM with a kernel."""

    #: Whether ``dual_coef_`` and ``coef_`` are sparse after a fit on sparse data, as in libsvm.
    _has_sparse_coefficients = True

    kernel: KernelParameter
    gamma: str | float
    degree: int
    coef0: float
    _coef: Matrix | None
    #: Set only on the copy that a search scores: samples whose kernel values are known.
    _indexed_samples: IndexedSamples | None = None

    def _get_initial_model(self, dataset: Dataset, previous: Self) -> InitialModel:
        dual_coef = to_dense(previous.dual_coef_)
        shape = previous.shape_fit_[0], len(previous.intercept_), len(dual_coef)
        if shape != (len(dataset.samples.y), dataset.subproblem_count, dataset.layout_row_count):
            return InitialModel()
        factor = getattr(self, "C", 1.0) / previous._C
        weights = None
        if previous._coef is not None and previous.shape_fit_ == np.shape(dataset.X):
            weights = np.c_[to_dense(previous._coef), previous.intercept_]
        return InitialModel(previous.support_, dual_coef, weights, factor=factor)

    def _set_fitted_attributes(self, dataset: Dataset, model: TrainedModel) -> None:
        X, y, kernel = dataset.X, dataset.samples.y, dataset.samples.features.kernel
        self._kernel = kernel.get_state()
        self._C = float(getattr(self, "C", 1.0))
        self.support_ = model.support.astype(np.int32)
        self.support_vectors_ = kernel.take_support_vectors(X, model.support)
        self.dual_coef_: Matrix = model.dual_coef
        self._coef, self.intercept_ = model.coef, model.intercept
        if sp.issparse(X) and kernel.requires_matrix:
            self.support_vectors_ = to_sparse(self.support_vectors_)
            if self._has_sparse_coefficients:
                self.dual_coef_ = to_sparse(model.dual_coef)
                self._coef = None if model.coef is None else to_sparse(model.coef)
        if not sp.issparse(self.dual_coef_):
            self._coef = to_dense(model.coef)
        self.n_support_ = np.array([len(model.support)], np.int32)
        if dataset.class_count:
            counts = np.bincount(y[model.support], minlength=dataset.class_count)
            self.n_support_, self.n_iter_ = counts.astype(np.int32), model.n_iter.astype(np.int32)
        self.shape_fit_ = tuple(getattr(X, "shape", (len(y),)))
        self.fit_status_ = int(np.count_nonzero(model.status) > 0)

    @property
    def _gamma(self) -> float:
        # Private in scikit-learn too, but other libraries read it.
        return self._kernel["gamma"]

    @property
    def coef_(self) -> Matrix:
        """The weights of a model with the linear kernel, read-only."""
        coef = getattr(self, "_coef", None)
        if coef is None:
            raise AttributeError(
                f"coef_ is only available after a fit with kernel='linear', not {self.kernel!r}."
            )
        coef = coef.copy()
        (coef.data if sp.issparse(coef) else coef).flags.writeable = False
        return coef

    @property
    def _has_class_pairs(self) -> bool:
        """Whether the fitted model is one-versus-one with three or more classes."""
        return 1 < self.dual_coef_.shape[0] < len(self.n_support_)

    @np.errstate(under="ignore")
    def _map_decision_values(self, X: Samples, function: Callable[[Array], Array]) -> Array:
        """Validate X, and apply a function to its decision values."""
        if self._indexed_samples is not None and X is self._indexed_samples.X:
            return self._indexed_samples.predict(self._build_expansion(), function)
        if "intercept_" not in vars(self):
            # Building the estimator's tags takes a tenth of the prediction of one sample.
            check_is_fitted(self, "intercept_")
        kernel = restore_kernel(self._kernel, self.kernel)
        return self._evaluate(kernel, validate_features(self, kernel, X, reset=False), function)

    def _evaluate(self, kernel: Kernel, X: Samples, function: Callable[[Array], Array]) -> Array:
        """Apply a function to the decision values of validated samples, in bounded chunks."""
        if (coef := self._coef) is not None:
            parts = split_rows(X.shape[0], len(self.intercept_), MAX_CHUNK_VALUES)
            chunks = (X[part] if len(parts) > 1 else X for part in parts)
            values = (multiply_weights(chunk, coef) + self.intercept_ for chunk in chunks)
            return np.concatenate([function(chunk) for chunk in values])
        return kernel.predict(X, self._build_expansion(), function)

    def _build_expansion(self) -> Expansion:
        dual_coef = np.ascontiguousarray(to_dense(self.dual_coef_), float)
        class_offsets = np.array([0, dual_coef.shape[1]])
        if self._has_class_pairs:
            class_offsets = np.concatenate([[0], self.n_support_.cumsum(dtype=np.intp)])
        return Expansion(
            self.support_vectors_, self.support_, dual_coef, class_offsets, self.intercept_
        )

    def _describe_model(self) -> FittedModel:
        return replace(
            super()._describe_model(),
            weights=self._coef,
            kernel=restore_kernel(self._kernel, self.kernel),
            expansion=self._build_expansion(),
            has_class_pairs=self._has_class_pairs,
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags
