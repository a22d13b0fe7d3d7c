"""mode=tap: a tap and a MAC for each clone, the user's scripts, and nothing left behind."""

import fcntl
import os
import signal
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import KERNEL, PATIENCE, SHELL, GuestError, Home
from net_world import (
    GATEWAY,
    GUEST,
    IMAGE,
    Tcp6Server,
    echo,
    flood_errors,
    idle_call_ending,
    ip,
    own_network,
    processes,
    script,
    serving,
    start_flood,
    start_idle_call,
    taps,
    until,
)

GUEST_MAC = "02:00:00:00:07:01"
TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x2, 0x1000


@pytest.fixture(scope="module")
def source():
    """Its script logs the tap, then runs the file `hook` if there is one."""
    with own_network(), Home() as home:
        ip(f"addr add {GATEWAY}/32 dev lo")
        up = script(home.path / "up it's", 'echo "up $1" >>~/log; [ ! -e ~/hook ] || . ~/hook')
        down = script(home.path / "down $it", 'ip link show "$1" >/dev/null && echo "down $1" >>~/log')
        keys = f"guest_mac={GUEST_MAC},guest_ip={GUEST},script={up},downscript={down}"
        vm = home.boot("--network", keys, image=IMAGE)
        vm.pause()
        yield vm


@pytest.fixture(scope="module")
def echo_port(source):
    with serving(Tcp6Server, ("::", 0), echo) as port:
        yield port


@pytest.fixture
def vm(source):
    vm = source.fork()
    route_to(vm)
    yield vm
    (source.home.path / "hook").unlink(missing_ok=True)
    source.home.lkvm("stop", "-n", vm.name, "--tree", check=False)


def tap(vm):
    return vm.report["taps"][0]


def route_to(vm):
    """All the guests have one address, so the host talks to one at a time."""
    ip(f"route replace {GUEST}/32 dev {tap(vm)['name']}")


def neighbour(vm, address):
    command = ["ip", "neigh", "show", address, "dev", tap(vm)["name"]]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def log(vm):
    return (vm.home.path / "log").read_text().splitlines()


def listen_to(name):
    wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    wire.bind((name, 0x0003))
    wire.setblocking(False)
    return wire


def frames_from_guest(wire):
    frames = []
    while True:
        try:
            frame, (_, _, kind, *_) = wire.recvfrom(2048)
        except BlockingIOError:
            return frames
        if kind != socket.PACKET_OUTGOING:
            frames.append(frame)


def test_each_clone_has_its_tap_and_mac(source, vm):
    assert source.info()["taps"] == [{"name": "tap0", "mac": GUEST_MAC}]
    clones = [vm, *vm.fork_many(2)]
    names = {tap(clone)["name"] for clone in clones}
    assert taps() == names | {"tap0"} and len({GUEST_MAC, *(tap(clone)["mac"] for clone in clones)}) == 4
    assert set(log(vm)[-3:]) == {f"up {name}" for name in names}
    assert f"running {tap(vm)['name']}\n" in vm.home.lkvm("list").stdout
    clones[1].stop()
    assert log(vm)[-1] == f"down {tap(clones[1])['name']}" and tap(clones[1])["name"] not in taps()
    os.kill(clones[2].report["pid"], signal.SIGKILL)
    until(lambda: tap(clones[2])["name"] not in taps())
    assert log(vm)[-1] == f"down {tap(clones[2])['name']}"


def test_only_the_new_mac_is_on_the_wire(vm, echo_port):
    ip(f"addr add fd00::1/64 dev {tap(vm)['name']} nodad")
    with listen_to(tap(vm)["name"]) as wire:
        vm.sh("echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip addr add fd00::2/64 dev eth0")
        vm.sh(f"ping -c 1 -W 100 {GATEWAY} && until ping -c 1 -W 100 fd00::1; do :; done")
        vm.sh("! udhcpc -fqn -t 1 -T 1 -s /bin/true")
        frames = frames_from_guest(wire)
    old, new = (bytes.fromhex(mac.replace(":", "")) for mac in (GUEST_MAC, tap(vm)["mac"]))
    assert {frame[6:12] for frame in frames} == {new} and not any(old in frame for frame in frames)
    assert any(frame[34:38] == b"\0\x44\0\x43" and frame.count(new) == 3 for frame in frames)
    assert tap(vm)["mac"] in neighbour(vm, GUEST) and tap(vm)["mac"] in neighbour(vm, "fd00::2")
    assert vm.sh(f"caller tcp fd00::1 {echo_port} 300000") == "ok"
    listener = socket.create_server(("fd00::1", 0), family=socket.AF_INET6)
    with listener, start_idle_call(vm, "fd00::1", listener):
        assert idle_call_ending(vm.fork(), listener) == "ECONNRESET"


@pytest.mark.usefixtures("every_route")
def test_fork_in_a_flood(vm, echo_port):
    """The host would take the clone's segments for the source's, so none may reach it."""
    start_flood(vm, GATEWAY, echo_port)
    clone = vm.fork()
    clone.sh("until [ -s /tmp/flood ]; do usleep 50000; done; kill $(pidof caller)")
    assert clone.sh("head -1 /tmp/flood") == "ECONNRESET"
    assert flood_errors(vm) == []
    vm.end()
    route_to(clone)
    assert clone.sh(f"caller tcp {GATEWAY} {echo_port} 300000") == "ok"
    clone.end()


def test_slow_script_does_not_stall_the_source(vm, echo_port):
    os.mkfifo(vm.home.path / "gate")
    (vm.home.path / "hook").write_text("read -r _ <~/gate\n")
    with ThreadPoolExecutor() as pool:
        forking = pool.submit(vm.fork)
        with open(vm.home.path / "gate", "w") as gate:
            assert vm.sh(f"caller tcp {GATEWAY} {echo_port} 1000") == "ok"
            assert not forking.done()
            gate.write("\n")
        assert forking.result(PATIENCE).sh("echo alive") == "alive"


def test_failed_fork_leaves_nothing(vm):
    def leftovers():
        return taps(), processes("lkvm"), processes("sh")

    assert not vm.report["pooled"], "a pool's refill would count as a leftover"
    before, lines = leftovers(), len(log(vm))
    hook = "if ! mkdir ~/first; then echo no room on the bridge; exit 3; fi\n"
    (vm.home.path / "hook").write_text(hook)
    with pytest.raises(GuestError, match="script .*up it's failed with status 3: no room on the bridge"):
        vm.fork_many(2)
    until(lambda: all(now <= then for now, then in zip(leftovers(), before, strict=True)))
    assert sorted(line.split()[0] for line in log(vm)[lines:]) == ["down", "up", "up"]
    (vm.home.path / "hook").unlink()
    assert vm.fork().sh("echo alive") == "alive"


def test_deleted_tap(vm):
    ip(f"link del {tap(vm)['name']}")
    vm.expect(f"{tap(vm)['name']} was deleted")
    clone = vm.fork()
    route_to(clone)
    clone.sh(f"ping -c 1 -W 100 {GATEWAY}")


def test_existing_taps_by_name_and_descriptor(source, echo_port):
    ip("tuntap add named mode tap", "addr add 10.1.0.1/24 dev named", "link set named up")
    with open("/dev/net/tun", "r+b", buffering=0) as passed:
        fcntl.ioctl(passed, TUNSETIFF, struct.pack("16sH22x", b"passed", IFF_TAP | IFF_NO_PI))
        ip("addr add 10.2.0.1/24 dev passed", "link set passed up")
        cards = ("-n", "tapif=named", "-n", f"fd={passed.fileno()},guest_ip=10.2.0.2")
        vm = source.home.run(
            "-k", KERNEL, "-i", IMAGE, "-p", f"quiet {SHELL}", *cards, pass_fds=[passed.fileno()]
        )
    vm.expect("@ready")
    vm.sh(":")
    assert vm.info()["taps"] == [
        {"name": "named", "mac": "02:15:15:15:15:15"},
        {"name": "passed", "mac": "02:15:15:15:15:16"},
    ]
    vm.sh("ip addr add 10.1.0.2/24 dev eth0; ip link set eth0 up")
    assert (
        vm.sh(f"caller tcp 10.1.0.1 {echo_port} 300000; caller tcp 10.2.0.1 {echo_port} 300000") == "ok\nok"
    )
    clone = vm.fork()
    vm.stop()
    until(lambda: "passed" not in dict(socket.if_nameindex()).values())
    ip(f"addr add 10.2.0.1/24 dev {clone.report['taps'][1]['name']}")
    assert clone.sh(f"caller tcp 10.2.0.1 {echo_port} 300000") == "ok"
    clone.stop()
