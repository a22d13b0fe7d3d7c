"""Finds the Python installations in an image."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from . import elf
from .arch import Architecture
from .tree import Tree

STANDARD_LIBRARY = re.compile(r"(.*)/lib(?:64)?/python(3\.\d+)(?=/os\.pyc?$)")


@dataclass(frozen=True)
class Python:
    """An installation, or a virtual environment."""

    version: str  # such as 3.11
    program: str
    site: str  # where added modules go
    prefix: str  # where their other files go, such as those for bin/


def find(tree: Tree, search_path: str) -> list[Python]:
    """Returns them all, beginning with the one that `python3` or `python` starts."""
    installed = list(_installations(tree))
    environments = list(_environments(tree))
    for folder in filter(None, search_path.split(":")):
        for name in ("python3", "python"):
            if not (program := tree.get(f"{folder}/{name}")):
                continue
            # An environment's program is often a link to its installation's, so only its folder tells.
            matches = [
                python for python in environments if tree.get(f"{python.prefix}/bin") is tree.get(folder)
            ]
            matches += [python for python in installed if tree.get(python.program) is program]
            if matches:
                return sorted(installed + environments, key=lambda python: python is not matches[0])
    return installed + environments


def _installations(tree: Tree) -> Iterator[Python]:
    for path, _ in tree.walk():
        if not (match := STANDARD_LIBRARY.match(path)):
            continue
        prefix, version = match.groups()
        programs = (f"{prefix}/bin/python{version}", f"{prefix}/bin/python3")
        if not (program := next(filter(tree.get, programs), None)) or tree.get(f"{prefix}/pyvenv.cfg"):
            continue
        python = Python(version, program, f"{match[0]}/site-packages", prefix)
        site = tree.get(f"{match[0]}/site.py")
        if prefix == "/usr" and site and b"dist-packages" in site.read():
            python = replace(
                python, site=f"/usr/local/lib/python{version}/dist-packages", prefix="/usr/local"
            )
        yield python


def _environments(tree: Tree) -> Iterator[Python]:
    for path, _ in tree.walk():
        prefix, name = posixpath.split(path)
        if name != "pyvenv.cfg" or not tree.get(f"{prefix}/bin/python"):
            continue
        libraries = folder.children if (folder := tree.get(f"{prefix}/lib")) else {}
        for library in sorted(libraries):
            if re.fullmatch(r"python3\.\d+", library):
                site = f"{prefix}/lib/{library}/site-packages"
                yield Python(library.removeprefix("python"), f"{prefix}/bin/python", site, prefix)


def full_version(tree: Tree, python: Python, arch: Architecture) -> str:
    """Such as 3.11.2. The program, or its libpython, holds that as a string."""
    pattern = re.compile(rb"(?<![\d.])%s\.\d+(?=((a|b|rc)\d+)?\+?\0)" % re.escape(python.version).encode())
    library = f"libpython{python.version}.so.1.0"
    prefix = posixpath.dirname(posixpath.dirname(tree.resolve(python.program) or ""))
    folders = (f"{prefix}/lib", f"{prefix}/lib64", "/usr/local/lib", f"/usr/lib/{arch.triplet}", "/usr/lib")
    for path in (python.program, *(f"{folder}/{library}" for folder in folders)):
        if (node := tree.get(path)) and (match := pattern.search(node.read())):
            return match[0].decode()
    return f"{python.version}.0"


def glibc_minor(tree: Tree, python: Python, arch: Architecture) -> int | None:
    """Returns 36 for glibc 2.36, and None for musl. In an image with both, the program's loader decides."""
    program = tree.get(python.program)
    needs = elf.needs(program, arch).libraries if program else []
    musl = f"ld-musl-{arch.machine}.so.1"
    usual = (
        f"{folder}/libc.so.6" for folder in (f"/lib/{arch.triplet}", f"/usr/lib/{arch.triplet}", "/lib64")
    )
    elsewhere = (node for path, node in tree.walk() if path.endswith("/libc.so.6") and node.is_file)
    libc = next(filter(None, map(tree.get, usual)), None) or next(elsewhere, None)
    if any(name.endswith(musl) for name in needs) or (not libc and tree.get(f"/lib/{musl}")):
        return None
    return max(map(int, re.findall(rb"GLIBC_2\.(\d\d?)\0", libc.read() if libc else b"")), default=0)


def admit_pip(tree: Tree) -> None:
    """Debian forbids pip to change its Python, for the sake of a system that lasts. A guest's does not."""
    for name in folder.children if (folder := tree.get("/usr/lib")) else []:
        if name.startswith("python3"):
            tree.remove(f"/usr/lib/{name}/EXTERNALLY-MANAGED")
