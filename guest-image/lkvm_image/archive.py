"""Reads uncompressed tar archives into a tree."""

import os
import posixpath
import stat
import tarfile
from pathlib import Path

from .report import BuildError
from .tree import MAX_ENTRIES, Extent, Node, Tree, encode, link, split

MAX_ID = 2**32 - 2
MAX_TIME = 2**31 - 1
WHITEOUT = ".wh."
OPAQUE = ".wh..wh..opq"
CAPABILITY = "SCHILY.xattr.security.capability"
MAX_CAPABILITY = 24


def members(path: Path) -> list[tarfile.TarInfo]:
    found: list[tarfile.TarInfo] = []
    end = path.stat().st_size
    try:
        with tarfile.open(path, "r:", encoding="utf-8") as archive:
            for member in archive:
                if len(found) == MAX_ENTRIES:
                    raise BuildError(f"the archive has more than {MAX_ENTRIES} entries; start from fewer")
                if member.issparse():
                    raise BuildError(f"'{member.name}' is a sparse entry; make the archive without --sparse")
                if not 0 <= member.size <= end - member.offset_data:
                    raise tarfile.ReadError(f"'{member.name}' is cut short")
                found.append(member)
    except (tarfile.TarError, ValueError, OverflowError, MemoryError) as error:
        raise BuildError(f"not a sound tar archive ({error}); fetch or save it again") from error
    return found


def cut_at_end(path: Path) -> None:
    """Drops the unused rest of a disk that an archive was written to."""
    end = max((member.offset_data + member.size for member in members(path)), default=0)
    os.truncate(path, end + -end % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE)


def add_package(tree: Tree, path: Path) -> list[str]:
    """Unpacks as dpkg does, which leaves a link to a folder in place. Returns the files' real paths."""
    added = []
    for member in members(path):
        if member.isdir() and tree.get(_guest_path(member.name)):
            continue
        real = _add(tree, path, member)
        if real and not member.isdir():
            added.append(real)
    return added


def add_layer(tree: Tree, path: Path) -> None:
    """Applies an OCI layer. Its whiteouts hide only what lower layers hold, so they go first."""
    additions = []
    for member in members(path):
        parent, name = posixpath.split(_guest_path(member.name))
        if name == OPAQUE:
            if hidden := tree.get(parent, follow=False):
                hidden.children.clear()
        elif name.startswith(WHITEOUT):
            tree.remove(f"{parent}/{name.removeprefix(WHITEOUT)}")
        else:
            additions.append(member)
    for member in additions:
        _add(tree, path, member)


def _guest_path(name: str) -> str:
    names = split(name)
    if ".." in names:
        raise BuildError(f"the entry '{name}' has '..' in its path; use an archive that stays in its root")
    return "/" + "/".join(names)


def _add(tree: Tree, archive: Path, member: tarfile.TarInfo) -> str | None:
    path = _guest_path(member.name)
    if member.ischr() or member.isblk():
        return None  # The guest's devices come from devtmpfs.
    if not member.islnk():
        return tree.add(path, _node(archive, member))
    original = tree.get(_guest_path(member.linkname), follow=False)
    if not original or original.is_folder:
        raise BuildError(
            f"'{member.name}' is a hard link to '{member.linkname}', which is no file in the image; "
            "make the archive again"
        )
    return tree.add(path, original if original.is_file else Node(**vars(original)))


def _node(archive: Path, member: tarfile.TarInfo) -> Node:
    permissions = member.mode & 0o7777
    if member.isreg():
        node = Node(stat.S_IFREG | permissions, Extent(archive, member.offset_data, member.size))
        node.capability = encode(member.pax_headers.get(CAPABILITY, ""))
        if len(node.capability) > MAX_CAPABILITY:
            raise BuildError(f"'{member.name}' has a malformed file capability; correct the archive")
    elif member.isdir():
        node = Node(stat.S_IFDIR | permissions)
    elif member.isfifo():
        node = Node(stat.S_IFIFO | permissions)
    elif member.issym() and member.linkname:
        node = link(member.linkname)
    else:
        raise BuildError(f"'{member.name}' is not a file, folder, link or pipe; leave it out of the archive")
    if not (0 <= member.uid <= MAX_ID and 0 <= member.gid <= MAX_ID):
        raise BuildError(f"'{member.name}' has an owner outside 0 to {MAX_ID}; correct the archive")
    node.uid, node.gid = member.uid, member.gid
    node.mtime = int(max(0, min(member.mtime, MAX_TIME)))
    return node
