"""Starts `lkvm run` or `lkvm restore`, and waits until the VM can be used."""

import contextlib
import functools
import operator
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import _agent as agent
from . import _frames as wire
from . import _program as program
from ._channel import Closed
from ._errors import BootError, Error, GuestOSError, Timeout, excerpt
from ._home import Home, check_name, new_name
from ._link import Link
from ._machine import Machine, leave
from ._owner import owners
from ._program import File
from ._steps import Deadline, Steps, naps, on_failure

DISK_OPTIONS = {"cow": ",cow", "ro": ",ro", "rw": ""}
MAX_SAID = 1 << 20
LEAST_MEMORY = 512
FIRST_PING_PATIENCE = 1.0


@dataclass(frozen=True)
class Disk:
    """A raw image. With "cow" it never changes, and with "rw" it takes the booted VM's writes."""

    path: File
    mode: Literal["cow", "ro", "rw"] = "cow"


@dataclass(frozen=True)
class Mount:
    """A folder of the host's, at a path in the guest. With "overlay", each VM's changes are its own."""

    host: File
    guest: str
    mode: Literal["rw", "ro", "overlay"] = "rw"


def _mount_flag(mount: str | Mount) -> str:
    """A string is as --mount takes it."""
    if isinstance(mount, str):
        return f"--mount={mount}"
    if not mount.guest.startswith("/") or ":/" in mount.guest:
        raise ValueError(f"the guest's path must start with / and cannot hold ':/', unlike {mount.guest!r}")
    return f"--mount={os.fspath(mount.host)}:{mount.guest}:{mount.mode}"


def _disk_flag(disk: File | Disk) -> str:
    disk = disk if isinstance(disk, Disk) else Disk(disk)
    path = os.fspath(disk.path)
    if disk.mode not in DISK_OPTIONS:
        raise ValueError(f"a disk's mode is 'cow', 'ro' or 'rw', not {disk.mode!r}")
    if "," in path:
        raise ValueError(
            f"lkvm would read the comma in {path!r} as an option; link to it by a name with none"
        )
    return f"--disk={path}{DISK_OPTIONS[disk.mode]}"


def _named_image(name: str) -> Path | Disk | None:
    """One that `lkvm image` keeps."""
    data = os.environ.get("XDG_DATA_HOME", "")
    folder = (Path(data) if data.startswith("/") else Path.home() / ".local/share") / "hyperfork/images"
    if os.path.isfile(disk := folder / f"{name}.ext4"):
        return Disk(disk)
    return initrd if os.path.isfile(initrd := folder / f"{name}.cpio") else None


def find_image(image: File) -> Path | Disk:
    if not isinstance(image, str) or "/" in image or ("." in image and os.path.isfile(image)):
        return Path(image)
    return _named_image(image) or (Path(image) if "." in image else program.guest_file(f"{image}.cpio"))


def _enough_memory(image: Path | None) -> int:
    """The kernel holds the archive and its unpacked files at once, and gives the files half of RAM."""
    size = image.stat().st_size if image and image.is_file() else 0
    return max(LEAST_MEMORY, 128 + 4 * (size >> 20))


def _await_template(process: subprocess.Popen[bytes], log: int, deadline: Deadline) -> Steps[None]:
    """`lkvm restore --template` exits once the pool is full."""
    for nap in naps(deadline, 0.02):
        if process.poll():
            raise BootError(excerpt(os.pread(log, MAX_SAID, 0)))
        if process.returncode == 0:
            return
        yield nap
    raise Timeout(f"the template was not ready within {deadline.timeout:g} s; allow a longer timeout")


def _launch(
    home: Home, argv: list[str], name: str, deadline: Deadline, template: bool = False
) -> Steps[Machine]:
    owner, command = owners.of(home), f"lkvm {argv[1]}"
    started = f"# {command}".encode()
    # Files, unlike pipes, let a kept VM outlive us.
    with tempfile.TemporaryFile() as log, owner.starting() as (keeper, its_end):
        process = subprocess.Popen(
            [*argv[:2], f"--owner-fd={its_end.fileno()}", *argv[2:]],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            pass_fds=[its_end.fileno()],
            env=program.environment(home),
            start_new_session=True,
        )
        owner.adopt(process)
        try:
            for nap in naps(deadline, 0.02):
                yield nap
                ended, said = process.poll() is not None, os.pread(log.fileno(), MAX_SAID, 0)
                if started in said and (member := home.member(name)):
                    owner.started(member.identity, keeper)
                    machine = Machine(Link(home, name, member.pid, unique=False), ours=True)
                    machine.process = process
                    if template:
                        ready = _await_template(process, log.fileno(), deadline)
                        yield from on_failure(ready, functools.partial(leave, [machine]))
                    return machine
                if started in said and not template:
                    raise BootError(f"{argv[0]} is not an lkvm that this SDK knows; install both anew")
                if ended:
                    raise BootError(excerpt(said) or f"{command} exited with {process.returncode}")
            raise Timeout(f"{command} did not start within {deadline.timeout:g} s; allow a longer timeout")
        except BaseException:
            process.kill()
            process.wait()
            raise


def _await_agent(link: Link, deadline: Deadline, request: int = wire.PING) -> Steps[None]:
    """A guest that is still booting may lose a request, so each is bounded."""
    patience = FIRST_PING_PATIENCE
    for nap in naps(deadline, 0.1):
        try:
            with contextlib.suppress(Closed):
                return (yield from agent.ping(link, deadline.within(patience), request))
        except GuestOSError as error:
            raise BootError("the image's agent is too old for mounts; build the image again") from error
        except Timeout:
            patience *= 2
        if not link.is_live():
            break
        yield nap
    console = b""
    with contextlib.suppress(Error):
        console = yield from program.output_of(link.home, "logs", f"--name={link.name}")
    ending = f"Its console ends with:\n{excerpt(console, 2000)}"
    if link.is_live():
        raise Timeout(
            f"the agent in '{link.name}' did not answer within {deadline.timeout:g} s; "
            f"allow a longer timeout, and see that the image starts the agent. {ending}"
        )
    raise BootError(f"before its agent answered, {(yield from link.ending())}. {ending}")


def _checked_name(name: str | None, *lists: object) -> str:
    if any(isinstance(words, str) for words in lists):
        raise TypeError("disks, mounts and flags are lists; put even a single one in brackets")
    name = new_name() if name is None else name
    check_name(name)
    return name


def boot(
    image: File | None = "base",
    *,
    memory: int | None = None,
    cpus: int = 1,
    cpu_model: str | None = None,
    name: str | None = None,
    kernel: File | None = None,
    params: str = "",
    disks: Sequence[File | Disk] = (),
    mounts: Sequence[str | Mount] = (),
    network: str | None = None,
    pool: int = 0,
    flags: Sequence[str] = (),
    timeout: float | None = 300,
) -> Steps[Machine]:
    """Boots a guest, and returns once it can run commands.

    `image` is "base", "python", a name in `lkvm image list`, the path of an initrd, or None for a root on a
    disk. `memory` is in MiB. `params`, `network` and `flags` go to `lkvm run` as -p, as --network and as they
    are. The VM keeps `pool` clones ready, which makes its forks faster.
    """
    deadline, home = Deadline(timeout), Home()
    name = _checked_name(name, disks, mounts, flags)
    found = None if image is None else find_image(image)
    initrd, disks = (None, [found, *disks]) if isinstance(found, Disk) else (found, disks)
    argv = [
        str(program.find()),
        "run",
        f"--kernel={os.fspath(kernel or program.guest_file(program.KERNEL))}",
        *([f"--initrd={initrd}"] if initrd else []),
        f"--mem={_enough_memory(initrd) if memory is None else operator.index(memory)}",
        f"--cpus={operator.index(cpus)}",
        *([f"--cpu-model={cpu_model}"] if cpu_model else []),
        f"--params=quiet {params}",
        *map(_disk_flag, disks),
        *map(_mount_flag, mounts),
        *([f"--network={network}"] if network else []),
        *([f"--pool={operator.index(pool)}"] if pool else []),
        *flags,
        "--loglevel=info",
        f"--name={name}",
    ]
    machine = yield from _launch(home, argv, name, deadline)
    request = wire.CHECK_MOUNTS if mounts else wire.PING
    yield from on_failure(_await_agent(machine.link, deadline, request), lambda: leave([machine]))
    return machine


def restore(
    path: File,
    *,
    name: str | None = None,
    template: bool = False,
    pool: int = 0,
    mounts: Sequence[str | Mount] = (),
    flags: Sequence[str] = (),
    timeout: float | None = 300,
) -> Steps[Machine]:
    """Starts a VM from a file that `save` wrote, or with `template` a template. It keeps `pool` clones ready.

    `mounts` are those that it was booted with. `flags` go to `lkvm restore` as they are.
    """
    deadline, name = Deadline(timeout), _checked_name(name, mounts, flags)
    argv = [
        str(program.find()),
        "restore",
        *(["--template"] if template else []),
        *([f"--pool={operator.index(pool)}"] if pool else []),
        *map(_mount_flag, mounts),
        *flags,
        f"--name={name}",
        program.operand(path),
    ]
    machine = yield from _launch(Home(), argv, name, deadline, template)
    machine.link.maybe_paused = template
    return machine
