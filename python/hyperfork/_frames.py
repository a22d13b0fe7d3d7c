"""The frames of the agent (kvmtool/protocol/agent_abi.h) and of the interpreter. Runs in the guest too."""

from __future__ import annotations

import struct
from collections.abc import Iterator

HEADER = struct.Struct("<II")
MAX_FRAME = 256 << 10

PING, EXEC, GET, PUT, HAND_OVER = 1, 2, 3, 4, 5
PUT_AS, SYNC, CHECK_MOUNTS = 7, 8, 9
DATA, STDERR, SIGNAL, RESIZE, ENTRY, DONE, ERROR = range(16, 23)
DESCRIPTION, READ, WAIT, DROPPED = range(24, 28)
SPAWN, PROCESSES, PROCESS, STAT, LIST, REMOVE, MKDIR = range(32, 39)
ENTRY_HEAD = struct.Struct("<IIq")

# The interpreter takes one CALL of any size: an id, and `dumps([vm, code, variables])`. It answers with DATA,
# STDERR, DISPLAYS and VALUE, and a DONE that says what VALUE holds. Its other socket takes an id to
# interrupt, and answers with a DONE that says whether that call was running.
CALL, VALUE, DISPLAYS = 64, 65, 66
# Bits in the type of a CALL, which lift MAX_OUTPUT. An interpreter from an earlier SDK ignores them.
STREAMS_STDOUT, STREAMS_STDERR = 1 << 8, 1 << 9
# With DIED, VALUE holds the exit code or minus the signal, and whether memory ran out.
RETURNED, RAISED, OVERFLOWED, DIED = range(4)
ID_SIZE = 8
INTERRUPTS = "-interrupts"
MAX_OUTPUT = 16 << 20
MAX_BACKLOG = 16 << 20  # of what is written between calls
MAX_DISPLAYS = 32 << 20
RECORD_START, RECORD_END = b"\x1e", b"\n"  # around each display


def frame(kind: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def frames(kind: int, data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), MAX_FRAME):
        yield frame(kind, data[start : start + MAX_FRAME])


def number(kind: int, value: int) -> bytes:
    return frame(kind, value.to_bytes(4, "little"))


def done(value: int) -> bytes:
    return number(DONE, value)
