"""Keeps the shared libraries that the image's programs load, and names those that it lacks."""

import posixpath
import re

from . import elf
from .arch import Architecture
from .report import warn
from .tree import Node, Tree

# The C library opens these by name while it runs.
OPENED_BY_LIBC = re.compile(r".*/(libgcc_s|libnss_(?!compat|hesiod)\w+)\.so\.\d+")
MAX_WARNINGS = 10


def prune(tree: Tree, optional: set[str], library_path: str, arch: Architecture) -> None:
    """Removes the libraries among `optional` that nothing else in the image leads to."""
    shared_library = re.compile(rf"/usr/lib(/{arch.triplet})?/lib[^/]*\.so(\.[^/]*)?")
    files = {path: node for path, node in tree.walk() if node.is_file}
    unused = {
        path
        for path in optional & files.keys()
        if shared_library.fullmatch(path) and not OPENED_BY_LIBC.fullmatch(path)
    }
    pending = [path for path in files if path not in unused]
    missing: dict[str, str] = {}
    while pending:
        path = pending.pop()
        for name, found in _dependencies(tree, path, files[path], library_path, arch).items():
            if not found:
                missing[name] = min(path, missing.get(name, path))
            elif found in unused:
                unused.remove(found)
                pending.append(found)
    for path in [path for path, node in tree.walk() if node.is_link and tree.resolve(path) in unused]:
        tree.remove(path)
    for path in unused:
        tree.remove(path)
    _report(tree, missing)


def _dependencies(
    tree: Tree, path: str, node: Node, library_path: str, arch: Architecture
) -> dict[str, str | None]:
    needs = elf.needs(node, arch)
    origin = posixpath.dirname(path)
    folders = [entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in needs.search_path]
    folders += [
        *filter(None, library_path.split(":")),
        f"/lib/{arch.triplet}",
        f"/usr/lib/{arch.triplet}",
        "/lib",
        "/usr/lib",
    ]
    return {name: _locate(tree, name, folders) for name in needs.libraries if name}


def _locate(tree: Tree, name: str, folders: list[str]) -> str | None:
    for folder in folders:
        path = posixpath.join(folder, name)
        if (node := tree.get(path)) and node.is_file:
            return tree.resolve(path)
    return None


def _report(tree: Tree, missing: dict[str, str]) -> None:
    """A library elsewhere in the image may be found by ways not followed here, such as ld.so.cache."""
    present = {posixpath.basename(path) for path, node in tree.walk() if not node.is_link or tree.get(path)}
    absent = sorted(missing.keys() - present)
    for name in absent[:MAX_WARNINGS]:
        warn(f"{missing[name]} needs {name}, which the image lacks; add the package that holds it")
    if len(absent) > MAX_WARNINGS:
        warn(f"{len(absent) - MAX_WARNINGS} more libraries are missing")
