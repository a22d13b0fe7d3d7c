"""Carries the interpreter's output to the caller as it is written. It runs in the guest.

The interpreter writes to pipes. Its parent, the relay, empties them, so C code that holds the GIL cannot
block on a full one, and what was written survives a crash. The relay also reports how the interpreter died.

Only the holder of the token may read the pipes and write to the caller. The token is the one message in a
socket pair, and during a call it carries the caller's connection. A short call takes it back and sends its
output itself, so the relay never runs.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import socket
import sys
import time

from hyperfork import _frames as wire
from hyperfork import _values as values

# A Python that was built against an old C library, as conda's are, has no os.memfd_create.
SYS_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}
F_SETSIG, FIONREAD = 10, 0x541B

DRAIN_PATIENCE = 5.0
TOP_PRIORITY = -20

# After sending this many lines at once the relay pauses, so that a loop that prints does not pay for a frame
# at each turn of the scheduler. It does not if the pipe may fill up meanwhile.
MANY_LINES, MANY_BYTES, PAUSE = 8, 16 << 10, 0.05


def memory_file(name: str = "output") -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    import ctypes

    fd = int(
        ctypes.CDLL(None, use_errno=True).syscall(SYS_MEMFD_CREATE[os.uname().machine], name.encode(), 0)
    )
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def write(fd: int, data: bytes | memoryview) -> None:
    while data:
        try:
            if (count := os.write(fd, data)) == len(data):
                return
            data = memoryview(data)[count:]
        except BlockingIOError:  # a child process has changed the mode that it shares with us
            os.set_blocking(fd, True)


def unread_size(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, FIONREAD, bytes(4)), sys.byteorder)


def poller_of(*fds: int) -> select.poll:
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    return poller


class Output:
    """Both processes have a copy. The token's bytes are the size of the backlog."""

    def __init__(self) -> None:
        self.kinds: dict[int, int] = {}  # the frame for each pipe's reading end
        self.writers: dict[int, int] = {}  # the writing end for each frame
        for kind in (wire.DATA, wire.STDERR, wire.DISPLAYS):
            reader, self.writers[kind] = os.pipe()
            self.kinds[reader] = kind
            os.fchmod(reader, 0o622)  # so that a child of another user can open /dev/stdout
        self.pipes = poller_of(*self.kinds)
        self.backlog = memory_file()  # the frames that were written between calls
        self.token_in, self.token_out = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.put_token(0)

    def put_token(self, backlog: int, client: int | None = None) -> None:
        if client is None:
            self.token_in.send(backlog.to_bytes(4, "little"))
        else:
            parcel = socket.SOL_SOCKET, socket.SCM_RIGHTS, client.to_bytes(4, sys.byteorder)
            self.token_in.sendmsg([backlog.to_bytes(4, "little")], [parcel])

    def take_frames(self) -> list[bytes]:
        frames: list[bytes] = []
        for pipe, _ in self.pipes.poll(0):
            frames += wire.frames(self.kinds[pipe], os.read(pipe, unread_size(pipe)))
        return frames

    def begin_call(self, client: int) -> None:
        backlog = int.from_bytes(self.token_out.recv(4), "little")
        try:
            if backlog:
                for at in range(0, backlog, wire.MAX_FRAME):
                    write(client, os.pread(self.backlog, min(wire.MAX_FRAME, backlog - at), at))
                os.ftruncate(self.backlog, backlog := 0)
            self.put_token(0, client)
        except BaseException:
            self.put_token(backlog)
            raise

    def end_call(self, client: int, ending: list[bytes]) -> None:
        self.token_out.recv(4)  # with no room for the connection, the kernel closes that copy
        try:
            write(client, b"".join(self.take_frames() + ending))
        finally:
            self.put_token(0)
        # A child may have changed the mode, which all that write to a pipe share.
        os.set_blocking(self.writers[wire.DATA], True)
        os.set_blocking(self.writers[wire.STDERR], True)

    def drain(self) -> None:
        """Waits until the relay has sent what the pipes hold."""
        if self.token_out.fileno() < 0:  # in a child of the interpreter
            return
        end, token = time.monotonic() + DRAIN_PATIENCE, poller_of(self.token_out.fileno())
        while time.monotonic() < end and (any(map(unread_size, self.kinds)) or not token.poll(0)):
            time.sleep(0.001)

    def let_go(self) -> None:
        self.token_in.close()
        self.token_out.close()


class OomWitness:
    """Tells the kernel's out-of-memory killer from any other sender of SIGKILL."""

    def __init__(self) -> None:
        self.kills = self.count_kills()
        self.log: int | None = None
        with contextlib.suppress(OSError):
            self.log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
            os.lseek(self.log, 0, os.SEEK_END)

    def count_kills(self) -> list[bytes]:
        with contextlib.suppress(OSError), open("/proc/vmstat", "rb") as counts:
            return [line for line in counts if line.startswith(b"oom_kill ")]
        return []

    def saw(self, pid: int) -> bool:
        """A user who may not read the kernel's log can only see that some process was killed."""
        if self.count_kills() == self.kills:
            return False
        while self.log is not None:
            try:
                if b"Killed process %d " % pid in os.read(self.log, 8192):
                    break
            except BrokenPipeError:  # older lines were overwritten
                continue
            except OSError:
                return False
        return True


class Relay:
    def __init__(self, output: Output, interpreter: int, witness: OomWitness) -> None:
        self.output, self.interpreter, self.witness = output, interpreter, witness
        self.ending: list[bytes] = []  # the answer to the last call, once the interpreter has died
        self.signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wakeup)

    def reap(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.signals, 4096)
        pid, status = os.waitpid(self.interpreter, os.WNOHANG)
        if pid:
            code = os.waitstatus_to_exitcode(status)
            cause = values.dumps([code, code == -signal.SIGKILL and self.witness.saw(pid)], values.refuse)
            self.ending = [wire.frame(wire.VALUE, cause), wire.done(wire.DIED)]

    def await_input(self, *fds: int) -> None:
        """Returns early if the interpreter dies."""
        poller = poller_of(self.signals, *fds)
        while not self.ending and any(fd == self.signals for fd, _ in poller.poll()):
            self.reap()

    def forward(self) -> bytes:
        """Returns the frames that it took from the pipes: none if the interpreter has the token."""
        try:
            token, parcels, _, _ = self.output.token_out.recvmsg(4, socket.CMSG_LEN(4), socket.MSG_DONTWAIT)
        except BlockingIOError:
            return b""
        backlog = int.from_bytes(token, "little")
        client = int.from_bytes(parcels[0][2], sys.byteorder) if parcels else None
        frames = b"" if client is None and self.ending else b"".join(self.output.take_frames())
        with contextlib.suppress(OSError):
            if client is not None:
                write(client, b"".join([frames, *self.ending]))
            elif backlog < wire.MAX_BACKLOG and os.pwrite(self.output.backlog, frames, backlog) == len(
                frames
            ):
                backlog += len(frames)
        if not self.ending:
            self.output.put_token(backlog, client)
        if client is not None:
            os.close(client)
        return frames

    def run(self) -> None:
        self.reap()
        while not self.ending:
            self.await_input(*self.output.kinds)
            self.await_input(self.output.token_out.fileno())
            frames = b"" if self.ending else self.forward()
            if len(frames) < MANY_BYTES and frames.count(b"\n") >= MANY_LINES:
                time.sleep(PAUSE)
        self.forward()
        self.outlive()

    def outlive(self) -> None:
        """Programs that the interpreter has left running go on writing, now to the console."""
        self.output.let_go()
        for writer in self.output.writers.values():
            os.close(writer)
        while self.output.kinds:
            for pipe, _ in poller_of(*self.output.kinds).poll():
                if not (data := os.read(pipe, wire.MAX_FRAME)):
                    del self.output.kinds[pipe]
                elif self.output.kinds[pipe] != wire.DISPLAYS:
                    write(1, data)


def start() -> Output:
    """Forks. It returns in the child, which is to be the interpreter, and the parent stays as its relay."""
    output, witness = Output(), OomWitness()
    lifeline, relays_end = os.pipe()
    if interpreter := os.fork():
        # A batch process does not preempt the one that wakes it, so many writes go in one frame. With the top
        # priority it then runs before a child that might end the VM. Only root can have that, or end the VM.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            os.setpriority(os.PRIO_PROCESS, 0, TOP_PRIORITY)
        os.close(lifeline)
        Relay(output, interpreter, witness).run()
        os._exit(0)
    # Without the relay it would wait for ever, so the kernel is to kill it when this pipe closes.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    os.close(relays_end)
    if witness.log is not None:
        os.close(witness.log)
    os.setsid()
    return output
