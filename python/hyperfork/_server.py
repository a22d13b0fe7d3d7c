"""The live interpreter. It runs in the guest, under Python 3.9 or later, from source that the SDK sends.

It has one thread, which serves one call at a time. Each call comes on a connection that the agent hands over.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import errno
import faulthandler
import fcntl
import io
import linecache
import os
import signal
import socket
import struct
import sys
import traceback
import types

from hyperfork import _children as children
from hyperfork import _displays as displays
from hyperfork import _frames as wire
from hyperfork import _relay as relay
from hyperfork import _values as values

TYPE_CHECKING = False  # the guest is spared importing these
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Coroutine

REMEMBERED = 1000  # calls whose source tracebacks can show, and interrupts that came before their calls
CO_COROUTINE = 0x80
FILE_PREFIX = "<call "


class Capture(io.FileIO):
    """Replaces stdout or stderr with a pipe to the relay, for C code and child processes too."""

    def __init__(self, fd: int, output: relay.Output, kind: int) -> None:
        os.dup2(output.writers[kind], fd)
        super().__init__(fd, "w", closefd=False)
        self.fd = fd
        self.room = wire.MAX_OUTPUT  # in this call
        self.drain = output.drain  # which hyperfork_guest calls before it ends the VM

    def write(self, data: bytes) -> int:  # type: ignore[override]
        view = data if type(data) is bytes else memoryview(data).cast("B")
        if len(view) > self.room:
            raise OSError(
                errno.EFBIG, f"a call may print {wire.MAX_OUTPUT >> 20} MiB; stream more, or use a file"
            )
        self.room -= len(view)
        relay.write(self.fd, view)
        return len(view)

    def close(self) -> None:
        """Stays open, since a wrapper that the user's code has dropped would close it for all later calls."""

    def text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self, "utf-8", "backslashreplace", write_through=True)


def listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{name}")
    listener.listen(socket.SOMAXCONN)
    return listener


def take_client(listener: socket.socket) -> int:
    """Any user can reach an abstract socket, and must not run code as ours."""
    agent, _ = listener.accept()
    with agent:
        _, user, _ = struct.unpack("iII", agent.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        parcels = (
            user in (0, os.getuid()) and agent.recvmsg(1, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC)[1]
        )
    if not parcels:
        raise ConnectionError
    client = int.from_bytes(parcels[0][2], sys.byteorder)
    os.set_blocking(client, True)
    return client


def read(fd: int, size: int) -> bytes:
    parts = []
    while size:
        parts.append(os.read(fd, min(size, wire.MAX_FRAME)))
        if not parts[-1]:
            raise ConnectionError
        size -= len(parts[-1])
    return b"".join(parts)


def open_token() -> int:
    """The agent renews its first bytes after each fork and reset. An older agent has only the second file."""
    for path in ("/dev/hyperfork/state", "/proc/sys/kernel/random/boot_id"):
        with contextlib.suppress(OSError):
            return os.open(path, os.O_RDONLY)
    return relay.memory_file()


def reseed() -> None:
    """A generator that has not been imported yet seeds itself when it is."""
    seed = os.urandom(32)
    if (module := sys.modules.get("random")) and hasattr(module, "seed"):
        module.seed(int.from_bytes(seed[:16], "little"))
    if module := sys.modules.get("numpy.random"):
        module.seed(struct.unpack("4I", seed[16:]))


def explain(error: BaseException) -> str:
    """The traceback, from the first frame of the user's: one of a call, or else one that is not ours."""
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith(FILE_PREFIX):
        frames = frames.tb_next
    if not frames:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return text[-(values.MAX_SIZE // 32) :]


class Interpreter:
    def __init__(self, name: str, output: relay.Output) -> None:
        self.calls, self.interrupts = listen(name), listen(name + wire.INTERRUPTS)
        self.pid = os.getpid()
        self.client: int | None = None
        self.vm = ("", b"")  # where the last call ran; any other is a clone, or this VM after a reset
        self.token = open_token()
        self.load_average = os.open("/proc/loadavg", os.O_RDONLY)
        self.mark = relay.memory_file(
            children.MARK_FILE
        )  # of the latest call, where another process can read it
        self.count = 0
        self.running: bytes | None = None
        self.cancelled: collections.deque[bytes] = collections.deque(maxlen=REMEMBERED)
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.output = output
        self.stdout, self.stderr = Capture(1, output, wire.DATA), Capture(2, output, wire.STDERR)
        sys.stdout, sys.stderr = self.stdout.text(), self.stderr.text()
        self.displays = displays.Displays(output.writers[wire.DISPLAYS])
        self.loop: asyncio.AbstractEventLoop | None = None
        faulthandler.enable(2, all_threads=False)
        os.register_at_fork(after_in_child=self.let_go)

        # A signal reaches code that holds the GIL or sleeps in a system call, and a thread would not.
        signal.signal(signal.SIGIO, self.take_interrupts)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        fcntl.fcntl(self.interrupts, fcntl.F_SETOWN, self.pid)
        fcntl.fcntl(self.interrupts, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def let_go(self) -> None:
        """A child process that held these would hide the interpreter's death."""
        self.calls.close()
        self.interrupts.close()
        self.output.let_go()
        self.hang_up()

    def hang_up(self) -> None:
        client, self.client = self.client, None
        if client is not None:
            os.close(client)

    def take_interrupts(self, *_: object) -> None:
        while True:
            try:
                with open(take_client(self.interrupts), "rb", buffering=0) as client:
                    self.cancelled.append(call_id := read(client.fileno(), wire.ID_SIZE))
                    if (mark := os.pread(self.mark, children.MARK.size, 0)).startswith(call_id):
                        children.kill(self.pid, mark)
                    relay.write(client.fileno(), wire.done(call_id == self.running))
            except ConnectionError:
                continue
            except OSError:
                break
        self.stop_if_cancelled()

    def stop_if_cancelled(self) -> None:
        if self.running in self.cancelled:
            self.running = None
            raise KeyboardInterrupt

    def complete(self, coroutine: Coroutine[object, None, object]) -> object:
        """One loop serves all calls, so that tasks and connections last from one to the next."""
        import asyncio

        if not self.loop or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            # After an interrupt, or it would go on during a later call.
            task.cancel()
            self.loop.run_until_complete(asyncio.gather(task, return_exceptions=True))

    def execute(self, code: types.CodeType) -> object:
        value = eval(code, vars(self.main))
        return self.complete(value) if code.co_flags & CO_COROUTINE else value

    def evaluate(self, code: str) -> object:
        self.count += 1
        file = f"{FILE_PREFIX}{self.count}>"
        linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
        linecache.cache.pop(f"{FILE_PREFIX}{self.count - REMEMBERED}>", None)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree = compile(code, file, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        last = tree.body[-1] if tree.body else None
        answer = None
        if isinstance(last, ast.Expr):
            answer = compile(ast.Expression(last.value), file, "eval", flags, dont_inherit=True)
            del tree.body[-1]
        if tree.body:
            self.execute(compile(tree, file, "exec", flags, dont_inherit=True))
        value = self.execute(answer) if answer else None
        self.displays.show_value(value)
        return value

    def call(self, request: bytes) -> tuple[int, bytes]:
        try:
            try:
                self.running = request[: wire.ID_SIZE]
                os.pwrite(self.mark, children.mark(request[: wire.ID_SIZE], self.load_average), 0)
                self.stop_if_cancelled()
                vm, code, variables = values.loads(request[wire.ID_SIZE :])
                if (here := (vm, os.pread(self.token, 8, 0))) != self.vm:
                    reseed()
                    self.vm = here
                vars(self.main).update(variables)
                return wire.RETURNED, values.dumps(self.evaluate(code), values.describe)
            finally:
                self.running = None
        except values.Overflow:
            return wire.OVERFLOWED, b""
        except BaseException as error:
            return wire.RAISED, values.dumps(explain(error), values.describe)

    def answer(self, request: bytes) -> list[bytes]:
        """The frames that follow the call's output."""
        outcome, value = self.call(request)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getpid() != self.pid:
            os._exit(outcome)
        return [*wire.frames(wire.VALUE, value), wire.done(outcome)]

    def serve_one(self) -> None:
        self.client = client = take_client(self.calls)
        kind, size = wire.HEADER.unpack(read(client, wire.HEADER.size))
        request = read(client, size)
        self.stdout.room = sys.maxsize if kind & wire.STREAMS_STDOUT else wire.MAX_OUTPUT
        self.stderr.room = sys.maxsize if kind & wire.STREAMS_STDERR else wire.MAX_OUTPUT
        self.displays.room = wire.MAX_DISPLAYS
        self.output.begin_call(client)
        ending: list[bytes] = []
        try:
            ending = self.answer(request)
        finally:
            self.output.end_call(client, ending)


def main(name: str) -> None:
    output = relay.start()
    try:
        interpreter = Interpreter(name, output)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:  # another client started one first
            return
        raise
    while True:
        # A client goes when its time is up, and in a clone that was made during its call.
        with contextlib.suppress(OSError, MemoryError):
            interpreter.serve_one()
        interpreter.hang_up()
