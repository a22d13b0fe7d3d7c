"""A network namespace for a module's tests, so that a guest can reach only servers that they started."""

import contextlib
import ctypes
import os
import socket
import socketserver
import subprocess
import threading
import time
from pathlib import Path

from harness import BUILD, PATIENCE

IMAGE = BUILD / "tests/net.cpio"
GATEWAY, NAME_SERVER, GUEST = "192.168.33.1", "192.168.33.3", "192.168.33.15"
CLONE_NEWNET = 0x40000000


@contextlib.contextmanager
def own_network():
    """It holds for this thread, and the threads and processes that it starts."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as before:
        if libc.unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "these tests need root; run them under `unshare -r`")
        try:
            ip("link set lo up")
            yield
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNET) == 0


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def taps():
    return {name for _, name in socket.if_nameindex() if name.startswith("tap")}


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def processes(name):
    """The live processes of that name in this namespace."""
    here, found = os.readlink("/proc/thread-self/ns/net"), set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if (
                os.readlink(f"/proc/{pid}/ns/net") == here
                and Path(f"/proc/{pid}/comm").read_text() == f"{name}\n"
            ):
                found.add(int(pid))
    return found


class TcpServer(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 64


class Tcp6Server(TcpServer):
    address_family = socket.AF_INET6


@contextlib.contextmanager
def serving(kind, address, answer):
    """Calls `answer(request, peer)` for each connection or datagram, and gives the port."""

    def handle(request, peer, _):
        with contextlib.suppress(OSError):
            answer(request, peer)

    with kind(address, handle) as server:
        server.max_packet_size = 65536
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def echo(connection, _):
    while data := connection.recv(1 << 18):
        connection.sendall(data)


def start_idle_call(vm, address, listener):
    """Returns the host's end of a connection on which the guest is blocked in read(2)."""
    listener.settimeout(PATIENCE)
    port = listener.getsockname()[1]
    vm.sh(f"(caller idle {address} {port} >/tmp/idle{port} &); until [ -s /tmp/idle{port} ]; do :; done")
    return listener.accept()[0]


def idle_call_ending(vm, listener):
    file = f"/tmp/idle{listener.getsockname()[1]}"
    return vm.sh(f"until grep -v connected {file}; do usleep 50000; done")


def start_flood(vm, address, port):
    vm.sh(f": >/tmp/rounds; (caller flood {address} {port} >/tmp/flood &)")
    assert flood_errors(vm) == []


def flood_errors(vm):
    """Waits until the flood has had a whole new round echoed, or has given up."""
    vm.sh(": >/tmp/rounds; until grep -q .. /tmp/rounds || ! pidof caller >/dev/null; do usleep 100000; done")
    return vm.sh("cat /tmp/flood").split()
