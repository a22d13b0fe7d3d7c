"""The image's file system, held as a tree in memory.

No input is ever unpacked on the host by its own names. Links are followed here, as the guest will follow
them, so none can lead out of the root, and owners and modes need no privilege.
"""

import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .report import MIB, BuildError

# The date of files that have no reproducible one: 1980-01-02, which zip files can hold in any time zone.
EPOCH = 315619200
MAX_ENTRIES = 1_000_000
MAX_NAME = 255
MAX_PATH = 2048
MAX_DEPTH = 128
MAX_LINKS_FOLLOWED = 40


@dataclass(frozen=True)
class Extent:
    """Contents that stay in a file on the host until the image is written."""

    path: Path
    offset: int
    size: int


@dataclass(eq=False)
class Node:
    """An inode. Hard links are one node under several names."""

    mode: int
    data: bytes | Extent = b""
    target: str = ""
    uid: int = 0
    gid: int = 0
    mtime: int = EPOCH
    capability: bytes = b""  # the attribute security.capability
    children: dict[str, "Node"] = field(default_factory=dict)

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def size(self) -> int:
        return self.data.size if isinstance(self.data, Extent) else len(self.data)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """Returns the part of that range that lies within the file."""
        end = self.size if size is None else min(self.size, offset + size)
        if end <= offset:
            return b""
        if isinstance(self.data, bytes):
            return self.data[offset:end]
        with self.data.path.open("rb") as source:
            source.seek(self.data.offset + offset)
            data = source.read(end - offset)
        if len(data) != end - offset:
            raise BuildError(f"{self.data.path} shrank during the build; build again")
        return data

    def chunks(self) -> Iterator[bytes]:
        return (self.read(offset, MIB) for offset in range(0, self.size, MIB))


def file(data: bytes | Extent, permissions: int = 0o644) -> Node:
    return Node(stat.S_IFREG | permissions, data)


def folder(permissions: int = 0o755) -> Node:
    return Node(stat.S_IFDIR | permissions)


def link(target: str) -> Node:
    return Node(stat.S_IFLNK | 0o777, target=target)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def split(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


class Tree:
    """Paths are absolute, as the guest sees them."""

    def __init__(self) -> None:
        self.root = folder()
        self._entries = 0

    def resolve(self, path: str, *, follow: bool = True) -> str | None:
        """Returns the path without links, whether or not it exists, or None if its links form a loop.

        `follow` says whether a link in the last place counts.
        """
        names: list[str] = []
        nodes: list[Node | None] = [self.root]
        pending = split(path)[::-1]
        followed = 0
        while pending:
            name = pending.pop()
            if name == "..":
                if names:
                    del names[-1], nodes[-1]
                continue
            node = nodes[-1].children.get(name) if nodes[-1] else None
            if node and node.is_link and (pending or follow):
                followed += 1
                if followed > MAX_LINKS_FOLLOWED:
                    return None
                if node.target.startswith("/"):
                    del names[:], nodes[1:]
                pending += split(node.target)[::-1]
            else:
                names.append(name)
                nodes.append(node)
        return "/" + "/".join(names)

    def get(self, path: str, *, follow: bool = True) -> Node | None:
        real = self.resolve(path, follow=follow)
        node = self.root if real else None
        for name in split(real or ""):
            node = node.children.get(name) if node else None
        return node

    def add(self, path: str, node: Node) -> str:
        """Puts a node in place of whatever is there, makes missing parents, and returns its real path.

        A folder added over a folder keeps that one's contents.
        """
        real = self.resolve(path, follow=False)
        if real is None:
            raise BuildError(f"the links on the way to {path} form a loop; remove one")
        names = split(real)
        _check_limits(real, names, node)
        if not names:
            if not node.is_folder:
                raise BuildError(f"'{path}' would replace the image's root with a file; give it a name")
            node.children, self.root = self.root.children, node
            return real
        parent = self.root
        for name in names[:-1]:
            parent = parent.children.get(name) or self._attach(parent, name, folder())
            if not parent.is_folder:
                raise BuildError(f"cannot create {path}, because '{name}' is not a folder; move one of them")
        if node.is_folder and names[-1] in parent.children:
            node.children = parent.children[names[-1]].children
        self._attach(parent, names[-1], node)
        return real

    def add_default(self, path: str, node: Node) -> None:
        """Adds a node unless that name is taken."""
        if not self.get(path, follow=False):
            self.add(path, node)

    def remove(self, path: str) -> None:
        parent_path, _, name = path.rpartition("/")
        if parent := self.get(parent_path):
            parent.children.pop(name, None)

    def walk(self) -> Iterator[tuple[str, Node]]:
        """Yields everything below the root by its real path, in a fixed order, parents first."""
        return _walk("", self.root)

    def _attach(self, parent: Node, name: str, node: Node) -> Node:
        self._entries += 1
        if self._entries > MAX_ENTRIES:
            raise BuildError(f"the image has more than {MAX_ENTRIES} files; start from fewer")
        parent.children[name] = node
        return node


def _walk(path: str, parent: Node) -> Iterator[tuple[str, Node]]:
    for name, node in sorted(parent.children.items()):
        yield f"{path}/{name}", node
        yield from _walk(f"{path}/{name}", node)


def _check_limits(path: str, names: list[str], node: Node) -> None:
    if "\0" in path + node.target:
        raise BuildError(f"{path} has a NUL in its name or target; rename it")
    if (
        max(len(encode(path)), len(encode(node.target))) > MAX_PATH
        or len(names) > MAX_DEPTH
        or any(len(encode(name)) > MAX_NAME for name in names)
    ):
        raise BuildError(
            f"the path or target of {path[:60]}... is too long; keep to {MAX_PATH} bytes, "
            f"{MAX_DEPTH} levels and {MAX_NAME} bytes a name"
        )
