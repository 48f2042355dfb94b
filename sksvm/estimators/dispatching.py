"""Run an estimator's method on the backend that its X and ``n_jobs`` select."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sksvm.aliases import Samples
from sksvm.kernels.backend import Backend, active_backend


def dispatch_to_backend[F: Callable[..., Any]](method: F) -> F:
    """Decorate a method whose first argument is X. A numeric result goes to the device of X."""

    @functools.wraps(method)
    def run_method(self: Any, X: Samples, *args: Any, **kwargs: Any) -> Any:
        if active_backend.get().X is X:
            # Another of these methods is the caller, and continues with NumPy arrays.
            return method(self, X, *args, **kwargs)
        with Backend(X, self.n_jobs) as backend:
            result = method(self, X, *args, **kwargs)
        if backend.device and isinstance(result, np.ndarray) and result.dtype.kind in "biuf":
            return backend.device.upload_array(result)
        return result

    return run_method  # type: ignore[return-value]
