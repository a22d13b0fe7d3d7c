"""The control socket's messages; see docs/reference/protocol.md."""

import contextlib
import json
import os
import signal
import socket
import struct
from collections.abc import Collection
from typing import Any

from ._channel import Channel, Closed, connect
from ._errors import Refused, Timeout
from ._frames import frame
from ._home import Home, Member
from ._steps import Deadline, Steps, naps

SOCKET = ".sock"
PAUSE, RESUME, STOP, STATE, JSON = 4, 5, 6, 8, 256
MAX_REPLY = 256 << 20
STOP_PATIENCE = 30.0


def ask(channel: Channel, request: dict[str, Any]) -> Steps[dict[str, Any]]:
    channel.send(frame(JSON, json.dumps(request).encode()))
    _, payload = yield from channel.read_frame(MAX_REPLY)
    reply: dict[str, Any] = json.loads(payload.decode(errors="replace"))
    if "error" in reply:
        raise Refused(reply["error"])
    return reply


def is_paused(channel: Channel, after: int | None = None) -> Steps[bool]:
    """The message `after` has taken effect by the time of the answer."""
    channel.send((frame(after) if after else b"") + frame(STATE))
    return any((yield from channel.read(4)))


def tell(home: Home, members: Collection[Member], message: int) -> Steps[None]:
    """Waits for no answer, so thousands of VMs need neither a descriptor each nor a turn each."""
    for member in members:
        if home.is_live(member):
            with (
                contextlib.suppress(Closed, Timeout),
                (yield from connect(home, member.name, SOCKET, Deadline(1))) as channel,
            ):
                channel.send(frame(message))


def _outlasting(home: Home, members: Collection[Member], timeout: float | None) -> Steps[list[Member]]:
    """Those whose processes remain. The keeper removes a VM's socket before it lets go of its pid."""
    waiting = list(members)
    for nap in naps(Deadline(timeout), 0.02):
        while waiting and not home.is_live(waiting[-1]):
            waiting.pop()
        if not waiting:
            break
        yield nap
    return [vm for vm in waiting if home.is_live(vm) and os.path.exists(f"{home.path}/{vm.name}{SOCKET}")]


def _is_in_its_family(home: Home, member: Member) -> bool:
    """A VM can write any pid to its record. Its keeper made its socket, and leads the family's session."""
    with home.connect(member.name + SOCKET) as connection:
        keeper, _, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return member.pid > 0 and bool(os.getsid(member.pid) == keeper)


def stop(home: Home, members: Collection[Member]) -> Steps[None]:
    """Returns once their names are free. A monitor that does not obey is killed."""
    yield from tell(home, members, STOP)
    stuck = yield from _outlasting(home, members, STOP_PATIENCE)
    for member in stuck:
        with contextlib.suppress(OSError):
            if _is_in_its_family(home, member):
                os.kill(member.pid, signal.SIGKILL)
    if stuck := (yield from _outlasting(home, stuck, STOP_PATIENCE)):
        raise Timeout(f"'{stuck[0].name}' outlasts SIGKILL; see what process {stuck[0].pid} is waiting for")
    # A family's last VM keeps its name until its disks have been merged, however long that takes.
    yield from _outlasting(home, members, None)
