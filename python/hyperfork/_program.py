"""Finds lkvm and the files that come with it, and runs its commands."""

import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import TypeAlias

from ._errors import Error, NotInstalled, excerpt
from ._home import Home
from ._steps import Deadline, Steps, naps

File: TypeAlias = str | os.PathLike[str]

REAL_PROGRAM = "lib/hyperfork/lkvm"
KERNEL = "Image" if platform.machine() == "aarch64" else "bzImage"
HOW_TO_INSTALL = (
    "It is a native program, which only the wheel from `make dist` brings. Install that; or in a checkout of "
    "HyperFork, run `make` and `sudo make install`; or set LKVM to the path of its build/lkvm."
)


def _bundled() -> Path | None:
    """A wheel from `make dist` puts lkvm under the same prefix as this package."""
    package = Path(__file__).resolve().parent
    programs = (folder / REAL_PROGRAM for folder in package.parents if (package / "has-lkvm").exists())
    return next((program for program in programs if program.is_file()), None)


def find() -> Path:
    chosen = os.environ.get("LKVM")
    if found := shutil.which(chosen or _bundled() or "lkvm"):
        # The wheel's command only starts the real one, which has the guest's files beside it.
        program = Path(found).resolve()
        real = program.parent.parent / REAL_PROGRAM
        return real if real.is_file() and not (program.parent / "guest").is_dir() else program
    cause = f"LKVM is {chosen!r}, which is not the lkvm program" if chosen else "lkvm is not on the PATH"
    raise NotInstalled(f"{cause}. {HOW_TO_INSTALL}")


def guest_file(name: str) -> Path:
    folder = find().parent / "guest"
    if (folder / name).is_file():
        return folder / name
    images = ", ".join(sorted(image.stem for image in folder.glob("*.cpio"))) or "none"
    raise NotInstalled(
        f"{folder / name} is missing (installed images: {images}). In a checkout of HyperFork, run "
        f"`make build/guest/{name}` and `sudo make install`; or give a name in `lkvm image list`, or the "
        "path of a file of your own."
    )


def operand(path: File) -> str:
    """The path in a form that lkvm cannot take for a flag, or for a stream."""
    text = os.fsdecode(path)
    return f"./{text}" if text.startswith("-") else text


def environment(home: Home) -> dict[str, str]:
    return {**os.environ, "HOME": home.user_home}


def exit_of(process: subprocess.Popen[bytes]) -> Steps[None]:
    for nap in naps(Deadline(None), 0.02):
        if process.poll() is not None:
            return
        yield nap


def output_of(home: Home, *arguments: str, failure: type[Error] = Error) -> Steps[bytes]:
    with (
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [find(), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            env=environment(home),
        ) as process,
    ):
        try:
            yield from exit_of(process)
        finally:
            process.kill()
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise failure(f"lkvm {arguments[0]} failed: {excerpt(errors.read())}")
        return output.read()
