"""Copies files from the host into a tree."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from .report import BuildError
from .tree import Extent, Tree, file, folder, link


def add(tree: Tree, source: Path, destination: str) -> set[str]:
    """Copies a file, or merges a folder, and returns the real paths added. Links in a folder stay links.

    Of the host's metadata only the owner's execute bit counts, so that any checkout gives the same image.
    """
    return set(_add(tree, source, source.stat(), destination))


def _add(tree: Tree, source: Path, status: os.stat_result, destination: str) -> Iterator[str]:
    present = tree.get(destination)
    if stat.S_ISDIR(status.st_mode):
        if not (present and present.is_folder):
            yield tree.add(destination, folder())
        for child in sorted(source.iterdir()):
            yield from _add(tree, child, child.lstat(), f"{destination.rstrip('/')}/{child.name}")
    elif present and present.is_folder:
        raise BuildError(f"{source} would replace the image's folder {destination}; give it another path")
    elif stat.S_ISLNK(status.st_mode):
        yield tree.add(destination, link(os.readlink(source)))
    elif stat.S_ISREG(status.st_mode):
        permissions = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
        yield tree.add(destination, file(Extent(source, 0, status.st_size), permissions))
    else:
        raise BuildError(f"{source} is not a file, folder or link; move it away")
