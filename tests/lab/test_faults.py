"""A fixed sample of `make fault-sweep`, which fails each system call of an operation in turn."""

import zlib

import pytest
from faults.operations import OPERATIONS
from faults.sweep import sweep

SAMPLE = 5
SHORT_FORM = ("live", "pool", "save", "checkpoint")


@pytest.mark.parametrize(
    "operation",
    [pytest.param(name, marks=() if name in SHORT_FORM else pytest.mark.long) for name in OPERATIONS],
)
def test_failed_call_gives_its_cause_and_leaves_nothing(operation):
    def rank(site):
        """By name and not by place, so that a poll more or less leaves the sample as it is."""
        return zlib.crc32(f"{operation} {site}".encode())

    outcomes, failures = sweep(operation, lambda sites: sorted(sites, key=rank)[:SAMPLE])
    assert failures == []
    assert outcomes["refused"] + outcomes["survived"] > 0
