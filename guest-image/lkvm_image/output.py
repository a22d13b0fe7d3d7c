"""Builds an image and puts it in its place: a file, or a name."""

import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import build, build_vm, cpio, engines, ext4, host, store
from .arch import HOST, Architecture
from .guest import GuestFiles
from .recipe import Dockerfile, Recipe, Registry
from .report import MIB, BuildError, info, mebibytes, warn
from .steps import Steps
from .tree import Tree

DEFAULT_FREE_MIB = 1024
# A named image with more than this is a disk. In RAM it would take three times as much to boot.
LARGE_MIB = 128
IGNORE_FILES = (".dockerignore", ".containerignore")


@dataclass(frozen=True)
class Destination:
    place: Path | str  # a file, or a name
    kind: str | None  # For a name it may be left to the image.
    arch: Architecture | None  # None is that of the builder's own guest files.
    free_mib: int = DEFAULT_FREE_MIB


def make(
    recipe: Recipe, to: Destination, choices: engines.Choices, machine: build_vm.Settings, *, refresh: bool
) -> None:
    guest = GuestFiles(Path(sys.argv[0]).resolve().parent, to.arch)
    if guest.arch != HOST:
        _check_foreign(recipe, to, guest.arch)
    if isinstance(to.place, Path):
        _check_file(to.place, recipe, choices)
    else:
        store.check_name(to.place)
        store.check_replaceable(to.place)
        store.folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=host.cache("work")) as folder:
        work = Path(folder)
        steps = Steps(build_vm.BuildVm(guest, machine, work), refresh=refresh)
        image = build.assemble(recipe, build.Job(guest, choices, steps, work, refresh))
        kind = to.kind or _fitting_format(image.tree)
        image.add_init(guest, ext4.INIT if kind == "ext4" else cpio.INIT)
        path = to.place if isinstance(to.place, Path) else store.path(to.place, kind)
        with host.replacing(path) as draft:
            if kind == "ext4":
                ext4.write(image.tree, draft, work, to.free_mib)
            else:
                cpio.write(image.tree, draft)
    if isinstance(to.place, str):
        store.remove(to.place, keep=path)
    _announce(image.tree, path, kind, to)


def _check_foreign(recipe: Recipe, to: Destination, arch: Architecture) -> None:
    """Refuses what would have to boot on this host."""
    cause = f"this {HOST.name} host cannot boot an image for {arch.name}"
    if isinstance(to.place, str):
        raise BuildError(f"{cause}, so it keeps none under a name; write a file with -o")
    if recipe.uses_vm:
        raise BuildError(
            f"{recipe.path}: 'run' and 'scripts' need a VM, and {cause}; build it on {arch.name}"
        )


def _fitting_format(tree: Tree) -> str:
    nodes = {node for _, node in tree.walk()}
    is_large = sum(node.size for node in nodes) > LARGE_MIB * MIB
    return "ext4" if is_large or any(node.capability for node in nodes) else "cpio"


def _check_file(path: Path, recipe: Recipe, choices: engines.Choices) -> None:
    if not path.parent.is_dir():
        raise BuildError(f"the folder {path.parent} does not exist; create it, or change -o")
    if path.exists() and not path.is_file():
        raise BuildError(f"{path} is not a regular file; name a file with -o")
    host.check_replaceable(path)
    if not os.access(path.parent, os.W_OK):
        raise BuildError(f"cannot write to the folder {path.parent}; check its rights, or change -o")
    sources = [copy.source for copy in recipe.files]
    # For `pull`, the recipe's path is only the image's name.
    if recipe.base != Registry(str(recipe.path)):
        sources.append(recipe.path)
    if isinstance(recipe.base, Path):
        sources.append(recipe.base)
    elif isinstance(recipe.base, Dockerfile):
        sources.append(recipe.base.path)
        context = (choices.context or recipe.base.path.parent).resolve()
        if path.resolve().is_relative_to(context) and not any(
            (context / name).exists() for name in IGNORE_FILES
        ):
            warn(f"{path} is in the Dockerfile's context, so a build may copy it; list it in .dockerignore")
    for source in sources:
        if path.resolve().is_relative_to(source.resolve()):
            raise BuildError(f"{path} would become part of the input {source}; put it elsewhere with -o")


def _announce(tree: Tree, path: Path, kind: str, to: Destination) -> None:
    files = sum(not node.is_folder for _, node in tree.walk())
    status = path.stat()
    if isinstance(to.place, str):
        size = mebibytes(status.st_blocks * 512)
        info(f"made {to.place}: {kind}, {size}, {files} files; boot it with lkvm run -i {to.place}")
        return
    advice = f"; boot it with -m {cpio.memory_mib(tree, status.st_size)} or more" if kind == "cpio" else ""
    info(f"wrote {path}: {mebibytes(status.st_size)}, {files} files{advice}")
