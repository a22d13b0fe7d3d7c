"""One connection to a VM's control socket or agent, which carries frames."""

import contextlib
import itertools
import socket
from collections.abc import Awaitable, Iterable

from ._errors import ProtocolError, Timeout
from ._frames import HEADER, MAX_FRAME
from ._home import Home
from ._steps import Deadline, Steps, Wait, naps


class Closed(Exception):
    """Nobody listens, or the peer has hung up. It never reaches the user, who is told why instead."""

    def __init__(self, generation: int | None = None) -> None:
        super().__init__(generation)
        self.generation = generation  # the VM's, when its guest took the call


def too_late(name: str, deadline: Deadline) -> Timeout:
    return Timeout(f"'{name}' did not answer within {deadline.timeout:g} s; allow a longer timeout")


class Channel:
    """Sends while it waits to receive, so that neither side can block the other."""

    def __init__(self, connection: socket.socket, name: str, deadline: Deadline) -> None:
        self.name = name
        self._socket, self._deadline = connection, deadline
        self._received = bytearray()
        self._sending = memoryview(b"")
        self._unsent = iter(list[bytes]())

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def send(self, first: bytes, rest: Iterable[bytes] = ()) -> None:
        """What the socket cannot take now goes during `read`."""
        self._unsent = itertools.chain(self._unsent, (first,), rest)
        self._flush()

    def await_callback(self, returned: Awaitable[object]) -> Steps[None]:
        """A callback that is still running at the deadline is cancelled."""
        yield Wait(self._deadline.remaining(), awaitable=returned)
        if not self._deadline.left():
            raise too_late(self.name, self._deadline)

    def send_instead(self, data: bytes, deadline: Deadline) -> None:
        """Drops the parts that have not begun to go, and sets a new deadline."""
        self._unsent, self._deadline = iter(()), deadline
        self.send(data)

    def _flush(self) -> None:
        try:
            while self._sending or (part := next(self._unsent, None)) is not None:
                self._sending = self._sending or memoryview(part or b"")
                self._sending = self._sending[self._socket.send(self._sending, socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            pass
        except ConnectionError:
            # The peer may have said why before it went.
            self._sending, self._unsent = memoryview(b""), iter(())

    def _fill(self, size: int) -> Steps[None]:
        """Takes nothing, so a read that is interrupted here can be made again."""
        while len(self._received) < size:
            if not (left := self._deadline.left()):
                raise too_late(self.name, self._deadline)
            yield Wait(left, self._socket.fileno(), bool(self._sending))
            if self._sending:
                self._flush()
            try:
                data = self._socket.recv(64 << 10)
            except BlockingIOError:
                continue
            except ConnectionError:
                data = b""
            if not data:
                raise Closed
            self._received += data

    def read(self, size: int) -> Steps[bytes]:
        yield from self._fill(size)
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    def read_line(self, limit: int) -> Steps[bytes]:
        while (end := self._received.find(b"\n", 0, limit)) < 0 and len(self._received) < limit:
            yield from self._fill(len(self._received) + 1)
        return (yield from self.read(limit if end < 0 else end + 1))

    def read_frame(self, limit: int = MAX_FRAME) -> Steps[tuple[int, bytes]]:
        yield from self._fill(HEADER.size)
        kind, size = HEADER.unpack_from(self._received)
        if size > limit:
            raise self.nonsense(f"a frame of {size} bytes")
        yield from self._fill(HEADER.size + size)
        del self._received[: HEADER.size]
        return kind, (yield from self.read(size))

    def nonsense(self, what: str) -> ProtocolError:
        return ProtocolError(f"'{self.name}' sent {what}, against the protocol; do not trust that guest")


def connect(home: Home, name: str, suffix: str, deadline: Deadline) -> Steps[Channel]:
    for nap in naps(deadline, 0.05):
        try:
            with contextlib.suppress(BlockingIOError):
                return Channel(home.connect(name + suffix), name, deadline)
        except (FileNotFoundError, ConnectionError):
            raise Closed from None
        yield nap
    raise too_late(name, deadline)
