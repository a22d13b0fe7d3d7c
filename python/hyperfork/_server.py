"""The live interpreter. It runs in the guest, under Python 3.9 or later, from source that the SDK sends.

It has one thread, which serves one call at a time. Each call comes on a connection that the agent hands over.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import errno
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
from hyperfork import _frames as wire
from hyperfork import _values as values

REMEMBERED = 1000  # calls whose source tracebacks can show, and interrupts that came before their calls

# A Python that was built against an old C library, as conda's are, has no os.memfd_create.
SYS_MEMFD_CREATE = 319


def memory_file(name: str = "output") -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    import ctypes

    return int(ctypes.CDLL(None).syscall(SYS_MEMFD_CREATE, name.encode(), 0))


class Capture(io.FileIO):
    """Replaces stdout or stderr with a file, for C code and child processes too."""

    def __init__(self, fd: int) -> None:
        memory = memory_file()
        fcntl.fcntl(memory, fcntl.F_SETFL, os.O_APPEND)
        os.dup2(memory, fd)
        os.set_inheritable(memory, False)
        self.memory = memory
        super().__init__(fd, "w", closefd=False)

    def size(self) -> int:
        return os.lseek(self.memory, 0, os.SEEK_END)

    def write(self, data: bytes) -> int:  # type: ignore[override]
        if self.size() + memoryview(data).nbytes > wire.MAX_OUTPUT:
            raise OSError(errno.EFBIG, f"a call may print {wire.MAX_OUTPUT >> 20} MiB; write more to a file")
        return super().write(data)

    def close(self) -> None:
        """Stays open, since a wrapper that the user's code has dropped would close it for all later calls."""

    def text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self, "utf-8", "backslashreplace", write_through=True)

    def take(self) -> bytes:
        if not (size := self.size()):
            return b""
        output = os.pread(self.memory, min(size, wire.MAX_OUTPUT), 0)
        os.ftruncate(self.memory, 0)
        return output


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


def write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


def open_token() -> int:
    """The agent renews its first bytes after each fork and reset. An older agent has only the second file."""
    for path in ("/dev/hyperfork/state", "/proc/sys/kernel/random/boot_id"):
        with contextlib.suppress(OSError):
            return os.open(path, os.O_RDONLY)
    return memory_file()


def reseed() -> None:
    """A generator that has not been imported yet seeds itself when it is."""
    seed = os.urandom(32)
    if (module := sys.modules.get("random")) and hasattr(module, "seed"):
        module.seed(int.from_bytes(seed[:16], "little"))
    if module := sys.modules.get("numpy.random"):
        module.seed(struct.unpack("4I", seed[16:]))


def explain(error: BaseException) -> str:
    """The traceback, from the first frame that is not ours."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return text[-(values.MAX_SIZE // 32) :]


class Interpreter:
    def __init__(self, name: str) -> None:
        self.calls, self.interrupts = listen(name), listen(name + wire.INTERRUPTS)
        self.pid = os.getpid()
        self.client: int | None = None
        self.vm = ("", b"")  # where the last call ran; any other is a clone, or this VM after a reset
        self.token = open_token()
        self.load_average = os.open("/proc/loadavg", os.O_RDONLY)
        self.mark = memory_file(children.MARK_FILE)  # of the latest call, where another process can read it
        self.count = 0
        self.running: bytes | None = None
        self.cancelled: collections.deque[bytes] = collections.deque(maxlen=REMEMBERED)
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.stdout, self.stderr = Capture(1), Capture(2)
        sys.stdout, sys.stderr = self.stdout.text(), self.stderr.text()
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
                    write(client.fileno(), wire.done(0))
            except ConnectionError:
                continue
            except OSError:
                break
        self.stop_if_cancelled()

    def stop_if_cancelled(self) -> None:
        if self.running in self.cancelled:
            self.running = None
            raise KeyboardInterrupt

    def evaluate(self, code: str) -> object:
        self.count += 1
        file = f"<call {self.count}>"
        linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
        linecache.cache.pop(f"<call {self.count - REMEMBERED}>", None)
        tree = compile(code, file, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        last = tree.body[-1] if tree.body else None
        answer = None
        if isinstance(last, ast.Expr):
            answer = compile(ast.Expression(last.value), file, "eval", dont_inherit=True)
            del tree.body[-1]
        if tree.body:
            exec(compile(tree, file, "exec", dont_inherit=True), vars(self.main))
        return eval(answer, vars(self.main)) if answer else None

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

    def serve_one(self) -> None:
        self.client = client = take_client(self.calls)
        _, size = wire.HEADER.unpack(read(client, wire.HEADER.size))
        outcome, value = self.call(read(client, size))
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getpid() != self.pid:
            os._exit(outcome)
        parts = ((wire.DATA, self.stdout.take()), (wire.STDERR, self.stderr.take()), (wire.VALUE, value))
        answer = [frame for kind, data in parts for frame in wire.frames(kind, data)]
        write(client, b"".join([*answer, wire.done(outcome)]))


def serve(name: str) -> None:
    try:
        interpreter = Interpreter(name)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:  # another client started one first
            return
        raise
    while True:
        # A client goes when its time is up, and in a clone that was made during its call.
        with contextlib.suppress(OSError, MemoryError):
            interpreter.serve_one()
        interpreter.hang_up()
