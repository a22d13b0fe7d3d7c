"""Writes a tree as an uncompressed initramfs, in cpio's newc format."""

from collections import Counter
from pathlib import Path
from typing import BinaryIO

from .command import COMMAND_FILE
from .report import MIB, BuildError, warn
from .tree import Node, Tree, encode

INIT = "/init"
TRAILER = "TRAILER!!!"
MAX_FILE = 2**32 - 1
PAGE = 4096
KERNEL_MIB = 64


def memory_mib(tree: Tree, archive_size: int) -> int:
    """Enough RAM to boot in. Linux unpacks into at most half of what it and the archive leave free."""
    pages = sum(-(-node.size // PAGE) for node in {node for _, node in tree.walk()})
    needed = KERNEL_MIB + (archive_size + 2 * pages * PAGE) // MIB
    return needed + -needed % 64


def write(tree: Tree, path: Path) -> None:
    # A kernel that runs out of room stops unpacking and boots on. Init comes first and its command last, so
    # that init is there to notice.
    order = {INIT: -1, tree.resolve(COMMAND_FILE): 1}
    entries = [("/.", tree.root), *sorted(tree.walk(), key=lambda entry: order.get(entry[0], 0))]
    names = Counter(node for _, node in entries)
    inodes = {node: number for number, node in enumerate(names, 1)}
    unwritten = names.copy()
    if capable := [name for name, node in entries if node.capability]:
        more = f" and {len(capable) - 1} more" * (len(capable) > 1)
        warn(f"cpio cannot hold the file capabilities of {capable[0]}{more}; use --format ext4 to keep them")
    with path.open("wb") as output:
        for name, node in entries:
            if node.size > MAX_FILE:
                raise BuildError(f"{name} is 4 GiB or more, which cpio cannot hold; use --format ext4")
            if name == f"/{TRAILER}":
                raise BuildError(f"the name {name} would end a cpio archive; drop it, or use --format ext4")
            # Of a file's hard links, the last carries the contents.
            unwritten[node] -= 1
            body = Node(0, encode(node.target)) if node.is_link or unwritten[node] else node
            _entry(output, name[1:], node, inodes[node], 2 if node.is_folder else names[node], body.size)
            output.writelines(body.chunks())
        _entry(output, TRAILER, Node(0, mtime=0), 0, 1, 0)


def _entry(output: BinaryIO, name: str, node: Node, inode: int, links: int, size: int) -> None:
    text = encode(name) + b"\0"
    fields = (inode, node.mode, node.uid, node.gid, links, node.mtime, size, 0, 0, 0, 0, len(text), 0)
    _align(output)
    output.write(b"070701" + b"".join(b"%08X" % field for field in fields) + text)
    _align(output)


def _align(output: BinaryIO) -> None:
    output.write(bytes(-output.tell() % 4))
