"""The Python distributions that are installed in a folder of the image."""

import csv
import email
import posixpath
import re
from dataclasses import dataclass

from .report import MIB
from .tree import Tree

NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,127}", re.ASCII)
VERSION = re.compile(r"[0-9][\w.!+]{0,63}", re.ASCII)
MAX_METADATA = 16 * MIB


@dataclass(frozen=True)
class Distribution:
    name: str  # normalized
    version: str
    requires: list[str]
    extras: list[str]
    record: str  # the path of its .dist-info or .egg-info


def normalized(name: str) -> str:
    return re.sub(r"[_.-]+", "-", name).lower()


def find(tree: Tree, site: str) -> list[Distribution]:
    found = []
    for name in sorted(folder.children) if (folder := tree.get(site)) else []:
        if not name.endswith((".dist-info", ".egg-info")):
            continue
        record = f"{site}/{name}"
        text = _text(tree, f"{record}/METADATA") or _text(tree, f"{record}/PKG-INFO") or _text(tree, record)
        fields = email.message_from_string(text)
        project, version = (str(fields.get(key, "")).strip() for key in ("Name", "Version"))
        if NAME.fullmatch(project) and VERSION.fullmatch(version):
            requires, extras = (fields.get_all(key, []) for key in ("Requires-Dist", "Provides-Extra"))
            found.append(Distribution(normalized(project), version, requires, extras, record))
    return found


def remove(tree: Tree, distribution: Distribution) -> None:
    """Removes its files and their bytecode, and then the folders that this leaves empty."""
    site = posixpath.dirname(distribution.record)
    for path in [*_files(tree, distribution, site), distribution.record]:
        folder, name = posixpath.split(posixpath.normpath(path))
        if (node := tree.get(path, follow=False)) and node.is_folder and folder != site:
            continue
        tree.remove(f"{folder}/{name}")
        if name.endswith(".py") and (cache := tree.get(f"{folder}/__pycache__")):
            for compiled in [other for other in cache.children if other.startswith(name.removesuffix("py"))]:
                del cache.children[compiled]
        # Python would take an empty folder for a namespace package.
        folder += "/__pycache__"
        while folder.startswith(f"{site}/"):
            if (node := tree.get(folder)) and not node.children:
                tree.remove(folder)
            folder = posixpath.dirname(folder)


def _files(tree: Tree, distribution: Distribution, site: str) -> list[str]:
    record = distribution.record
    if listing := _text(tree, f"{record}/RECORD"):
        lines = [line for line in listing.splitlines() if 0 < len(line) < csv.field_size_limit()]
        return [posixpath.join(site, next(csv.reader([line]))[0]) for line in lines]
    if listing := _text(tree, f"{record}/installed-files.txt"):
        return [posixpath.join(record, line) for line in listing.splitlines()]
    # A package without __init__.py, or one that is declared a namespace, holds other distributions too.
    modules = set(filter(str.isidentifier, _text(tree, f"{record}/top_level.txt").split()))
    modules -= set(_text(tree, f"{record}/namespace_packages.txt").split())
    packages = [f"{site}/{module}" for module in modules if tree.get(f"{site}/{module}/__init__.py")]
    return packages + [f"{site}/{module}.py" for module in modules]


def _text(tree: Tree, path: str) -> str:
    node = tree.get(path)
    return node.read(0, MAX_METADATA).decode(errors="replace").replace("\0", "") if node else ""
