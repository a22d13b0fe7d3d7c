"""The frames of the agent (kvmtool/protocol/agent_abi.h) and of the interpreter. Runs in the guest too."""

from __future__ import annotations

import struct
from collections.abc import Iterator

HEADER = struct.Struct("<II")
MAX_FRAME = 256 << 10

PING, EXEC, GET, PUT, HAND_OVER = 1, 2, 3, 4, 5
PUT_AS, SYNC, CHECK_MOUNTS = 7, 8, 9
DATA, STDERR, SIGNAL, ENTRY, DONE, ERROR = 16, 17, 18, 20, 21, 22

# The interpreter takes one CALL of any size: an id, and `dumps([vm, code, variables])`. It answers with DATA,
# STDERR and VALUE, and a DONE that says what VALUE holds. Its other socket takes an id to interrupt.
CALL, VALUE = 64, 65
RETURNED, RAISED, OVERFLOWED = 0, 1, 2
ID_SIZE = 8
INTERRUPTS = "-interrupts"
MAX_OUTPUT = 16 << 20


def frame(kind: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def frames(kind: int, data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), MAX_FRAME):
        yield frame(kind, data[start : start + MAX_FRAME])


def done(number: int) -> bytes:
    return frame(DONE, number.to_bytes(4, "little"))
