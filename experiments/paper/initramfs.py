"""Puts our programs in front of an image, as a second archive: Linux unpacks one after the other."""

import bz2
import gzip
import lzma
import shutil
import stat
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from paper.plan import UsageError

TOP = "hyperfork"
MIB = 1 << 20
PLAIN = (b"070701", b"070702")
READERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def _entry(number: int, name: str, mode: int, data: bytes) -> bytes:
    encoded = name.encode(errors="surrogateescape") + b"\0"
    fields = number, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(encoded), 0
    head = PLAIN[0] + b"".join(b"%08x" % value for value in fields) + encoded
    return head + bytes(-len(head) % 4) + data + bytes(-len(data) % 4)


def archive(files: Mapping[str, bytes]) -> bytes:
    """A newc archive of executable files, with the folders that lead to them."""
    folders = sorted({str(parent) for name in files for parent in Path(name).parents[:-1]})
    entries = [(name, stat.S_IFDIR | 0o755, b"") for name in folders]
    entries += [(name, stat.S_IFREG | 0o755, data) for name, data in files.items()]
    entries.append(("TRAILER!!!", 0, b""))
    return b"".join(_entry(number, *entry) for number, entry in enumerate(entries, 1))


def _unpacked_size(image: Path) -> int:
    with image.open("rb") as file:
        start = file.read(6)
    if start in PLAIN:
        return image.stat().st_size
    for magic, reader in READERS.items():
        if start.startswith(magic):
            try:
                with reader(image) as file:
                    if file.read(6) in PLAIN:
                        return int(file.seek(0, 2))
            except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
                raise UsageError(f"{image} is damaged: {error}") from error
    raise UsageError(f"{image} is not a newc cpio archive, plain or compressed with gzip, bzip2 or xz")


def combine(image: Path, files: Iterable[tuple[str, bytes]], output: Path) -> int:
    """Adds the files under /hyperfork. Returns the MiB of RAM with which Linux can unpack the result."""
    unpacked = _unpacked_size(image)
    ours = archive({f"{TOP}/{name}": data for name, data in files})
    with image.open("rb") as source, output.open("wb") as target:
        target.write(ours)
        shutil.copyfileobj(source, target)
    # The files may take half of what the kernel and the archive leave free.
    return 64 + (output.stat().st_size + 2 * (unpacked + len(ours))) // MIB
