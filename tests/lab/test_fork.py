"""`lkvm fork`."""

import contextlib
import fcntl
import json
import os
import re
import signal
import struct
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, Vm
from puppet_guest import answers, ask, files, refused, start, states, until
from puppet_host import descriptors, family, keeper_of, pid_of


def test_clone_starts_from_its_source_and_then_differs(home):
    source = start(home, name="vm")
    assert ask(source, "7vg", "value") == 7
    printed = home.lkvm("fork", "-n", "vm").stdout
    clone = Vm(home, printed.strip())
    assert printed == f"guest-{pid_of(clone)}\n"
    assert os.getpgid(pid_of(clone)) == pid_of(clone)
    assert ask(source, "8vg", "value") == 8
    assert ask(clone, "g", "value") == 7
    assert ask(clone, "9vg", "value") == 9
    assert ask(source, "g", "value") == 8
    assert clone.log() == "value 7\nvalue 9\n"


def test_names(home):
    start(home, name="vm")
    assert home.lkvm("fork", "--src", "vm", "--dst", "a").stdout == "a\n"
    assert home.lkvm("fork", "--name", "vm", "-d", "b", "--count", 1).stdout == "b-1\n"
    assert home.lkvm("fork", "-n", "vm", "-d", "c", "--cou=3").stdout == "c-1\nc-2\nc-3\n"
    defaults = home.lkvm("fork", "-n", "vm", "--count", 2).stdout.split()
    assert [re.sub(r"\d+", "PID", name) for name in defaults] == ["guest-PID"] * 2
    assert states(home) == dict.fromkeys(["vm", "a", "b-1", "c-1", "c-2", "c-3", *defaults], "running")


def test_json(home):
    start(home, name="vm")
    reply = json.loads(home.lkvm("fork", "-n", "vm", "-d", "c", "--count", 2, "--json").stdout)
    pids = {vm["name"]: vm["pid"] for vm in home.list()}
    assert reply["source"] == "vm"
    assert reply["pause_us"] > 0
    assert [(clone["name"], clone["index"], clone["pid"]) for clone in reply["clones"]] == [
        ("c-1", 1, pids["c-1"]),
        ("c-2", 2, pids["c-2"]),
    ]
    for clone in reply["clones"]:
        phases = clone["phases_us"]
        assert list(phases) == [
            "park",
            "save",
            "fork",
            "create_vm",
            "load_state",
            "map_pages",
            "attach",
            "run",
        ]
        assert min(phases.values()) >= 0
        assert 0 <= clone["start_us"] - sum(phases.values()) < len(phases)


def test_detached_clone_takes_no_input_but_its_own_clone_does(home):
    start(home, name="vm")
    home.lkvm("fork", "-n", "vm", "-d", "detached", "--detach")
    detached = Vm(home, "detached")
    detached.send("5d")
    assert answers(detached.fork())
    detached.stop()
    assert (detached.wait(), detached.log()) == (0, "")


def test_paused_source_stays_paused_and_keeps_its_input(home):
    source = start(home, name="vm")
    home.lkvm("pause", "-n", "vm")
    source.send("6v")
    clone = source.fork(name="clone")
    assert ask(clone, "g", "value") == 0
    assert states(home) == {"vm": "paused", "clone": "running"}
    home.lkvm("resume", "-n", "vm")
    assert ask(source, "g", "value") == 6
    assert home.lkvm("pause", "-n", "vm").stdout == "Guest vm paused\n"


def test_one_taken_name_fails_the_whole_count(home):
    source = start(home, name="vm")
    taken = source.fork(name="c-2")
    before = files(home)
    refused(home, "fork", "-n", "vm", "-d", "c", "--count", 3, saying="'c-2' is taken")
    assert files(home) == before
    assert answers(taken)
    assert answers(source)


def test_rival_forks_for_the_same_names(home):
    source = start(home, name="vm")
    rivals = [
        home.spawn("fork", "-n", "vm", "-d", "c", "--count", 3, stderr=subprocess.DEVNULL) for _ in range(3)
    ]
    winners = [rival.wait(PATIENCE) for rival in rivals].count(0)
    assert winners <= 1
    assert set(states(home)) == {"vm", *["c-1", "c-2", "c-3"] * winners}
    assert home.list("--ended") == []
    assert answers(source)


def test_chain_of_clones_each_outliving_its_source(home):
    vm = start(home)
    keeper = keeper_of(vm)
    for depth in range(1, 9):
        assert ask(vm, f"{depth}vg", "value") == depth
        source, vm = vm, vm.fork()
        source.stop()
        assert ask(vm, "g", "value") == depth
    assert [(item["name"], item["source"]) for item in home.list()] == [(vm.name, source.name)]
    until(lambda: family(keeper) == {keeper, pid_of(vm)})


def test_clone_holds_nothing_of_its_source(home):
    with open(home.path / "output", "wb") as output:
        source = start(home, "-c", 2, "--tty", 1, stdout=output, cwd=home.path)
    with source.connect():
        clones = [source.fork(), *source.fork_many(2)]
        held = set(descriptors(pid_of(source)).values())
    for pid in map(pid_of, clones):
        until(lambda pid=pid: not any("pipe:" in target for target in descriptors(pid).values()))
        own = list(descriptors(pid).values())
        shared = {target for target in held.intersection(own) if not target.startswith("anon_inode:")}
        # The one socket is the family's line to its keeper.
        assert sorted(target.split(":")[0] for target in shared) == ["/dev/kvm", "/dev/null", "socket"]
        assert own.count("anon_inode:kvm-vm") == 1
        assert sum("kvm-vcpu" in target for target in own) == 2
        assert Path(f"/proc/{pid}/maps").read_text().count("kvm-vcpu") == 2
        assert os.readlink(f"/proc/{pid}/cwd") == "/"


def test_max_clones_counts_the_live_descendants_of_one_run(home):
    source = start(home, "--max-clones", 2, name="vm")
    refused(home, "fork", "-n", "vm", "--count", 3, saying="limit of 2.*--max-clones")
    child = source.fork()
    grandchild = child.fork(name="grandchild")
    refused(home, "fork", "-n", "grandchild", saying="limit of 2, with 2 live")
    assert answers(start(home, "--max-clones", 1).fork())
    os.kill(pid_of(child), signal.SIGKILL)
    child.wait()
    assert answers(grandchild.fork())


@contextlib.contextmanager
def fork_under_way(source, count):
    """Holds a family's first fork at the point where a clone joins, with a lease on the lineage file."""
    home = source.home
    (family_id,) = struct.unpack_from("<8xQ", (home.state / f"{source.name}.record").read_bytes())
    lineage = home.state / f".{family_id:016x}.lineage"
    lineage.touch()
    with open(lineage, "rb") as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fork = home.spawn("fork", "-n", source.name, "--count", count, stderr=subprocess.PIPE)
        until(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) == fcntl.F_UNLCK)
        yield fork


def test_source_killed_during_a_fork_leaves_no_clone(home):
    source = start(home, name="vm")
    keeper, pid = keeper_of(source), pid_of(source)
    with fork_under_way(source, 3) as fork:
        os.kill(pid, signal.SIGKILL)
        assert b"'vm' ended before it answered" in fork.communicate(timeout=PATIENCE)[1]
    until(lambda: not family(keeper))
    assert files(home) == {"vm.record"}


def is_built(pid):
    """A clone that waits for its siblings has its event loop, and has closed one of its three pipes."""
    targets = list(descriptors(pid).values())
    return "anon_inode:[eventfd]" in targets and sum("pipe:" in target for target in targets) == 2


@pytest.mark.parametrize("built", [False, True])
def test_clone_killed_during_a_fork_fails_it_whole(home, built):
    source = start(home, name="vm")
    keeper, pid = keeper_of(source), pid_of(source)

    def clones():
        others = family(keeper) - {keeper, pid}
        return [other for other in others if "anon_inode:kvm-vm" in descriptors(other).values()]

    with fork_under_way(source, 3) as fork:
        os.kill(pid, signal.SIGSTOP)
        victim = until(clones)[0]
        if not built:
            os.kill(victim, signal.SIGKILL)
    if built:
        until(lambda: is_built(victim))
        os.kill(victim, signal.SIGKILL)
    until(lambda: not descriptors(victim))
    os.kill(pid, signal.SIGCONT)
    assert b"a clone was killed" in fork.communicate(timeout=PATIENCE)[1]
    until(lambda: family(keeper) == {keeper, pid})
    assert states(home) == {"vm": "running"}
