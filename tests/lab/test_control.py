"""list, pause, resume and stop, and the control socket behind them."""

import contextlib
import json
import socket
import struct

import pytest
from harness import PATIENCE, Vm, receive
from puppet_guest import answers, classic_fork, clones_of, files, message, refused, start, states
from puppet_host import pid_of

HEADER = "   PID NAME                 STATE\n" + "-" * 36 + "\n"
PAUSE, RESUME, STOP, PID, STATE, JSON = 4, 5, 6, 7, 8, 256
RUNNING, PAUSED = b"\0\0\0\0", b"\1\0\0\0"


@pytest.fixture(scope="module")
def shared(module_home):
    """For tests that must leave the VM as it was."""
    return start(module_home, name="shared")


def exchange(vm, requests):
    """Returns all that the VM sends in reply."""
    with vm.connect() as connection, connection.makefile("rb") as replies:
        connection.sendall(requests)
        connection.shutdown(socket.SHUT_WR)
        return replies.read()


def read_json(connection):
    kind, size = struct.unpack("<II", receive(connection, 8))
    assert kind == JSON
    return json.loads(receive(connection, size))


def test_list(home):
    source = start(home, name="vm")
    live, ended = source.fork(name="live"), source.fork(name="ended")
    home.lkvm("pause", "-n", "live")
    ended.send("3d")
    assert ended.wait() == 3
    assert home.lkvm("list").stdout == (
        f"{HEADER}{pid_of(live):5} live                 paused\n"
        f"{pid_of(source):5} vm                   running\n"
    )
    assert home.lkvm("list", "--ended").stdout == (
        f"{HEADER}{pid_of(ended):5} ended                ended 3 (done)\n"
    )
    rows = [(vm["name"], vm["state"], vm["source"], vm.get("status")) for vm in home.list("-i", "--ended")]
    assert rows == [
        ("live", "paused", "vm", None),
        ("vm", "running", None, None),
        ("ended", "ended", "vm", 3),
    ]


def test_pause_and_resume(home):
    vm = start(home, name="vm")
    assert home.lkvm("resume", "-n", "vm").stdout == "Guest vm is still running.\n"
    assert home.lkvm("pause", "-n", "vm").stdout == "Guest vm paused\n"
    vm.send("p")
    assert home.lkvm("pause", "--name=vm").stdout == "Guest vm is already paused.\n"
    assert vm.log() == "ready\n"
    assert home.lkvm("resume", "-n", "vm").stdout == "Guest vm resumed\n"
    vm.expect("pong")


def test_all(home):
    first, second = start(home, name="a"), start(home, name="b")
    first.fork(name="c")
    home.lkvm("pause", "-n", "b")
    assert home.lkvm("pause", "-a").stdout == "Guest a paused\nGuest b is already paused.\nGuest c paused\n"
    assert home.lkvm("resume", "--all").stdout == "Guest a resumed\nGuest b resumed\nGuest c resumed\n"
    assert home.lkvm("stop", "--all", "--except", "b").stdout == ""
    assert states(home) == {"b": "running"}
    home.lkvm("stop", "--all")
    assert files(home) == {"a.record", "b.record", "c.record"}
    assert (first.process.wait(PATIENCE), second.process.wait(PATIENCE)) == (0, 0)


def test_paused_vm_can_be_stopped(home):
    vm = start(home, name="vm")
    home.lkvm("pause", "-n", "vm")
    assert home.lkvm("stop", "-n", "vm").stdout == ""
    assert files(home) == {"vm.record"}
    assert vm.process.wait(PATIENCE) == 0
    for command in ("stop", "pause", "fork"):
        refused(home, command, "-n", "vm", saying="no live VM is named 'vm'")


def test_old_messages_keep_their_bytes(shared):
    requests = bytes.fromhex(
        "07000000 00000000  08000000 00000000  04000000 00000000"
        "08000000 00000000  05000000 00000000  08000000 00000000"
    )
    assert exchange(shared, requests) == struct.pack("<i", pid_of(shared)) + RUNNING + PAUSED + RUNNING


def test_old_client_need_not_stay_for_its_request(home):
    vm = start(home)
    with vm.connect() as connection:
        connection.sendall(message(STATE) + message(PAUSE) + message(STOP))
    assert vm.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    "ignored", [message(1, struct.pack("<i", 4)), message(0), message(77, bytes(65536))], ids=len
)
def test_balloon_and_unknown_types_get_no_reply(shared, ignored):
    assert exchange(shared, ignored + message(STATE)) == RUNNING


def test_stat_client_of_a_vm_with_no_balloon_is_not_left_waiting(shared):
    with shared.connect() as connection:
        connection.sendall(message(3))
        assert connection.recv(1) == b""


def test_hyperforks_fork_message(home):
    source = start(home)
    named = bytes.fromhex("09000000 0b000000 00000000 03000000") + b"kid"
    assert exchange(source, named + classic_fork(detach=True) + message(STATE)) == RUNNING
    default, kid = clones_of(source)
    assert (default.name, kid.name) == (f"guest-{pid_of(default)}", "kid")
    assert answers(kid)
    with default.connect() as connection:
        connection.sendall(message(JSON, b'{"op": "console"}'))
        assert read_json(connection) == {"pid": pid_of(default), "input": False}


@pytest.mark.parametrize(
    ("request_", "saying"),
    [
        (message(9), "shorter than it says"),
        (message(9, struct.pack("<II", 0, 2**32 - 1)), "shorter than it says"),
        (classic_fork(b"n" * 65), "over 64 bytes"),
        (classic_fork(b"a\0b"), "zero byte"),
        (classic_fork(b"a/b"), "has a slash"),
        (classic_fork(b"shared"), "is taken"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_bad_fork_message_is_logged(shared, request_, saying):
    assert exchange(shared, request_ + message(STATE)) == RUNNING
    shared.expect(f"Fork failed: .*{saying}")
    assert files(shared.home) == {"shared.sock", "shared.vsock", "shared.record"}


def test_bad_json_gets_an_error_and_the_connection_goes_on(shared):
    cases = {
        b"": "not JSON",
        b"\xff\xfe": "not JSON",
        b"[" * 60000: "not JSON",
        b'{"op": "fork", "op": "fork"}': "not JSON",
        b'{"op": "fork", "name": "a\\u0000b"}': "not JSON",
        b"[]": "op is fork, template, pool, console",
        b'{"op": 1}': "op is fork, template, pool, console",
        b'{"op": "dance"}': "op is fork, template, pool, console",
        b'{"op": "fork", "count": 0}': "count must be from 1",
        b'{"op": "fork", "count": 4294967297}': "count must be from 1",
        b'{"op": "fork", "count": "2"}': "an integer count",
        b'{"op": "fork", "colour": 1}': "colour",
        b'{"op": "fork", "name": ""}': "give one of 1 to 64",
        b'{"op": "fork", "name": "../up"}': "has a slash",
        b'{"op": "console", "name": "x"}': "no key but op",
    }
    with shared.connect() as connection:
        for payload, saying in cases.items():
            connection.sendall(message(JSON, payload))
            assert saying in read_json(connection)["error"]
    assert states(shared.home) == {"shared": "running"}


def test_oversize_request_closes_its_connection(shared):
    with shared.connect() as connection:
        connection.sendall(struct.pack("<II", JSON, 65537))
        assert "over the limit of 65536" in read_json(connection)["error"]
        assert connection.recv(1) == b""
    assert exchange(shared, b"\xff" * 8) == b""
    assert answers(shared)


def test_stalled_clients_hold_up_nobody(home):
    vm = start(home, name="vm")
    request = message(JSON, b'{"op": "fork", "name": "slow"}')
    with vm.connect() as silent, vm.connect() as slow, vm.connect() as deaf:
        deaf.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                deaf.send(message(PID) * 512)
        for piece in (request[:3], request[3:12]):
            slow.sendall(piece)
            assert states(home) == {"vm": "running"}
        assert answers(vm.fork())
        slow.sendall(request[12:])
        assert read_json(slow)["clones"][0]["name"] == "slow"
        assert answers(Vm(home, "slow"))
        vm.stop()
        assert silent.recv(1) == b""


def test_more_clients_than_places_are_served_in_turn(shared):
    connections = [shared.connect() for _ in range(300)]
    for connection in connections:
        connection.sendall(message(STATE))
    for connection in connections:
        with connection:
            assert receive(connection, 4) == RUNNING


def test_clients_past_the_limit_are_told_so_and_the_vm_can_still_be_stopped(home):
    vm = start(home, name="vm")
    with contextlib.ExitStack() as stalled:
        for _ in range(300):
            stalled.enter_context(vm.connect())
        refused(home, "fork", "-n", "vm", saying="256 clients already")
        assert states(home) == {"vm": "running"}
        vm.stop()
