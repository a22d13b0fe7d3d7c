"""A saved file as pieces with no zero pages, and a node's cache of such files.

docs/internals/formats.md describes the file.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from ._errors import BootError
from ._home import Home
from ._program import File

Piece: TypeAlias = list[tuple[int, bytes]]  # runs of pages, each with its offset

PAGE = 4096
PIECE_SIZE = 8 << 20
START = re.compile(rb"\x89LKVM\r\n\x1a....\x01\0\0\0", re.DOTALL)  # the magic, any version, and a file's kind
PLAN_HEAD = struct.Struct("<Q?I")
CACHED_GUESTS = 4


def scratch_folder() -> str:
    """For large files, as lkvm has it: /tmp is often in memory."""
    return os.environ.get("TMPDIR") or "/var/tmp"


def _blocks(fd: int) -> Iterator[tuple[int, bytes]]:
    """The file from each place that is not in a hole."""
    offset = 0
    while True:
        try:
            offset = os.lseek(fd, offset, os.SEEK_DATA) // PAGE * PAGE
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        yield offset, os.pread(fd, PIECE_SIZE, offset)
        offset += PIECE_SIZE


def pieces(file: BinaryIO) -> Iterator[Piece]:
    """A copy of a sparse file may have lost its holes, so each page is looked at."""
    zeroes = bytes(PAGE)
    for offset, block in _blocks(file.fileno()):
        used = bytes(not block.startswith(zeroes, at) for at in range(0, len(block), PAGE))
        runs = [(run.start() * PAGE, run.end() * PAGE) for run in re.finditer(b"\1+", used)]
        if runs:
            yield [(offset + start, block[start:end]) for start, end in runs]


def size_of(piece: Piece) -> int:
    return sum(len(data) for _, data in piece)


def write_piece(file: BinaryIO, piece: Piece) -> None:
    for offset, data in piece:
        file.seek(offset)
        file.write(data)


class SavedGuest:
    """Holds the file open, so it may be deleted or replaced meanwhile."""

    def __init__(self, path: File) -> None:
        if os.path.exists(path) and not os.path.isfile(path):
            raise BootError(f"{os.fspath(path)} is not a regular file; give one that `save` wrote")
        self.file = open(path, "rb")  # noqa: SIM115
        start = self.file.read(PAGE + PLAN_HEAD.size)
        if not START.match(start) or len(start) < PAGE + PLAN_HEAD.size:
            self.file.close()
            raise BootError(
                f"{os.fspath(path)} is not a saved VM; give a file that `save` wrote, "
                "and unpack one that is compressed"
            )
        self.size = os.fstat(self.file.fileno()).st_size
        # The header has the checksum of each section, against which `lkvm restore` checks a node's copy.
        self.checksum = hashlib.sha256(start[:PAGE]).hexdigest()
        self.memory, _, self.cpus = PLAN_HEAD.unpack_from(start, PAGE)


class CacheEntry:
    """One guest's place in the cache. One process at a time holds it, from `acquire` to `release`."""

    def __init__(self, checksum: str) -> None:
        cache = os.environ.get("XDG_CACHE_HOME", "")
        folder = Path(cache if cache.startswith("/") else f"{Home().user_home}/.cache") / "hyperfork/guests"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.path = folder / f"{checksum}.vm"
        self._locks = (folder / "lock").open("ab")
        self._draft: BinaryIO | None = None

    def _lock(self, file: Path, how: int) -> None:
        """Each entry has a byte of the one lock file, which is never removed."""
        fcntl.lockf(self._locks, how, 1, int(file.stem[:15], 16))

    def acquire(self) -> None:
        self._lock(self.path, fcntl.LOCK_EX)

    def release(self) -> None:
        self._locks.close()

    def use(self) -> bool:
        """Whether the guest is here. It then counts as the latest used."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(self.path)
            return True
        return False

    def _make_room(self) -> None:
        """Removes the least recently used guests, and the drafts of transfers that were cut short."""
        folder, used = self.path.parent, {}
        for file in folder.glob("*.vm"):
            with contextlib.suppress(FileNotFoundError):
                used[file] = file.stat().st_mtime_ns
        old = sorted(used, key=used.__getitem__, reverse=True)[CACHED_GUESTS - 1 :]
        for file in [*old, *folder.glob("*.draft")]:
            # One that is locked is being received or restored, and one with another name is not ours.
            with contextlib.suppress(BlockingIOError, ValueError):
                self._lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.unlink(missing_ok=True)
                if file.stem != self.path.stem:
                    self._lock(file, fcntl.LOCK_UN)

    def begin(self, size: int) -> None:
        self._make_room()
        draft = self.path.with_suffix(".draft")
        draft.touch(0o600)
        self._draft = draft.open("wb")
        self._draft.truncate(size)

    def write(self, piece: Piece) -> None:
        assert self._draft
        write_piece(self._draft, piece)

    def finish(self) -> None:
        assert self._draft
        self._draft.close()
        os.rename(self._draft.name, self.path)
