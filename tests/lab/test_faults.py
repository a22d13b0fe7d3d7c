"""A seeded sample of `make fault-sweep`, which fails each system call of an operation in turn."""

import random

import pytest
from faults.operations import OPERATIONS
from faults.sweep import sweep

SAMPLE = 5


@pytest.mark.parametrize("operation", OPERATIONS)
def test_failed_call_gives_its_cause_and_leaves_nothing(operation):
    outcomes, failures = sweep(
        operation, lambda sites: random.Random(operation).sample(sorted(sites), SAMPLE)
    )
    assert failures == []
    assert outcomes["refused"] + outcomes["survived"] > 0
