"""Ends the processes that one call has started. It runs in the guest, under Python 3.9 or later.

They are in the interpreter's session, whether or not their parents live. One that has left it was detached
on purpose, and is spared, as are those of earlier calls and all that they start.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import struct
import time

# A call's id, and when it began: the kernel's clock tick, and the last pid given out by then.
MARK = struct.Struct("<8sQQ")
MARK_FILE = "hyperfork-call"
TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
MAX_ROUNDS = 100
CLOCK_BOOTTIME = 7  # which a Python that was built against an old C library lacks


def mark(call_id: bytes, load_average: int) -> bytes:
    """`load_average` is /proc/loadavg, open."""
    last_pid = int(os.pread(load_average, 128, 0).split()[-1])
    return MARK.pack(call_id, time.clock_gettime_ns(CLOCK_BOOTTIME) // TICK_NS, last_pid)


def members(session: int) -> dict[int, tuple[int, int]]:
    """The parent and the starting tick of each live process."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            if int(fields[3]) == session and fields[0] != b"Z":
                found[pid] = int(fields[1]), int(fields[19])
    return found


def kill(interpreter: int, start: bytes) -> None:
    _, tick, last_pid = MARK.unpack(start)
    for _ in range(MAX_ROUNDS):
        processes = members(interpreter)
        processes.pop(interpreter, None)
        spared = {pid for pid, (_, started) in processes.items() if (started, pid) <= (tick, last_pid)}
        while more := {pid for pid, (parent, _) in processes.items() if parent in spared} - spared:
            spared |= more
        refused = set()
        for pid in processes.keys() - spared:
            try:
                os.kill(pid, signal.SIGKILL)
            except OSError:
                refused.add(pid)
        if processes.keys() <= spared | refused:
            return
        time.sleep(0.01)


def main(name: str, call_id: str) -> None:
    """For an interpreter that cannot act itself, since C code such as `os.system` is waiting for a child."""
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(f"\0{name}")
        pid, _, _ = struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    for entry in os.scandir(f"/proc/{pid}/fd"):
        if os.readlink(entry).startswith(f"/memfd:{MARK_FILE}"):
            with open(entry, "rb") as file:
                if (start := file.read()).startswith(bytes.fromhex(call_id)):
                    kill(pid, start)
