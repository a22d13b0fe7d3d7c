"""The agent in a guest: what forks do to commands, and the identity of clones."""

import errno
import re
import uuid

import pytest
from agent_client import (
    DATA,
    DONE,
    FILE,
    GET,
    HAND_OVER,
    PING,
    PUT,
    AgentError,
    ask,
    command,
    entry,
    frame,
    number,
    run,
)
from harness import BUILD, KERNEL, SHELL
from puppet_guest import until

IMAGE = BUILD / "tests/agent/peer.cpio"
IDENTITY = "hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id"
# Init gives up on an agent that it cannot find, and then holds its socket no longer.
KILL_AGENT = (
    "mv /bin/hyperfork-agent /tmp; kill $(pidof hyperfork-agent); "
    "while ls -l /proc/1/fd | grep -q socket; do :; done; mv /tmp/hyperfork-agent /bin"
)
HOOKS = "/etc/hyperfork/fork.d"


def await_agent(vm):
    until(lambda: ask(vm, frame(PING)))
    return vm


@pytest.fixture(scope="module")
def source(module_home):
    return await_agent(module_home.boot("-c", 1, "-m", 128, image=IMAGE))


@pytest.fixture
def vm(source):
    clone = source.fork()
    yield clone
    clone.end()


def put(vm, path, data, mode=FILE):
    request = frame(PUT, path.encode() + b"\0") + entry(mode) + frame(DATA, data) + number(DONE, 0)
    assert ask(vm, request).result()[0] == 0


def check_identities(vms):
    identities = [run(vm, IDENTITY).split() for vm in vms]
    assert [name for name, _, _ in identities] == ["hyperfork", *(vm.name for vm in vms[1:])]
    for _, machine, boot in identities:
        assert uuid.UUID(machine, version=4).hex == machine and str(uuid.UUID(boot, version=4)) == boot
    assert len({uuid.UUID(text) for _, *ids in identities for text in ids}) == 2 * len(vms)
    assert [run(vm, IDENTITY).split() for vm in vms] == identities
    assert run(vms[-1], "hostname -i") == "127.0.0.1"


def test_commands_get_the_images_settings(source):
    assert run(source, 'echo "$GREETING"; pwd; ls /proc/self/fd') == "from the image\n/srv\n0\n1\n2\n3"


def test_clones_and_their_clones_have_identities_of_their_own(source, every_route):
    clones = source.fork_many(2)
    run(clones[0], ":")
    clones += [clone.fork() for clone in clones]
    check_identities([source, *clones])
    for clone in clones:
        clone.end()


@pytest.mark.parametrize(("name", "host_name"), [("a b_é$.1", "a-b----.1"), ("n" * 64, "n" * 64)])
def test_host_name_is_made_from_any_name(source, name, host_name):
    clone = source.fork(name=name)
    assert run(clone, "hostname") == host_name
    clone.end()


def test_machine_id_that_a_program_replaced_is_renewed_too(vm):
    put(vm, "/etc/machine-id", b"0" * 32 + b"\n")
    clone = vm.fork()
    assert uuid.UUID(run(clone, "cat /etc/machine-id")).version == 4
    clone.end()


def test_hooks_run_in_order_once_for_each_fork_and_before_the_first_request(vm):
    run(vm, f"mkdir {HOOKS}")
    put(vm, f"{HOOKS}/1", b"#!/bin/sh\nsleep 0.2; hostname >>/ran; echo hook spoke; exit 3", FILE | 0o111)
    put(vm, f"{HOOKS}/2", b"#!/bin/sh\necho second >>/ran", FILE | 0o111)
    put(vm, f"{HOOKS}/3", b"#!/bin/sh\necho not executable >>/ran")
    child = vm.fork(name="child")
    assert ask(child, frame(GET, b"/ran")).entries()[b""][2] == b"child\nsecond\n"
    child.expect(f"hook spoke\n.*{HOOKS}/1 exited with 3")
    grandchild = child.fork(name="grandchild")
    assert run(grandchild, "cat /ran").split() == ["child", "second", "grandchild", "second"]
    assert run(child, "cat /ran").split() == ["child", "second"]
    run(vm, "test ! -e /ran")
    child.end()
    grandchild.end()


def test_guest_renews_its_own_identity(vm):
    clone = vm.fork(name="asker")
    assert clone.sh("hyperfork-agent --renew && hostname") == "asker"
    clone.end()


@pytest.mark.parametrize("terminal", [{}, {"tty": "24,80"}])
def test_running_command_continues_in_both(vm, every_route, terminal):
    client = ask(vm, command("sh", "-c", "echo ready; cat >/tmp/in; echo out; echo err >&2", **terminal))
    client.until(b"ready")
    clone = vm.fork()
    clone.expect(r"out\s+err")
    client.sendall(frame(DATA, b"typed\n") + frame(DATA))
    status, *streams = client.result()
    assert status == 0 and b"".join(streams).split()[-2:] == [b"out", b"err"]
    assert (run(vm, "cat /tmp/in"), run(clone, "cat /tmp/in")) == ("typed", "")
    clone.end()


def test_command_that_is_blocked_both_ways_continues_in_a_clone(vm):
    vm.sh(f"{KILL_AGENT}; (hyperfork-agent >/tmp/console </dev/null &)")  # the serial port is too slow
    client = ask(await_agent(vm), command("sh", "-c", "yes; cat >/dev/null; echo survived"))
    client.sendall(frame(DATA, bytes(100_000)) * 2)
    client.until(b"y")
    vm.sh("sleep 0.5; until grep -q pipe_write /proc/$(pidof yes)/wchan; do :; done")
    clone = vm.fork()
    clone.sh("kill $(pidof yes); until tail -n 1 /tmp/console | grep -q survived; do :; done")
    vm.sh("kill $(pidof yes)")
    client.sendall(frame(DATA))
    assert client.result()[1].endswith(b"survived\n")
    clone.end()


def test_command_that_forks_the_vm_answers_from_the_source(vm):
    assert run(vm, 'n=$(fork); echo "in $n"; [ "$n" = 0 ] || { sleep 1; /bin/done 9; }') == "in 0"
    [clone] = (each["name"] for each in vm.home.list("--run", "--ended") if each["source"] == vm.name)
    assert vm.home.lkvm("wait", "-n", clone, check=False).returncode == 9


@pytest.mark.parametrize("unread", [0, 200_000])
def test_client_that_leaves_a_clone_has_its_command_killed(vm, unread):
    client = ask(vm, command("sh", "-c", "sleep 999 & echo $!; wait"))
    child = int(client.until(b"\n"))
    client.sendall(frame(DATA, bytes(unread)) * 2)
    client.close()
    vm.sh(f"while [ -e /proc/{child} ]; do sleep 0.1; done")


def test_copy_that_a_fork_cuts_short_leaves_no_trace_in_the_clone(vm):
    client = ask(vm, frame(PUT, b"/srv/file\0") + entry(FILE) + frame(DATA, b"first "))
    vm.sh('until [ "$(ls -A /srv)" ]; do :; done')
    clone = vm.fork()
    clone.sh('while [ "$(ls -A /srv)" ]; do :; done')
    client.sendall(frame(DATA, b"second") + number(DONE, 0))
    assert client.result()[0] == 0 and run(vm, "cat file") == "first second"
    clone.end()


def test_hand_over_reaches_a_program_that_was_started_before_the_fork(vm, every_route):
    request = frame(HAND_OVER, b"\0peer") + b"ehello"
    with pytest.raises(AgentError) as refusal:
        ask(vm, request).frame()
    assert refusal.value.code == errno.ECONNREFUSED
    assert ask(vm, command("peer", "adopt", detach="")).result()[0] == 0
    vm.expect("listening")
    held = ask(vm, request)
    assert held.read(5) == b"hello"
    clone = vm.fork()
    assert ask(clone, request).read(5) == b"hello"
    assert clone.sh("hostname") == clone.name
    clone.end()


def test_read_only_disk_root_gets_identities_and_a_resolver(home):
    network = "ip=10.9.0.2::10.9.0.1:255.255.255.0:::off:10.9.0.53"
    disk = f"{BUILD / 'tests/agent/peer.ext4'},ro"
    vm = home.run("-k", KERNEL, "-m", 128, "-c", 1, "-d", disk, "-p", f"quiet ro {network} {SHELL}")
    vm.expect("@ready")
    child = await_agent(vm).fork()
    run(child, "! touch /etc/new 2>/dev/null")
    check_identities([vm, child, child.fork()])
    assert run(vm, "cat /etc/resolv.conf") == "nameserver 10.9.0.53"
    assert not re.search("init:|hyperfork-agent", vm.log() + child.log())


def test_overlays_script_starts_the_agent_under_busyboxs_init(vm):
    script = "/etc/init.d/S10hyperfork-agent"
    put(vm, script, (BUILD / f"guest/overlay{script}").read_bytes(), FILE | 0o111)
    vm.sh(KILL_AGENT)
    assert ask(vm, frame(PING)) is None
    vm.sh(f"{script} start")
    clone = await_agent(vm).fork()
    assert run(clone, "hostname") == clone.name
    clone.sh(f"{script} stop; while pidof hyperfork-agent; do :; done >/dev/null")
    clone.end()
