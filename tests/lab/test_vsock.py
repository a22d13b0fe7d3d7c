"""The vsock device, against tests/agent/peer.c in a Linux guest."""

import itertools
import os
import resource
import socket
import stat
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from agent_client import Client, dial, vsock_path
from harness import BUILD, PATIENCE, receive
from puppet_guest import start, until
from puppet_host import capped, pid_of

PORT = 7
BLOCK = 16 << 10
MAX_CONNECTIONS = 1024


@pytest.fixture(scope="module")
def source(module_home):
    vm = module_home.boot("-c", 2, "-m", 128, "--vsock", 77, image=BUILD / "tests/agent/peer.cpio")
    vm.send(f"(peer listen {PORT} &)\n")
    vm.expect("listening")
    return vm


@pytest.fixture
def vm(source):
    clone = source.fork()
    yield clone
    clone.end()


def echoes(client, text=b"ping"):
    client.sendall(text)
    return client.read(len(text)) == text


def block(number):
    return struct.pack("<I", number) * (BLOCK // 4)


def fill(client):
    """Writes until the guest's window and the socket are full."""
    client.setblocking(False)
    total = 0
    while True:
        try:
            total += client.send(bytes(1 << 16))
        except BlockingIOError:
            if total > 256 << 10:
                return


def sockets(vm):
    """The monitor's Unix sockets."""
    found = set()
    for path in Path(f"/proc/{vm.report['pid']}/fd").iterdir():
        if path.is_socket():
            found.add(os.path.realpath(path).rpartition("/")[2])
    return found


def test_socket_is_private_replaces_a_stale_file_and_goes_with_the_vm(source):
    path = source.home.state / "reborn.vsock"
    path.touch()
    clone = source.fork(name="reborn")
    assert path.stat().st_mode == stat.S_IFSOCK | 0o600
    client = dial(clone, PORT, b"e")
    assert echoes(client)
    clone.stop()
    assert client.read() == b""
    until(lambda: not path.exists())


def test_greeting_may_come_in_pieces_or_with_data(vm):
    slow = Client(vsock_path(vm), b"CONN")
    assert dial(vm, PORT, b"epipelined").read(9) == b"pipelined"
    slow.sendall(b"ECT %d\r\ne" % PORT)
    assert slow.line().startswith(b"OK ") and echoes(slow)


def test_bad_greetings_and_closed_ports_end_the_connection(vm):
    lines = [b"CONNECT 8", b"CONNECT", b"CONNECT +7", b"CONNECT 7x", b"CONNECT 4294967303", b"\0", b"x" * 999]
    assert {Client(vsock_path(vm), line + b"\n").read() for line in lines} == {b""}


def test_client_is_closed_while_the_guest_has_no_driver(home):
    vm = start(home, "--vsock", 3)
    assert Client(vsock_path(vm), b"CONNECT 7\n").read() == b""


def test_many_windows_of_data_both_ways_and_then_a_half_close(vm):
    data, client = os.urandom(3 << 20), dial(vm, PORT, b"e")
    with ThreadPoolExecutor() as threads:
        echoed = threads.submit(client.read)
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        assert echoed.result() == data + b"end"


def test_guest_half_closes_and_hears_all_that_was_sent_before_the_close(vm):
    client = dial(vm, PORT, b"h")
    assert client.read() == b""
    client.sendall(bytes(1_000_000))
    client.close()
    vm.expect("heard 1000000 bytes")


@pytest.mark.parametrize("vm_ends", [False, True])
def test_what_the_guest_sent_before_closing_waits_for_a_late_reader(source, vm_ends):
    vm = source.fork()
    client = dial(vm, PORT, b"b")
    vm.expect("flood over")
    assert echoes(dial(vm, PORT, b"e"))
    if vm_ends:
        vm.end()
    assert client.read() == b"".join(map(block, range(20)))
    if not vm_ends:
        vm.end()


def test_stalled_peers_delay_no_other_and_are_released(vm):
    idle = sockets(vm)
    deaf_guest, deaf_host = dial(vm, PORT, b"s"), dial(vm, PORT, b"f")
    fill(deaf_guest)
    assert echoes(dial(vm, PORT, b"e"), bytes(100_000))
    assert deaf_host.read(64 * BLOCK) == b"".join(map(block, range(64)))
    deaf_host.close()
    vm.expect("flood over")
    vm.detach()
    until(lambda: len(sockets(vm) - idle) == 1)


def test_connections_past_the_limit_are_closed_until_there_is_room(vm):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    first = dial(vm, PORT, b"e")
    with capped(pid_of(vm)):
        silent = [Client(vsock_path(vm)) for _ in range(MAX_CONNECTIONS - 1)]
        assert dial(vm, PORT) is None and echoes(first)
    vm.expect(f"a VM can have {MAX_CONNECTIONS}; close some\n")
    with socket.create_server(f"{vsock_path(vm)}_9", family=socket.AF_UNIX):
        assert "Connection reset" in vm.sh("! peer call 9")
    silent.pop().close()
    until(lambda: dial(vm, PORT))


def test_clients_wait_for_a_paused_vm(vm):
    before = dial(vm, PORT, b"e")
    vm.pause()
    before.sendall(b"one")
    during = Client(vsock_path(vm), b"CONNECT %d\netwo" % PORT)
    clone = vm.fork()
    vm.home.lkvm("resume", "-n", vm.name)
    assert during.line().startswith(b"OK ")
    assert (before.read(3), during.read(3)) == (b"one", b"two")
    assert echoes(dial(clone, PORT, b"e"))
    clone.end()


def test_driver_can_be_unbound_and_bound_again(vm):
    client = dial(vm, PORT, b"e")
    vm.sh("cd /sys/bus/virtio/drivers/vmw_vsock*; device=$(echo virtio*); echo $device >unbind")
    assert client.read() == b"" and dial(vm, PORT) is None
    vm.sh("echo $device >bind")
    assert echoes(dial(vm, PORT, b"e"))


def answer(vm, command):
    """Returns the host's end of the call that the guest makes on `command`."""
    with socket.create_server(f"{vsock_path(vm)}_9", family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        vm.send(f"{command}\n")
        connection, _ = listener.accept()
    connection.settimeout(PATIENCE)
    return connection


def test_call_to_a_port_that_the_host_does_not_serve_is_refused(vm):
    assert "Connection reset" in vm.sh("! peer call 9")


def test_blocked_read_wakes_in_a_clone_which_can_call_again(vm, every_route):
    family = [(vm, answer(vm, "peer call 9 &"))]
    for _ in range(2):
        parent, stream = family[-1]
        stream.sendall(b"a")
        assert receive(stream, 1) == b"a"
        clone = parent.fork()
        clone.expect("call over")
        family.append((clone, answer(clone, "kill -USR1 $!")))
    for _, stream in family:
        with stream:
            stream.sendall(b"b")
            assert receive(stream, 1) == b"b"
    for clone, _ in family[1:]:
        clone.end()


def test_clone_holds_none_of_its_sources_connections(vm, every_route):
    idle = sockets(vm)
    clients = [dial(vm, PORT, b"e") for _ in range(3)]
    clone = vm.fork()
    assert len(sockets(vm) - idle) >= len(clients)
    assert len(sockets(vm) & sockets(clone)) == 1  # the line to the keeper
    clone.end()


def test_more_resets_than_the_ring_holds_lose_no_new_connection(vm):
    clients = [dial(vm, PORT, b"e") for _ in range(300)]
    clone = vm.fork()
    assert echoes(dial(clone, PORT, b"e"))
    clone.sh("until [ $(ls /proc/$(pidof peer)/task | wc -l) = 1 ]; do :; done")
    assert echoes(clients[0]) and echoes(clients[-1])
    clone.end()


def test_queues_keep_moving_after_forks_in_a_flood(vm, every_route):
    """FORKS=200 gives the full count."""
    flood, echo, forking = dial(vm, PORT, b"f"), dial(vm, PORT, b"e"), True

    def check_flood():
        for number in itertools.takewhile(lambda _: forking, itertools.count()):
            assert flood.read(BLOCK) == block(number)

    def check_echo():
        while forking:
            assert echoes(echo, os.urandom(100_000))

    with ThreadPoolExecutor() as threads:
        checks = [threads.submit(check_flood), threads.submit(check_echo)]
        try:
            for _ in range(int(os.environ.get("FORKS", 6))):
                clone = vm.fork()
                assert echoes(dial(clone, PORT, b"e"), os.urandom(100_000))
                clone.expect("flood over")
                clone.end()
        finally:
            forking = False
    assert [check.result() for check in checks] == [None, None] and echoes(echo)
