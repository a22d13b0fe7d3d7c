"""Images for the disk tests, and ways to look into them."""

import os
import subprocess

from harness import BUILD

MIB = 1 << 20
GUEST = BUILD / "tests/disk/guest.cpio"
TOOLS = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}


def tool(*argv):
    result = subprocess.run([*map(str, argv)], capture_output=True, text=True, env=TOOLS)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def blank(path, size=8 * MIB):
    with open(path, "wb") as image:
        image.truncate(size)
    return path


def ext4(path):
    tool("mke2fs", "-qF", "-t", "ext4", blank(path, 24 * MIB))
    return path


def checked_file(image, name):
    """The file's text, from a file system that must be clean."""
    tool("e2fsck", "-fn", image)
    return tool("debugfs", "-R", f"cat {name}", image)


def journal_of(image):
    return image.with_name(image.name + ".lkvm-journal")


def sector(image, number):
    with open(image, "rb") as file:
        return os.pread(file.fileno(), 512, 512 * number).rstrip(b"\0")
