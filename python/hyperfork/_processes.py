"""Processes that outlive the call that starts them. All their state is in the guest, and so in its clones."""

import contextlib
import itertools
import operator
import os
import signal as signals
import struct
from collections.abc import Iterable, Mapping, Sequence

from . import _agent as agent
from . import _frames as wire
from ._agent import DEFAULT_LIMIT, User, Word
from ._channel import Closed
from ._errors import ProtocolError, TooLarge
from ._link import Link
from ._output import Buffer, CommandOutput, OnBytes, salvaging
from ._results import ExecResult
from ._steps import Deadline, Steps

DESCRIPTION = struct.Struct("<8sQIiI4x")
RUNNING = 0xFFFFFFFF
MAX_LISTING = 64 << 20
DEFAULT_TERMINAL = "xterm"


def _checked_size(rows: int, columns: int) -> tuple[int, int]:
    if not all(0 < operator.index(number) < 1 << 16 for number in (rows, columns)):
        raise ValueError(f"a terminal has 1 to 65535 rows and columns, not {rows} and {columns}")
    return rows, columns


class Spawned:
    """A process's operations, as steps."""

    def __init__(self, link: Link, description: bytes) -> None:
        if len(description) < DESCRIPTION.size:
            raise ProtocolError(f"'{link.name}' described a process badly; do not trust that guest")
        self.link, self.description = link, description
        self._id, self.started, pid, status, tty = DESCRIPTION.unpack_from(description)
        self.pid: int = pid
        self.status: int | None = None if status < 0 else status
        self.tty = bool(tty)
        self.argv = [os.fsdecode(word) for word in description[DESCRIPTION.size :].split(b"\0")[:-1]]
        self.dropped = 0  # bytes that `read` has had to skip
        self._received = [b"", b""]  # by a read that was interrupted before it could return

    def _request(self) -> bytes:
        return wire.frame(wire.PROCESS, self._id)

    def _note(self, status: int) -> None:
        self.status = None if status == RUNNING else status

    def _tell(self, frames: Iterable[bytes], timeout: float | None) -> Steps[None]:
        deadline = Deadline(timeout)
        steps = agent.exchange(
            self.link, deadline, self._request(), itertools.chain(frames, [wire.done(0)]), {}
        )
        self._note((yield from agent.explained(self.link, deadline, steps)))

    def write(self, data: bytes | str, *, timeout: float | None = None) -> Steps[None]:
        """Adds to its input, and returns once its pipe or terminal has taken it all. Text goes as UTF-8."""
        return self._tell(wire.frames(wire.DATA, agent.as_bytes(data)), timeout)

    def close_stdin(self, *, timeout: float | None = None) -> Steps[None]:
        """Ends its input. On a terminal it types the end-of-file key."""
        return self._tell([wire.frame(wire.DATA)], timeout)

    def kill(self, signal: int = signals.SIGKILL, *, timeout: float | None = None) -> Steps[None]:
        """Signals its process group. SIGKILL reaches all that it started. It is no error if it has ended."""
        if not 0 < operator.index(signal) < signals.NSIG:
            raise ValueError(f"a signal is from 1 to {signals.NSIG - 1}, not {signal}")
        return self._tell([wire.number(wire.SIGNAL, signal)], timeout)

    def resize(self, rows: int, columns: int, *, timeout: float | None = None) -> Steps[None]:
        """Sets the size of its terminal."""
        if not self.tty:
            raise ValueError(f"process {self.pid} has no terminal; spawn it with tty=True")
        return self._tell(
            [wire.frame(wire.RESIZE, struct.pack("<HH", *_checked_size(rows, columns)))], timeout
        )

    def poll(self, *, timeout: float | None = None) -> Steps[int | None]:
        """Its status, or None while it runs."""
        yield from self._tell([], timeout)
        return self.status

    def _fetch(self, stream: int, deadline: Deadline) -> Steps[None]:
        """The guest counts the bytes as read only when we confirm them, so a timeout loses none."""
        with (
            yield from agent.dial(self.link, deadline, self._request() + wire.number(wire.READ, stream))
        ) as call:
            dropped = 0
            while (frame := (yield from call.next_frame()))[0] == wire.DROPPED:
                dropped += int.from_bytes(frame[1][:8], "little")
            if frame[0] != (wire.DATA, wire.STDERR)[stream]:
                raise call.channel.nonsense(f"a frame of type {frame[0]}")
            self._received[stream] += frame[1]
            self.dropped += dropped
            call.channel.send_instead(wire.done(0), Deadline(agent.KILL_PATIENCE))
            with contextlib.suppress(Closed, TimeoutError):
                self._note((yield from call.collect({})))

    def read(self, *, stderr: bool = False, timeout: float | None = None) -> Steps[bytes]:
        """Waits for the next bytes of its stdout, or of its stderr. Returns none at the stream's end."""
        deadline, stream = Deadline(timeout), int(bool(stderr))
        if not self._received[stream]:
            yield from agent.explained(self.link, deadline, self._fetch(stream, deadline))
        data, self._received[stream] = self._received[stream], b""
        return data

    def wait(
        self,
        *,
        timeout: float | None = None,
        check: bool = False,
        limit: int = DEFAULT_LIMIT,
        on_stdout: OnBytes = None,
        on_stderr: OnBytes = None,
    ) -> Steps[ExecResult]:
        """Waits for its end, and returns its status and its output from the start, whether read or not.

        A timeout leaves it running. The other arguments are as for `exec`.
        """
        deadline, output = Deadline(timeout), CommandOutput(self.link.name, limit, on_stdout, on_stderr)

        def skip(payload: bytes) -> None:
            output.skipped += int.from_bytes(payload[:8], "little")

        request, handlers = self._request() + wire.frame(wire.WAIT), {**output.handlers, wire.DROPPED: skip}
        with salvaging(output.result):
            steps = agent.exchange(self.link, deadline, request, (), handlers)
            self.status = output.status = yield from agent.explained(self.link, deadline, steps)
        return agent.checked(self.link, self.argv or ["the process"], output.result(), check)


def spawn(
    link: Link,
    deadline: Deadline,
    argv: Sequence[Word],
    env: Mapping[str, str],
    cwd: Word | None,
    user: User,
    size: tuple[int, int] | None,
) -> Steps[Spawned]:
    """With a size, it gets a terminal."""
    terminal = [] if size is None else [b"tty=%d,%d" % _checked_size(*size)]
    env = {"TERM": DEFAULT_TERMINAL, **env} if terminal else env
    request = agent.request(wire.SPAWN, agent.command(argv, env, cwd, user, *terminal))
    description = Buffer(link.name, wire.MAX_FRAME)
    yield from agent.exchange(link, deadline, request, (), {wire.DESCRIPTION: description})
    return Spawned(link, bytes(description))


def find(link: Link, deadline: Deadline, ended: bool) -> Steps[list[Spawned]]:
    found, room = list[Spawned](), MAX_LISTING

    def add(description: bytes) -> None:
        nonlocal room
        # Each word's object takes far more memory than its bytes.
        room -= len(description) + 64 * description.count(0) + 1024
        if room < 0:
            raise TooLarge(f"the list of processes in '{link.name}' is over {MAX_LISTING >> 20} MiB")
        found.append(Spawned(link, description))

    yield from agent.exchange(link, deadline, wire.frame(wire.PROCESSES), (), {wire.DESCRIPTION: add})
    return sorted((one for one in found if ended or one.status is None), key=lambda one: one.started)
