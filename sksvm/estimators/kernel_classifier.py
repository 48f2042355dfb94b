"""The base class of kernel classifiers: decision values and voting."""

import numpy as np
from sklearn.base import ClassifierMixin

from sksvm.aliases import Array, Samples
from sksvm.estimators.dispatching import dispatch_to_backend
from sksvm.estimators.kernel_machine import KernelMachine
from sksvm.kernels.labels import LabelSelector
from sksvm.training import multiclass


class KernelClassifier(ClassifierMixin, KernelMachine):
    """A classifier made of two-class kernel machines."""

    decision_function_shape: str
    break_ties: bool

    @dispatch_to_backend
    def decision_function(self, X: Samples) -> Array:
        """Evaluate the decision functions.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples, or their kernel against the training samples if ``kernel="precomputed"``.

        Returns
        -------
        ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            With two classes, positive means ``classes_[1]``. Pairs run (0, 1), (0, 2), ...
            and positive means the lower class.
        """
        return self._map_decision_values(X, self._format_decision_values)

    def _format_decision_values(self, values: Array) -> Array:
        if self._has_class_pairs and self.decision_function_shape == "ovr":
            return multiclass.compute_class_scores(values, len(self.classes_))
        return values[:, 0] if len(self.classes_) == 2 else values

    @dispatch_to_backend
    def predict(self, X: Samples) -> Array:
        """Predict class labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples, or their kernel against the training samples if ``kernel="precomputed"``.

        Returns
        -------
        ndarray of shape (n_samples,)
            A label from ``classes_`` for each sample.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        indices = self._map_decision_values(X, LabelSelector(self._select_classes))
        return self.classes_.take(indices)

    def _select_classes(self, values: Array) -> Array:
        if len(self.classes_) == 2:
            return (values[:, 0] >= 0).astype(np.intp)
        if self._has_class_pairs and not self.break_ties:
            return multiclass.select_winners(values, len(self.classes_))
        return self._format_decision_values(values).argmax(axis=1)
