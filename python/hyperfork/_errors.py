"""The exceptions. Each keeps its constructor's arguments in `args`, so that it can cross processes."""

from ._results import ExecResult, FunctionResult, PythonResult


class Error(Exception):
    """The base of all the others."""

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


class NotInstalled(Error):
    """lkvm, its kernel or the named image is missing."""


class BootError(Error):
    """The VM could not start, or ended before its agent answered."""


class NoSuchVm(Error):
    """No live VM has the name."""


class Refused(Error):
    """The VM cannot do this, and runs on."""


class Interrupted(Error):
    """The base of those that cut a call short. `result` has the output of `exec`, `python` or `wait`."""

    result: ExecResult | PythonResult | None = None


class VmEnded(Interrupted):
    """The VM has ended. The status is None if its record is gone."""

    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message, status)
        self.status = status


class VmReset(Interrupted):
    """The VM was rewound to its checkpoint during the call, and runs on from there."""


class Timeout(Interrupted, TimeoutError):
    """The time allowed has passed."""


class GuestOSError(Error):
    """The guest could not start a command, or read or write a file."""

    def __init__(self, message: str, errno: int) -> None:
        super().__init__(message, errno)
        self.errno = errno


class CommandError(Error):
    """A command's status was not 0."""

    def __init__(self, message: str, result: ExecResult) -> None:
        super().__init__(message, result)
        self.result = result


class PythonError(Error):
    """Code in the guest raised an exception."""

    def __init__(self, message: str, result: PythonResult) -> None:
        super().__init__(message, result)
        self.result = result


class InterpreterDied(Interrupted):
    """The guest's interpreter ended, with its variables. The next call starts a new one.

    The status is its exit status or 128 plus the signal, and None if that is not known.
    """

    def __init__(self, message: str, status: int | None = None, out_of_memory: bool = False) -> None:
        super().__init__(message, status, out_of_memory)
        self.status, self.out_of_memory = status, out_of_memory


class TooLarge(Interrupted):
    """A request or an answer is over its limit."""


class ProtocolError(Error):
    """The guest's answer made no sense, or never came."""


class Fault(Error):
    """A Function's program crashed. `signal` is the one that would have ended it on Linux."""

    def __init__(self, message: str, address: int, signal: int) -> None:
        super().__init__(message, address, signal)
        self.address, self.signal = address, signal


class Denied(Error):
    """A Function's program made a system call that nothing allows."""


class MemoryLimit(Error):
    """A Function's program needed more memory than it has, or wrote too much."""


class Unsupported(Error):
    """A Function's program needs Linux, for threads, fork or shared libraries."""


class BadProgram(Error):
    """A Function's file cannot be run, or it ended before its snapshot."""


class ExitError(Error):
    """A Function's program exited with a status other than 0."""

    def __init__(self, message: str, result: FunctionResult) -> None:
        super().__init__(message, result)
        self.result = result


def add_note(error: BaseException, note: str) -> None:
    """Python 3.10 lacks the method of this name."""
    vars(error).setdefault("__notes__", []).append(note)


def excerpt(said: str | bytes, size: int = 4000) -> str:
    """The end of a guest's text, without the characters that could command a terminal."""
    text = said[-size:].decode(errors="replace") if isinstance(said, bytes) else said[-size:]
    return "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text.replace("\r\n", "\n")).rstrip()
