"""Boot a KVM guest, warm it, and run work in forks of it. `hyperfork.aio` has the same calls for asyncio."""

from ._blocking import Clones, Vm, attach, boot, restore
from ._boot import Disk, Mount
from ._errors import (
    BootError,
    CommandError,
    Error,
    GuestOSError,
    InterpreterDied,
    NoSuchVm,
    NotInstalled,
    ProtocolError,
    PythonError,
    Refused,
    Timeout,
    TooLarge,
    VmEnded,
    VmReset,
)
from ._results import ExecResult, PythonResult
from ._values import Opaque

__all__ = [
    "BootError",
    "Clones",
    "CommandError",
    "Disk",
    "Error",
    "ExecResult",
    "GuestOSError",
    "InterpreterDied",
    "Mount",
    "NoSuchVm",
    "NotInstalled",
    "Opaque",
    "ProtocolError",
    "PythonError",
    "PythonResult",
    "Refused",
    "Timeout",
    "TooLarge",
    "Vm",
    "VmEnded",
    "VmReset",
    "attach",
    "boot",
    "restore",
]
