"""The user's named images. kvmtool/cli/named_image.c and the SDK look for them in the same place."""

import os
import re
from pathlib import Path

from . import host
from .report import BuildError

FORMATS = ("cpio", "ext4")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@+-]{0,199}")
# These name the images that come with lkvm.
RESERVED = ("base", "python")


def folder() -> Path:
    data = os.environ.get("XDG_DATA_HOME", "")
    return (Path(data) if data.startswith("/") else Path.home() / ".local/share") / "hyperfork/images"


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise BuildError(
            f"'{name}' cannot name an image; give --name up to 200 letters, digits and _.:@+-, "
            "starting with a letter or digit"
        )
    if name in RESERVED:
        raise BuildError(f"'{name}' names an image that comes with lkvm; give --name another")


def path(name: str, kind: str) -> Path:
    return folder() / f"{name}.{kind}"


def files(name: str) -> list[Path]:
    return [file for kind in FORMATS if NAME.fullmatch(name) and (file := path(name, kind)).is_file()]


def listing() -> list[Path]:
    return sorted(file for kind in FORMATS for file in folder().glob(f"*.{kind}") if file.is_file())


def check_replaceable(name: str) -> None:
    for file in files(name):
        host.check_replaceable(file)


def remove(name: str, keep: Path | None = None) -> None:
    if not files(name):
        raise BuildError(f"no image is named '{name}'; see lkvm image list")
    for file in files(name):
        if file != keep:
            host.check_replaceable(file)
            file.unlink()
