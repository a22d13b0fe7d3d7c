"""The folders and files that a container runtime supplies, whatever the image left in their place."""

import re
import stat
from collections.abc import Set

from .tree import Tree, file, folder, link

FOLDERS = {
    "/dev": 0o755,
    "/proc": 0o555,
    "/sys": 0o555,
    "/run": 0o755,
    "/root": 0o700,
    "/tmp": 0o1777,
    "/var/tmp": 0o1777,
}
HOSTS, HOST_NAME, RESOLVER, MACHINE_ID = "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/machine-id"


def complete(tree: Tree, own: Set[str]) -> list[str]:
    """`own` are the real paths of the recipe's files. Returns the options that tell init to keep those."""
    for path, permissions in FOLDERS.items():
        tree.add_default(path, folder(permissions))
        # A file that was put in it may have made it.
        if permissions & stat.S_ISVTX and (node := tree.get(path)) and node.is_folder:
            node.mode = stat.S_IFDIR | permissions
    tree.add_default("/etc/mtab", link("../proc/self/mounts"))
    kept = [path for path in (HOST_NAME, RESOLVER) if tree.resolve(path, follow=False) in own]
    machine_id = _contents(tree, MACHINE_ID)
    # Init completes these at boot. On a read-only root that takes a plain file to mount over.
    texts = {
        HOSTS: _contents(tree, HOSTS) or b"127.0.0.1 localhost hyperfork\n::1 localhost\n",
        HOST_NAME: _contents(tree, HOST_NAME) if HOST_NAME in kept else b"hyperfork\n",
        RESOLVER: _contents(tree, RESOLVER),
        MACHINE_ID: machine_id if re.fullmatch(rb"[0-9a-f]{32}\n?", machine_id) else b"",
    }
    for path, text in texts.items():
        tree.add(path, file(text))
    return [f"keep-{path.removeprefix('/etc/')}" for path in kept]


def _contents(tree: Tree, path: str) -> bytes:
    """A carriage return would become part of a name."""
    node = tree.get(path)
    text = node.read() if node and node.is_file else b""
    return text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
