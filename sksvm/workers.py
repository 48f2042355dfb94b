"""The meaning of ``n_jobs``, under every joblib backend."""

from typing import Any

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend

from sksvm.lazy import distributed


def count_workers(n_jobs: int | None) -> int:
    """Return the number of joblib workers that ``n_jobs`` requests and the backend has."""
    if n_jobs is None:
        n_jobs = get_active_backend()[1]
    if n_jobs is None or n_jobs == 1:
        return 1
    if n_jobs > 0:
        # The Dask backend reports all of its threads, whatever n_jobs is.
        return min(n_jobs, effective_n_jobs(n_jobs))
    return max(1, effective_n_jobs(-1) + 1 + n_jobs)


def get_dask_client() -> Any:
    """Return the client of joblib's backend if that is Dask and the caller is not a Dask task."""
    if (client := getattr(get_active_backend()[0], "client", None)) is None:
        return None
    try:
        distributed.get_worker()
    except ValueError:
        return client
    # Tasks that all wait for tasks of their own would occupy every worker for ever.
    return None
