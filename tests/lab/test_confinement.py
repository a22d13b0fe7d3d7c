"""Real families under confinement, another user, cgroups, timeouts and the limits on clients."""

import contextlib
import errno
import os
import signal
import socket
import stat
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from control_groups import cgroup_of, children, new_cgroup
from harness import MESSAGE_JSON, PATIENCE, GuestError, Home, Vm
from net_world import GATEWAY, own_network, processes, script
from prisoner import filters, is_confined, status
from puppet_guest import SMALL, answers, ask, clones_of, refused, start, states, until
from puppet_host import capped, family, keeper_of, pid_of, session

USER, GROUP = 4321, 8765
MIB = 1 << 20


def wait(vm, *flags):
    result = vm.home.lkvm("wait", "-n", vm.name, *flags, check=False)
    return result.returncode, result.stderr


@pytest.fixture
def cgroup():
    with new_cgroup() as path:
        yield path


@pytest.fixture(scope="module")
def source():
    """Linux as another user, with limits on its clones, two disks, a shared folder and a network."""
    with tempfile.TemporaryDirectory() as name, new_cgroup() as cgroup, own_network(), Home() as home:
        folder = Path(name)
        (folder / "shared").mkdir()
        for disk in ("own", "base"):
            (folder / disk).write_bytes(bytes(MIB))
        for path in (folder, folder / "shared", folder / "own"):
            os.chown(path, USER, GROUP)
        home.env["TMPDIR"] = name
        vm = home.boot(
            *("--user", f"{USER}:{GROUP}", "--cgroup", cgroup, "--clone-memory", 48, "--clone-cpu", 1.5),
            *("-d", folder / "own", "-d", f"{folder}/base,cow", "--9p", f"{folder}/shared,shared"),
            *("--network", "mode=user"),
        )
        vm.folder, vm.cgroup = folder, cgroup
        yield vm


@pytest.mark.usefixtures("every_route")
def test_clone_past_its_memory_is_killed_alone(source):
    modest, greedy = source.fork_many(2)
    own = cgroup_of(pid_of(greedy))
    assert own.parent == source.cgroup and own != cgroup_of(pid_of(modest))
    assert (own / "cpu.max").read_text() == "150000 100000\n"
    greedy.send("dd if=/dev/zero of=/dev/null bs=150M count=1\n")
    said = f"  Error: '{greedy.name}' was killed: it needed more than its --clone-memory of 48 MiB\n"
    assert wait(greedy) == (137, said)
    assert modest.sh("echo alive") == "alive"
    os.kill(pid_of(modest), signal.SIGKILL)
    assert wait(modest) == (137, "")
    until(lambda: not children(source.cgroup))


def test_a_file_in_memory_is_not_charged_to_a_limited_clone(source):
    clone = source.fork()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        refused(source.home, "save", "-n", clone.name, f"{folder}/vm", saying="--clone-memory")
    assert clone.sh("echo alive") == "alive"
    clone.stop()


def test_user_runs_every_vm_and_nat(source):
    clone = source.fork(resettable=True)
    clone.sh(f"ping -c 1 -W 100 {GATEWAY}")
    (nat,) = processes("lkvm-nat")
    assert cgroup_of(nat) == cgroup_of(pid_of(clone))
    for pid in family(keeper_of(source)) - {keeper_of(source)}:
        found = status(pid)
        assert (found["Uid"], found["Gid"], found["Groups"]) == ([str(USER)] * 4, [str(GROUP)] * 4, [])
        assert int(found["CapPrm"][0], 16) == 0 and is_confined(pid)
    clone.sh("mkdir /s; mount -t 9p shared /s; echo made >/s/file; echo layer | dd of=/dev/vdb conv=fsync")
    assert clone.sh("stat -c %u /s/file") == "0" and (source.folder / "shared/file").stat().st_uid == USER
    clone.reset()
    assert source.home.lkvm("exec", "-n", clone.name, "--", "echo", "hello").stdout == "hello\n"
    source.home.lkvm("save", "-n", source.name, source.folder / "saved", umask=0)
    assert stat.S_IMODE((source.folder / "saved").stat().st_mode) == 0o600
    clone.stop()


def test_users_journal_is_merged(source):
    """This ends the source, so it is the last to use it."""
    source.fork().stop()
    source.sh("echo kept | dd of=/dev/vda conv=fsync")
    source.home.lkvm("stop", "-n", source.name, "--tree")
    assert source.wait() == 0 and (source.folder / "own").read_bytes().startswith(b"kept\n")
    assert not list(source.folder.glob("*journal"))


def test_what_the_user_cannot_have_is_refused(home):
    (home.path / "disk").write_bytes(bytes(MIB))
    home.env["TMPDIR"] = str(home.path)
    run = ("run", *SMALL, "--user", USER, "-d")
    refused(home, *run, home.path / "disk", saying="does not belong to the user.*chown it")
    refused(home, *run, f"{home.path}/disk,cow", saying="set TMPDIR to a folder that the VM's user can enter")
    refused(home, "run", *SMALL, "--cgroup", home.path, saying="is not a cgroup; make one")


def test_every_process_of_a_family_is_confined(home):
    source = start(home)
    source.fork(resettable=True)
    source.template(pool=2).fork()
    keeper = keeper_of(source)
    until(lambda: len(family(keeper)) >= 7)
    for pid in session(keeper):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            assert is_confined(pid)
    assert filters(pid_of(start(home, "--no-confine").fork())) == 0


def test_template_has_no_limits_and_leftovers_are_cleared(cgroup, home):
    stale, foreign = cgroup / "lkvm-4194305-1", cgroup / "lkvm-other"
    stale.mkdir()
    foreign.mkdir()
    source = start(home, "--cgroup", cgroup, "--clone-memory", 16, "--clone-cpu", 0.5, name="vm")
    assert children(cgroup) == {foreign}
    foreign.rmdir()
    clone = source.fork(name="clone")
    refused(home, "fork", "-n", "vm", "-d", "clone", saying="is taken")
    template = clone.template(pool=1)
    limits = [(cgroup_of(pid_of(vm)) / "memory.max").read_text() for vm in (clone, template, template.fork())]
    assert limits == [f"{16 * MIB}\n", "max\n", f"{16 * MIB}\n"]
    until(lambda: len(children(cgroup)) == 3)


def test_timeout_ends_clones_and_spares_the_rest(home):
    source = start(home, "--timeout", 3, name="vm")
    template = source.template("template", pool=1)
    home.lkvm("fork", "-n", "vm", "-d", "patient", "--timeout", 3600)
    source.pause()
    for clone in (source.fork(), template.fork()):
        assert wait(clone) == (124, f"  Error: '{clone.name}' was killed: it ran past its --timeout\n")
    assert states(home) == {"vm": "paused", "template": "template", "patient": "running"}
    home.lkvm("fork", "-n", "patient", "-d", "brief", "--timeout", 2)
    assert wait(Vm(home, "brief"))[0] == 124


def test_timeout_does_not_run_while_a_clone_waits_for_its_siblings(home):
    up = script(home.path / "up", "! rmdir ~/slow || sleep 5")
    with own_network():
        start(home, "--network", f"script={up}", "--timeout", 3, name="vm")
        (home.path / "slow").mkdir()
        assert home.lkvm("fork", "-n", "vm", "-d", "job", "--count", 2).stdout == "job-1\njob-2\n"
        assert [wait(Vm(home, name))[0] for name in ("job-1", "job-2")] == [124, 124]
        home.lkvm("stop", "--all")


def test_clone_cpu_holds_back_a_busy_guest(cgroup, home):
    clone = start(home, "--cgroup", cgroup, "--clone-cpu", 0.5).fork()
    clone.send("2l")  # It polls a serial port that has no input.
    until(lambda: "\nnr_throttled 0\n" not in (cgroup_of(pid_of(clone)) / "cpu.stat").read_text())


def test_no_guest_fork(home):
    clone = start(home, "--no-guest-fork").fork()
    assert ask(clone, "1f", "fork") == -errno.EACCES
    assert clones_of(clone) == [] and answers(clone.fork())


def test_tap_script_is_free_and_a_slow_one_delays_no_other_fork(home):
    os.mkfifo(home.path / "gate")
    up = script(home.path / "up", "cat /proc/self/status >~/status; ! rmdir ~/slow || read -r _ <~/gate")
    with own_network(), ThreadPoolExecutor() as pool:
        source = start(home, "--network", f"script={up}")
        assert "NoNewPrivs:\t0" in (home.path / "status").read_text() and is_confined(keeper_of(source))
        (home.path / "slow").mkdir()
        slow = pool.submit(source.fork)
        with open(home.path / "gate", "w") as gate:
            assert answers(source.fork()) and not slow.done()
            gate.write("\n")
        assert answers(slow.result(PATIENCE))
        keeper = keeper_of(source)
        home.lkvm("stop", "--all")
        until(lambda: not family(keeper))


def test_limits_hold_under_a_cap_on_memory_and_time(home):
    source = start(home, "--max-clones", 1, name="vm")
    assert answers(source.fork())
    with capped(pid_of(source)), contextlib.ExitStack() as clients:
        with source.connect() as client:
            client.sendall(struct.pack("<II", MESSAGE_JSON, 0xFFFFFFFF))
            assert b"error" in client.recv(4096, socket.MSG_WAITALL)
        with pytest.raises(GuestError, match="limit of 1"):
            source.fork_many(65536)
        for _ in range(256):
            clients.enter_context(source.connect()).sendall(struct.pack("<II", MESSAGE_JSON, 64 << 10) + b"{")
        refused(home, "fork", "-n", "vm", saying="256 clients already")
        clients.close()
        until(lambda: "clients" not in home.lkvm("fork", "-n", "vm", check=False).stderr)
        assert answers(source)
