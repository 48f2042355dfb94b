"""Copy and commit the state of an estimator, so that a fit is atomic."""

from typing import Any

from sklearn.base import BaseEstimator

from sksvm.estimators.parameters import validate_parameters


def copy_with[T: BaseEstimator](estimator: T, **parameters: Any) -> T:
    """Return a shallow copy of an estimator, with some parameters replaced."""
    # copy.copy would go through the pickle protocol, which takes ten times as long.
    result = object.__new__(type(estimator))
    result.__dict__ = vars(estimator) | parameters
    return result


def create_working_copy[T: BaseEstimator](estimator: T) -> T:
    """Validate the parameters, and return a copy for a fit to write its attributes to."""
    validate_parameters(estimator)
    result = copy_with(estimator)
    # A fit overwrites its other attributes, and leaves those of a subclass as they are.
    for name in ("n_features_in_", "feature_names_in_"):
        vars(result).pop(name, None)
    return result


def commit_state[T: BaseEstimator](estimator: T, fitted: T) -> T:
    """Give an estimator the state of its fitted copy, and return it."""
    # One assignment, which Ctrl-C cannot interrupt.
    estimator.__dict__ = fitted.__dict__
    return estimator
