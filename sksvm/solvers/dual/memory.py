"""Share ``cache_size`` among concurrent solves, whose needs are not known in advance."""

import threading


class MemoryQuotaError(Exception):
    """A solve needs more of ``cache_size`` than the concurrent ones leave."""


class MemoryQuota:
    """The bytes that each of several owners is using, out of ``max_bytes``."""

    def __init__(self, max_bytes: float) -> None:
        self.max_bytes, self._lock = max_bytes, threading.Lock()
        self._byte_counts: dict[object, float] = {}

    def reserve_bytes(self, owner: object, byte_count: float) -> None:
        """Replace an owner's reservation, or cancel it and raise. A sole owner has no limit."""
        with self._lock:
            self._byte_counts.pop(owner, None)
            used_bytes = sum(self._byte_counts.values())
            if used_bytes and used_bytes + byte_count > self.max_bytes:
                raise MemoryQuotaError(
                    f"byte_count={byte_count:.0f} and the {used_bytes:.0f} bytes of other solves "
                    f"exceed max_bytes={self.max_bytes:.0f}."
                )
            self._byte_counts[owner] = byte_count

    def release_bytes(self, owner: object) -> None:
        """Cancel an owner's reservation, if it has one."""
        with self._lock:
            self._byte_counts.pop(owner, None)
