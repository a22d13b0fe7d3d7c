"""Installs Debian packages as Debian does, scripts and all, in a VM."""

import re
from collections.abc import Iterable
from pathlib import Path

from . import apt, configure, debian, debs
from .arch import Architecture
from .build_vm import INPUTS
from .command import DEFAULT_PATH
from .recipe import Archive, Item
from .report import BuildError
from .steps import Step, Steps
from .tree import Tree, file, folder, link

ENVIRONMENT = {"PATH": DEFAULT_PATH, "HOME": "/root", "DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C"}
# passwd has useradd. Without the last, apt would pick a package that converts /usr, and Perl to run it.
BASE_SYSTEM = (apt.ESSENTIAL, "apt", "passwd", "?exact-name(usr-is-merged)")
# The files are in place already, so the order does not matter, and dpkg's warnings about it are no news.
INSTALL_BASE = f"""
dpkg --force-unsafe-io --force-depends --install {INPUTS}/*.deb >/dev/said 2>&1 || ! tail -n 30 /dev/said
"""
APT_INSTALL = (
    "apt-get install --quiet --yes --no-install-recommends -oDpkg::Use-Pty=0 "
    "-oDpkg::Options::=--force-unsafe-io -oDpkg::Options::=--force-confold"
)
INSTALL_LENT = f"{APT_INSTALL} {INPUTS}/*.deb; apt-get clean"
INSTALL_NAMED = f"""
apt-get update --quiet
{APT_INSTALL} -oAPT::Cmd::Pattern-Only=true -- "$@"
apt-get clean
rm -rf /var/lib/apt/lists/*
"""


def bootstrap(
    tree: Tree,
    wanted: list[Item],
    archive: Archive | None,
    steps: Steps,
    arch: Architecture,
    *,
    refresh: bool,
) -> None:
    """Makes a Debian system in an empty tree. The host downloads, so the VM needs no network.

    The base system is a step of its own, which recipes with other packages share.
    """
    place = wanted[0].place
    system = [Item(pattern, place) for pattern in BASE_SYSTEM]
    everything = apt.fetch(system + wanted, archive, arch, refresh=refresh)
    # A recipe may name another version of a package in the base system, or another provider.
    names = {debs.read(deb).name for deb in apt.fetch(system, archive, arch, refresh=False)}
    base = [deb for deb in everything if debs.read(deb).name in names]
    debian.merge_usr(tree)
    for deb in base:
        debs.read(deb).add_to(tree)
    tree.add_default("/var/lib/dpkg/status", file(b""))
    tree.add_default("/var/lib/dpkg/updates", folder())
    tree.add_default("/usr/bin/awk", link("mawk"))
    steps.run(tree, _step("the installation of Debian's base system", place, INSTALL_BASE, base))
    if rest := [deb for deb in everything if deb not in base]:
        steps.run(tree, _step(_title(wanted), place, INSTALL_LENT, rest))
    configure.link_applets(tree)
    _name_sources(tree, archive)


def extend(tree: Tree, wanted: list[Item], steps: Steps) -> None:
    """Adds packages to a container image, whose own apt knows where they come from."""
    if not tree.get("/usr/bin/apt-get"):
        raise BuildError(
            f"{wanted[0].place}: 'packages' needs apt, which the image in 'from' lacks; "
            "call its own package manager in 'run'"
        )
    argv = ["/bin/sh", "-ec", INSTALL_NAMED, "sh", *(item.text for item in wanted)]
    steps.run(tree, Step(_title(wanted), wanted[0].place, argv, ENVIRONMENT))


def _title(wanted: list[Item]) -> str:
    return f"the installation of {', '.join(item.text for item in wanted)}"


def _step(title: str, place: str, script: str, files: Iterable[Path]) -> Step:
    inputs = {f"{debs.read(deb).name}.deb": deb for deb in files}
    return Step(title, place, ["/bin/sh", "-ec", script], ENVIRONMENT, inputs=inputs)


def _name_sources(tree: Tree, archive: Archive | None) -> None:
    """Lets a later step use apt. The host's own sources stay out, since they may hold passwords."""
    release = node.read().decode(errors="replace") if (node := tree.get("/etc/os-release")) else ""
    fields = dict(re.findall(r'(?m)^(\w+)="?([\w.-]+)"?$', release))
    if not archive and fields.get("ID") == "debian" and "VERSION_CODENAME" in fields:
        archive = Archive(fields["VERSION_CODENAME"])
    if archive:
        tree.add_default("/etc/apt/sources.list", file(apt.sources(archive, public=True).encode()))
        if archive.keyring:
            keys = archive.keyring.read_bytes()
            tree.add(f"/etc/apt/trusted.gpg.d/{apt.keyring_name(keys)}", file(keys))
