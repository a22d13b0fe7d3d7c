"""Holds what a guest sends, within limits, and passes it to the caller's callbacks."""

import codecs
import contextlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

from . import _frames as wire
from ._errors import Interrupted, TooLarge
from ._results import ExecResult, PythonResult

# What a callback returns is ignored, unless it can be awaited.
OnBytes: TypeAlias = Callable[[bytes], object] | None
OnText: TypeAlias = Callable[[str], object] | None

TAIL_SIZE = 1 << 20
UNKNOWN_STATUS = -1


class Buffer:
    """Past the limit it raises TooLarge, or with `lenient` drops the rest."""

    def __init__(self, name: str, limit: int, *, lenient: bool = False) -> None:
        self._name, self._limit, self._lenient = name, limit, lenient
        self._data = bytearray()
        self.dropped = 0

    def __call__(self, payload: bytes) -> object:
        room = self._limit - len(self._data)
        self._data += payload[: max(room, 0)]
        if len(payload) > room:
            self.dropped += len(payload) - room
            if not self._lenient:
                raise TooLarge(
                    f"'{self._name}' sent over {self._limit} bytes; ask for less, or raise `limit`"
                )
        return None

    def __bytes__(self) -> bytes:
        return bytes(self._data)


class Stream(Buffer):
    """Has no limit, since it keeps only the end of what it passes on."""

    def __init__(self, callback: Callable[[bytes], object]) -> None:
        super().__init__("", TAIL_SIZE)
        self._callback = callback

    def __call__(self, payload: bytes) -> object:
        self._data += payload
        if (excess := len(self._data) - TAIL_SIZE) > 0:
            del self._data[:excess]
            self.dropped += excess
        return self._callback(payload) if payload else None


def _check(callback: object) -> None:
    if not callable(callback):
        raise TypeError(f"on_stdout and on_stderr take a function, not a {type(callback).__name__}")


def bytes_stream(name: str, limit: int, callback: OnBytes) -> Buffer:
    if callback is None:
        return Buffer(name, limit)
    _check(callback)
    return Stream(callback)


def text_stream(name: str, callback: OnText) -> Buffer:
    """A character that is split between frames reaches the callback whole."""
    if callback is None:
        # What was written between calls comes first, and may overshoot its limit by a pipeful.
        return Buffer(name, wire.MAX_OUTPUT + wire.MAX_BACKLOG + wire.MAX_FRAME, lenient=True)
    _check(callback)
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return Stream(lambda payload: callback(text) if (text := decoder.decode(payload)) else None)


class CommandOutput:
    def __init__(self, name: str, limit: int, on_stdout: OnBytes = None, on_stderr: OnBytes = None) -> None:
        self._stdout, self._stderr = (
            bytes_stream(name, limit, on_stdout),
            bytes_stream(name, limit, on_stderr),
        )
        self.handlers: dict[int, Callable[[bytes], object]] = {
            wire.DATA: self._stdout,
            wire.STDERR: self._stderr,
        }
        self.status = UNKNOWN_STATUS
        self.skipped = 0  # by the guest

    def result(self) -> ExecResult:
        dropped = self.skipped + self._stdout.dropped + self._stderr.dropped
        return ExecResult(self.status, bytes(self._stdout), bytes(self._stderr), dropped)


@contextlib.contextmanager
def salvaging(so_far: Callable[[], ExecResult | PythonResult]) -> Iterator[None]:
    """Gives an exception that cuts a call short what the call has printed."""
    try:
        yield
    except Interrupted as error:
        error.result = error.result or so_far()
        raise
