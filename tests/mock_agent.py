"""A stand-in for a VM and its agent, which says whatever a test tells it to."""

import contextlib
import socket
import stat
import struct
import subprocess
import threading

from harness import PATIENCE, receive

PING, EXEC, GET, PUT = 1, 2, 3, 4
DATA, STDERR, SIGNAL, RESIZE, ENTRY, DONE, ERROR = range(16, 23)
TIMEOUT, VM_ENDED, CANNOT_RUN, NOT_FOUND = range(124, 128)
MAX_FRAME = 256 << 10
MODIFIED = 1_500_000_000


def frame(kind, payload=b""):
    return struct.pack("<II", kind, len(payload)) + payload


def done(status=0):
    return frame(DONE, struct.pack("<I", status))


def error(code, text):
    return frame(ERROR, struct.pack("<I", code) + text)


def entry(mode, path):
    return frame(ENTRY, struct.pack("<IIq", mode, 5000, MODIFIED) + path.encode())


def folder(path, permissions=0o755):
    return entry(stat.S_IFDIR | permissions, path)


def file(path, content=b"from the guest", permissions=0o644):
    return entry(stat.S_IFREG | permissions, path) + (frame(DATA, content) if content else b"")


def link(path, target):
    return entry(stat.S_IFLNK | 0o777, f"{path}\0{target}")


def listen(path):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()
    listener.settimeout(PATIENCE)
    return listener


class Call:
    """One lkvm command, and its connection to the agent."""

    def __init__(self, process, connection):
        self.process, self.connection = process, connection
        connection.settimeout(PATIENCE)
        assert receive(connection, 13) == b"CONNECT 4846\n"
        self.kind, self.request = self.receive()

    def receive(self):
        kind, size = struct.unpack("<II", receive(self.connection, 8))
        return kind, receive(self.connection, size)

    def send(self, *frames):
        with contextlib.suppress(ConnectionError):
            self.connection.sendall(b"".join(frames))

    def result(self):
        stdout, stderr = self.process.communicate(timeout=PATIENCE)
        self.connection.close()
        streams = [(stream or b"").decode("latin-1") for stream in (stdout, stderr)]
        return subprocess.CompletedProcess([], self.process.returncode, *streams)

    def finish(self, *frames):
        self.send(*frames)
        self.connection.shutdown(socket.SHUT_RDWR)
        return self.result()


class MockVm:
    def __init__(self, home, name="vm"):
        self.home, self.paused = home, False
        home.state.mkdir(exist_ok=True)
        self.control = listen(home.state / f"{name}.sock")
        self.vsock = listen(home.state / f"{name}.vsock")
        self.thread = threading.Thread(target=self.answer_states)
        self.thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.control.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.control.close()
        self.vsock.close()

    def answer_states(self):
        self.control.settimeout(None)
        with contextlib.suppress(OSError):
            while True:
                with self.control.accept()[0] as connection:
                    while header := connection.recv(8):
                        connection.sendall(struct.pack("<i", 321 if header[0] == 7 else self.paused))

    def start(self, *arguments, greeting=b"OK 1024\n", **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        call = Call(self.home.spawn(*arguments, **options), self.vsock.accept()[0])
        call.send(greeting)
        return call
