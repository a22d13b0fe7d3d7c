"""The client of the live interpreter in `_server`, which it starts in the guest on first use."""

import contextlib
import errno
import hashlib
import os
from collections.abc import Mapping
from importlib import resources

from . import _agent as agent
from . import _frames as wire
from . import _values as values
from ._agent import User
from ._channel import Closed, too_late
from ._errors import Error, GuestOSError, InterpreterDied, ProtocolError, Timeout, TooLarge, excerpt
from ._link import Link
from ._results import PythonResult
from ._steps import Deadline, Steps, naps

# A kept VM may meet a later SDK, so the number changes if the frames do.
SOCKET = "hyperfork-python-1"
LIMITS = {wire.DATA: wire.MAX_OUTPUT, wire.STDERR: wire.MAX_OUTPUT, wire.VALUE: values.MAX_SIZE}
TOO_LARGE = f"is over {values.MAX_SIZE >> 20} MiB as JSON or {values.MAX_DEPTH} levels deep; use a file"
START_PATIENCE = 120.0
SLOW_START = 5.0
DICT_PATIENCE = 5.0
INTERRUPT_PATIENCE = 5.0
SLOW_INTERRUPT = 1.0

# The working folder is off the path until the server has its modules, since a file there could shadow one.
LOADER = """\
import sys
path, sys.path = sys.path, [folder for folder in sys.path if folder]
name, *sources = sys.argv[1:]
del sys.argv[1:]
package = sys.modules["hyperfork"] = type(sys)("hyperfork")
for stem, source in zip(sources[::2], sources[1::2]):
    module = type(sys)("hyperfork." + stem)
    setattr(package, stem, module)
    exec(compile(source, module.__name__, "exec"), vars(module))
del sys.modules["hyperfork"]
sys.path = path
if name:
    module.serve(name)
"""


def _source(stem: str) -> str:
    return resources.files("hyperfork").joinpath(f"{stem}.py").read_text("utf-8")


def _socket(user: User) -> str:
    return SOCKET if user is None else f"{SOCKET}-{hashlib.sha256(os.fsencode(str(user))).hexdigest()[:16]}"


def _command(socket: str) -> list[str]:
    """With no socket, it loads the server and exits."""
    argv = ["python3", "-c", LOADER, socket]
    for stem in ("_frames", "_values", "_children", "_server"):
        argv += [stem, _source(stem)]
    return argv


def _send(
    link: Link, deadline: Deadline, socket: str, data: bytes
) -> Steps[tuple[int, dict[int, bytes]] | None]:
    """Returns None if nothing listens there."""
    try:
        request = wire.frame(wire.HAND_OVER, f"\0{socket}".encode()) + data
        return (yield from agent.exchange(link, deadline, request, (), LIMITS))
    except GuestOSError as error:
        if error.errno != errno.ECONNREFUSED:
            raise
        return None


def _why_not_started(link: Link, deadline: Deadline, user: User) -> Steps[str | None]:
    """The agent does not report how a detached command ends, so this tries one that is not detached."""
    with contextlib.suppress(Timeout):
        trial = yield from agent.execute(
            link, deadline.within(START_PATIENCE), _command(""), b"", {}, None, wire.MAX_OUTPUT, user
        )
        if trial.status:
            return f"it exited with {trial.status}\n{excerpt(trial.stderr)}".rstrip()
    return None


def _deliver(link: Link, deadline: Deadline, call: bytes, user: User) -> Steps[tuple[int, dict[int, bytes]]]:
    socket = _socket(user)
    if answer := (yield from _send(link, deadline, socket, call)):
        return answer
    try:
        yield from agent.start(link, deadline, _command(socket), user)
    except GuestOSError as error:
        if error.errno in (errno.EINVAL, errno.EOPNOTSUPP):  # the fault is with `user`
            raise
        raise GuestOSError(f'{error}; boot an image with python3, such as "python"', error.errno) from None
    slow: Deadline | None = Deadline(SLOW_START)
    cause, generation = None, link.generation
    for nap in naps(Deadline(START_PATIENCE), 0.2):
        yield nap
        if not deadline.left():
            raise too_late(link.name, deadline)
        if answer := (yield from _send(link, deadline, socket, call)):
            return answer
        if link.generation != generation:
            raise Closed(generation)
        if cause:
            break
        if slow and not slow.left():
            slow, cause = None, (yield from _why_not_started(link, deadline, user))
    cause = cause or "`lkvm logs` says more"
    raise InterpreterDied(f"Python did not start in '{link.name}'; it must be 3.9 or later, and {cause}")


def _interrupt(link: Link, call_id: bytes, user: User) -> Steps[None]:
    """An interpreter that is slow to answer may be waiting for a child, which another process then ends."""
    deadline, socket = Deadline(INTERRUPT_PATIENCE), _socket(user)
    try:
        yield from _send(link, deadline.within(SLOW_INTERRUPT), socket + wire.INTERRUPTS, call_id)
    except Timeout:
        argv = ["python3", "-I", "-S", "-c", _source("_children"), socket, call_id.hex()]
        with contextlib.suppress(GuestOSError):
            yield from agent.start(link, deadline, argv, user)
        yield from _send(link, deadline, socket + wire.INTERRUPTS, call_id)


def _deliver_or_interrupt(
    link: Link, deadline: Deadline, request: bytes, user: User
) -> Steps[tuple[int, dict[int, bytes]]]:
    """Hanging up would not do: that is also what a clone sees, and there the code must run on."""
    call_id = os.urandom(wire.ID_SIZE)
    try:
        return (yield from _deliver(link, deadline, wire.frame(wire.CALL, call_id + request), user))
    except BaseException as error:
        if isinstance(error, TimeoutError) or not isinstance(error, Error | Closed | GeneratorExit):
            with contextlib.suppress(Error, Closed):
                yield from _interrupt(link, call_id, user)
        raise


def call(
    link: Link, deadline: Deadline, code: str, variables: Mapping[str, object], user: User
) -> Steps[PythonResult]:
    if not isinstance(code, str):
        raise TypeError(f"the code must be a str, not a {type(code).__name__}")
    if not all(isinstance(name, str) and name.isidentifier() for name in variables):
        raise ValueError(f"each variable's name must be an identifier; these are {list(variables)}")
    try:
        request = values.dumps([f"{link.name}/{link.pid}", code, dict(variables)], values.refuse)
    except values.Overflow:
        raise TooLarge(f"the code with its variables {TOO_LARGE}") from None
    died = InterpreterDied(
        f"the interpreter in '{link.name}' ended, with its variables; if it ran out of memory, boot with more"
    )
    outcome, answer = yield from agent.explained(
        link, deadline, _deliver_or_interrupt(link, deadline, request, user), died
    )
    if outcome == wire.OVERFLOWED:
        raise TooLarge(f"the code ran, but its value {TOO_LARGE}")
    stdout, stderr = answer[wire.DATA].decode(errors="replace"), answer[wire.STDERR].decode(errors="replace")
    with contextlib.suppress(ValueError):
        try:
            value = values.loads(answer[wire.VALUE], DICT_PATIENCE)
        except values.Collisions:
            raise ProtocolError(
                f"'{link.name}' sent a dict whose keys collide; do not trust that guest, or return a list"
            ) from None
        if outcome == wire.RETURNED:
            return PythonResult(value, stdout, stderr, None)
        if outcome == wire.RAISED and isinstance(value, str):
            return PythonResult(None, stdout, stderr, value)
    raise ProtocolError(f"'{link.name}' sent a malformed value; do not trust that guest")
