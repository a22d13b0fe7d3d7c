"""Adds what every image has: init and the guest tools."""

from pathlib import Path

from . import elf, local
from .arch import ALL, HOST, Architecture
from .command import Command, locate
from .python import Python
from .report import BuildError, warn
from .tree import Tree, link

PYTHON_FILES = ("python/hyperfork_guest.py", "python/libhyperfork-guest.so")
# The overlay has these too, unless it came in a wheel.
LINKS = {"/fork": "bin/fork", "/done": "bin/done", "/reset": "bin/timer-reset"}
# A program such as busybox goes by the name that it is started under.
OWN_INIT = "/etc/hyperfork/init"


class GuestFiles:
    """The folder of our own programs for the guest.

    That is guest/ in the builder's folder, or ARCH/guest/ there for another architecture than its own.
    """

    def __init__(self, builders_folder: Path, arch: Architecture | None) -> None:
        own = _architecture(builders_folder / "guest/init")
        self.arch = arch or own
        folder = builders_folder if self.arch == own else builders_folder / self.arch.name
        self.path, self.monitor = folder / "guest", folder / "lkvm"
        if self.arch != own and not (self.path / "init").exists():
            raise BuildError(
                f"an image for {self.arch.name} needs guest files for it, and {self.path} lacks them; "
                f"run make ARCH={self.arch.name}, or copy lib/hyperfork/guest there from its release"
            )

    def add_tools(self, tree: Tree, pythons: list[Python]) -> None:
        local.add(tree, self.source("overlay"), "/")
        for path, target in LINKS.items():
            if tree.get(f"/{target}"):
                tree.add(path, link(target))
        for python in pythons:
            for source in map(self.source, PYTHON_FILES):
                local.add(tree, source, f"{python.site}/{source.name}")

    def add_init(self, tree: Tree, path: str, command: Command) -> None:
        """Puts init where the kernel looks for it. An init of the image's own moves aside."""
        if own := tree.get(path, follow=False):
            program = locate(tree, command)
            if program and tree.resolve(program, follow=False) == tree.resolve(path, follow=False):
                command.argv[0] = f"{path}.image"
                if "init" in command.options:
                    command.argv[0] = tree.add(OWN_INIT, link(command.argv[0]))
            if own.is_folder:
                raise BuildError(
                    f"the kernel starts {path}, which is a folder in this image; drop or move it"
                )
            if "init" not in command.options:
                warn(f"the image's own {path} is now {path}.image")
            tree.add(f"{path}.image", own)
            tree.remove(path)
        local.add(tree, self.source("init"), path)

    def source(self, name: str) -> Path:
        if not (self.path / name).exists():
            raise BuildError(f"{self.path / name} is missing; run make to build the guest's files")
        return self.path / name


def _architecture(program: Path) -> Architecture:
    machine = elf.machine_of(program.read_bytes()) if program.is_file() else None
    return next((arch for arch in ALL if arch.elf_machine == machine), HOST)
