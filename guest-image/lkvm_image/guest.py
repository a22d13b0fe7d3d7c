"""Adds what every image has: init, the guest tools and the bare bones of a system."""

from pathlib import Path

from . import local
from .command import Command, locate
from .python import Python
from .report import BuildError, warn
from .tree import Tree, file, folder

PYTHON_FILES = ("python/hyperfork_guest.py", "python/libhyperfork-guest.so")
FOLDERS = {"/dev": 0o755, "/proc": 0o555, "/sys": 0o555, "/run": 0o755, "/root": 0o700, "/tmp": 0o1777}
FILES = {
    "/etc/passwd": b"root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "/etc/group": b"root:x:0:\nnogroup:x:65534:\n",
    "/etc/hosts": b"127.0.0.1 localhost hyperfork\n::1 localhost\n",
    # Filled in at boot. On a read-only root that takes a file to mount over.
    "/etc/machine-id": b"",
    "/etc/resolv.conf": b"",
}


class GuestFiles:
    """The folder of our own programs for the guest."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def add_tools(self, tree: Tree, pythons: list[Python]) -> None:
        for path, permissions in FOLDERS.items():
            tree.add_default(path, folder(permissions))
        for path, text in FILES.items():
            tree.add_default(path, file(text))
        local.add(tree, self._source("overlay"), "/")
        for python in pythons:
            for source in map(self._source, PYTHON_FILES):
                local.add(tree, source, f"{python.site}/{source.name}")

    def add_init(self, tree: Tree, path: str, command: Command) -> None:
        """Puts init where the kernel looks for it. An init of the image's own moves aside."""
        if own := tree.get(path, follow=False):
            program = locate(tree, command)
            if program and tree.resolve(program, follow=False) == tree.resolve(path, follow=False):
                command.argv[0] = f"{path}.image"
            if own.is_folder:
                raise BuildError(
                    f"the kernel starts {path}, which is a folder in this image; drop or move it"
                )
            warn(f"the image's own {path} is now {path}.image")
            tree.add(f"{path}.image", own)
            tree.remove(path)
        local.add(tree, self._source("init"), path)

    def _source(self, name: str) -> Path:
        if not (self.path / name).exists():
            raise BuildError(f"{self.path / name} is missing; run make to build the guest's files")
        return self.path / name
