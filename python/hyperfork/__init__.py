"""Boot a KVM guest, warm it, and run work in forks of it. `hyperfork.aio` has the same calls for asyncio."""

from . import _blocking
from ._blocking import Clones, Process, Vm, attach, boot, restore
from ._boot import Disk, Mount
from ._errors import (
    BootError,
    CommandError,
    Error,
    GuestOSError,
    InterpreterDied,
    Interrupted,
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
from ._results import ExecResult, FileStat, PythonResult
from ._values import Opaque

list = _blocking.list_vms  # not in __all__, where it would hide the built-in from `import *`

__all__ = [
    "BootError",
    "Clones",
    "CommandError",
    "Disk",
    "Error",
    "ExecResult",
    "FileStat",
    "GuestOSError",
    "InterpreterDied",
    "Interrupted",
    "Mount",
    "NoSuchVm",
    "NotInstalled",
    "Opaque",
    "Process",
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
