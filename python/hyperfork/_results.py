"""What a guest answers."""

import stat
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ExecResult:
    status: (
        int  # or 128 plus the signal that ended the command; -1 in an exception's result, if it is not known
    )
    stdout: bytes
    stderr: bytes
    dropped: int = 0  # bytes of output that are not in those two


@dataclass(frozen=True)
class PythonResult:
    value: Any  # of the last statement, if that is an expression
    stdout: str
    stderr: str
    traceback: str | None
    displays: list[dict[str, Any]] = field(default_factory=list, hash=False)  # each from MIME type to data


@dataclass(frozen=True)
class FileStat:
    mode: int  # the type and the permissions, as the `stat` module reads them
    size: int
    mtime: float
    uid: int
    gid: int

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self.mode)


@dataclass(frozen=True)
class FunctionResult:
    status: int
    stdout: bytes
    stderr: bytes
