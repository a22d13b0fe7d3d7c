"""Runs a command inside an unfinished image, in a VM. guest-tools/build-step is the other half."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import accounts, command, cpio, ext4, host, local, skeleton
from .guest import GuestFiles
from .report import BuildError
from .tree import Tree, encode, file

DEFAULT_MEMORY_MIB = 2048
MAX_CPUS = 8
# Where a command finds the files that it is lent.
INPUTS = "/dev/inputs"
MAX_LAYER_GIB = 16
SCRATCH_GIB = 64
# overlayfs takes 500 folders, but their names must also fit in one page of options.
MAX_STACKED = 200
SECTOR = 512
REPORT_END = b"."
# What lkvm prints when init ends the VM.
EXIT_NOTICE = rb"(?m)^Exit: \d+\r?\n\Z"
PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")


@dataclass(frozen=True)
class Settings:
    memory_mib: int | None = None
    network: str | None = None


class CommandFailed(BuildError):
    pass


class BuildVm:
    """Each command gets a fresh boot. The disks stay, so a command can follow another with no new `load`."""

    def __init__(self, guest: GuestFiles, settings: Settings, work: Path) -> None:
        self.guest, self.settings = guest, settings
        self.folder = work / "vm"
        self.commands_run = 0

    def load(self, tree: Tree, lent: Tree) -> None:
        """The command finds `lent` at INPUTS."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        disk = Tree()
        disk.root.children = {"image": tree.root, "inputs": lent.root}
        ext4.write(disk, self.folder / "base", self.folder, 0)
        ext4.write_empty(self.folder / "scratch", self.folder, SCRATCH_GIB << 30)
        self.commands_run = 0

    def run(self, start: command.Command, watched: Sequence[str], layer: Path) -> list[str]:
        """Writes the command's changes to `layer`, and returns those of the paths that it looked up."""
        self.commands_run += 1
        self._write_initramfs(start, watched)
        sizes = {"layer": MAX_LAYER_GIB << 30, "report": (len(watched) // SECTOR + 1) * SECTOR}
        for name, size in sizes.items():
            with (self.folder / name).open("wb") as disk:
                disk.truncate(size)
        self._boot()
        report = (self.folder / "report").read_bytes()
        if report[len(watched) :][:1] != REPORT_END:
            raise CommandFailed("ended its VM before it was done")
        shutil.move(self.folder / "layer", layer)
        return [path for path, mark in zip(watched, report, strict=False) if mark != ord("0")]

    def _write_initramfs(self, start: command.Command, watched: Sequence[str]) -> None:
        tree = Tree()
        local.add(tree, self.guest.source("build-step"), "/build-step")
        tree.add("/watched", file(b"".join(encode(path) + b"\0" for path in watched)))
        skeleton.complete(tree, set())
        proxies = {name: value for name, value in os.environ.items() if name.lower() in PROXIES}
        argv = ["/build-step", str(self.commands_run), start.cwd, *start.argv]
        outer = command.Command(argv, proxies | start.env)
        self.guest.add_init(tree, cpio.INIT, outer)
        command.store(tree, outer, accounts.Owner())
        cpio.write(tree, self.folder / "initramfs")

    def _boot(self) -> None:
        memory = DEFAULT_MEMORY_MIB if self.settings.memory_mib is None else self.settings.memory_mib
        argv = [str(self.guest.monitor), "run", f"--kernel={self.guest.source(self.guest.arch.kernel)}"]
        argv += ["--initrd=./initramfs", "--params=quiet", "--console=virtio", "--loglevel=warning"]
        argv += [f"--mem={memory}", f"--cpus={min(len(os.sched_getaffinity(0)), MAX_CPUS)}"]
        argv += ["--no-guest-fork", "--no-vsock", f"--name=image-build-{os.getpid()}"]
        argv += [f"--disk=./{disk}" for disk in ("base,ro", "scratch", "layer", "report")]
        argv += [f"--network={self.settings.network}"] if self.settings.network else []
        # With a home of its own, the VM leaves no record among the user's.
        with tempfile.TemporaryDirectory(dir=self.folder) as home:
            status = host.run_aloud(argv, cwd=self.folder, env={"HOME": home}, hidden=EXIT_NOTICE)
        if status:
            raise CommandFailed(f"failed with status {status}; see the messages above")
