"""The libraries that prediction does not need, each imported on its first use.

Other modules take them from here, and must not read their attributes at import time. A dataclass
evaluates its annotations then, unless its module has ``from __future__ import annotations``.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = [
    "cp",
    "distributed",
    "onnx",
    "osqp",
    "osqp_extension",
    "sklearn_metrics",
    "sklearn_model_selection",
    "sklearn_svm",
]


class LazyModule:
    """A proxy that imports a module when one of its attributes is first read."""

    def __init__(self, module_name: str, remedy: str | None = None) -> None:
        self._module_name, self._remedy = module_name, remedy

    def __getattr__(self, name: str) -> Any:
        # inspect, doctest and pytest probe every global for names such as __wrapped__.
        if name.startswith("_") and name != "__file__":
            raise AttributeError(name)
        try:
            module = importlib.import_module(self._module_name)
        except ImportError as error:
            if self._remedy:
                error.add_note(self._remedy)
            raise
        value = vars(self)[name] = getattr(module, name)
        return value


if TYPE_CHECKING:
    import cvxpy as cp
    import distributed
    import onnx
    import osqp
    import osqp.ext_builtin as osqp_extension
    import sklearn.metrics as sklearn_metrics
    import sklearn.model_selection as sklearn_model_selection
    import sklearn.svm as sklearn_svm
else:
    cp = LazyModule("cvxpy")
    distributed = LazyModule("distributed")
    onnx = LazyModule("onnx", "to_onnx needs the onnx extra: pip install 'sksvm[onnx]'")
    osqp = LazyModule("osqp")
    osqp_extension = LazyModule("osqp.ext_builtin")
    sklearn_metrics = LazyModule("sklearn.metrics")
    sklearn_model_selection = LazyModule("sklearn.model_selection")
    sklearn_svm = LazyModule("sklearn.svm")
