"""A hand-made 9P2000.L client, for the server in tests/share."""

import contextlib
import errno
import itertools
import os
import socket
import struct
import subprocess
from collections import namedtuple

import pytest
from harness import BUILD, PATIENCE

SERVER = BUILD / "tests/share-server"
TYPES = {
    "statfs": 8, "open": 12, "create": 14, "symlink": 16, "mknod": 18, "rename": 20, "readlink": 22,
    "getattr": 24, "setattr": 26, "xattrwalk": 30, "xattrcreate": 32, "readdir": 40, "fsync": 50, "lock": 52,
    "getlock": 54, "link": 70, "mkdir": 72, "renameat": 74, "unlinkat": 76, "version": 100, "attach": 104,
    "flush": 108, "walk": 110, "read": 116, "write": 118, "clunk": 120, "remove": 122,
}  # fmt: skip
ERROR = 7
ROOT = 0
SET = {"mode": 0x1, "user": 0x2, "group": 0x4, "size": 0x8, "modified": 0x120}

Attributes = namedtuple("Attributes", "inode mode user group links size modified")


def pack(layout, *fields):
    """As struct has it, with s for a string."""
    packed = b""
    for kind, field in zip(layout, fields, strict=True):
        if kind == "s":
            packed += struct.pack("<H", len(os.fsencode(field))) + os.fsencode(field)
        else:
            packed += struct.pack(f"<{kind}", field)
    return packed


@contextlib.contextmanager
def refusal(*codes):
    with pytest.raises(OSError) as raised:
        yield
    assert errno.errorcode[raised.value.errno] in codes


class Client:
    def __init__(self, connection, numbers):
        connection.settimeout(PATIENCE)
        self.connection, self.numbers, self.clones = connection, numbers, []

    def exchange(self, message, room=1 << 16):
        self.connection.send(struct.pack("<I", room) + message)
        answer = self.connection.recv(room + 1)
        assert answer, "the server has ended"
        return answer[1:]

    def call(self, name, layout="", *fields, data=b""):
        body = pack(layout, *fields) + data
        reply = self.exchange(pack("IBH", 7 + len(body), TYPES[name], 9) + body)
        size, kind, tag = struct.unpack_from("<IBH", reply)
        assert (size, tag) == (len(reply), 9) and kind in (ERROR, TYPES[name] + 1)
        if kind == ERROR:
            raise OSError(int.from_bytes(reply[7:], "little"), name)
        return reply[7:]

    def start(self, user=0):
        self.call("version", "Is", 1 << 16, "9P2000.L")
        self.call("attach", "IIssI", ROOT, 2**32 - 1, "", "", user)

    def fork(self):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            socket.send_fds(self.connection, [b"f"], [theirs.fileno()])
        self.clones.append(Client(ours, self.numbers))
        return self.clones[-1]

    def _order(self, order):
        self.connection.send(b"\xff" * 4 + order)
        answer = self.connection.recv(1 << 17)
        if answer[0]:
            raise ValueError(answer[1:].decode())
        return answer[1:]

    def checkpoint(self):
        self._order(b"c")

    def rewind(self):
        self._order(b"r")

    def save(self):
        return self._order(b"s")

    def load(self, saved):
        self._order(b"l" + saved)

    def close(self):
        for clone in self.clones:
            clone.close()
        self.connection.close()

    def walk(self, *names, start=ROOT):
        fid = next(self.numbers)
        reply = self.call("walk", "IIH" + "s" * len(names), start, fid, len(names), *names)
        if reply[0] < len(names):
            raise OSError(errno.ENOENT, "the walk stopped short")
        return fid

    def open(self, *names, flags=os.O_RDONLY, start=ROOT):
        fid = self.walk(*names, start=start)
        self.call("open", "II", fid, flags)
        return fid

    def create(self, name, flags=os.O_RDWR, mode=0o644, group=0):
        fid = self.walk()
        self.call("create", "IsIII", fid, name, flags, mode, group)
        return fid

    def read(self, fid, offset=0, count=4096):
        return self.call("read", "IQI", fid, offset, count)[4:]

    def write(self, fid, data, offset=0):
        assert self.call("write", "IQI", fid, offset, len(data), data=data) == pack("I", len(data))

    def stat(self, fid):
        reply = self.call("getattr", "IQ", fid, 0x7FF)
        assert len(reply) == 153
        return Attributes(*struct.unpack_from("<13xQIIIQ8xQ32xQ", reply))

    def change(self, fid, **changes):
        mode, user, group, size, modified = (changes.get(name, 0) for name in SET)
        valid = sum(SET[name] for name in changes)
        self.call("setattr", "IIIIIQQQQQ", fid, valid, mode, user, group, size, 0, 0, modified, 0)

    def entries(self, fid, offset=0, count=512):
        """Yields each name with the offset that follows it."""
        while data := self.call("readdir", "IQI", fid, offset, count)[4:]:
            while data:
                offset, length = struct.unpack_from("<13xQxH", data)
                yield os.fsdecode(data[24 : 24 + length]), offset
                data = data[24 + length :]

    def names(self, fid, offset=0):
        return [name for name, _ in self.entries(fid, offset)]


@contextlib.contextmanager
def serving(folder, hidden, access="rw", **options):
    """The server must end well: with no leak, and nothing for the sanitizers to report."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        server = subprocess.Popen([SERVER, folder, access, hidden], stdin=theirs, **options)
    client = Client(ours, itertools.count(1))
    client.pid = server.pid
    with server, contextlib.closing(client):
        client.start()
        yield client
    assert server.returncode == 0


@pytest.fixture
def folder(tmp_path):
    """It lies beside the file `secret`, and holds `file`, `sub/inner` and the state folder `state`."""
    (tmp_path / "secret").write_text("secret")
    folder = tmp_path / "shared"
    for path in ("file", "sub/inner", "state/vm.record"):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(path)
    return folder


@pytest.fixture
def client(folder):
    with serving(folder, folder / "state", umask=0o077) as client:
        yield client
