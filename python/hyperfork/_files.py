"""Requests about the guest's files."""

import errno
import itertools
import os
import stat
import struct
import time
from collections.abc import Callable, Iterable, Iterator

from . import _agent as agent
from . import _frames as wire
from ._agent import User, Word
from ._download import Download
from ._errors import GuestOSError, ProtocolError, TooLarge
from ._link import Link
from ._output import Buffer
from ._results import FileStat
from ._steps import Deadline, Steps

FILE = struct.Struct("<IIqQII")
MAX_LISTING = 64 << 20
MAX_NAMES = 2_000_000


def _check_mode(mode: int) -> None:
    if not 0 <= mode <= 0o7777:
        raise ValueError(f"the mode must be from 0 to 0o7777, not {mode:#o}")


def _ask(link: Link, deadline: Deadline, kind: int, path: Word, **options: bool | str) -> Steps[bytes]:
    """An option that is false is left out, and one that is true has no value."""
    records = [
        f"{key}={'' if value is True else value}" for key, value in options.items() if value is not False
    ]
    request = agent.request(kind, b"\0".join(map(agent.encode, [path, *records])))
    answer = Buffer(link.name, MAX_LISTING)
    yield from agent.exchange(link, deadline, request, (), {wire.DATA: answer})
    return bytes(answer)


def status(link: Link, deadline: Deadline, path: Word, follow_symlinks: bool) -> Steps[FileStat]:
    answer = yield from _ask(link, deadline, wire.STAT, path, follow=bool(follow_symlinks))
    if len(answer) != FILE.size:
        raise ProtocolError(f"'{link.name}' described a file badly; do not trust that guest")
    mode, nanoseconds, seconds, size, uid, gid = FILE.unpack(answer)
    return FileStat(mode & 0xFFFF, size, seconds + nanoseconds / 1e9, uid, gid)


def listdir(link: Link, deadline: Deadline, path: Word) -> Steps[list[str]]:
    """A caller may join a name to a path of the host's, so each must be a plain one."""
    listing = yield from _ask(link, deadline, wire.LIST, path)
    # Each name's object takes far more memory than its bytes.
    if listing.count(0) > MAX_NAMES:
        raise TooLarge(f"that folder in '{link.name}' has over {MAX_NAMES} names; list it with a command")
    names = listing.split(b"\0")[:-1]
    if any(name in (b"", b".", b"..") or b"/" in name for name in names):
        raise ProtocolError(f"'{link.name}' listed a name that no file can have; do not trust that guest")
    return sorted(map(os.fsdecode, names))


def remove(link: Link, deadline: Deadline, path: Word, recursive: bool) -> Steps[None]:
    yield from _ask(link, deadline, wire.REMOVE, path, recursive=bool(recursive))


def mkdir(
    link: Link, deadline: Deadline, path: Word, mode: int, parents: bool, exist_ok: bool, user: User
) -> Steps[None]:
    _check_mode(mode)
    flags = {"parents": bool(parents), "exist_ok": bool(exist_ok)}
    yield from _ask(
        link, deadline, wire.MKDIR, path, mode=f"{mode:o}", user=user is not None and str(user), **flags
    )


def read_file(link: Link, deadline: Deadline, path: Word, limit: int) -> Steps[bytes]:
    def check(entry: bytes) -> None:
        if not stat.S_ISREG(int.from_bytes(entry[:2], "little")):
            raise GuestOSError(
                f"in '{link.name}': that is a folder; name a file, or use `download`", errno.EISDIR
            )

    request, data = agent.request(wire.GET, agent.encode(path)), Buffer(link.name, limit)
    yield from agent.exchange(link, deadline, request, (), {wire.ENTRY: check, wire.DATA: data})
    return bytes(data)


def download(link: Link, deadline: Deadline, source: Word, destination: Word, limit: int) -> Steps[None]:
    path = agent.encode(source)
    with Download(link.name, os.path.basename(path), agent.encode(destination), limit) as copy:
        handlers = {wire.ENTRY: copy.begin_entry, wire.DATA: copy.write}
        yield from agent.exchange(link, deadline, agent.request(wire.GET, path), (), handlers)
        copy.finish_file()


def _entry(mode: int, modified_ns: int, path: bytes = b"") -> bytes:
    seconds, nanoseconds = divmod(modified_ns, 10**9)
    return wire.frame(wire.ENTRY, wire.ENTRY_HEAD.pack(mode, nanoseconds, seconds) + path)


def put(
    link: Link,
    deadline: Deadline,
    path: bytes,
    name: bytes,
    user: User,
    frames: Callable[[], Iterable[bytes]],
) -> Steps[None]:
    """The parent folders are made only when they turn out to be missing, which saves a request."""
    kind, owner = (wire.PUT, b"") if user is None else (wire.PUT_AS, agent.encode(str(user)) + b"\0")
    request, parent = agent.request(kind, owner + path + b"\0" + name), os.path.dirname(path)

    def send() -> Steps[int]:
        return agent.exchange(link, deadline, request, itertools.chain(frames(), [wire.done(0)]), {})

    try:
        yield from send()
        return
    except GuestOSError as error:
        if error.errno != errno.ENOENT or not parent:
            raise
        missing = error
    try:
        yield from mkdir(link, deadline, parent, 0o755, True, True, user)
    except GuestOSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        raise GuestOSError(
            f"{missing}. Its agent is too old to make folders; build its image again", errno.ENOENT
        ) from None
    yield from send()


def write_file(
    link: Link, deadline: Deadline, path: Word, data: bytes | str, mode: int, user: User
) -> Steps[None]:
    _check_mode(mode)
    if agent.encode(path).endswith(b"/"):
        raise GuestOSError(
            f"in '{link.name}': a path that ends in / is a folder's; name a file", errno.EISDIR
        )
    entry, content = _entry(stat.S_IFREG | mode, time.time_ns()), agent.as_bytes(data)
    return put(
        link,
        deadline,
        agent.encode(path),
        b"",
        user,
        lambda: itertools.chain([entry], wire.frames(wire.DATA, content)),
    )


def _tree(top: bytes) -> Iterator[bytes]:
    """The frames of a file or a folder. Only the top link is followed, and special files are left out."""
    waiting = [b""]
    while waiting:
        below = waiting.pop()
        path = os.path.join(top, below) if below else top
        file = os.stat(path, follow_symlinks=not below)
        mode = stat.S_IFMT(file.st_mode) | file.st_mode & 0o777
        if stat.S_ISLNK(mode):
            yield _entry(mode, file.st_mtime_ns, below + b"\0" + os.readlink(path))
        elif stat.S_ISDIR(mode):
            yield _entry(mode, file.st_mtime_ns, below)
            waiting += (os.path.join(below, name) for name in sorted(os.listdir(path), reverse=True))
        elif stat.S_ISREG(mode):
            with open(path, "rb", buffering=0) as content:
                yield _entry(mode, file.st_mtime_ns, below)
                while data := content.read(wire.MAX_FRAME):
                    yield wire.frame(wire.DATA, data)


def outgoing(source: Word) -> tuple[bytes, Callable[[], Iterable[bytes]]]:
    """The name and the frames with which `put` copies a file or a folder of the host's."""
    top = agent.encode(source)
    mode = os.stat(top).st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        raise ValueError(f"{os.fsdecode(top)} is neither a file nor a folder; send a stream with `spawn`")
    return os.path.basename(top) if stat.S_ISREG(mode) else b"", lambda: _tree(top)


def upload(link: Link, deadline: Deadline, source: Word, destination: Word, user: User) -> Steps[None]:
    name, frames = outgoing(source)
    return put(link, deadline, agent.encode(destination), name, user, frames)
