"""The memory that concurrent solves share."""

import pytest

from sksvm.solvers.dual.memory import MemoryQuota, MemoryQuotaError


def test_owners_share_the_total_unequally():
    quota = MemoryQuota(100)
    quota.reserve_bytes("first", 10)
    quota.reserve_bytes("second", 80)
    quota.reserve_bytes("first", 20)
    with pytest.raises(MemoryQuotaError, match="byte_count=21 and the 80 bytes"):
        quota.reserve_bytes("first", 21)


def test_failed_and_released_reservations_leave_a_sole_owner_unlimited():
    quota = MemoryQuota(100)
    for owner in ("first", "second", "third"):
        quota.reserve_bytes(owner, 30)
    with pytest.raises(MemoryQuotaError, match="the 60 bytes"):
        quota.reserve_bytes("first", 50)
    quota.release_bytes("second")
    quota.reserve_bytes("third", 500)
    with pytest.raises(MemoryQuotaError, match="the 500 bytes"):
        quota.reserve_bytes("first", 1)
