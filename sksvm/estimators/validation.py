"""Convert user data to validated arrays, or raise an error that names the cause."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d, compute_class_weight, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from sksvm.aliases import Array, Samples
from sksvm.kernels.array_api import move_to_host
from sksvm.kernels.base import Kernel
from sksvm.kernels.scans import compute_l1_norm
from sksvm.kernels.storage import check_magnitude

type ClassWeight = dict[Any, float] | str | None


class Targets(NamedTuple):
    """Validated targets and weights. The last two fields are empty except for classification."""

    #: Class indices, or regression targets.
    y: Array
    #: Sample weights times class weights.
    weight: Array
    sample_weight: Array
    classes: Array = np.empty(0)
    class_weight: Array = np.empty(0)


def validate_features(estimator: BaseEstimator, kernel: Kernel, X: Samples, reset: bool) -> Samples:
    """Return X as a float64 array or a canonical CSR array, without modifying the original."""
    kernel.check_input(X)
    if not kernel.requires_matrix:
        if len(getattr(X, "shape", ())) == 2:
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        return X.tocsr() if sp.issparse(X) else X
    X = move_to_host(X)
    if _is_valid(estimator, X, reset):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if reset and sp.issparse(X):
            X = sp.csr_array(X)
            # The new object would scan the indices again.
            X.has_canonical_format = True
        return X
    if sp.issparse(X) and X.ndim == 2:
        X = sp.csr_array(X)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    # The sum in scikit-learn's finiteness check may overflow harmlessly.
    with np.errstate(over="ignore", invalid="ignore"):
        return validate_data(estimator, X, accept_sparse="csr", dtype=float, order="C", reset=reset)


def _is_valid(estimator: BaseEstimator, X: Samples, reset: bool) -> bool:
    """Return whether ``validate_data`` would return X as it is, without a warning.

    Its search for data frames takes longer than predicting one sample.
    """
    if type(X) is np.ndarray and X.flags.c_contiguous:
        values = X.ravel()
    elif type(X) in (sp.csr_array, sp.csr_matrix) and X.has_canonical_format:
        values = X.data.ravel()
    else:
        return False
    return (
        X.ndim == 2
        and X.dtype == np.float64
        and 0 not in X.shape
        and (reset or X.shape[1] == estimator.n_features_in_)
        and not hasattr(estimator, "feature_names_in_")
        and math.isfinite(compute_l1_norm(values))
    )


def _is_finite_vector(values: Any) -> bool:
    """Return whether ``check_array`` would return values as they are, as a float64 vector."""
    is_vector = type(values) is np.ndarray and values.ndim == 1 and len(values) > 0
    is_float = is_vector and values.dtype == np.float64
    return is_float and math.isfinite(compute_l1_norm(values.ravel()))


def validate_targets(
    estimator: BaseEstimator,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None,
    sample_count: int,
) -> Targets:
    """Return the targets and weights of a classifier, a regressor or a novelty detector."""
    y, weight = move_to_host(y), _validate_sample_weight(move_to_host(sample_weight), sample_count)
    if (estimator_type := get_tags(estimator).estimator_type) != "classifier":
        if estimator_type == "regressor":
            return Targets(_validate_y(estimator, y, sample_count, numeric=True), weight, weight)
        return Targets(np.ones(sample_count), weight, weight)
    classes, labels = _encode_labels(_validate_y(estimator, y, sample_count, numeric=False))
    class_weight = _compute_class_weight(estimator.class_weight, classes, labels, weight)
    targets = Targets(labels, weight * class_weight[labels], weight, classes, class_weight)
    if np.count_nonzero(np.bincount(labels, targets.weight)) < 2:
        prefix = "The specified nu is infeasible" if hasattr(estimator, "nu") else "Invalid input"
        raise ValueError(
            f"{prefix} - all samples with positive weights belong to the same class. "
            f"sample_weight and class_weight leave only {classes[labels[targets.weight > 0][:1]]}."
        )
    return targets


def _validate_y(
    estimator: BaseEstimator, y: ArrayLike | None, sample_count: int, numeric: bool
) -> Array:
    """Return y as a vector with one finite value or label for each sample."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    values = y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)
    if len(values) != sample_count:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {sample_count} and {len(values)}."
        )
    try:
        if not _is_finite_vector(values) and (numeric or values.dtype.kind in "fcO"):
            dtype = float if numeric else None
            values = check_array(values, ensure_2d=False, dtype=dtype, input_name="y")
    except TypeError as error:
        raise ValueError(f"y holds missing or unusable values: {error}") from error
    if numeric:
        check_magnitude(values, "y")
    return values


def _encode_labels(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes, and the class index of each sample."""
    try:
        # np.unique takes several times as long, at any size.
        ordered = np.sort(y)
        classes = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    except TypeError as error:
        raise ValueError(f"The labels in y are missing or of mixed types: {error}") from error
    # The check is slow next to a small fit, and cannot fail on a few integer or string labels.
    if y.dtype.kind not in "biuU" or len(classes) > len(y) / 2:
        check_classification_targets(y)
    if len(classes) < 2:
        raise ValueError(
            f"The number of classes has to be greater than one; got 1 class: y={classes[0]}."
        )
    return classes, classes.searchsorted(y)


def _validate_sample_weight(sample_weight: ArrayLike | None, sample_count: int) -> Array:
    """Return a finite weight for each sample, with negative weights set to zero."""
    if sample_weight is None:
        return np.ones(sample_count)
    if np.isscalar(sample_weight):
        sample_weight = np.full(sample_count, sample_weight)
    weight: Any = sample_weight
    if not _is_finite_vector(weight):
        weight = check_array(weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weight.shape != (sample_count,):
        raise ValueError(
            f"sample_weight has shape {weight.shape}, but X has {sample_count} samples."
        )
    if not weight.max() > 0:
        raise ValueError(
            "Invalid input - all samples have zero or negative weights. "
            f"The largest sample_weight is {weight.max():g}."
        )
    return np.maximum(weight, 0.0)


def _compute_class_weight(
    class_weight: ClassWeight, classes: Array, labels: Array, sample_weight: Array
) -> Array:
    """Return the weight of each class, counting samples by their weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        totals = np.bincount(labels, sample_weight, len(classes))
        mean_total = totals.sum() / np.count_nonzero(totals)
        return np.divide(mean_total, totals, out=np.zeros_like(totals), where=totals > 0)
    weights = compute_class_weight(class_weight, classes=classes, y=classes)
    if not np.isfinite(weights).all():
        raise ValueError(f"class_weight must be finite, but class_weight={class_weight}.")
    return np.maximum(weights, 0.0)
