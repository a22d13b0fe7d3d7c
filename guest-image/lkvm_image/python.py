"""Finds the Python installations in an image."""

import re
from dataclasses import dataclass

from .tree import Tree

STANDARD_LIBRARY = re.compile(r"(.*)/lib(?:64)?/python(3\.\d+)(?=/os\.pyc?$)")


@dataclass(frozen=True)
class Python:
    version: str  # such as 3.11
    program: str
    site: str  # where added modules go
    scripts: str


def find(tree: Tree, search_path: str) -> list[Python]:
    """Returns them all, beginning with the one that `python3` starts."""
    found = []
    for path, _ in tree.walk():
        if not (match := STANDARD_LIBRARY.match(path)):
            continue
        prefix, version = match.groups()
        programs = (f"{prefix}/bin/python{version}", f"{prefix}/bin/python3")
        if not (program := next(filter(tree.get, programs), None)):
            continue
        site = tree.get(f"{match[0]}/site.py")
        if prefix == "/usr" and site and b"dist-packages" in site.read():
            folder = f"/usr/local/lib/python{version}/dist-packages"
            found.append(Python(version, program, folder, "/usr/local/bin"))
        else:
            found.append(Python(version, program, f"{match[0]}/site-packages", f"{prefix}/bin"))
    default = next(filter(None, (tree.get(f"{folder}/python3") for folder in search_path.split(":"))), None)
    return sorted(found, key=lambda python: tree.get(python.program) is not default)
