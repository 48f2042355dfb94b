"""Support vector machines for scikit-learn, stated in cvxpy and solved by OSQP."""

import importlib
from typing import TYPE_CHECKING, Any

from sksvm.estimators.linear import LinearSVC, LinearSVR
from sksvm.estimators.margin import MaximalMarginClassifier, SoftMarginClassifier
from sksvm.estimators.one_class import OneClassSVM
from sksvm.estimators.svc import SVC, NuSVC
from sksvm.estimators.svr import SVR, NuSVR
from sksvm.exceptions import NotSeparableError, NotSeparableWarning

if TYPE_CHECKING:
    from sksvm.estimators.bounds import l1_min_c
    from sksvm.estimators.search import SVCCV, SVRCV
    from sksvm.plotting.margin import MarginDisplay
    from sksvm.plotting.tuning import TuningDisplay

__version__ = "0.3.9"

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "LinearSVC",
    "LinearSVR",
    "MarginDisplay",
    "MaximalMarginClassifier",
    "NotSeparableError",
    "NotSeparableWarning",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "SoftMarginClassifier",
    "TuningDisplay",
    "l1_min_c",
]

# Imported on first use: they need parts of scikit-learn that the other estimators do not.
_LAZY_NAMES = {
    "SVCCV": "sksvm.estimators.search",
    "SVRCV": "sksvm.estimators.search",
    "MarginDisplay": "sksvm.plotting.margin",
    "TuningDisplay": "sksvm.plotting.tuning",
    "l1_min_c": "sksvm.estimators.bounds",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module 'sksvm' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_NAMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_NAMES})
