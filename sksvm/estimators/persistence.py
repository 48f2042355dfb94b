"""The pickle format of estimators: public class names, a version stamp and migrations."""

import inspect
import math
import sys
from abc import ABCMeta
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import AutoRequestMixin

from sksvm.estimators.exporting import ExportMixin

#: Version 1 has no stamp.
FORMAT_VERSION = 2


class _ExportedClassMeta(ABCMeta):
    """Lets `inspect` find the source of a class whose ``__module__`` is the public package.

    Both pickle and inspect read ``__module__``: one for the stored name, the other for the file.
    """

    def __getattribute__(cls, name: str) -> Any:
        if name == "__module__" and sys._getframe(1).f_globals is vars(inspect):
            return vars(cls).get("_source_module", vars(cls)["__module__"])
        return super().__getattribute__(name)


def export_class(cls: Any) -> None:
    """Make pickles name a class as ``sksvm.<name>``, wherever its source moves."""
    # Assigning __module__ deletes __firstlineno__.
    cls._source_module, first_line = cls.__module__, cls.__firstlineno__
    cls.__module__, cls.__firstlineno__ = "sksvm", first_line


class VersionedEstimator(
    ExportMixin, AutoRequestMixin, BaseEstimator, metaclass=_ExportedClassMeta
):
    """An estimator whose pickles load in every later release."""

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version", 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was pickled in format version {version}, but this "
                f"release of sksvm reads versions up to {FORMAT_VERSION}. Upgrade sksvm."
            )
        if version == 1:
            # support_vectors_ replaces the copy of X, and the other two are derived properties.
            for name in ("_X_fit", "offset_", "separable_"):
                state.pop(name, None)
            if "Cs" in state:
                state |= {"refit": True, "error_score": math.nan, "return_train_score": False}
            if "cv_results_" in state:
                state |= {"multimetric_": False, "refit_time_": math.nan}
        if "n_jobs" in self._parameter_defaults:
            # The regressors and OneClassSVM of releases up to 0.2 lack this parameter.
            state.setdefault("n_jobs", None)
        super().__setstate__(state)
