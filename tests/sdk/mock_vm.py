"""A stand-in for a VM's files and its agent, so that the SDK's client and interpreter run on the host."""

import contextlib
import errno
import fcntl
import json
import os
import select
import socket
import socketserver
import struct
import subprocess
import sys
import threading

from hyperfork import _frames as wire
from hyperfork._interpreter import SOCKET


def receive(connection, size):
    return connection.recv(size, socket.MSG_WAITALL) if size else b""


def error(code, text=b"failed"):
    return wire.frame(wire.ERROR, struct.pack("<I", code) + text)


def command_of(payload):
    """The words and the environment of an exec request."""
    records = [record.partition(b"=")[::2] for record in payload.split(b"\0")]
    added = dict(value.split(b"=", 1) for key, value in records if key == b"env")
    return [value for key, value in records if key == b"arg"], {**os.environb, **added}


class MockVm:
    """Its names all lead to one interpreter, as a clone's leads to a copy of its source's."""

    def __init__(self, home, *names):
        self.folder = home / ".lkvm"
        self.folder.mkdir(exist_ok=True)
        self.answer = None  # if set, chunks to send in place of any true answer
        self.generation = 0
        self.requests, self.reply = [], {}  # on the control socket
        self.interpreters = []
        self.commands = []
        self.requests_to_lose = 0
        self._socket = f"mock-{os.urandom(8).hex()}".encode()
        self._exits = contextlib.ExitStack()
        for serial, name in enumerate(names):
            record = self._exits.enter_context((self.folder / f"{name}.record").open("wb", buffering=0))
            record.write(struct.pack("<8sQIi", b"lkvmrec1", 1, serial, 0))
            fcntl.fcntl(record, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
            self._listen(f"{name}.sock", self._control)
            self._listen(f"{name}.vsock", self._agent)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._exits.close()
        for process in self.interpreters + self.commands:
            process.kill()
            process.wait()

    def _listen(self, file, serve):
        def handle(connection, *_):
            with contextlib.suppress(ConnectionError):
                serve(connection)

        folder = os.open(self.folder, os.O_PATH)
        server = socketserver.ThreadingUnixStreamServer(f"/proc/self/fd/{folder}/{file}", handle)
        os.close(folder)
        server.daemon_threads = True
        server.shutdown_request = server.close_request  # a shutdown would reach the interpreter's copy too
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self._exits.callback(server.server_close)
        self._exits.callback(server.shutdown)

    def _control(self, connection):
        kind, size = wire.HEADER.unpack(receive(connection, 8).ljust(8, b"\0"))
        if kind == 8:
            connection.sendall(bytes(4))
        elif kind == 256:
            self.requests.append(json.loads(receive(connection, size)))
            connection.sendall(wire.frame(256, json.dumps(self.reply).encode()))

    def _agent(self, connection):
        assert receive(connection, 13) == b"CONNECT 4846\n"
        connection.sendall(b"OK %d\n" % (1 << 30 | self.generation << 20))
        self._serve(connection)

    def _serve(self, connection):
        if not (header := receive(connection, 8)):
            return
        kind, size = wire.HEADER.unpack(header)
        payload = receive(connection, size)
        if self.requests_to_lose:
            self.requests_to_lose -= 1
            connection.recv(1)
        elif self.answer is not None:
            for chunk in self.answer:
                connection.sendall(chunk)
        elif kind == wire.HAND_OVER:
            with socket.socket(socket.AF_UNIX) as program:
                if program.connect_ex(payload.replace(SOCKET.encode(), self._socket)):
                    connection.sendall(error(errno.ECONNREFUSED))
                else:
                    socket.send_fds(program, [b"\0"], [connection.fileno()])
        elif not payload.endswith(b"detach=\0"):
            self._run(connection, *command_of(payload))
        else:
            words, env = command_of(payload)
            argv = [self._socket if word == SOCKET.encode() else word for word in words[1:]]
            self.interpreters.append(
                subprocess.Popen(
                    [sys.executable, *argv],
                    stdin=subprocess.DEVNULL,
                    cwd=self.folder.parent,
                    env=env,
                    start_new_session=True,
                )
            )
            connection.sendall(wire.done(0))

    def _run(self, connection, argv, env):
        """Like the agent in a clone, it kills nothing when the client goes. Only stderr is passed on."""
        program = sys.executable if argv[0] == b"python3" else argv[0]
        with subprocess.Popen(
            [program, *argv[1:]], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, env=env
        ) as process:
            self.commands.append(process)
            while True:
                if connection in select.select([connection, process.stderr], [], [])[0]:
                    if not (header := receive(connection, 8)):
                        return
                    kind, size = wire.HEADER.unpack(header)
                    payload = receive(connection, size)
                    if kind == wire.SIGNAL:
                        process.send_signal(int.from_bytes(payload, "little"))
                elif said := process.stderr.read1():
                    connection.sendall(wire.frame(wire.STDERR, said))
                else:
                    break
        status = process.returncode
        connection.sendall(wire.done(status if status >= 0 else 128 - status))
