"""Requests to the guest's agent; see kvmtool/protocol/agent_abi.h. Nothing that it answers is trusted."""

import contextlib
import errno
import itertools
import os
import signal
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from . import _frames as wire
from ._channel import Channel, Closed
from ._errors import CommandError, Error, GuestOSError, ProtocolError, Timeout, TooLarge, VmReset, excerpt
from ._link import Link
from ._output import CommandOutput
from ._results import ExecResult
from ._steps import Deadline, Steps, naps

T = TypeVar("T")
Word: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
User: TypeAlias = str | int | None  # "USER[:GROUP]", a number, or the default
Handlers: TypeAlias = Mapping[int, Callable[[bytes], object]]  # for each kind of frame that may come

SOCKET = ".vsock"
CONNECT = b"CONNECT 4846\n"
DEFAULT_LIMIT = 256 << 20
KILL_PATIENCE = 5.0
GREETING_PATIENCE = 30.0
POWER_OFF_PATIENCE = 10.0


def encode(word: Word) -> bytes:
    encoded = os.fsencode(word)
    if b"\0" in encoded:
        raise ValueError(f"{word!r} has a zero byte, which no argument, variable or path can hold")
    return encoded


def as_bytes(data: bytes | str) -> bytes:
    return (
        data.encode()
        if isinstance(data, str)
        else data
        if isinstance(data, bytes)
        else bytes(memoryview(data))
    )


def request(kind: int, payload: bytes) -> bytes:
    if len(payload) > wire.MAX_FRAME:
        raise TooLarge(
            f"a command or path may take {wire.MAX_FRAME >> 10} KiB; pass more as input or in a file"
        )
    return wire.frame(kind, payload)


class Call:
    """One request's connection."""

    def __init__(self, link: Link, channel: Channel) -> None:
        self.link, self.channel = link, channel
        self.generation: int | None = None  # known once the guest has taken the call
        self.in_handler = False  # A failure is then the host's own, and the guest's work goes on.

    def __enter__(self) -> "Call":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.channel.__exit__()
        if isinstance(error, Closed):
            error.generation = self.generation

    def next_frame(self) -> Steps[tuple[int, bytes]]:
        """Raises the agent's errors."""
        if self.generation is None:
            self.link.generation = self.generation = yield from _greeting(self.channel)
        kind, payload = yield from self.channel.read_frame()
        if kind != wire.ERROR or len(payload) < 4:
            return kind, payload
        if payload[4:].startswith(
            (b"the agent has no request", b"the agent does not know the record 'user=")
        ):
            raise GuestOSError(
                f"the agent in '{self.link.name}' is too old for this; build its image again",
                errno.EOPNOTSUPP,
            )
        raise GuestOSError(
            f"in '{self.link.name}': {excerpt(payload[4:])}", int.from_bytes(payload[:4], "little")
        )

    def collect(self, handlers: Handlers) -> Steps[int]:
        """Returns the number that ends the answer."""
        while True:
            kind, payload = yield from self.next_frame()
            if kind == wire.DONE and len(payload) == 4:
                return int.from_bytes(payload, "little")
            if kind not in handlers:
                raise self.channel.nonsense(f"a frame of type {kind}")
            self.in_handler = True
            if (returned := handlers[kind](payload)) is not None and isinstance(returned, Awaitable):
                yield from self.channel.await_callback(returned)
            self.in_handler = False

    def collect_rest(self, handlers: Handlers, failure: BaseException) -> Steps[int | None]:
        """For a call that has failed: only after a timeout is its output kept. None if it has no end."""
        with contextlib.suppress(Error, Closed):
            if isinstance(failure, Timeout):
                with contextlib.suppress(TooLarge):
                    return (yield from self.collect(handlers))
            return (yield from self.collect(dict.fromkeys(handlers, len)))
        return None


Cancel: TypeAlias = Callable[[Call, BaseException], Steps[None]] | None


def dial(link: Link, deadline: Deadline, first: bytes, more: Iterable[bytes] = ()) -> Steps[Call]:
    if link.maybe_paused:
        yield from link.require_running(deadline)
    channel = yield from link.open(SOCKET, deadline)
    try:
        channel.send(CONNECT + first, more)
    except BaseException:
        channel.__exit__()
        raise
    return Call(link, channel)


def exchange(
    link: Link,
    deadline: Deadline,
    first: bytes,
    more: Iterable[bytes],
    handlers: Handlers,
    cancel: Cancel = None,
) -> Steps[int]:
    """Returns the number that ends the answer. `cancel` stops work that must not outlive a failed call."""
    with (yield from dial(link, deadline, first, more)) as call:
        try:
            return (yield from call.collect(handlers))
        except (Closed, GeneratorExit):
            raise
        except BaseException as failure:
            if cancel and (call.in_handler or not isinstance(failure, GuestOSError | ProtocolError)):
                yield from cancel(call, failure)
            raise


def _greeting(channel: Channel) -> Steps[int]:
    """Returns the part of the caller's port that holds the VM's generation; see docs/reference/vsock.md."""
    line = yield from channel.read_line(32)
    if not line.startswith(b"OK ") or not line[3:-1].isdigit():
        raise channel.nonsense("no greeting")
    return int(line[3:-1]) >> 20


def _has_left(link: Link, deadline: Deadline, generation: int | None) -> Steps[bool]:
    """This notices a reset that the guest or another process asked for.

    A guest that powers off closes its connections a moment before the VM ends, and that raises VmEnded here.
    """
    if generation is None:
        return False
    deadline = deadline.within(GREETING_PATIENCE)
    with contextlib.suppress(Timeout):
        for nap in naps(Deadline(POWER_OFF_PATIENCE), 0.05):
            with contextlib.suppress(Closed), (yield from link.open(SOCKET, deadline)) as channel:
                channel.send(CONNECT)
                return (yield from _greeting(channel)) != generation
            yield nap
            yield from link.require_running(deadline)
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


def ping(link: Link, deadline: Deadline, kind: int = wire.PING) -> Steps[None]:
    yield from exchange(link, deadline, wire.frame(kind), (), {})


def sync(link: Link, deadline: Deadline) -> Steps[None]:
    """An older agent has no request for it."""
    try:
        yield from ping(link, deadline, wire.SYNC)
    except GuestOSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        yield from execute(
            link, deadline, command(["sync"], {}, None, None), b"", CommandOutput(link.name, wire.MAX_OUTPUT)
        )


def command(
    argv: Sequence[Word], env: Mapping[str, str], cwd: Word | None, user: User, *others: bytes
) -> bytes:
    """The payload of an EXEC or a SPAWN."""
    if isinstance(argv, str | bytes):
        raise TypeError('a command is a list of words; for a shell, give ["sh", "-c", TEXT]')
    if not argv:
        raise ValueError("the command is empty; give at least the program")
    if any(not key or "=" in key for key in env):
        raise ValueError("the name of an environment variable cannot be empty or have '='")
    records = [b"arg=" + encode(word) for word in argv]
    records += [b"env=%b=%b" % (encode(key), encode(value)) for key, value in env.items()]
    records += [] if user is None else [b"user=" + encode(str(user))]
    records += [] if cwd is None else [b"cwd=" + encode(cwd)]
    return b"".join(record + b"\0" for record in (*records, *others))


def start(link: Link, deadline: Deadline, payload: bytes) -> Steps[None]:
    """Detaches a command, which the agent then forgets."""
    yield from exchange(link, deadline, request(wire.EXEC, payload + b"detach=\0"), (), {})


def execute(
    link: Link, deadline: Deadline, payload: bytes, stdin: bytes | str, output: CommandOutput
) -> Steps[ExecResult]:
    def kill(call: Call, failure: BaseException) -> Steps[None]:
        """Hanging up kills it too, but later, and a clone that is made meanwhile would let it run on."""
        call.channel.send_instead(wire.number(wire.SIGNAL, signal.SIGKILL), Deadline(KILL_PATIENCE))
        if (status := (yield from call.collect_rest(output.handlers, failure))) is not None:
            output.status = status

    more = itertools.chain(wire.frames(wire.DATA, as_bytes(stdin)), [wire.frame(wire.DATA)])
    output.status = yield from exchange(
        link, deadline, request(wire.EXEC, payload), more, output.handlers, kill
    )
    return output.result()


def checked(link: Link, argv: Sequence[Word], result: ExecResult, check: bool) -> ExecResult:
    if check and result.status:
        message = f"{excerpt(os.fsdecode(argv[0]))} exited with {result.status} in '{link.name}'"
        raise CommandError(f"{message}\n{excerpt(result.stderr)}".rstrip(), result)
    return result
