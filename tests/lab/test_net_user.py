"""mode=user: forwarded ports, a NAT for each clone, and what becomes of connections at a fork."""

import hashlib
import os
import random
import signal
import socket
import threading
from pathlib import Path

import pytest
from harness import KERNEL, PATIENCE, Home, receive
from net_world import (
    GATEWAY,
    GUEST,
    IMAGE,
    NAME_SERVER,
    TcpServer,
    echo,
    flood_errors,
    idle_call_ending,
    own_network,
    processes,
    serving,
    start_flood,
    start_idle_call,
    until,
)
from puppet_host import descriptors

FIXED_PORT = 8080
every_route = pytest.mark.usefixtures("every_route")


@pytest.fixture(scope="module")
def source():
    with own_network(), Home() as home:
        vm = home.boot(
            "--network", f"mode=user,forward={FIXED_PORT}:80,forward=81,allow=127.0.0.1", image=IMAGE
        )
        vm.sh("mkdir /www; echo source >/www/name; httpd -h /www")
        vm.nats_after_boot = processes("lkvm-nat")
        vm.pause()
        yield vm


@pytest.fixture(scope="module")
def echo_port(source):
    with serving(TcpServer, ("127.0.0.1", 0), echo) as port:
        yield port


@pytest.fixture
def vm(source):
    vm = source.fork()
    yield vm
    source.home.lkvm("stop", "-n", vm.name, "--tree", check=False)
    until(lambda: not processes("lkvm-nat"))


def web_port(vm):
    return vm.report["forwards"][0]["host_port"]


def ask(port, path):
    connection = socket.create_connection(("127.0.0.1", port), PATIENCE)
    connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
    return connection


def answer(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read().partition(b"\r\n\r\n")[2]


def sockets(pid):
    return {link for link in descriptors(pid).values() if link.startswith("socket:")}


def test_guest_boots_with_its_address_and_no_nat_yet(source, vm):
    assert source.nats_after_boot == set()
    said = vm.sh("ip addr show eth0; ip route; cat /proc/net/pnp")
    for part in (
        f"inet {GUEST}/24",
        "02:15:15:15:15:15",
        f"default via {GATEWAY}",
        f"nameserver {NAME_SERVER}",
    ):
        assert part in said
    assert "02:01:01:01:01:01" in vm.sh(f"ping -c 1 -W 100 {GATEWAY} && cat /proc/net/arp")


def test_dhcp(vm):
    vm.sh("""printf '#!/bin/sh\\necho $1 $ip $subnet $router $dns\\n' >/tmp/lease; chmod +x /tmp/lease""")
    said = vm.sh("ip addr flush eth0; udhcpc -fqn -t 30 -s /tmp/lease")
    assert f"bound {GUEST} 255.255.255.0 {GATEWAY} {NAME_SERVER}" in said


def test_ports_are_shown(source, vm):
    first, second = source.info()["forwards"]
    assert first == {"host_port": FIXED_PORT, "guest_port": 80} and second["guest_port"] == 81
    ours = vm.report["forwards"]
    assert vm.info()["forwards"] == ours and [forward["guest_port"] for forward in ours] == [80, 81]
    assert len({forward["host_port"] for forward in (first, second, *ours)}) == 4
    assert f"running {ours[0]['host_port']}->80 {ours[1]['host_port']}->81\n" in vm.home.lkvm("list").stdout
    listening = [line.split() for line in Path("/proc/thread-self/net/tcp").read_text().splitlines()]
    assert {line[1][:8] for line in listening if line[3] == "0A"} == {"0100007F"}


def test_port_is_forwarded_after_boot_without_harm_to_connections(source):
    vm = source.fork(resettable=True)
    vm.sh("httpd -p 82 -h /www")
    first = int(vm.home.lkvm("forward", "-n", vm.name, 82).stdout)
    assert answer(ask(first, "/name")) == b"source\n"
    vm.checkpoint()
    with socket.create_server(("127.0.0.1", 0)) as listener, start_idle_call(vm, GATEWAY, listener):
        assert vm.home.lkvm("forward", "-n", vm.name, "8082:82").stdout == "8082\n"
        assert answer(ask(8082, "/name")) == b"source\n"
        assert vm.sh("cat /tmp/idle*") == "connected"
    vm.reset()
    offline = vm.fork(network="none")
    ports = [first, 8082, offline.report["forwards"][2]["host_port"]]
    assert [answer(ask(port, "/name")) for port in ports] == [b"source\n"] * 3
    source.home.lkvm("stop", "-n", vm.name, "--tree")
    until(lambda: not processes("lkvm-nat"))


def test_taken_port_is_refused(source):
    result = source.home.lkvm("run", "-k", KERNEL, "-i", IMAGE, "-n", f"forward={FIXED_PORT}:80", check=False)
    assert result.returncode == 128 and f"127.0.0.1:{FIXED_PORT}: Address already in use" in result.stderr


def test_ten_clones_serve_and_fetch_at_once(vm):
    files = {f"/{number}".encode(): random.Random(number).randbytes(200_000) for number in range(11)}
    begun, all_ten, released = threading.Event(), threading.Barrier(10), threading.Event()

    def send_file(connection, _):
        with connection.makefile("rb") as request:
            path = request.readline().split()[1]
            while request.readline().strip():
                pass
        connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 200000\r\n\r\n" + files[path][:100_000])
        begun.set()
        (released if path == b"/0" else all_ten).wait(PATIENCE)
        connection.sendall(files[path][100_000:])

    with serving(TcpServer, ("127.0.0.1", 0), send_file) as port:
        vm.sh(f"wget -qO /tmp/file http://{GATEWAY}:{port}/0 2>/dev/null &")
        assert begun.wait(PATIENCE)
        clones = vm.fork_many(10)
        for number, clone in enumerate(clones, 1):
            clone.send(f"wget -qO /www/name http://{GATEWAY}:{port}/{number}; echo fetched $?\n")
        assert [clone.expect(r"fetched (\d+)\n")[1] for clone in clones] == ["0"] * 10
        requests = [ask(web_port(clone), "/name") for clone in clones]
        assert [answer(request) for request in requests] == list(files.values())[1:]
        released.set()
        assert hashlib.md5(files[b"/0"]).hexdigest() in vm.sh("wait; md5sum </tmp/file")
    assert answer(ask(web_port(vm), "/name")) == b"source\n"


@every_route
def test_idle_connection_is_reset_in_the_clone_alone(vm):
    with socket.create_server(("127.0.0.1", 0)) as listener, start_idle_call(vm, GATEWAY, listener) as call:
        nats = processes("lkvm-nat")
        clone = vm.fork()
        assert idle_call_ending(clone, listener) == "ECONNRESET"
        assert answer(ask(web_port(clone), "/name")) == b"source\n"
        (own_nat,) = processes("lkvm-nat") - nats
        line_to_keeper = sockets(vm.report["pid"]) & sockets(clone.report["pid"])
        assert len(line_to_keeper) == 1 and len(sockets(own_nat) & sockets(clone.report["pid"])) == 2
        assert not sockets(own_nat) & sockets(vm.report["pid"])
        call.sendall(b"x")
        assert idle_call_ending(vm, listener) == "ok"
        clone.end()


def test_forwarded_connection_stays_with_the_source(vm):
    vm.sh("nc -l -p 81 -e cat & until netstat -ltn | grep -q :81; do :; done")
    with socket.create_connection(("127.0.0.1", vm.report["forwards"][1]["host_port"]), PATIENCE) as call:
        call.sendall(b"before")
        assert receive(call, 6) == b"before"
        vm.fork().sh("while netstat -tn | grep -q :81; do :; done")
        call.sendall(b"after")
        assert receive(call, 5) == b"after"


@every_route
def test_forks_in_a_flood(vm, echo_port):
    start_flood(vm, GATEWAY, echo_port)
    child = vm.fork()
    assert flood_errors(vm) == []
    vm.end()
    assert flood_errors(child) == ["ECONNRESET"]
    grandchild = child.fork()
    child.end()
    assert flood_errors(grandchild) == ["ECONNRESET"] * 2
    grandchild.end()


def test_fork_while_the_nat_takes_nothing(vm, echo_port):
    assert vm.sh(f"caller tcp {GATEWAY} {echo_port} 10") == "ok"
    (nat,) = processes("lkvm-nat")
    sink = socket.socket(type=socket.SOCK_DGRAM)
    sink.bind(("127.0.0.1", 0))
    os.kill(nat, signal.SIGSTOP)
    try:
        assert vm.sh(f"caller spray {GATEWAY} {sink.getsockname()[1]}") == "EAGAIN"
        clone = vm.fork()
        assert clone.sh(f"caller tcp {GATEWAY} {echo_port} 300000") == "ok"
        late_port = vm.call({"op": "forward", "guest_port": 82})["host_port"]
    finally:
        os.kill(nat, signal.SIGCONT)
    vm.sh("httpd -p 82 -h /www")
    assert answer(ask(late_port, "/name")) == b"source\n"
    with sink:
        assert vm.sh(f"caller tcp {GATEWAY} {echo_port} 300000") == "ok"


def test_killed_nat_is_replaced(vm):
    with socket.create_server(("127.0.0.1", 0)) as listener, start_idle_call(vm, GATEWAY, listener):
        (nat,) = processes("lkvm-nat")
        os.kill(nat, signal.SIGKILL)
        vm.expect("lkvm-nat has ended.*\n")
        assert idle_call_ending(vm, listener) == "ECONNRESET"
    vm.sh(f"until ping -c 1 -W 1 {GATEWAY}; do :; done")
    assert answer(ask(web_port(vm), "/name")) == b"source\n"


def test_killed_vm_takes_its_nat_and_ports_along(vm):
    assert answer(ask(web_port(vm), "/name")) == b"source\n"
    os.kill(vm.report["pid"], signal.SIGKILL)
    until(lambda: not processes("lkvm-nat"))
    vm.wait()
    with pytest.raises(ConnectionRefusedError):
        ask(web_port(vm), "/name")
