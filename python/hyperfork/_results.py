"""What a guest answers."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ExecResult:
    status: int  # or 128 plus the signal that ended the command
    stdout: bytes
    stderr: bytes


@dataclass(frozen=True)
class PythonResult:
    value: Any  # of the last statement, if that is an expression
    stdout: str
    stderr: str
    traceback: str | None
