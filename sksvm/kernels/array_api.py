"""Arrays of other libraries, under scikit-learn's ``array_api_dispatch`` setting.

This is the only module that uses the private ``sklearn.utils._array_api``.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils._array_api import get_namespace_and_device, move_to

from sksvm.aliases import Array


@dataclass(frozen=True)
class Device:
    """An array API namespace, and one of its devices."""

    xp: Any
    device: Any

    @property
    def has_float64(self) -> bool:
        """Whether the device computes in double precision."""
        return "float64" in self.xp.__array_namespace_info__().dtypes(device=self.device)

    @property
    def is_accelerator(self) -> bool:
        """Whether to compute kernels here. On the CPU the compiled tiles are faster."""
        return str(self.device) != "cpu" and self.has_float64

    def upload_array(self, array: Array) -> Any:
        """Return a NumPy array as an array on this device."""
        is_narrowed = array.dtype == np.float64 and not self.has_float64
        # PyTorch accepts neither negative strides nor read-only memory.
        array = np.require(array, np.float32 if is_narrowed else None, ["C", "W"])
        return self.xp.asarray(array, device=self.device)

    def download_array(self, array: Any) -> Array:
        """Return an array on this device as a NumPy array, which may share its memory."""
        # A PyTorch tensor that records gradients refuses to be exported.
        array = array.detach() if hasattr(array, "detach") else array
        return move_to(array, xp=np, device="cpu")


def find_device(array: Any) -> Device | None:
    """Return the device of an array that is not NumPy's, if ``array_api_dispatch`` is set."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        return None
    if not get_config()["array_api_dispatch"]:
        return None
    xp, _, device = get_namespace_and_device(array)
    return Device(xp, device)


def move_to_host(array: Any) -> Any:
    """Return an array on a `Device` as a NumPy array, and anything else as it is."""
    device = find_device(array)
    return array if device is None else device.download_array(array)
