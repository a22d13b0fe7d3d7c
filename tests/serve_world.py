"""The real lkvm-serve and agent, with a mock of the monitor between them and the test as the server."""

import contextlib
import fcntl
import queue
import shutil
import socket
import struct
import subprocess
import threading
from pathlib import Path

from harness import BUILD, LKVM, PATIENCE
from puppet_guest import until
from serving import Service, read_all


class World:
    def __init__(self, home, host="127.0.0.1"):
        self.home, self.calls = home, queue.Queue()
        shutil.copy(BUILD / "lkvm-serve", home.path)
        home.program = shutil.copy(Path(__file__).parent / "serve/mock-lkvm", home.path / "lkvm")
        self.listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self.listener.bind((host, 0))
        self.port = self.listener.getsockname()[1]
        agent = home.path / "agent"
        self.agent = subprocess.Popen([BUILD / "guest/overlay/bin/hyperfork-agent", "--socket", agent])
        self.services = []
        until(agent.exists)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for service in self.services:
            service.process.kill()
        self.home.program = LKVM
        try:
            until(lambda: not self.live())
        finally:
            with self.agent, self.listener, contextlib.suppress(OSError):
                self.agent.kill()
                self.listener.shutdown(socket.SHUT_RDWR)

    def listen(self):
        self.listener.listen()
        threading.Thread(target=self.accept_all, daemon=True).start()

    def accept_all(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.sort, args=self.listener.accept()[:1], daemon=True).start()

    def sort(self, connection):
        """Closes an empty connection, which is how a boot sees that the server listens."""
        connection.settimeout(PATIENCE)
        with contextlib.suppress(OSError):
            if connection.recv(1, socket.MSG_PEEK):
                return self.calls.put(connection)
        connection.close()

    def accept(self):
        return self.calls.get(timeout=PATIENCE)

    def start(self, *flags):
        flags = ("--guest-port", self.port, "--concurrency", 1, "--time-limit", PATIENCE, *flags)
        self.services.append(Service(self.home, *flags))
        return self.services[-1]

    def serve(self, *flags):
        self.listen()
        return self.start(*flags).await_boot()

    def call(self, service):
        """Returns both ends of a new connection."""
        client = ask(service)
        return client, self.answer()

    def answer(self):
        server = self.accept()
        assert server.recv(1) == b"?"
        return server

    def round_trip(self, service):
        finish(*self.call(service))

    def order(self, name):
        return self.home.path / name

    def live(self):
        """The pid of each VM, by name."""
        vms = {}
        for path in self.home.state.glob("*.record"):
            with contextlib.suppress(FileNotFoundError, struct.error), path.open("rb") as record:
                try:
                    fcntl.lockf(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    vms[path.stem] = struct.unpack("<20xi", record.read(24))[0]
        return vms


def ask(service):
    client = service.connect()
    client.sendall(b"?")
    return client


def finish(client, server):
    with server:
        server.sendall(b"!")
    with client:
        assert read_all(client) == b"!"
