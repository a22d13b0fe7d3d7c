"""The host's programs and the download cache."""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .report import BuildError

LOCKED_BYTES = 257


class ToolError(BuildError):
    """A program failed. `output` is what it wrote to stderr."""

    def __init__(self, purpose: str, result: subprocess.CompletedProcess[bytes]) -> None:
        self.output = result.stderr.decode(errors="replace")
        lines = self.output.strip().splitlines()
        errors = [line for line in lines if line.startswith(("E: ", "ERROR: "))]
        cause = " ".join(errors[:2] or lines[-1:]) or f"status {result.returncode}"
        super().__init__(f"cannot {purpose}: {cause}")


def program(name: str, package: str) -> str:
    """Finds a program, also in the sbin folders that users lack on their PATH."""
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    if not path:
        raise BuildError(f"this build needs the program {name}; install the package {package}")
    return path


def working_program(name: str, *probe: str) -> str | None:
    """Finds a program that succeeds with these arguments. A version manager's inactive shim does not."""
    for folder in os.get_exec_path():
        if path := shutil.which(name, path=folder):
            with contextlib.suppress(ToolError, OSError):
                run("", [path, *probe])
                return path
    return None


def run(
    purpose: str,
    argv: Sequence[str | Path],
    *,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Runs a program with no shell between. `purpose` completes the words "cannot ..." if it fails."""
    environment = {**os.environ, "LC_ALL": "C", **(env or {})}
    result = subprocess.run(argv, input=stdin, env=environment, cwd=cwd, capture_output=True, check=False)
    if result.returncode:
        raise ToolError(purpose, result)
    return result


def run_aloud(
    argv: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    hidden: bytes = b"",
) -> int:
    """Runs a program and shows its output, but for the pattern `hidden`. Returns its status."""
    environment = {**os.environ, **(env or {})}
    with subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment, cwd=cwd
    ) as child:
        try:
            while child.stdout and (said := os.read(child.stdout.fileno(), 1 << 16)):
                sys.stderr.buffer.write(re.sub(hidden, b"", said))
                sys.stderr.flush()
            return child.wait()
        finally:
            child.terminate()


def cache(name: str) -> Path:
    """Returns a folder in the cache, which exists afterwards."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    folder = root / "hyperfork/images" / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BuildError(
            f"cannot create the cache {folder}: {error.strerror}; set XDG_CACHE_HOME to a writable folder"
        ) from error
    return folder


def cache_key(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:32]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other builds from changing a cache folder."""
    with (folder / "build.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(entry: Path, fill: Callable[[Path], None], *, refresh: bool = False) -> Path:
    """Returns a folder in the cache. If it is missing or to be refreshed, `fill` makes a draft of it."""
    with locked(entry.parent):
        if refresh or not entry.exists():
            with replacing(entry) as draft:
                fill(draft)
                shutil.rmtree(entry, ignore_errors=True)
    return entry


def check_replaceable(path: Path) -> None:
    """A VM locks the first bytes of each of its disks, with a lock that has no pid; see disk/image.c."""
    lock = struct.Struct("hhqqi4x")
    with contextlib.suppress(OSError), path.open("rb") as file:
        found = fcntl.fcntl(
            file, fcntl.F_OFD_GETLK, lock.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, LOCKED_BYTES, 0)
        )
        if lock.unpack(found)[-1] == -1:
            raise BuildError(f"{path} is in use by a VM; name another file, or stop that VM and its clones")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an unused name, which becomes `path` if the block succeeds. Nobody sees half a result."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".lkvm-image-") as folder:
        draft = Path(folder, "draft")
        yield draft
        check_replaceable(path)
        draft.replace(path)
