"""Select where a fit or prediction evaluates its kernel: here, on a GPU or on a cluster."""

from contextvars import ContextVar
from typing import Any, Self

import scipy.sparse as sp

from sksvm.aliases import Matrix, Samples
from sksvm.kernels.array_api import Device, find_device
from sksvm.kernels.cluster import ClusterEvaluator
from sksvm.kernels.device import DeviceEvaluator
from sksvm.kernels.evaluator import Evaluator
from sksvm.workers import count_workers, get_dask_client

# Fewer samples are not worth sending to a cluster.
_MIN_SCATTERED_SAMPLES = 20_000


class Backend:
    """A context in which kernels are evaluated on the device of X, or by ``n_jobs`` Dask workers.

    Leaving it frees what was sent to the workers.
    """

    def __init__(self, X: Samples, n_jobs: int | None) -> None:
        self.X, self.n_jobs, self.device = X, n_jobs, find_device(X)
        self._cluster_evaluators: list[ClusterEvaluator] = []

    @property
    def accelerator(self) -> Device | None:
        """The device of X, if kernels are evaluated there."""
        return self.device if self.device is not None and self.device.is_accelerator else None

    def __enter__(self) -> Self:
        self._token = active_backend.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        active_backend.reset(self._token)
        for evaluator in self._cluster_evaluators:
            evaluator.release_partitions()

    def create_evaluator(self, kernel: Any, X: Matrix, *settings: Any) -> Evaluator:
        """Return an `Evaluator` of some samples, which are in host memory."""
        arguments = kernel, X, *settings
        if kernel.name == "linear":
            return Evaluator(*arguments)
        if (accelerator := self.accelerator) and not sp.issparse(X):
            return DeviceEvaluator(accelerator, *arguments)
        client = get_dask_client() if X.shape[0] >= _MIN_SCATTERED_SAMPLES else None
        if client is None or (worker_count := count_workers(self.n_jobs)) == 1:
            return Evaluator(*arguments)
        self._cluster_evaluators.append(ClusterEvaluator(client, worker_count, *arguments))
        return self._cluster_evaluators[-1]


#: A context variable, like joblib's and scikit-learn's settings, since only the estimators and
#: the kernels need it and none of the layers between.
active_backend = ContextVar("active_backend", default=Backend(None, 1))  # noqa: B039
