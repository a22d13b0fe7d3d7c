"""Unpacks Debian packages into a tree."""

import email
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import apt, archive, configure, host
from .recipe import Item
from .report import BuildError, info
from .tree import Tree, folder, link

# Packages depend on these to be installed or registered, not to run.
INSTALLERS = frozenset(
    {
        "adduser",
        "apt",
        "debconf",
        "dpkg",
        "init-system-helpers",
        "install-info",
        "mailcap",
        "ucf",
        "update-inetd",
    }
)
MERGED_FOLDERS = ("bin", "sbin", "lib", "lib64")


@dataclass(frozen=True)
class _Package:
    name: str
    provides: list[str]
    depends: list[list[str]]  # Any one name of each inner list will do.
    postinst: str
    data: Path


def install(tree: Tree, named: list[Item], implied: list[Item], work: Path, *, refresh: bool) -> set[str]:
    """Installs packages and their dependencies. Returns the paths of all files but the `named` packages'."""
    debs = apt.fetch(named + implied, refresh=refresh)
    info(f"unpacking {len(debs)} Debian package{'s' * (len(debs) != 1)}")
    available = [_open(deb) for deb in debs]
    by_name = {name: package for package in available for name in package.provides}
    by_name |= {package.name: package for package in available}
    chosen = {_find(by_name, item) for item in named}
    needed = _closure(by_name, chosen | {_find(by_name, item) for item in implied})

    for name in MERGED_FOLDERS:
        tree.add(f"/usr/{name}", folder())
        tree.add(f"/{name}", link(f"usr/{name}"))
    incidental: set[str] = set()
    for name in sorted(needed):
        paths = archive.add_package(tree, by_name[name].data)
        if name not in chosen:
            incidental.update(paths)
    configure.link_alternatives(tree, [by_name[name].postinst for name in sorted(needed)])
    configure.bundle_certificates(tree)
    configure.link_applets(tree, work)
    return incidental


def _find(by_name: dict[str, _Package], item: Item) -> str:
    package = by_name.get(item.text.partition("=")[0])
    if not package:
        raise apt.unknown_package(item)
    return package.name


def _closure(by_name: dict[str, _Package], roots: set[str]) -> set[str]:
    needed, pending = set(roots), list(roots)
    while pending:
        for choices in by_name[pending.pop()].depends:
            name = next((by_name[choice].name for choice in choices if choice in by_name), None)
            if name and name not in needed and name not in INSTALLERS:
                needed.add(name)
                pending.append(name)
    return needed


def _open(deb: Path) -> _Package:
    control = Tree()
    archive.add_package(control, _part(deb, "ctrl"))
    text, script = (node.read() if (node := control.get(name)) else b"" for name in ("control", "postinst"))
    fields = email.message_from_bytes(text)
    relations = f"{fields.get('Pre-Depends', '')},{fields.get('Depends', '')}"
    return _Package(
        name=fields.get("Package", ""),
        provides=_names(fields.get("Provides", "")),
        depends=[_names(relation) for relation in relations.split(",")],
        postinst=script.decode(errors="replace"),
        data=_part(deb, "fsys"),
    )


def _names(relations: str) -> list[str]:
    return re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9+.-]*)", relations)


def _part(deb: Path, part: str) -> Path:
    """Returns one of a package's two archives, which the cache holds uncompressed."""
    status = deb.stat()
    path = host.cache("unpacked") / f"{deb.stem}-{status.st_size}-{status.st_mtime_ns}.{part}.tar"
    if not path.exists():
        argv = [host.program("dpkg-deb", "dpkg"), f"--{part}-tarfile", str(deb)]
        with host.replacing(path) as draft, draft.open("wb") as output:
            result = subprocess.run(argv, stdout=output, stderr=subprocess.PIPE, check=False)
            if result.returncode:
                raise BuildError(f"{host.ToolError('unpack a package', result)}; delete {deb} and retry")
    return path
