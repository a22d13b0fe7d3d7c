"""Database tests that need no rollback: each gets a clone in which the SQLite file is loaded and open.

pytest test_database.py
"""

import contextlib
import sqlite3
from collections.abc import Iterator

import pytest

import hyperfork

ACCOUNTS = 1000


@pytest.fixture(scope="session")
def hyperfork_source(tmp_path_factory: pytest.TempPathFactory) -> Iterator[hyperfork.Vm]:
    file = tmp_path_factory.mktemp("bank") / "bank.db"
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        db.execute("CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER CHECK (balance >= 0))")
        db.executemany("INSERT INTO accounts VALUES (?, 100)", [(id,) for id in range(ACCOUNTS)])
    with hyperfork.boot(image="python", network="mode=none") as vm:
        vm.write_file("/bank.db", file.read_bytes())
        vm.python("import sqlite3; db = sqlite3.connect('/bank.db', isolation_level=None)")
        yield vm


def query(vm: hyperfork.Vm, sql: str) -> object:
    return vm.python("db.execute(sql).fetchall()", {"sql": sql}).value


def test_dropping_the_table(hyperfork_vm: hyperfork.Vm) -> None:
    query(hyperfork_vm, "DROP TABLE accounts")
    assert query(hyperfork_vm, "SELECT name FROM sqlite_master") == []


def test_an_overdraft_is_refused(hyperfork_vm: hyperfork.Vm) -> None:
    with pytest.raises(hyperfork.PythonError, match="CHECK constraint failed"):
        query(hyperfork_vm, "UPDATE accounts SET balance = balance - 101 WHERE id = 7")


def test_no_other_test_leaves_a_trace(hyperfork_vm: hyperfork.Vm) -> None:
    assert query(hyperfork_vm, "SELECT count(*), sum(balance) FROM accounts") == [(ACCOUNTS, 100 * ACCOUNTS)]
    assert query(hyperfork_vm, "PRAGMA integrity_check") == [("ok",)]
