"""Unpacks Debian packages into a tree, without running their scripts."""

import posixpath
from dataclasses import dataclass, field

from . import apt, configure, debs, trim
from .arch import Architecture
from .debs import Package
from .recipe import Item, Recipe
from .report import info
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
BUSYBOX = frozenset({"busybox", "busybox-static"})
# The Essential packages whose programs busybox cannot stand in for, by the interpreter that each holds.
INTERPRETERS = {b"bash": "bash", b"perl": "perl-base"}


@dataclass(frozen=True)
class Unpacked:
    """The real paths of files: of the packages that the recipe names, and of the others."""

    named: set[str] = field(default_factory=set)
    incidental: set[str] = field(default_factory=set)


def unpack(tree: Tree, recipe: Recipe, implied: list[Item], arch: Architecture, *, refresh: bool) -> Unpacked:
    """No package declares its need of Essential ones, such as sed, so they come too unless busybox does."""
    place = (recipe.packages + implied)[0].place
    has_busybox = any(_name(item) in BUSYBOX for item in recipe.packages)
    essential = [] if has_busybox else [Item(apt.ESSENTIAL, place)]
    by_name = _fetch(recipe, implied + essential, arch, refresh=refresh)
    chosen = {_find(by_name, item, recipe) for item in recipe.packages}
    if has_busybox and (interpreters := _interpreters([by_name[name] for name in chosen], recipe.drop)):
        implied = implied + [Item(name, place) for name in interpreters]
        by_name = _fetch(recipe, implied, arch, refresh=False)
    asked = _closure(by_name, chosen | {_find(by_name, item, recipe) for item in implied})
    system = {package.name for package in by_name.values() if essential and package.is_essential}
    needed = [by_name[name] for name in sorted(asked | _closure(by_name, system - INSTALLERS))]

    info(f"unpacking {len(needed)} Debian package{'s' * (len(needed) != 1)}")
    merge_usr(tree)
    unpacked = Unpacked()
    for package in needed:
        (unpacked.named if package.name in chosen else unpacked.incidental).update(package.add_to(tree))
    configure.link_alternatives(tree, [package.scripts for package in needed])
    configure.bundle_certificates(tree)
    configure.link_applets(tree)
    if recipe.scripts is None:
        configure.warn_of_scripts([by_name[name] for name in sorted(asked)], chosen, place)
    return unpacked


def merge_usr(tree: Tree) -> None:
    for name in MERGED_FOLDERS:
        tree.add(f"/usr/{name}", folder())
        tree.add(f"/{name}", link(f"usr/{name}"))


def _fetch(recipe: Recipe, more: list[Item], arch: Architecture, *, refresh: bool) -> dict[str, Package]:
    """Returns the packages by their own names, and by those that they provide."""
    available = [
        debs.read(deb) for deb in apt.fetch(recipe.packages + more, recipe.archive, arch, refresh=refresh)
    ]
    by_name = {name: package for package in available for name in package.provides}
    return by_name | {package.name: package for package in available}


def _name(item: Item) -> str:
    return item.text.partition("=")[0]


def _find(by_name: dict[str, Package], item: Item, recipe: Recipe) -> str:
    package = by_name.get(_name(item))
    if not package:
        raise apt.unknown_package(item, recipe.archive)
    return package.name


def _interpreters(packages: list[Package], drop: list[Item]) -> list[str]:
    """The packages that their commands' #! lines need."""
    tree = Tree()
    merge_usr(tree)
    paths = {path for package in packages for path in package.add_to(tree)}
    paths -= trim.matches(tree, [item.text for item in drop])
    commands = [tree.get(path, follow=False) for path in paths if posixpath.dirname(path).endswith("bin")]
    lines = [node.read(0, 128).partition(b"\n")[0] for node in commands if node]
    words = {posixpath.basename(word) for line in lines if line.startswith(b"#!") for word in line.split()}
    return [package for program, package in INTERPRETERS.items() if program in words]


def _closure(by_name: dict[str, Package], roots: set[str]) -> set[str]:
    needed, pending = set(roots), list(roots)
    while pending:
        for choices in by_name[pending.pop()].depends:
            name = next((by_name[choice].name for choice in choices if choice in by_name), None)
            if name and name not in needed and name not in INSTALLERS:
                needed.add(name)
                pending.append(name)
    return needed
