"""Writes the entries that a guest sends, and nothing outside the destination, whatever they say."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from . import _frames as wire
from ._errors import ProtocolError, TooLarge

DOWNLOAD_LIMIT = 16 << 30
ENTRY_COST = 4096  # what a file takes on a disk even if it is empty
MAX_PATH = 4096


class Download:
    """Every path is opened one name at a time from the top, and no link on the way is followed."""

    def __init__(self, vm: str, name: bytes, destination: bytes, limit: int) -> None:
        """A file that is copied into a folder is called `name`."""
        if not destination:
            raise ValueError("the destination is empty; for the working folder give '.'")
        if os.path.islink(destination):  # which an earlier download may have left
            raise ValueError(
                f"{os.fsdecode(destination)} is a symbolic link; name its target, or for a folder add a slash"
            )
        self._vm, self._name, self._destination = vm, name, destination
        self._limit = self._room = limit
        self._has_top = False
        self._top: int | None = None  # the destination, if a folder is being copied
        self._held = contextlib.ExitStack()
        # The latest entry is made as a draft in its folder, and takes its place once it is whole.
        self._entry = contextlib.ExitStack()
        self._file: BinaryIO | None = None
        self._folder, self._draft, self._final, self._modified_ns = -1, b"", b"", 0
        self._shown = destination

    def __enter__(self) -> Download:
        return self

    def __exit__(self, *_: object) -> None:
        with self._held, self._entry:
            if self._draft:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._draft, dir_fd=self._folder)

    def _nonsense(self, what: str) -> ProtocolError:
        return ProtocolError(f"'{self._vm}' sent {what}, against the protocol; do not trust that guest")

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise TooLarge(f"'{self._vm}' sent over {self._limit} bytes; ask for less, or raise `limit`")

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fsdecode(self._shown)) from None

    def _enter(self, top: int, names: list[bytes]) -> None:
        folder = os.dup(top)
        try:
            for name in names:
                outer, folder = (
                    folder,
                    os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder),
                )
                os.close(outer)
        finally:
            self._entry.callback(os.close, folder)
        self._folder = folder

    def _open_own(self, folder: bytes, mode: int = 0o777) -> int:
        """Makes and opens a folder that the caller has named, and not the guest."""
        os.makedirs(folder or b".", mode, exist_ok=True)
        fd = os.open(folder or b".", os.O_PATH | os.O_DIRECTORY)
        self._held.callback(os.close, fd)
        return fd

    def _begin_top(self, mode: int) -> None:
        if stat.S_ISDIR(mode):
            self._top = self._open_own(self._destination, mode & 0o777 | 0o700)
            return
        if os.path.isdir(self._destination) or self._destination.endswith(b"/"):
            self._shown = os.path.join(self._destination, self._name)
        folder, self._final = os.path.split(self._shown)
        self._folder = self._open_own(folder)
        self._begin_file(mode)

    def _name_draft(self) -> bytes:
        self._draft = b".hyperfork-" + os.urandom(8).hex().encode()
        return self._draft

    def _begin_file(self, mode: int) -> None:
        fd = os.open(
            self._name_draft(), os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777, dir_fd=self._folder
        )
        self._file = self._entry.enter_context(os.fdopen(fd, "wb"))

    def _begin_below(self, mode: int, path: bytes, target: bytes) -> None:
        *folders, self._final = names = path.split(b"/")
        if self._top is None or len(path) >= MAX_PATH or any(name in (b"", b".", b"..") for name in names):
            raise self._nonsense("a path that is not below the top")
        self._shown = os.path.join(self._destination, path)
        self._enter(self._top, folders)
        if stat.S_ISREG(mode):
            self._begin_file(mode)
        elif stat.S_ISLNK(mode):
            os.symlink(target, self._name_draft(), dir_fd=self._folder)
        else:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._final, mode & 0o777 | 0o700, dir_fd=self._folder)
            self._enter(self._folder, [self._final])  # fails if what was there is no folder

    def begin_entry(self, entry: bytes) -> None:
        self.finish_file()
        self._spend(ENTRY_COST)
        if len(entry) < wire.ENTRY_HEAD.size:
            raise self._nonsense("an entry that is cut short")
        mode, nanoseconds, seconds = wire.ENTRY_HEAD.unpack_from(entry)
        mode &= 0xFFFF
        path, _, target = entry[wire.ENTRY_HEAD.size :].partition(b"\0")
        is_link = stat.S_ISLNK(mode) and self._has_top and target and b"\0" not in target
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or is_link) or nanoseconds >= 10**9:
            raise self._nonsense("a malformed entry")
        if path and not self._has_top:
            raise self._nonsense("an entry before the top")
        self._modified_ns = seconds * 10**9 + nanoseconds
        with self._naming_the_file():
            if self._has_top:
                self._begin_below(mode, path, target)
            else:
                self._begin_top(mode)
        self._has_top = True

    def write(self, data: bytes) -> None:
        if not self._file:
            raise self._nonsense("bytes that belong to no file")
        self._spend(len(data))
        with self._naming_the_file():
            self._file.write(data)

    def finish_file(self) -> None:
        with self._naming_the_file():
            if self._file:
                self._file.close()
            if self._draft:
                os.utime(self._draft, ns=(self._modified_ns,) * 2, dir_fd=self._folder, follow_symlinks=False)
                os.rename(self._draft, self._final, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        self._file, self._draft = None, b""
        self._entry.close()
