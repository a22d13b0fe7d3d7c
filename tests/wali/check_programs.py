"""For `conformance`: Lua, SQLite and memcached as WALI's authors built them, in a guest and its clones."""

import pytest
from harness import BUILD


@pytest.fixture(scope="module")
def source(module_home):
    return module_home.boot("-m", 512, image=BUILD / "wali-conformance/programs.cpio")


def converse(source, command):
    """Returns a clone in which the command stays, and takes lines from `say`."""
    vm = source.fork()
    vm.sh(f"cd /tmp; mkfifo in out; exec 5<>in 6<>out; {command} <in >out 2>&1 &")
    return vm


def say(vm, line):
    return vm.sh(f'echo "{line}" >&5; read -r answer <&6; echo "$answer"')


def test_lua(source):
    loop = "for line in io.lines() do print(select(2, pcall(load(line)))) io.flush() end"
    parent = converse(source, f"/lua.wasm -e '{loop}'")
    squares = "coroutine.wrap(function() for i = 1, 9 do coroutine.yield(i * i) end end)"
    assert say(parent, f"square = {squares} return square()") == "1"
    assert say(parent, "t = {} for i = 1, 20000 do t[i] = -i end table.sort(t) return t[1]") == "-20000"
    for number, clone in enumerate(parent.fork_many(2)):
        assert say(clone, f"t[1] = t[1] + {number} return t[1] + square()") == str(-19996 + number)
        assert say(clone, "error('caught', 0)") == "caught"
    assert say(parent, "return t[1] + square()") == "-19996"


def test_sqlite(source):
    parent = converse(source, "/sqlite3.wasm -batch data.db")
    assert say(parent, "PRAGMA journal_mode = WAL;") == "wal"
    rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000) SELECT i FROM n"
    assert say(parent, f"CREATE TABLE t AS {rows}; BEGIN; SELECT sum(i) FROM t;") == "12502500"
    for number, clone in enumerate(parent.fork_many(2), 1):
        assert say(clone, f"DELETE FROM t WHERE i > {number}; COMMIT; SELECT count(*) FROM t;") == str(number)
        assert (
            clone.sh("/sqlite3.wasm data.db 'PRAGMA integrity_check; SELECT max(i) FROM t'")
            == f"ok\n{number}"
        )
    assert say(parent, "SELECT count(*) FROM t;") == "5000"


def test_memcached(source):
    def ask(vm, request):
        return vm.sh(rf"printf '{request}\r\nquit\r\n' | nc 127.0.0.1 11211").split()

    parent = source.fork()
    parent.sh("/memcached.wasm -u root -l 127.0.0.1 -t 4 & server=$!")
    parent.sh("until grep -q :2BCB /proc/net/tcp; do kill -0 $server || break; sleep 0.2; done")
    assert ask(parent, r"set n 0 0 2\r\n40") == ["STORED"]
    for number, clone in enumerate(parent.fork_many(2), 1):
        for turn in range(1, 6):
            assert ask(clone, f"incr n {number}") == [str(40 + number * turn)]
        clone.sh("kill $server; wait $server")
    assert ask(parent, "get n") == ["VALUE", "n", "0", "2", "40", "END"]
