"""$HOME/.lkvm: the sockets of live VMs, who each VM is, and which VM it came from."""

import array
import fcntl
import os
import socket
import struct
from typing import NamedTuple

from ._errors import Error

RECORD_HEAD = struct.Struct("<8sQIi130x?")
RECORD_MAGIC = b"lkvmrec1"
MAX_NAME = 64
MAX_SOCKET_PATH = 107


class Identity(NamedTuple):
    """Unlike a name or a pid, it is never used twice."""

    family: int
    serial: int


class Member(NamedTuple):
    name: str
    identity: Identity
    pid: int
    live: bool
    needs_sync: bool  # some of what its guest writes outlasts it


def check_name(name: str) -> None:
    if not name.isprintable() or not 0 < len(name.encode()) <= MAX_NAME or "/" in name or name[0] == ".":
        raise ValueError(
            f"{name!r} cannot name a VM; "
            f"use 1 to {MAX_NAME} bytes with no slash, control character or leading dot"
        )


def new_name() -> str:
    return f"py-{os.urandom(6).hex()}"


def clone_names(name: str, count: int | None) -> list[str]:
    return [name] if count is None else [f"{name}-{index}" for index in range(1, count + 1)]


class Home:
    def __init__(self, user_home: str | None = None) -> None:
        user_home = user_home or os.environ.get("HOME")
        if not user_home:
            raise Error("HOME is not set; set it to the folder that is to hold .lkvm")
        self.user_home = os.path.abspath(user_home)
        self.path = os.path.join(self.user_home, ".lkvm")

    def connect(self, file: str) -> socket.socket:
        """Returns a socket that never blocks. BlockingIOError means that its listener's queue is full."""
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        path = os.fsencode(f"{self.path}/{file}")
        try:
            if len(path) <= MAX_SOCKET_PATH:
                connection.connect(path)
                return connection
            target = os.open(path, os.O_PATH)
            try:
                connection.connect(f"/proc/self/fd/{target}")
            finally:
                os.close(target)
        except BaseException:
            connection.close()
            raise
        return connection

    def member(self, name: str) -> Member | None:
        """The VM that has the name, or had it last."""
        try:
            fd = os.open(f"{self.path}/{name}.record", os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            return None
        try:
            magic, family, serial, pid, needs_sync = RECORD_HEAD.unpack(
                os.read(fd, RECORD_HEAD.size).ljust(RECORD_HEAD.size)
            )
            try:
                fcntl.lockf(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
                live = False
            except BlockingIOError:
                live = True
        finally:
            os.close(fd)
        return (
            Member(name, Identity(family, serial), pid, live, needs_sync) if magic == RECORD_MAGIC else None
        )

    def is_live(self, member: Member) -> bool:
        now = self.member(member.name)
        return now is not None and now.live and now.identity == member.identity

    def live_members(self) -> list[Member]:
        try:
            names = [file.removesuffix(".sock") for file in os.listdir(self.path) if file.endswith(".sock")]
        except FileNotFoundError:
            return []
        return [member for name in names if (member := self.member(name)) and member.live]

    def sources(self, family: int, first: int = 0) -> "array.array[int]":
        """The serial of each member's source, from the member `first` on."""
        try:
            with open(f"{self.path}/.{family:016x}.lineage", "rb", buffering=0) as file:
                file.seek(4 * first)
                data = file.readall()
        except FileNotFoundError:
            data = b""
        return array.array("I", data[: len(data) & ~3])

    def was_forked(self, vm: Identity) -> bool:
        return vm.serial in self.sources(vm.family, vm.serial + 1)


class Lineage:
    """Who came from whom. It knows the members that were listed before it was first asked."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._sources: dict[int, array.array[int]] = {}

    def ancestry(self, vm: Identity) -> list[Identity]:
        """The VM, its source, and so on up to the one that was booted."""
        if vm.family not in self._sources:
            self._sources[vm.family] = self._home.sources(vm.family)
        sources, line, serial = self._sources[vm.family], [vm], vm.serial
        while serial < len(sources) and sources[serial] < serial:
            serial = sources[serial]
            line.append(Identity(vm.family, serial))
        return line
