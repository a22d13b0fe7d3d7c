"""Reads a Debian package's file."""

import email
import functools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import archive, host
from .report import BuildError
from .tree import Tree


@dataclass(frozen=True)
class Package:
    path: Path
    name: str
    is_essential: bool
    provides: list[str]
    depends: list[list[str]]  # Any one name of each inner list will do.
    scripts: str  # preinst and postinst

    def add_to(self, tree: Tree) -> list[str]:
        """Returns the real paths of its files."""
        return archive.add_package(tree, _part(self.path, "fsys"))


@functools.cache
def read(deb: Path) -> Package:
    control = Tree()
    archive.add_package(control, _part(deb, "ctrl"))
    text, *scripts = (
        node.read() if (node := control.get(name)) else b"" for name in ("control", "preinst", "postinst")
    )
    fields = email.message_from_bytes(text)
    relations = f"{fields.get('Pre-Depends', '')},{fields.get('Depends', '')}"
    return Package(
        path=deb,
        name=fields.get("Package", ""),
        is_essential=fields.get("Essential") == "yes",
        provides=_names(fields.get("Provides", "")),
        depends=[_names(relation) for relation in relations.split(",")],
        scripts=b"\n".join(scripts).decode(errors="replace"),
    )


def _names(relations: str) -> list[str]:
    return re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9+.-]*)", relations)


def _part(deb: Path, part: str) -> Path:
    """Returns one of a package's two archives, which the cache holds uncompressed."""
    status = deb.stat()
    key = host.cache_key(os.fsencode(deb), b"%d %d" % (status.st_size, status.st_mtime_ns))
    path = host.cache("unpacked") / f"{deb.stem}-{key}.{part}.tar"
    if not path.exists():
        argv = [host.program("dpkg-deb", "dpkg"), f"--{part}-tarfile", str(deb)]
        with host.replacing(path) as draft, draft.open("wb") as output:
            result = subprocess.run(argv, stdout=output, stderr=subprocess.PIPE, check=False)
            if result.returncode:
                raise BuildError(f"{host.ToolError('unpack a package', result)}; delete {deb} and retry")
    return path
