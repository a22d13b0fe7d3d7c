"""PostgreSQL tests that need no rollback: each gets a clone in which the server is up and the data loaded.

IMAGE=postgres.ext4 pytest test_orders.py
"""

import os
from collections.abc import Iterator

import pytest

import hyperfork

SCHEMA = """
CREATE TABLE orders (id serial PRIMARY KEY, total integer CHECK (total > 0));
INSERT INTO orders (total) SELECT generate_series(1, 1000);
"""


def query(vm: hyperfork.Vm, sql: str) -> str:
    argv = ["psql", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]
    return vm.exec(argv, input=sql, user="postgres").stdout.decode().strip()


@pytest.fixture(scope="session")
def hyperfork_source() -> Iterator[hyperfork.Vm]:
    image = os.environ.get("IMAGE", "postgres.ext4")
    with hyperfork.boot(None, disks=[image], network="mode=none", timeout=600) as vm:
        query(vm, SCHEMA)
        vm.pause()
        yield vm


def test_dropping_the_table(hyperfork_vm: hyperfork.Vm) -> None:
    query(hyperfork_vm, "DROP TABLE orders")
    assert query(hyperfork_vm, "SELECT to_regclass('orders')") == ""


def test_an_empty_order_is_refused(hyperfork_vm: hyperfork.Vm) -> None:
    with pytest.raises(hyperfork.CommandError, match="violates check constraint"):
        query(hyperfork_vm, "INSERT INTO orders (total) VALUES (0)")


def test_no_other_test_leaves_a_trace_even_in_a_sequence(hyperfork_vm: hyperfork.Vm) -> None:
    assert query(hyperfork_vm, "INSERT INTO orders (total) VALUES (5) RETURNING id") == "1001"
