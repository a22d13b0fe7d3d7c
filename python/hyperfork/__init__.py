"""Boot a KVM guest, warm it, and run work in forks of it. `hyperfork.aio` has the same calls for asyncio."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import _blocking
from ._blocking import Clones, Process, Vm, attach, boot, restore
from ._boot import Disk, Mount
from ._errors import (
    BadProgram,
    BootError,
    CommandError,
    Denied,
    Error,
    ExitError,
    Fault,
    GuestOSError,
    InterpreterDied,
    Interrupted,
    MemoryLimit,
    NoSuchVm,
    NotInstalled,
    ProtocolError,
    PythonError,
    Refused,
    Timeout,
    TooLarge,
    Unsupported,
    VmEnded,
    VmReset,
)
from ._function import Function
from ._results import ExecResult, FileStat, FunctionResult, PythonResult
from ._values import Opaque

list = _blocking.list_vms  # not in __all__, where it would hide the built-in from `import *`

__all__ = [
    "BadProgram",
    "BootError",
    "Clones",
    "CommandError",
    "Denied",
    "Disk",
    "Error",
    "ExecResult",
    "ExitError",
    "Fault",
    "FileStat",
    "Function",
    "FunctionResult",
    "GuestOSError",
    "InterpreterDied",
    "Interrupted",
    "MemoryLimit",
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
    "Unsupported",
    "Vm",
    "VmEnded",
    "VmReset",
    "attach",
    "boot",
    "restore",
]

if TYPE_CHECKING:
    from . import ray as ray
else:

    def __getattr__(name: str) -> object:
        """`hyperfork.ray` is loaded at its first use, since Ray is optional and slow to import."""
        if name == "ray":
            return import_module(".ray", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
