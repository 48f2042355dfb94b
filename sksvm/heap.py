"""Keep the C allocator from returning freed arrays to the system in the middle of a workload."""

import functools

import numpy as np

# Just under the largest block that raises glibc's thresholds.
_BLOCK_BYTES = 2**25 - 2**16


@functools.cache
def raise_trim_threshold() -> None:
    """Allocate and free one large block, whose pages are never touched.

    glibc trims its heap once the free space is twice the largest block that has been freed; see
    ``M_MMAP_THRESHOLD`` in mallopt(3). A linear fit has dozens of vectors and no large block, so
    it would spend up to half its time on page faults in memory that it had just freed.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
