"""A bare client for vsock and the agent's protocol, which shares no code with lkvm's or the SDK's."""

import contextlib
import socket
import stat
import struct

from harness import PATIENCE

PORT = 4846
PING, EXEC, GET, PUT, HAND_OVER, TUNNEL = range(1, 7)
DATA, STDERR, SIGNAL, RESIZE, ENTRY, DONE, ERROR, READY = range(16, 24)
MAX_FRAME = 256 << 10
FILE, FOLDER, LINK = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777


class AgentError(Exception):
    def __init__(self, payload):
        self.code = int.from_bytes(payload[:4], "little")
        super().__init__(payload[4:].decode(errors="replace"))


def frame(kind, payload=b""):
    return struct.pack("<II", kind, len(payload)) + payload


def number(kind, value):
    return frame(kind, struct.pack("<I", value))


def command(*words, **options):
    records = [f"arg={word}" for word in words] + [f"{key}={value}" for key, value in options.items()]
    return frame(EXEC, "".join(f"{record}\0" for record in records).encode(errors="surrogateescape"))


def entry(mode, path=b"", modified=0, modified_ns=0):
    return frame(ENTRY, struct.pack("<IIq", mode, modified_ns, modified) + path)


class Client(socket.socket):
    def __init__(self, path, first=b""):
        super().__init__(socket.AF_UNIX)
        try:
            self.connect(str(path))
        except OSError:
            self.close()
            raise
        self.settimeout(PATIENCE)
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self.sendall(first)

    def __del__(self):
        self.close()

    def read(self, size=1 << 40):
        """Comes short only at the end of the stream."""
        data = bytearray()
        with contextlib.suppress(ConnectionResetError):
            while len(data) < size and (part := self.recv(min(size - len(data), 1 << 20))):
                data += part
        return bytes(data)

    def line(self):
        data = b""
        while not data.endswith(b"\n") and (byte := self.read(1)):
            data += byte
        return data

    def frame(self):
        kind, size = struct.unpack("<II", self.read(8))
        payload = self.read(size)
        if kind == ERROR:
            raise AgentError(payload)
        return kind, payload

    def until(self, text):
        """Returns stdout as far as the frame that completes `text`."""
        seen = b""
        while text not in seen:
            kind, payload = self.frame()
            assert kind == DATA, (seen, kind, payload)
            seen += payload
        return seen

    def result(self):
        """Returns the status, stdout and stderr."""
        streams = {DATA: bytearray(), STDERR: bytearray()}
        while (answer := self.frame())[0] != DONE:
            streams[answer[0]] += answer[1]
        return int.from_bytes(answer[1], "little"), bytes(streams[DATA]), bytes(streams[STDERR])

    def entries(self):
        """Returns the mode, the time in nanoseconds and the bytes or target of each path, in order."""
        found, path = {}, None
        while (answer := self.frame())[0] != DONE:
            if answer[0] == ENTRY:
                mode, modified_ns, modified = struct.unpack_from("<IIq", answer[1])
                path, _, target = answer[1][16:].partition(b"\0")
                found[path] = [mode, modified * 10**9 + modified_ns, bytearray(target)]
            else:
                found[path][2] += answer[1]
        return found


def vsock_path(vm):
    return vm.home.state / f"{vm.name}.vsock"


def dial(vm, port, first=b""):
    """Returns None if the guest does not take the call."""
    client = Client(vsock_path(vm), b"CONNECT %d\n" % port + first)
    return client if client.line().startswith(b"OK ") else None


def ask(vm, request):
    return dial(vm, PORT, request)


def run(vm, script):
    status, output, errors = ask(vm, command("sh", "-c", script)).result()
    assert (status, errors) == (0, b"")
    return output.decode().strip()
