"""wait, logs, trees, and the files and processes that a family leaves."""

import os
import re
import signal
import struct
import time

import pytest
from harness import PATIENCE, Vm, receive
from puppet_guest import SMALL, answers, classic_fork, files, message, refused, start, states, until
from puppet_host import capped, family, keeper_of, pid_of

DAY = 24 * 60 * 60


def end(vm, status):
    vm.send(f"{status}d")
    assert vm.wait() == status


@pytest.mark.parametrize("orphan", [False, True])
def test_wait_and_logs_after_sigkill(home, orphan):
    source = start(home, name="vm")
    keeper, clone = keeper_of(source), source.fork(name="clone")
    if orphan:
        source.stop()
    clone.send("5p")
    clone.expect("pong 5\n")
    waiting = home.spawn("wait", "-n", "clone")
    os.kill(pid_of(clone), signal.SIGKILL)
    assert waiting.wait(PATIENCE) == clone.wait() == 137
    assert "clone.sock" not in files(home)
    assert home.lkvm("logs", "-n", "clone").stdout == "pong 5\n"
    assert clone.info()["reason"] == "killed by signal 9"
    until(lambda: len(family(keeper)) == (0 if orphan else 2))


def test_vms_outlive_a_killed_keeper(home):
    source = start(home, name="vm")
    keeper, clone = keeper_of(source), source.fork(name="clone")
    os.kill(keeper, signal.SIGKILL)
    until(lambda: keeper not in family(keeper))
    refused(home, "fork", "-n", "vm", saying="keeper has been killed; start a new VM")
    end(source, 4)
    os.kill(pid_of(clone), signal.SIGKILL)
    assert clone.wait() == 137
    assert answers(start(home, name="clone"))
    assert states(home) == {"clone": "running"}
    assert files(home) == {"vm.record", "clone.record", "clone.sock", "clone.vsock"}


def test_nothing_but_records_is_left(home):
    source = start(home, name="vm")
    keeper, clones = keeper_of(source), source.fork_many(3, name="c")
    end(clones[0], 0)
    end(source.fork(name="child"), 0)
    until(lambda: len(family(keeper)) == 4)
    home.lkvm("stop", "-n", "vm", "--tree")
    assert files(home) == {f"{name}.record" for name in ("vm", "child", "c-1", "c-2", "c-3")}
    until(lambda: not family(keeper))


def test_name_is_free_once_its_vm_has_ended(home):
    source = start(home)
    first = source.fork(name="job")
    end(first, 3)
    second = source.fork(name="job")
    assert home.list("--ended") == []
    assert home.lkvm("logs", "-n", "job").stdout == ""
    second.stop()
    assert home.lkvm("run", *SMALL, "--name", "job", input="5d", check=False).returncode == 5
    assert (second.wait(), second.info()["source"]) == (5, None)


def test_wait_tree_returns_the_oldest_failure_once_all_have_ended(home):
    source = start(home, name="vm")
    older, younger = source.fork(), source.fork()
    end(source, 0)
    waiting = home.spawn("wait", "-n", "vm", "--tree")
    end(younger, 7)
    late = older.fork()
    end(older, 6)
    assert answers(late)
    assert waiting.poll() is None
    end(late, 8)
    assert waiting.wait(PATIENCE) == 6
    assert home.lkvm("wait", "-n", "vm", "--tree", check=False).returncode == 6


def test_stop_tree_takes_one_branch(home):
    source = start(home, name="vm")
    source.fork(name="sibling")
    branch = source.fork(name="branch")
    branch.fork(name="kept").fork(name="below-kept")
    refused(home, "stop", "-n", "branch", "--tree", "--except", "kpet", saying="'kpet'")
    assert len(states(home)) == 5
    home.lkvm("stop", "-n", "branch", "--tree", "--except", "kept")
    assert states(home) == dict.fromkeys(["vm", "sibling", "kept"], "running")
    home.lkvm("stop", "-n", "branch", "--tree")
    assert states(home) == dict.fromkeys(["vm", "sibling"], "running")


def test_tree_follows_descent_and_not_names(home):
    middle = start(home, name="vm").fork(name="middle")
    middle.fork(name="leaf")
    middle.stop()
    start(home, name="middle").fork(name="stranger")
    home.lkvm("stop", "-n", "middle", "--tree")
    assert set(states(home)) == {"vm", "leaf"}
    Vm(home, "vm").fork(name="middle")
    home.lkvm("stop", "-n", "middle", "--tree")
    assert set(states(home)) == {"vm", "leaf"}
    start(home, name="middle")
    home.lkvm("stop", "-n", "vm", "--tree")
    assert set(states(home)) == {"middle"}


def test_log_keeps_the_newest_mebibyte(home):
    """A refused fork logs a whole line, which fills the log far sooner than a guest can."""
    vm = home.run(*SMALL, "--tty", 0, name="vm")
    count = 10_000
    vm.expect("ready\n")
    vm.detach()
    with capped(pid_of(vm), 1), vm.connect() as connection:
        connection.sendall(b"".join(classic_fork(b"/%063d" % n) for n in range(count)) + message(8))
        receive(connection, 4)
    logs = home.lkvm("logs", "-n", "vm")
    numbers = [int(number) for number in re.findall(r"'/(\d{63})'", logs.stdout)]
    assert numbers == list(range(count - len(numbers), count))
    assert len(logs.stdout) == 1020 * 1024
    dropped = int(re.fullmatch(r"  Warning: .* (\d+) older bytes\n", logs.stderr)[1])
    assert dropped + len(logs.stdout) == len("ready\n") + count * len(logs.stdout.splitlines(True)[-1])
    assert (home.state / "vm.record").stat().st_size == 1025 * 1024


def copy_record(home, name, days_ago):
    """Makes the record of a VM like `model` that ended so long ago."""
    record = (home.state / "model.record").read_bytes()
    at = record.index(b"reset\0") - struct.calcsize("<qi")
    ended = struct.pack("<q", int((time.time() - days_ago * DAY) * 1e9))
    (home.state / f"{name}.record").write_bytes(record[:at] + ended + record[at + len(ended) :])


def test_run_prunes_records_after_seven_days(home):
    home.lkvm("run", *SMALL, "--name", "model", input="r")
    start(home, name="live").fork(name="clone")
    (needed,) = home.state.glob(".*.lineage")
    unneeded = home.state / ".0000000000000001.lineage"
    for path in (needed, unneeded, home.state / "live.record"):
        path.touch()
        os.utime(path, (0, 0))
    copy_record(home, "recent", 6.9)
    copy_record(home, "old", 7.1)
    home.lkvm("run", *SMALL, "--name", "model", input="r")
    until(lambda: not unneeded.exists() and "old.record" not in files(home))
    assert {path.stem for path in home.state.glob("*.record")} == {"model", "recent", "live", "clone"}
    assert needed.exists()


def test_run_prunes_all_but_the_newest_ten_thousand(home):
    home.lkvm("run", *SMALL, "--name", "model", input="r")
    copy_record(home, "oldest", 3)
    copy_record(home, "last-kept", 2)
    for number in range(9998):
        os.link(f"{home.state}/model.record", f"{home.state}/{number}.record")
    home.run(*SMALL)
    until(lambda: not (home.state / "oldest.record").exists())
    assert (home.state / "last-kept.record").exists()
