"""Virtines: a static program that is called like a function, in a VM with no kernel."""

import ctypes
import errno
import math
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence

from . import _virtine as c
from ._errors import (
    BadProgram,
    Denied,
    Error,
    ExitError,
    Fault,
    MemoryLimit,
    Timeout,
    Unsupported,
    excerpt,
)
from ._program import File
from ._results import FunctionResult

HostFunction = Callable[[bytes], bytes | None]
PLAIN_ERRORS: dict[int, type[Error]] = {
    c.DENIED: Denied,
    c.TIMEOUT: Timeout,
    c.MEMORY_LIMIT: MemoryLimit,
    c.UNSUPPORTED: Unsupported,
    c.BAD_PROGRAM: BadProgram,
}


def _encode(text: File) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} has a NUL in it")
    return encoded


def _texts(texts: Iterable[File]) -> "ctypes.Array[ctypes.c_char_p]":
    items = [_encode(text) for text in texts]
    return (ctypes.c_char_p * (len(items) + 1))(*items)


def _folders(paths: File | Iterable[File], flags: int) -> list[c.Grant]:
    every = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [c.Grant(c.FOLDER, flags, _encode(path)) for path in every]


def _take(result: c.Result) -> FunctionResult:
    output, errors = result.output.value(), result.errors.value()
    message = result.message.decode(errors="replace")
    if result.error and errors:
        message += f"\n{excerpt(errors)}"
    if result.error == c.FAULT:
        raise Fault(message, result.address, result.signal)
    if result.error:
        raise PLAIN_ERRORS.get(result.error, Error)(message)
    return FunctionResult(result.status, output, errors)


class _HostFunctions:
    """The grants for one call. An exception cannot pass through the guest, so it waits for the end."""

    def __init__(self, functions: Mapping[str, HostFunction]) -> None:
        self.raised: list[BaseException] = []
        self.grants = [
            c.Grant(c.FUNCTION, 0, _encode(name), self._wrap(function, self.raised))
            for name, function in functions.items()
        ]

    @staticmethod
    def _wrap(function: HostFunction, raised: list[BaseException]) -> object:
        def serve(_context: int, data: int, size: int, room_at: int, room: int) -> int:
            try:
                answer = bytes(memoryview(function(c.read(data, size)) or b""))
            except BaseException as error:
                raised.append(error)
                return -errno.EIO
            if len(answer) > room:
                return -errno.ERANGE
            ctypes.memmove(room_at, answer, len(answer))
            return len(answer)

        return c.HostFunction(serve)


class Function:
    """A static x86-64 program, started once and snapshotted at its first read of stdin.

    Each call runs on from there with `data` as stdin, and returns its stdout. Many threads can call at once.
    """

    def __init__(
        self,
        path: File,
        args: Sequence[File] = (),
        *,
        env: Mapping[str, str] | None = None,
        mem: int = 256,
        timeout: float | None = None,
        allow_read: File | Iterable[File] = (),
        allow_write: File | Iterable[File] = (),
        functions: Mapping[str, HostFunction] | None = None,
        lenient: bool = False,
        at_entry: bool = False,
    ) -> None:
        if isinstance(args, str):
            raise TypeError("args is a list of words, not one string")
        if not 1 <= mem <= c.MOST_MIB:
            raise ValueError(f"mem is from 1 to {c.MOST_MIB} MiB, not {mem}")
        if timeout is not None and not 0 < timeout <= c.MOST_SECONDS:
            raise ValueError(f"timeout is a number of seconds above 0, not {timeout}")
        self._library = library = c.load()
        self._functions = dict(functions or {})
        host = _HostFunctions(self._functions)
        folders = _folders(allow_write, c.READ | c.WRITE) + _folders(allow_read, c.READ)
        options = c.Options(
            arguments=_texts([path, *args]),
            environment=_texts(f"{name}={value}" for name, value in (env or {}).items()),
            directory=os.getcwdb() if folders else None,
            policy=c.policy(folders + host.grants),
            memory=mem << 20,
            timeout_ns=math.ceil((timeout or 0) * 1e9),
            flags=c.INTERRUPTIBLE | c.LENIENT * lenient | c.SNAPSHOT_AT_ENTRY * at_entry,
        )
        result = c.Result()
        handle = library.virtine_open(_encode(path), options, result)
        self._open: _Open | None = _Open(library, handle, host)
        try:
            self._finish(result, host)
        finally:
            library.virtine_release(result)

    def _finish(self, result: c.Result, host: _HostFunctions) -> FunctionResult:
        """Between the turns of the loop, Python runs its signal handlers, which may raise."""
        while result.error == c.INTERRUPTED and not host.raised:
            self._library.virtine_resume(result)
        if host.raised:
            raise host.raised[0]
        return _take(result)

    def run(self, data: bytes | bytearray | memoryview | str = b"") -> FunctionResult:
        """Makes a call, and accepts any exit status."""
        held = self._open
        if held is None:
            raise ValueError("the function is closed")
        if not isinstance(data, bytes):
            data = data.encode() if isinstance(data, str) else bytes(memoryview(data))
        host, result = _HostFunctions(self._functions), c.Result()
        try:
            extra = c.policy(host.grants) if host.grants else None
            self._library.virtine_call(held.handle, data, len(data), extra, result)
            return self._finish(result, host)
        finally:
            self._library.virtine_release(result)

    def __call__(self, data: bytes | bytearray | memoryview | str = b"") -> bytes:
        result = self.run(data)
        if result.status:
            said = f":\n{excerpt(result.stderr)}" if result.stderr else ""
            raise ExitError(f"the program exited with status {result.status}{said}", result)
        return result.stdout

    def close(self) -> None:
        """Frees its VMs, once the calls that are under way have ended."""
        self._open = None

    def __enter__(self) -> "Function":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Open:
    """The library's handle, which lives while a Function or one of its calls refers to it."""

    def __init__(self, library: ctypes.CDLL, handle: int | None, host: _HostFunctions) -> None:
        self.handle, self._host = handle, host
        # At exit, a daemon thread may still be in a call.
        weakref.finalize(self, library.virtine_close, handle).atexit = False
