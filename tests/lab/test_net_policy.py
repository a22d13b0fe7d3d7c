"""Whom a mode=user guest can reach. Every address here is the tests' own, inside their namespace."""

import contextlib
import shlex
import socket
import socketserver
import struct
import subprocess
from pathlib import Path

import pytest
from harness import KERNEL, LKVM, SHELL, Home
from net_world import GATEWAY, IMAGE, NAME_SERVER, TcpServer, echo, ip, own_network, script, serving
from puppet_guest import clones_of

# A retired anycast range stands for the internet. The far side is a second guest, behind a tap.
OWN_PUBLIC, FAR_PUBLIC, FAR_DENIED = "192.88.99.1", "192.88.99.2", "192.88.99.130"
FAR_CLOSED = ["10.7.0.2", "100.64.7.2", "169.254.7.2", "172.16.7.2", "192.168.7.2"]
OWN_ALLOWED, OWN_DENIED = "10.8.0.1", "10.8.1.1"
RESOLVER, PORT = "127.0.7.53", 7007


def answer_name(query):
    record = struct.pack("!3HIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(FAR_PUBLIC)
    return query[:2] + struct.pack("!5H", 0x8180, 1, 1, 0, 0) + query[12:] + record


@pytest.fixture(scope="module")
def world():
    """Gives a home, and the list of all who have reached the host's echo servers."""
    callers = []

    def echo_tcp(connection, peer):
        callers.append(peer)
        echo(connection, peer)

    def echo_udp(request, peer):
        callers.append(peer)
        request[1].sendto(request[0], peer)

    def resolve(request, peer):
        request[1].sendto(answer_name(request[0]), peer)

    with own_network(), Home() as home, contextlib.ExitStack() as stack:
        Path("/proc/sys/net/ipv4/ping_group_range").write_text("0 0")
        ip(f"addr add {OWN_ALLOWED}/32 dev lo", f"addr add {OWN_DENIED}/32 dev lo")
        stack.enter_context(serving(TcpServer, ("0.0.0.0", PORT), echo_tcp))
        stack.enter_context(serving(socketserver.UDPServer, ("0.0.0.0", PORT), echo_udp))
        stack.enter_context(serving(socketserver.UDPServer, (RESOLVER, 53), resolve))
        stack.enter_context(serving(TcpServer, (RESOLVER, 53), echo))
        yield home, callers


@pytest.fixture(scope="module")
def guests(world):
    """They boot side by side, and see a resolv.conf of the tests' own."""
    home, _ = world
    resolv = home.path / "resolv.conf"
    resolv.write_text(f"nameserver {RESOLVER}\n")
    inner = f'mount --bind {shlex.quote(str(resolv))} /etc/resolv.conf && exec "$0" "$@"'
    outer = f'exec unshare -m sh -c {shlex.quote(inner)} {shlex.quote(str(LKVM))} "$@"'
    home.program = script(home.path / "lkvm", outer)
    flags = {
        "default": [],
        "ruled": ["-n", f"allow=10.0.0.0/8,deny={OWN_DENIED},deny=192.88.99.128/25,allow=127.0.0.0/8"],
        "far": ["-n", f"mode=tap,host_ip={OWN_PUBLIC},guest_ip={FAR_PUBLIC}"],
    }
    vms = {
        name: home.run("-k", KERNEL, "-i", IMAGE, "-p", f"quiet {SHELL}", *more)
        for name, more in flags.items()
    }
    home.program = LKVM
    for vm in vms.values():
        vm.expect("@ready")
        vm.sh(":")
    far = vms["far"]
    far.sh("; ".join(f"ip addr add {address}/32 dev eth0" for address in (FAR_DENIED, *FAR_CLOSED)))
    far.sh(f"nc -ll -p {PORT} -e cat & until netstat -ltn | grep -q :{PORT}; do :; done")
    ip(*(f"route add {address}/32 via {FAR_PUBLIC}" for address in FAR_CLOSED))
    for address in (FAR_DENIED, *FAR_CLOSED):
        socket.create_connection((address, PORT)).close()
    return vms


def calls(vm, kind, addresses, size=10, port=PORT):
    return vm.sh("; ".join(f"caller {kind} {address} {port} {size}" for address in addresses)).split()


def test_public_address_is_open(guests):
    assert calls(guests["default"], "tcp", [FAR_PUBLIC, FAR_DENIED], 200_000) == ["ok", "ok"]
    guests["default"].sh(f"ping -c 1 -W 100 {FAR_PUBLIC}")


def test_host_and_private_ranges_are_closed(world, guests):
    vm, closed = guests["default"], [GATEWAY, NAME_SERVER, OWN_PUBLIC, OWN_ALLOWED, *FAR_CLOSED]
    before = len(world[1])
    assert calls(vm, "tcp", closed) == ["ECONNREFUSED"] * len(closed)
    assert calls(vm, "udp", closed) == ["EHOSTUNREACH"] * len(closed)
    vm.sh(f"! ping -c 1 -W 1 {OWN_PUBLIC} && ! ping -c 1 -W 1 {FAR_CLOSED[0]}")
    assert len(world[1]) == before


def test_clone_keeps_the_policy_and_sees_a_new_host_address(guests):
    clone = guests["default"].fork()
    assert calls(clone, "tcp", [FAR_DENIED, GATEWAY]) == ["ok", "ECONNREFUSED"]
    ip(f"addr add {FAR_DENIED}/32 dev lo")
    try:
        assert calls(clone, "tcp", [FAR_DENIED]) == ["ECONNREFUSED"]
    finally:
        ip(f"addr del {FAR_DENIED}/32 dev lo")
    clone.end()


def test_allow_and_deny(guests):
    vm = guests["ruled"]
    assert calls(vm, "tcp", [GATEWAY, OWN_ALLOWED, FAR_CLOSED[0], FAR_PUBLIC]) == ["ok"] * 4
    assert calls(vm, "tcp", [OWN_DENIED, FAR_DENIED, OWN_PUBLIC, FAR_CLOSED[1]]) == ["ECONNREFUSED"] * 4
    assert calls(vm, "udp", [GATEWAY, OWN_ALLOWED, OWN_DENIED], 20_000) == ["ok", "ok", "EHOSTUNREACH"]
    vm.sh(f"ping -c 1 -W 100 {FAR_CLOSED[0]}")


def test_fragments_follow_the_policy(world, guests):
    vm, before = guests["ruled"].fork(), len(world[1])
    vm.sh(f"ip link set eth0 mtu 1500; ! timeout 1 caller udp {OWN_DENIED} {PORT} 4000")
    assert calls(vm, "udp", [OWN_ALLOWED], 4000) == ["ok"]
    assert len(world[1]) == before + 1
    vm.end()


def test_dns(guests):
    vm = guests["default"].fork()
    assert f"Address: {FAR_PUBLIC}" in vm.sh(f"until nslookup -type=a far.test {NAME_SERVER}; do :; done")
    assert calls(vm, "tcp", [NAME_SERVER], port=53) == ["ok"]
    vm.end()


def test_dns_outlasts_a_replaced_resolv_conf(guests):
    vm = guests["default"].fork()
    look_up = f"until nslookup -type=a far.test {NAME_SERVER}; do :; done"
    vm.sh(look_up)
    resolv = vm.home.path / "newer.conf"
    resolv.write_text(f"nameserver {RESOLVER}\n")
    in_its_mounts = ["nsenter", "--mount", "--root", "--target", str(vm.report["pid"])]
    subprocess.run([*in_its_mounts, "mount", "--bind", resolv, "/etc/resolv.conf"], check=True)
    assert f"Address: {FAR_PUBLIC}" in vm.sh(look_up)
    assert "lkvm-nat has ended" in vm.log()
    vm.end()


def test_fork_narrows_the_policy_for_all_its_descendants(guests):
    """The first comes from a live pool, whose clones were built before the rules were known."""
    source, addresses = guests["ruled"], [GATEWAY, OWN_ALLOWED, FAR_PUBLIC, OWN_DENIED]
    source.call({"op": "pool", "size": 1})
    source.await_pool()
    narrow = source.fork(network="deny=0.0.0.0/0,allow=10.0.0.0/8")
    source.call({"op": "pool", "size": 0})
    only_allowed = ["ECONNREFUSED", "ok", "ECONNREFUSED", "ECONNREFUSED"]
    assert calls(narrow, "tcp", addresses) == only_allowed
    narrow.send("/bin/fork 1 >/dev/null; echo forked\n")
    narrow.expect("forked\n")
    (child,) = clones_of(narrow)
    child.expect("forked\n")
    narrow.end()
    assert calls(child, "tcp", addresses) == only_allowed
    offline = child.fork(network="none", resettable=True)
    for _ in range(2):
        assert calls(offline, "udp", [OWN_ALLOWED, NAME_SERVER], port=53) == ["EHOSTUNREACH"] * 2
        offline.reset()
    assert calls(source, "tcp", addresses) == ["ok", "ok", "ok", "ECONNREFUSED"]
    child.end()
    offline.end()


def test_throwaway_clone_can_be_narrowed(guests):
    vm, call = guests["ruled"], ("--", "caller", "tcp", OWN_ALLOWED, PORT, 100)
    assert vm.home.lkvm("exec", "--n", vm.name, "--fork", *call).stdout == "ok\n"
    offline = vm.home.lkvm("exec", "-n", vm.name, "--fork", "--network", "none", *call, check=False)
    assert offline.stdout == "ECONNREFUSED\n"
    assert (
        "only with --fork"
        in vm.home.lkvm("exec", "-n", vm.name, "--network", "none", *call, check=False).stderr
    )
