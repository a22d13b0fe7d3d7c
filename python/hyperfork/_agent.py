"""Requests to the guest's agent; see kvmtool/protocol/agent_abi.h. Nothing that it answers is trusted."""

import contextlib
import errno
import itertools
import os
import signal
import stat
import struct
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from . import _frames as wire
from ._channel import Channel, Closed
from ._errors import Error, GuestOSError, ProtocolError, Timeout, TooLarge, VmReset, excerpt
from ._link import Link
from ._results import ExecResult
from ._steps import Deadline, Steps

T = TypeVar("T")
Word: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
User: TypeAlias = str | int | None  # "USER[:GROUP]", a number, or the default

SOCKET = ".vsock"
CONNECT = b"CONNECT 4846\n"
ENTRY = struct.Struct("<IIq")
DEFAULT_LIMIT = 256 << 20
KILL_PATIENCE = 5.0
GREETING_PATIENCE = 30.0


def _encode(word: Word) -> bytes:
    encoded = os.fsencode(word)
    if b"\0" in encoded:
        raise ValueError(f"{word!r} has a zero byte, which no argument, variable or path can hold")
    return encoded


def _bytes(data: bytes | str) -> bytes:
    return (
        data.encode()
        if isinstance(data, str)
        else data
        if isinstance(data, bytes)
        else bytes(memoryview(data))
    )


def _request(kind: int, payload: bytes) -> bytes:
    if len(payload) > wire.MAX_FRAME:
        raise TooLarge(
            f"a command or path may take {wire.MAX_FRAME >> 10} KiB; pass more as input or in a file"
        )
    return wire.frame(kind, payload)


def exchange(
    link: Link,
    deadline: Deadline,
    request: bytes,
    more: Iterable[bytes],
    limits: Mapping[int, int],
    *,
    kill: bool = False,
) -> Steps[tuple[int, dict[int, bytes]]]:
    """Returns the number that ends the answer, and its frames joined by kind, each kind within its limit.

    With `kill`, the request is a command, which must not outlive the call.
    """
    if link.maybe_paused:
        yield from link.require_running(deadline)
    with (yield from link.open(SOCKET, deadline)) as channel:
        generation = None
        try:
            channel.send(CONNECT + request, more)
            link.generation = generation = yield from _greeting(channel)
            return (yield from _collect(channel, limits))
        except Closed:
            raise Closed(generation) from None
        except (GeneratorExit, GuestOSError, ProtocolError):
            raise
        except BaseException:
            if kill:
                yield from _kill(channel, generation is not None)
            raise


def _greeting(channel: Channel) -> Steps[int]:
    """Returns the part of the caller's port that holds the VM's generation; see docs/reference/vsock.md."""
    line = yield from channel.read_line(32)
    if not line.startswith(b"OK ") or not line[3:-1].isdigit():
        raise channel.nonsense("no greeting")
    return int(line[3:-1]) >> 20


def _kill(channel: Channel, greeted: bool) -> Steps[None]:
    """Hanging up kills it too, but later, and a clone that is made meanwhile would let it run on."""
    channel.send_instead(wire.frame(wire.SIGNAL, struct.pack("<I", signal.SIGKILL)), Deadline(KILL_PATIENCE))
    with contextlib.suppress(Error, Closed):
        if not greeted:
            yield from _greeting(channel)
        while (yield from channel.read_frame())[0] not in (wire.DONE, wire.ERROR):
            pass


def _collect(channel: Channel, limits: Mapping[int, int]) -> Steps[tuple[int, dict[int, bytes]]]:
    received = {kind: bytearray() for kind in limits}
    while True:
        kind, payload = yield from channel.read_frame()
        if kind == wire.DONE and len(payload) == 4:
            return int.from_bytes(payload, "little"), {kind: bytes(data) for kind, data in received.items()}
        if kind == wire.ERROR and b"does not know the record 'user=" in payload:
            raise GuestOSError(
                f"the agent in '{channel.name}' is too old for this; build its image again", errno.EOPNOTSUPP
            )
        if kind == wire.ERROR and len(payload) >= 4:
            raise GuestOSError(
                f"in '{channel.name}': {excerpt(payload[4:])}", int.from_bytes(payload[:4], "little")
            )
        if kind not in limits:
            raise channel.nonsense(f"a frame of type {kind}")
        if (
            kind == wire.ENTRY
            and len(payload) >= ENTRY.size
            and not stat.S_ISREG(ENTRY.unpack_from(payload)[0])
        ):
            raise GuestOSError(
                f"in '{channel.name}': that is a folder; name a file, or use `lkvm cp`", errno.EISDIR
            )
        if len(received[kind]) + len(payload) > limits[kind]:
            raise TooLarge(f"'{channel.name}' sent over {limits[kind]} bytes; ask for less, or raise `limit`")
        received[kind] += payload


def _has_left(link: Link, deadline: Deadline, generation: int | None) -> Steps[bool]:
    """This notices a reset that the guest or another process asked for."""
    if generation is None:
        return False
    deadline = deadline.within(GREETING_PATIENCE)
    with contextlib.suppress(Closed, Timeout), (yield from link.open(SOCKET, deadline)) as channel:
        channel.send(CONNECT)
        return (yield from _greeting(channel)) != generation
    return False


def explained(link: Link, deadline: Deadline, steps: Steps[T], otherwise: Error | None = None) -> Steps[T]:
    """Turns a closed connection into its cause. `otherwise` is for a VM that still runs."""
    resets = link.resets
    try:
        return (yield from steps)
    except Closed as closed:
        generation = closed.generation
    reset = VmReset(f"'{link.name}' was reset during the call, and is back at its checkpoint; call again")
    if link.resets != resets and link.is_live():
        raise reset
    yield from link.require_running(deadline)
    if (yield from _has_left(link, deadline, generation)):
        raise reset
    raise otherwise or ProtocolError(
        f"the agent in '{link.name}' hung up or is absent; see that the VM has vsock, and its image the agent"
    )


def ping(link: Link, deadline: Deadline, request: int = wire.PING) -> Steps[None]:
    yield from exchange(link, deadline, wire.frame(request), (), {})


def sync(link: Link, deadline: Deadline) -> Steps[None]:
    """An older agent has no request for it."""
    try:
        yield from ping(link, deadline, wire.SYNC)
    except GuestOSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        yield from execute(link, deadline, ["sync"], b"", {}, None, wire.MAX_OUTPUT)


def _command(argv: Sequence[Word], env: Mapping[str, str], user: User, *others: bytes) -> bytes:
    if isinstance(argv, str | bytes):
        raise TypeError('a command is a list of words; for a shell, give ["sh", "-c", TEXT]')
    if not argv:
        raise ValueError("the command is empty; give at least the program")
    if any(not key or "=" in key for key in env):
        raise ValueError("the name of an environment variable cannot be empty or have '='")
    records = [b"arg=" + _encode(word) for word in argv]
    records += [b"env=%b=%b" % (_encode(key), _encode(value)) for key, value in env.items()]
    records += [] if user is None else [b"user=" + _encode(str(user))]
    return _request(wire.EXEC, b"".join(record + b"\0" for record in (*records, *others)))


def start(link: Link, deadline: Deadline, argv: Sequence[Word], user: User) -> Steps[None]:
    yield from exchange(link, deadline, _command(argv, {}, user, b"detach="), (), {})


def execute(
    link: Link,
    deadline: Deadline,
    argv: Sequence[Word],
    stdin: bytes | str,
    env: Mapping[str, str],
    cwd: Word | None,
    limit: int,
    user: User = None,
) -> Steps[ExecResult]:
    request = _command(argv, env, user, *([] if cwd is None else [b"cwd=" + _encode(cwd)]))
    more = itertools.chain(wire.frames(wire.DATA, _bytes(stdin)), [wire.frame(wire.DATA)])
    status, output = yield from exchange(
        link, deadline, request, more, {wire.DATA: limit, wire.STDERR: limit}, kill=True
    )
    return ExecResult(status, output[wire.DATA], output[wire.STDERR])


def read_file(link: Link, deadline: Deadline, path: Word, limit: int) -> Steps[bytes]:
    limits = {wire.ENTRY: wire.MAX_FRAME, wire.DATA: limit}
    _, received = yield from exchange(link, deadline, _request(wire.GET, _encode(path)), (), limits)
    return received[wire.DATA]


def write_file(
    link: Link, deadline: Deadline, path: Word, data: bytes | str, mode: int, user: User
) -> Steps[None]:
    if not 0 <= mode <= 0o7777:
        raise ValueError(f"the mode must be from 0 to 0o7777, not {mode:#o}")
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    entry = wire.frame(wire.ENTRY, ENTRY.pack(stat.S_IFREG | mode, nanoseconds, seconds))
    more = itertools.chain([entry], wire.frames(wire.DATA, _bytes(data)), [wire.done(0)])
    kind, owner = (wire.PUT, b"") if user is None else (wire.PUT_AS, _encode(str(user)) + b"\0")
    yield from exchange(link, deadline, _request(kind, owner + _encode(path) + b"\0"), more, {})
