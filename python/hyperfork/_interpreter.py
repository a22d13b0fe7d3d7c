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
from ._agent import Call, Handlers, User
from ._answer import Answer
from ._channel import Closed, too_late
from ._errors import Error, GuestOSError, InterpreterDied, Timeout, TooLarge, excerpt
from ._link import Link
from ._output import CommandOutput, OnText, salvaging
from ._results import PythonResult
from ._steps import Deadline, Steps, naps

# A kept or saved VM may meet a later SDK, which must find its interpreter and still speak its frames.
SOCKET = "hyperfork-python-1"
SERVER = ("_frames", "_values", "_children", "_relay", "_displays", "_server")
TOO_LARGE = f"is over {values.MAX_SIZE >> 20} MiB as JSON or {values.MAX_DEPTH} levels deep; use a file"
START_PATIENCE = 120.0
SLOW_START = 5.0
INTERRUPT_PATIENCE = 5.0
SLOW_INTERRUPT = 1.0
LAST_OUTPUT_PATIENCE = 2.0
ARRIVED_PATIENCE = 0.01  # for output that is here already

# The source travels in variables, which unlike arguments do not show in `ps`. They are gone before any child
# could inherit them. The working folder is off the path until the modules are loaded, since a file there
# could shadow one.
STUB = "import os; exec(os.environ.pop('HYPERFORK'))"
LOADER = """\
import sys
path, sys.path = sys.path, [folder for folder in sys.path if folder]
arguments = sys.argv[1:]
del sys.argv[1:]
package = sys.modules["hyperfork"] = type(sys)("hyperfork")
for stem in os.environ.pop("HYPERFORK_MODULES").split():
    module = type(sys)("hyperfork." + stem)
    setattr(package, stem, module)
    exec(compile(os.environ.pop("HYPERFORK" + stem), module.__name__, "exec"), vars(module))
del sys.modules["hyperfork"]
sys.path = path
if arguments:
    module.main(*arguments)
"""


def _socket(user: User) -> str:
    return SOCKET if user is None else f"{SOCKET}-{hashlib.sha256(os.fsencode(str(user))).hexdigest()[:16]}"


def _command(stems: tuple[str, ...], user: User, *arguments: str, flags: tuple[str, ...] = ()) -> bytes:
    """Loads the modules in the guest and, if there are arguments, calls the last one's `main`."""
    env = {"HYPERFORK": LOADER, "HYPERFORK_MODULES": " ".join(stems)}
    for stem in stems:
        env[f"HYPERFORK{stem}"] = resources.files("hyperfork").joinpath(f"{stem}.py").read_text("utf-8")
    return agent.command(["python3", *flags, "-c", STUB, *arguments], env, None, user)


def _send(
    link: Link, deadline: Deadline, socket: str, data: bytes, handlers: Handlers, cancel: agent.Cancel = None
) -> Steps[int | None]:
    """Returns None if nothing listens there."""
    try:
        request = wire.frame(wire.HAND_OVER, f"\0{socket}".encode()) + data
        return (yield from agent.exchange(link, deadline, request, (), handlers, cancel))
    except GuestOSError as error:
        if error.errno != errno.ECONNREFUSED:
            raise
        return None


def _why_not_started(link: Link, deadline: Deadline, user: User) -> Steps[str | None]:
    """The agent does not report how a detached command ends, so this tries one that is not detached."""
    with contextlib.suppress(Timeout):
        output = CommandOutput(link.name, wire.MAX_OUTPUT)
        trial = yield from agent.execute(
            link, deadline.within(START_PATIENCE), _command(SERVER, user), b"", output
        )
        if trial.status:
            return f"it exited with {trial.status}\n{excerpt(trial.stderr)}".rstrip()
    return None


def _deliver(
    link: Link, deadline: Deadline, call: bytes, user: User, handlers: Handlers, cancel: agent.Cancel
) -> Steps[int]:
    socket = _socket(user)
    if (outcome := (yield from _send(link, deadline, socket, call, handlers, cancel))) is not None:
        return outcome
    try:
        yield from agent.start(link, deadline, _command(SERVER, user, socket))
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
        if (outcome := (yield from _send(link, deadline, socket, call, handlers, cancel))) is not None:
            return outcome
        if link.generation != generation:
            raise Closed(generation)
        if cause:
            break
        if slow and not slow.left():
            slow, cause = None, (yield from _why_not_started(link, deadline, user))
    cause = cause or "`lkvm logs` says more"
    raise InterpreterDied(f"Python did not start in '{link.name}'; it must be 3.9 or later, and {cause}")


def _interrupt(link: Link, call_id: bytes, user: User) -> Steps[int | None]:
    """Returns whether the call was running, or may have been.

    An interpreter that is slow to answer may be waiting for a child, which another process then ends.
    """
    deadline, socket = Deadline(INTERRUPT_PATIENCE), _socket(user)
    try:
        return (
            yield from _send(link, deadline.within(SLOW_INTERRUPT), socket + wire.INTERRUPTS, call_id, {})
        )
    except Timeout:
        killer = _command(("_children",), user, socket, call_id.hex(), flags=("-I", "-S"))
        with contextlib.suppress(GuestOSError):
            yield from agent.start(link, deadline, killer)
        # The first may have arrived by now, and then this one finds the call over.
        yield from _send(link, deadline, socket + wire.INTERRUPTS, call_id, {})
        return True


def call(
    link: Link,
    deadline: Deadline,
    code: str,
    variables: Mapping[str, object],
    user: User,
    on_stdout: OnText,
    on_stderr: OnText,
) -> Steps[PythonResult]:
    if not isinstance(code, str):
        raise TypeError(f"the code must be a str, not a {type(code).__name__}")
    if not all(isinstance(name, str) and name.isidentifier() for name in variables):
        raise ValueError(f"each variable's name must be an identifier; these are {list(variables)}")
    try:
        request = values.dumps([f"{link.name}/{link.pid}", code, dict(variables)], values.refuse)
    except values.Overflow:
        raise TooLarge(f"the code with its variables {TOO_LARGE}") from None
    call_id, answer = os.urandom(wire.ID_SIZE), Answer(link.name, on_stdout, on_stderr)
    kind = (
        wire.CALL
        | (on_stdout is not None) * wire.STREAMS_STDOUT
        | (on_stderr is not None) * wire.STREAMS_STDERR
    )

    def interrupt(cut_short: Call, failure: BaseException) -> Steps[None]:
        """Hanging up would not do: that is also what a clone sees, and there the code must run on."""
        was_running = None
        with contextlib.suppress(Error, Closed):
            was_running = yield from _interrupt(link, call_id, user)
        if isinstance(failure, Timeout):
            cut_short.channel.send_instead(
                b"", Deadline(LAST_OUTPUT_PATIENCE if was_running else ARRIVED_PATIENCE)
            )
            answer.outcome = yield from cut_short.collect_rest(answer.handlers, failure)

    with salvaging(answer.so_far):
        steps = _deliver(
            link, deadline, wire.frame(kind, call_id + request), user, answer.handlers, interrupt
        )
        vanished = InterpreterDied(
            f"the interpreter in '{link.name}' ended, with its variables; `lkvm logs` may say why"
        )
        outcome = yield from agent.explained(link, deadline, steps, vanished)
        if outcome == wire.DIED:
            raise answer.death()
        if outcome == wire.OVERFLOWED:
            raise TooLarge(f"the code ran, but its value {TOO_LARGE}")
    value = answer.value()
    if outcome == wire.RETURNED:
        return answer.result(value, None)
    if outcome == wire.RAISED and isinstance(value, str):
        return answer.result(None, value)
    raise answer.malformed()
