"""Each device of a Linux guest, through resets and through a save and a restore."""

import array
import contextlib
import os
import re
import shutil
import signal
import socket
import threading
from pathlib import Path

import pytest
from agent_client import Client, dial, vsock_path
from guest_date import assert_same_lag, date_lag
from harness import BUILD, PATIENCE, Home, receive
from net_world import (
    GATEWAY,
    TcpServer,
    echo,
    flood_errors,
    idle_call_ending,
    ip,
    own_network,
    processes,
    serving,
    start_flood,
    start_idle_call,
    until,
)
from puppet_guest import refused
from puppet_host import descriptors, process_state
from saved_guest import restore, save
from test_small_devices import DRAW, stat
from test_vsock import PORT, block, echoes

USER = "forward=81,allow=127.0.0.1"
TAP_HOST, TAP_GUEST, FIXED_PORT = "10.9.0.1", "10.9.0.15", 8081
TAP = f"mode=tap,host_ip={TAP_HOST}"
ZERO_WINDOW_TIMER, LISTENING = " 04:", "0A"


@pytest.fixture(scope="module")
def source():
    with own_network(), Home() as home:
        Path("/proc/sys/net/ipv4/tcp_wmem").write_text("4096 16384 65536")
        folder = home.path / "shared"
        folder.mkdir()
        (folder / "words").write_bytes(array.array("I", range(1 << 18)).tobytes())
        (folder / "lines").write_text("one\ntwo\nthree\n")
        devices = ("--9p", folder, "--rng", "--balloon", "--console", "virtio")
        cards = ("--network", USER, "--network", TAP)
        vm = home.boot("-m", 96, *devices, *cards, image=BUILD / "tests/devices.cpio")
        ip("addr flush dev tap0")
        vm.sh(
            "mkdir /share && mount -t 9p -o trans=virtio,msize=512000 kvm_9p /share && "
            f"ip addr add {TAP_GUEST}/24 dev eth1 && ip link set eth1 up && (nc -ll -p 81 -e cat &) && "
            f"(peer listen {PORT} >/tmp/peer &) && "
            "until [ -s /tmp/peer ] && netstat -ltn | grep -q :81; do :; done"
        )
        vm.pause()
        yield vm


@pytest.fixture(scope="module")
def echo_port(source):
    with serving(TcpServer, ("0.0.0.0", 0), echo) as port:
        yield port


@pytest.fixture
def vm(source):
    vm = source.fork(resettable=True)
    ip(f"addr add {TAP_HOST}/24 dev {vm.report['taps'][0]['name']}")
    yield vm
    source.home.lkvm("stop", "--all", "--except", source.name)
    until(lambda: not processes("lkvm-nat"))


def call(vm, first=b""):
    """Connects to the echo server behind the forwarded port."""
    port = (vm.report or vm.info())["forwards"][0]["host_port"]
    connection = socket.create_connection(("127.0.0.1", port), PATIENCE)
    connection.sendall(first)
    return connection


def rest_of(connection):
    data = bytearray()
    connection.settimeout(PATIENCE)
    with connection, contextlib.suppress(ConnectionResetError):
        while part := connection.recv(1 << 20):
            data += part
    return bytes(data)


def assert_serves(vm):
    with call(vm, b"net") as connection:
        assert receive(connection, 3) == b"net"
    assert echoes(dial(vm, PORT, b"e"))


def start_vsock_flood(vm):
    """Returns a thread that reads it to its end."""
    reader = threading.Thread(target=rest_of, args=[dial(vm, PORT, b"f")], daemon=True)
    reader.start()
    return reader


def assert_vsock_flood_ends(vm):
    assert vm.sh("until grep over /tmp/peer; do usleep 50000; done") == "flood over"


def test_work_goes_on_after_resets_in_heavy_io(vm, echo_port):
    vm.send("workload churn /share &\n")
    vm.expect("working\n")
    start_flood(vm, GATEWAY, echo_port)
    reader = start_vsock_flood(vm)
    vm.checkpoint()
    draws = set()
    for _ in range(3):
        vm.reset()
        assert flood_errors(vm) == ["ECONNRESET"]
        assert_vsock_flood_ends(vm)
        draws.add(vm.sh(DRAW))
        reader.join(PATIENCE)
        assert not reader.is_alive()
        reader = start_vsock_flood(vm)
    assert len(draws) == 3
    assert_serves(vm)
    vm.sh("kill $!; wait $!")


def test_many_resets_leave_nothing_behind(vm):
    def job():
        with call(vm, b"net") as connection:
            client = dial(vm, PORT, b"e")
            assert echoes(client) and receive(connection, 3) == b"net"
            vm.reset()
            assert client.read() == rest_of(connection) == b""

    def resident_kib(pid):
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])

    for _ in range(5):
        job()
    (nat,) = processes("lkvm-nat")
    before = {pid: len(descriptors(pid)) for pid in (vm.report["pid"], nat)}
    memory = resident_kib(nat)
    for _ in range(200):
        job()
    assert processes("lkvm-nat") == {nat} and resident_kib(nat) < memory + 2048
    until(lambda: all(len(descriptors(pid)) <= count + 1 for pid, count in before.items()))


def test_shared_files_are_as_at_the_checkpoint(vm):
    vm.sh("exec 5</share/lines; read line <&5")
    vm.checkpoint()
    before = len(descriptors(vm.report["pid"]))
    for _ in range(3):
        assert vm.sh("cat <&5; exec 5<&- 6</share/words 7>>/share/log; echo job >&7") == "two\nthree"
        vm.reset()
    until(lambda: len(descriptors(vm.report["pid"])) <= before)
    assert vm.sh("cat /share/log") == "job\njob\njob"


def host_sockets(port):
    rows = [line.split() for line in Path("/proc/thread-self/net/tcp").read_text().splitlines()[1:]]
    return [row for row in rows if f":{port:04X}" in row[1] + row[2]]


def queued(rows):
    """Bytes, or for a listener connections."""
    return sum(int(queue, 16) for row in rows for queue in row[4].split(":"))


def is_accepted(vm):
    return not queued(
        row for row in host_sockets(vm.report["forwards"][0]["host_port"]) if row[3] == LISTENING
    )


def test_clients_that_wait_are_closed_and_later_ones_are_served(vm):
    assert_serves(vm)
    (nat,) = processes("lkvm-nat")
    vm.pause()
    clients = [Client(vsock_path(vm), b"CONNECT %d\neold" % PORT) for _ in range(20)]
    clients.append(call(vm, b"old"))
    until(lambda: is_accepted(vm) and process_state(nat) == "S")
    os.kill(nat, signal.SIGSTOP)
    try:
        until(lambda: process_state(nat) == "T")
        clients += [call(vm, b"old") for _ in range(3)]
        vm.reset()
        later = call(vm, b"new")
    finally:
        os.kill(nat, signal.SIGCONT)
    vm.home.lkvm("resume", "-n", vm.name)
    assert set(map(rest_of, clients)) == {b""}
    with later:
        assert receive(later, 3) == b"new"


def test_what_the_guest_sent_reaches_slow_readers(vm):
    client = dial(vm, PORT, b"b")
    assert_vsock_flood_ends(vm)
    assert echoes(dial(vm, PORT, b"e"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        port = listener.getsockname()[1]
        vm.sh(f"(nc {GATEWAY} {port} </dev/zero &)")
        connection, _ = listener.accept()
    vm.sh(f"until grep -q '{ZERO_WINDOW_TIMER}' /proc/net/tcp; do usleep 50000; done")
    vm.reset()
    assert_serves(vm)
    assert queued(host_sockets(port)) < len(rest_of(connection))
    assert client.read() == b"".join(map(block, range(20)))


def test_a_late_datagram_finds_no_socket(vm):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(PATIENCE)
        vm.sh(f"(caller udp {GATEWAY} {server.getsockname()[1]} 10 &)")
        server.connect(server.recvfrom(10)[1])
        vm.reset()
        assert_serves(vm)
        server.send(b"late")
        with pytest.raises(ConnectionRefusedError):
            server.recv(1)


def test_a_reset_while_the_nat_takes_nothing(vm, echo_port):
    assert_serves(vm)
    (nat,) = processes("lkvm-nat")
    os.kill(nat, signal.SIGSTOP)
    try:
        for _ in range(2):
            assert vm.sh(f"arp -s {GATEWAY} 02:01:01:01:01:01; caller spray {GATEWAY} 9") == "EAGAIN"
            vm.reset()
    finally:
        os.kill(nat, signal.SIGCONT)
    assert vm.sh(f"caller tcp {GATEWAY} {echo_port} 300000") == "ok"


@pytest.mark.parametrize("address", [GATEWAY, TAP_HOST])
def test_connections_from_before_and_after_the_checkpoint_end(vm, echo_port, address):
    with socket.create_server(("0.0.0.0", 0)) as first, socket.create_server(("0.0.0.0", 0)) as second:
        calls = [start_idle_call(vm, address, first)]
        vm.checkpoint()
        calls.append(start_idle_call(vm, address, second))
        for _ in range(2):
            vm.reset()
            assert idle_call_ending(vm, first) == "ECONNRESET"
            assert vm.sh(f"caller tcp {address} {echo_port} 100000") == "ok"
    assert list(map(rest_of, calls)) == [b"", b""]


def test_balloon_and_console_go_back(vm):
    before = stat(vm)["Bytes in all"]
    vm.home.lkvm("balloon", "-n", vm.name, "-i", 8)
    until(lambda: stat(vm)["Bytes in all"] == before - (8 << 20))
    vm.pause()
    vm.send("echo stale\n" * 500)
    vm.reset()
    vm.home.lkvm("resume", "-n", vm.name)
    assert stat(vm)["Bytes in all"] == before
    assert vm.sh("tty") == "/dev/hvc0"


def test_work_goes_on_after_a_restore_in_heavy_io(vm, echo_port, tmp_path):
    home, file, lag = vm.home, tmp_path / "saved", date_lag(vm)
    vm.sh("exec 5</share/lines 6>/share/scratch; read line <&5; rm /share/scratch")
    refused(home, "save", "-n", vm.name, file, saying="'scratch' open in the shared folder 'kvm_9p'.*deleted")
    vm.sh("exec 6>&-; while cmp /share/words /share/words && head -c 999 /dev/hwrng >/dev/null; do :; done &")
    home.lkvm("balloon", "-n", vm.name, "-i", 8)
    start_flood(vm, GATEWAY, echo_port)
    start_vsock_flood(vm)
    with socket.create_server((TAP_HOST, 0)) as listener, start_idle_call(vm, TAP_HOST, listener):
        total = stat(vm)["Bytes in all"]
        save(vm, file)
        vm.end()
        until(lambda: sum(name.startswith("tap") for _, name in socket.if_nameindex()) == 1)
        copy = shutil.copytree(home.path / "shared", tmp_path / "copy")
        cards = ("--network", USER.replace("81", f"{FIXED_PORT}:81"), "--network", TAP)
        restored = restore(home, file, "--9p", copy, *cards)
        assert idle_call_ending(restored, listener) == "ECONNRESET"
    assert restored.info()["forwards"][0]["host_port"] == FIXED_PORT
    assert restored.sh(f"caller tcp {TAP_HOST} {echo_port} 100000") == "ok"
    assert flood_errors(restored) == ["ECONNRESET"]
    assert_vsock_flood_ends(restored)
    assert stat(restored)["Bytes in all"] <= total
    restored.sh("kill $! && killall caller")
    clone = restored.fork(resettable=True)
    clone.reset()
    assert clone.report["forwards"][0]["host_port"] != FIXED_PORT
    for guest in (restored, clone):
        assert_serves(guest)
        assert_same_lag(guest, lag)
        assert guest.sh("cat <&5") == "two\nthree"
