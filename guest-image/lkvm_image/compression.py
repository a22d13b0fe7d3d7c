"""Decompresses a container image's archives into the work folder, up to a limit."""

import gzip
import subprocess
import zlib
from collections.abc import Iterator
from pathlib import Path

from . import host
from .report import MIB, BuildError
from .tree import Node

MAX_EXPANDED_GIB = 16
GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Expander:
    """`docker save` does not say how a layer is compressed, so its first bytes decide."""

    def __init__(self, work: Path) -> None:
        self.work = work
        self.count = 0
        self.room = MAX_EXPANDED_GIB << 30

    def expand(self, node: Node, name: str) -> Path:
        """Returns a file with the node's contents, uncompressed."""
        magic = node.read(0, len(ZSTD_MAGIC))
        stored = self._save(node.chunks())
        if not magic.startswith((GZIP_MAGIC, ZSTD_MAGIC)):
            return stored
        try:
            expanded = self._save(_unzstd(stored) if magic == ZSTD_MAGIC else _gunzip(stored))
        except (gzip.BadGzipFile, EOFError, zlib.error, subprocess.CalledProcessError) as error:
            raise BuildError(f"{name} is damaged and does not decompress; save the image again") from error
        self.room += node.size
        stored.unlink()
        return expanded

    def _save(self, chunks: Iterator[bytes]) -> Path:
        self.count += 1
        path = self.work / f"archive-{self.count}"
        with path.open("wb") as output:
            for chunk in chunks:
                self.room -= len(chunk)
                if self.room < 0:
                    raise BuildError(f"it unpacks to more than {MAX_EXPANDED_GIB} GiB; use a smaller image")
                output.write(chunk)
        return path


def _gunzip(path: Path) -> Iterator[bytes]:
    with gzip.open(path) as source:
        while chunk := source.read(MIB):
            yield chunk


def _unzstd(path: Path) -> Iterator[bytes]:
    argv = [host.program("zstd", "zstd"), "--decompress", "--stdout", "--", str(path)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.stdout and (chunk := process.stdout.read(MIB)):
            yield chunk
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, argv)
