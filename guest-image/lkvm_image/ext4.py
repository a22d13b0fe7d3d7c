"""Writes a tree as an ext4 image, with e2fsprogs.

mke2fs copies a staging folder that belongs to the user, and debugfs then sets each inode's owner, mode, times
and capability.
"""

import os
import shutil
import uuid
from pathlib import Path

from . import host
from .report import MIB, BuildError
from .tree import EPOCH, Node, Tree, encode, folder

INIT = "/sbin/init"
BLOCK = 4096
INODE = 256
JOURNAL_MIB = 4
BYTES_PER_FREE_INODE = 16384
# Stands in for the host's mke2fs.conf, which differs from one system to the next.
PROFILE = """\
[defaults]
base_features = sparse_super,large_file,filetype,dir_index,ext_attr
[fs_types]
ext4 = {
features = has_journal,extent,huge_file,flex_bg,metadata_csum,dir_nlink,extra_isize
}
default = {
}
"""
FIXED_TIME = {"E2FSPROGS_FAKE_TIME": str(EPOCH), "SOURCE_DATE_EPOCH": str(EPOCH)}


def write(tree: Tree, path: Path, work: Path, free_mib: int) -> None:
    tree.add_default("/lost+found", folder(0o700))
    entries = list(tree.walk())
    script = b"".join(_attributes(name, node) for name, node in [("/", tree.root), *entries])
    _stage(entries, work / "root")

    inodes = len(entries) + 64 + free_mib * MIB // BYTES_PER_FREE_INODE
    used = sum(_blocks(node) for node in {tree.root, *(node for _, node in entries)})
    blocks = used + (inodes * INODE + (JOURNAL_MIB + free_mib + 4) * MIB) // BLOCK
    blocks += blocks // 100  # for bitmaps, extent trees and spare superblocks
    blocks += -blocks % (MIB // BLOCK)
    identity = uuid.UUID(host.cache_key(script, b"%d" % blocks), version=4)
    argv = [f"-N{inodes}", f"-Jsize={JOURNAL_MIB}", f"-U{identity}", f"-d{work / 'root'}"]
    # Without discard, the result does not depend on whether the host's file system can punch holes.
    argv += [f"-Ehash_seed={identity},no_copy_xattrs,nodiscard,lazy_itable_init=0,lazy_journal_init=1"]
    _make(path, work, blocks * BLOCK, argv)
    shutil.rmtree(work / "root")
    _edit(path, script)


def write_empty(path: Path, work: Path, size: int) -> None:
    """Makes a sparse file system for passing use, with no journal."""
    _make(path, work, size, ["-O^has_journal", f"-i{BYTES_PER_FREE_INODE}", "-Enodiscard,lazy_itable_init=1"])


def _make(path: Path, work: Path, size: int, options: list[str]) -> None:
    (work / "mke2fs.conf").write_text(PROFILE)
    with path.open("wb") as image:
        image.truncate(size)
    argv = [
        host.program("mke2fs", "e2fsprogs"),
        "-q",
        "-text4",
        "-Tdefault",
        f"-b{BLOCK}",
        f"-I{INODE}",
        "-m0",
    ]
    settings = FIXED_TIME | {"MKE2FS_CONFIG": str(work / "mke2fs.conf")}
    host.run("make the ext4 image", [*argv, *options, path.absolute()], env=settings)


def _blocks(node: Node) -> int:
    listing = sum(2 * (12 + len(encode(name))) for name in node.children)
    return (node.size + listing) // BLOCK + 1


def _stage(entries: list[tuple[str, Node]], root: Path) -> None:
    """Every parent here is a folder that this loop made, so nothing is written through a link."""
    root.mkdir()
    staged: dict[Node, bytes] = {}
    for name, node in entries:
        path = os.fsencode(root) + encode(name)
        if node.is_folder:
            os.mkdir(path)
        elif node.is_link:
            os.symlink(encode(node.target), path)
        elif node in staged:
            os.link(staged[node], path)
        elif node.is_file:
            with open(path, "xb") as output:
                output.writelines(node.chunks())
            staged[node] = path
        else:
            os.mkfifo(path)


def _attributes(name: str, node: Node) -> bytes:
    if "\n" in name or "\r" in name:
        raise BuildError(f"debugfs cannot take the line break in {name}; drop the file, or use --format cpio")
    quoted = name.replace('"', '""')
    fields = {"mode": f"0{node.mode:o}", "uid": str(node.uid), "gid": str(node.gid)}
    fields |= dict.fromkeys(("atime", "ctime", "mtime"), f"@{node.mtime}")
    commands = [f'sif "{quoted}" {field} {value}\n' for field, value in fields.items()]
    if node.capability:
        escaped = "".join(f"\\{byte:03o}" for byte in node.capability)
        commands.append(f'ea_set "{quoted}" security.capability {escaped}\n')
    return encode("".join(commands))


def _edit(image: Path, script: bytes) -> None:
    """debugfs exits with 0 whatever happens, so anything on stderr after its banner is the failure."""
    purpose = "set owners in the ext4 image"
    # debugfs reads a ? in the image's path as the start of options, so it is given a descriptor's path.
    with image.open("rb") as opened:
        argv = [
            host.program("debugfs", "e2fsprogs"),
            "-w",
            "-f-",
            f"/proc/{os.getpid()}/fd/{opened.fileno()}",
        ]
        result = host.run(purpose, argv, stdin=script, env=FIXED_TIME)
    if result.stderr.splitlines()[1:]:
        raise host.ToolError(purpose, result)
