"""Decodes the interpreter's answer to one call. Nothing in it is trusted."""

import signal
from typing import Any

from . import _frames as wire
from . import _values as values
from ._errors import Error, InterpreterDied, ProtocolError, TooLarge
from ._output import Buffer, OnText, text_stream
from ._results import PythonResult

DICT_PATIENCE = 5.0
MAX_DISPLAY_COUNT = 1_000_000


class Answer:
    """What has come of one call's answer."""

    def __init__(self, name: str, on_stdout: OnText, on_stderr: OnText) -> None:
        self._name = name
        self.outcome: int | None = None
        self.handlers = {
            wire.DATA: text_stream(name, on_stdout),
            wire.STDERR: text_stream(name, on_stderr),
            # Those of threads between calls come on top of the call's own.
            wire.DISPLAYS: Buffer(name, 2 * wire.MAX_DISPLAYS, lenient=True),
            wire.VALUE: Buffer(name, values.MAX_SIZE),
        }

    def _load(self, text: bytes) -> Any:
        try:
            return values.loads(text, DICT_PATIENCE)
        except values.Collisions:
            raise ProtocolError(
                f"'{self._name}' sent a dict whose keys collide; do not trust that guest, or return a list"
            ) from None
        except ValueError:
            raise self.malformed() from None

    def malformed(self) -> ProtocolError:
        return ProtocolError(f"'{self._name}' sent a malformed value; do not trust that guest")

    def value(self) -> Any:
        return self._load(bytes(self.handlers[wire.VALUE]))

    def _displays(self) -> list[dict[str, Any]]:
        """They are loaded as one list, so that the limit on colliding keys holds for them all."""
        if not (sequence := bytes(self.handlers[wire.DISPLAYS])):
            return []
        if sequence.count(wire.RECORD_START) > MAX_DISPLAY_COUNT:
            raise TooLarge(f"'{self._name}' sent over {MAX_DISPLAY_COUNT} displays in one call; use a file")
        whole = (
            record for record in sequence.split(wire.RECORD_START)[1:] if record.endswith(wire.RECORD_END)
        )
        displays: list[Any] = self._load(b"[%b]" % b",".join(whole))
        if not all(isinstance(one, dict) and all(isinstance(mime, str) for mime in one) for one in displays):
            raise self.malformed()
        return displays

    def result(self, value: object, traceback: str | None) -> PythonResult:
        stdout, stderr = (
            bytes(self.handlers[kind]).decode(errors="replace") for kind in (wire.DATA, wire.STDERR)
        )
        return PythonResult(value, stdout, stderr, traceback, self._displays())

    def so_far(self) -> PythonResult:
        """After an interrupt, the traceback shows where the code was."""
        traceback = self.value() if self.outcome == wire.RAISED else None
        return self.result(None, traceback if isinstance(traceback, str) else None)

    def death(self) -> Error:
        match self.value():
            case [int(code), bool(out_of_memory)] if -signal.NSIG < code < 256:
                return _death(self._name, code, out_of_memory)
        return self.malformed()


def _death(name: str, code: int, out_of_memory: bool) -> InterpreterDied:
    if out_of_memory:
        cause = "ran out of memory and was killed"
    elif code < 0:
        cause = f"was killed by signal {-code} ({signal.strsignal(-code)})"
    else:
        cause = f"exited with {code}"
    advice = "; boot with more memory" if out_of_memory else ""
    message = f"the interpreter in '{name}' {cause}, and its variables are gone{advice}"
    return InterpreterDied(message, 128 - code if code < 0 else code, out_of_memory)
