"""What a fork takes from its clones, and what the host changes in a live VM, by every route to a clone."""

import contextlib
import re
import socket

import pytest
from control_groups import cgroup_of, new_cgroup
from harness import GuestError, Vm
from net_world import own_network
from puppet_guest import answers, ask, clones_of, refused, start
from puppet_host import descriptors, pid_of

MIB = 1 << 20
every_route = pytest.mark.usefixtures("every_route")


@pytest.fixture
def cgroup():
    with new_cgroup() as path:
        yield path


@pytest.fixture(autouse=True)
def network():
    with own_network():
        yield


def forked_by_guest(vm):
    assert ask(vm, "1f", "fork") == 0
    return clones_of(vm)[0]


def flag_to_restore(vm):
    """A saved VM with a forwarded port is refused, and the refusal shows its card's rules."""
    vm.call({"op": "forward", "guest_port": 80})
    file = vm.home.path / "saved"
    vm.home.lkvm("save", "-n", vm.template().name, file)
    return re.search(r"add --network (\S+)", vm.home.lkvm("restore", file, check=False).stderr)[1]


def limits(vm):
    cgroup = cgroup_of(pid_of(vm))
    return (cgroup / "memory.max").read_text().strip(), (cgroup / "cpu.max").read_text().split()[0]


def time_left(vm):
    return vm.call({"op": "timeout"})["seconds"]


@every_route
def test_restrictions_bind_all_descendants_and_no_sibling(cgroup, home):
    source = start(home, "--cgroup", cgroup, "--clone-cpu", 2, "-n", "allow=10.0.0.0/8")
    clones = source.fork_many(2, network="deny=10.1.0.0/16", memory=64 * MIB, cpu=1.5)
    grandchild, sibling = forked_by_guest(clones[0]), source.fork()
    narrowest = clones[1].fork(network="deny=10.2.0.0/16", cpu=1)
    assert [limits(vm) for vm in (*clones, grandchild)] == [(str(64 * MIB), "150000")] * 3
    assert (limits(narrowest), limits(sibling)) == ((str(64 * MIB), "100000"), ("max", "200000"))
    assert (
        flag_to_restore(narrowest)
        == "mode=user,allow=10.0.0.0/8,deny=10.1.0.0/16,deny=10.2.0.0/16,forward=80"
    )
    assert flag_to_restore(sibling) == "mode=user,allow=10.0.0.0/8,forward=80"
    for wider in ({"memory": 65 * MIB}, {"cpu": 1.6}, {"network": "none,allow=10.1.2.3"}):
        with pytest.raises(GuestError, match="never widens"):
            grandchild.call({"op": "fork", **wider})
    assert not [
        file for vm in (source, *clones) for file in descriptors(pid_of(vm)).values() if "closed" in file
    ]


def test_clone_is_killed_at_its_own_memory_limit(cgroup, home):
    start(home, "--cgroup", cgroup, "-m", 64, name="vm")
    home.lkvm("fork", "-n", "vm", "-d", "greedy", "--clone-memory", 16)
    Vm(home, "greedy").send("10000P")
    said = home.lkvm("wait", "-n", "greedy", check=False)
    assert said.returncode == 137 and "--clone-memory of 16 MiB" in said.stderr


def test_offline_clone_is_restored_offline_with_no_flag(home):
    start(home, "-n", "allow=10.0.0.0/8", name="vm")
    home.lkvm("fork", "-n", "vm", "-d", "offline", "--network", "none")
    home.lkvm("save", "-n", "offline", home.path / "offline")
    home.lkvm("restore", home.path / "offline", "--daemon", "--name", "back")
    assert flag_to_restore(Vm(home, "back")) == "mode=user,deny=0.0.0.0/0,forward=80"
    opened = home.lkvm("restore", home.path / "offline", "--daemon", "--network", "forward=80")
    assert "Warning: the saved VM had deny rules" in opened.stderr


def test_what_cannot_be_enforced_is_refused(home):
    start(home, "-n", "mode=tap", name="tap")
    refused(home, "fork", "-n", "tap", "--network", "none", saying="has a tap")
    refused(home, "forward", "-n", "tap", 80, saying="no user-mode card")
    bare = start(home, "-n", "mode=none")
    assert answers(bare.fork(network="none"))
    for request, saying in (
        ({"op": "fork", "memory": 64 * MIB}, "start it with --cgroup"),
        ({"op": "fork", "cpu": 1}, "start it with --cgroup"),
        ({"op": "fork", "memory": 0}, "from 2 MiB"),
        ({"op": "fork", "network": "junk"}, "takes only"),
        ({"op": "forward", "guest_port": 65536}, "from 1 to 65535"),
        ({"op": "timeout", "seconds": -1}, "above 0"),
        ({"op": "timeout", "seconds": 1, "extend": 1}, "give one"),
    ):
        with pytest.raises(GuestError, match=saying):
            bare.call(request)


def test_forwards_are_added_once_and_up_to_the_limit(home):
    vm = start(home, name="vm")
    with socket.create_server(("127.0.0.1", 8080)):
        refused(home, "forward", "-n", "vm", "8080:80", saying="8080: Address already in use")
    with pytest.raises(GuestError, match="no permit"):
        vm.call({"op": "forward", "guest_port": 80, "host_port": 8081})
    added = [vm.call({"op": "forward", "guest_port": port}) for port in range(1, 65)]
    assert vm.call({"op": "forward", "guest_port": 7}) == added[6] and vm.info()["forwards"] == added
    refused(home, "forward", "-n", "vm", 80, saying="64 forwarded ports")
    assert [forward["guest_port"] for forward in vm.fork().report["forwards"]] == list(range(1, 65))


def test_waiting_clones_learn_of_a_new_port_and_deadline(home):
    source = start(home).fork(timeout=1000, pool=1)
    source.await_pool()
    source.call({"op": "forward", "guest_port": 80})
    assert 4000 < float(home.lkvm("timeout", "-n", source.name, "--extend", 4000).stdout) <= 5000
    clone = source.fork()
    assert clone.report["pooled"] and clone.report["forwards"][0]["guest_port"] == 80
    assert 4000 < time_left(clone) <= 5000


def test_timeout_is_moved_by_the_host(home):
    source = start(home, name="vm")
    assert home.lkvm("timeout", "-n", "vm", "--extend", 5).stdout == "none\n"
    # On a loaded host the first timeout may pass before it is moved.
    for seconds in (3, 15, 60):
        with contextlib.suppress(OSError, GuestError):
            spared = source.fork(timeout=seconds)
            spared.call({"op": "timeout", "seconds": 3600})
            break
    later, cut_short = source.fork(timeout=seconds), source.fork()
    home.lkvm("timeout", "-n", cut_short.name, "--set", 1)
    assert (cut_short.wait(), later.wait()) == (124, 124) and answers(spared)
    refused(home, "timeout", "-n", source.template().name, "--set", 1, saying="is a template")
