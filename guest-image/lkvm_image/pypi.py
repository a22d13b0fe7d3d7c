"""Installs wheels from PyPI with the host's pip, for the image's Python and C library."""

import importlib.util
import re
import shutil
import sys
from pathlib import Path

from . import host, local
from .python import Python
from .recipe import Item
from .report import BuildError, info
from .tree import Tree, encode

# The interpreter, and the libraries that a manylinux wheel may expect of the system.
DEBIAN_PACKAGES = ("python3", "libstdc++6", "zlib1g")
GLIBC_PATHS = ("/lib/x86_64-linux-gnu/libc.so.6", "/usr/lib/x86_64-linux-gnu/libc.so.6", "/lib64/libc.so.6")
OLD_MANYLINUX = {5: "manylinux1", 12: "manylinux2010", 17: "manylinux2014"}
# pip starts a script through sh when the interpreter's path is long or has a space.
SHEBANG = re.compile(rb"\A#!(?:/bin/sh\n'''exec' .*\n' '''|.*python.*)\n")


def install(tree: Tree, python: Python, requirements: list[Item], work: Path, *, refresh: bool) -> None:
    target = [f"--python-version={python.version}", *(f"--platform={name}" for name in _platforms(tree))]
    listing = "".join(f"{item.text}\n" for item in requirements).encode()
    entry = host.cache("pypi") / host.cache_key(listing, *map(encode, [python.program, *target]))
    with host.locked(entry.parent):
        if refresh or not entry.exists():
            info(f"downloading {', '.join(map(_name, requirements))} from PyPI")
            (work / "requirements.txt").write_bytes(listing)
            with host.replacing(entry) as draft:
                _pip(requirements, [*target, f"--target={draft}", f"--requirement={work}/requirements.txt"])
                _forget_host(draft, python)
                shutil.rmtree(entry, ignore_errors=True)
    for child in sorted(entry.iterdir()):
        local.add(tree, child, python.scripts if child.name == "bin" else f"{python.site}/{child.name}")


def _platforms(tree: Tree) -> list[str]:
    if tree.get("/lib/ld-musl-x86_64.so.1"):
        return ["musllinux_1_2_x86_64", "musllinux_1_1_x86_64"]
    libc = next(filter(None, map(tree.get, GLIBC_PATHS)), None)
    newest = max(map(int, re.findall(rb"GLIBC_2\.(\d\d?)\0", libc.read() if libc else b"")), default=0)
    names = []
    for minor in range(newest, 4, -1):
        names.append(f"manylinux_2_{minor}_x86_64")
        if minor in OLD_MANYLINUX:
            names.append(f"{OLD_MANYLINUX[minor]}_x86_64")
    return names or ["any"]


def _pip(requirements: list[Item], arguments: list[str]) -> None:
    if not importlib.util.find_spec("pip"):
        raise BuildError(
            f"'requirements' needs pip for {sys.executable}; install Debian's python3-pip package"
        )
    argv = [sys.executable, "-P", "-m", "pip", "install", "--only-binary=:all:", "--no-compile", "--no-user"]
    argv += ["--no-input", "--disable-pip-version-check", f"--cache-dir={host.cache('pip')}"]
    try:
        host.run("install the requirements", [*argv, *arguments])
    except host.ToolError as error:
        if "Retrying (" in error.output:
            raise BuildError("pip cannot reach its index; check the network and pip config list") from error
        if not (match := re.search(r"No matching distribution found for (.*)", error.output)):
            raise
        wanted = Item(match[1], requirements[0].place)
        item = next((item for item in requirements if _name(item) == _name(wanted)), wanted)
        raise BuildError(
            f"{item.place}: PyPI has no wheel of '{item.text}' for the image's Python; "
            "check the name and version, or use Debian's package"
        ) from error


def _name(requirement: Item) -> str:
    return re.sub(r"[_.-]+", "-", re.split(r"[^\w.-]", requirement.text)[0]).lower()


def _forget_host(installed: Path, python: Python) -> None:
    """Scripts name the host's interpreter, and each RECORD holds their hashes."""
    for script in filter(Path.is_file, installed.glob("bin/*")):
        script.write_bytes(SHEBANG.sub(lambda _: encode(f"#!{python.program}\n"), script.read_bytes()))
    for record in installed.glob("*.dist-info/RECORD"):
        lines = record.read_bytes().splitlines(keepends=True)
        record.write_bytes(b"".join(line for line in lines if not line.startswith(b"../")))
