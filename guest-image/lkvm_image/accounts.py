"""The user that a recipe names, as the image's /etc/passwd and /etc/group know it."""

import re
from dataclasses import dataclass, replace

from .recipe import Item
from .report import BuildError
from .tree import Node, Tree, file, folder

PASSWD, GROUP = "/etc/passwd", "/etc/group"
FILES = frozenset({PASSWD, GROUP})
DEFAULTS = {
    PASSWD: b"root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    GROUP: b"root:x:0:\nnogroup:x:65534:\n",
}
NEW_ID = 1000
NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}"


@dataclass(frozen=True)
class Owner:
    uid: int = 0
    gid: int = 0

    def own(self, node: Node) -> Node:
        node.uid, node.gid = self.uid, self.gid
        return node


def exist(tree: Tree) -> bool:
    return any(tree.get(path, follow=False) for path in FILES)


def prepare(tree: Tree, user: Item | None, *, may_create: bool) -> Owner:
    """An image with no accounts gets the usual ones. Unless `may_create`, it must have the user already."""
    for path, text in DEFAULTS.items():
        tree.add_default(path, file(text))
    if not user:
        return Owner()
    if not (spec := re.fullmatch(rf"({NAME})(?::({NAME}))?", user.text)):
        raise BuildError(f"{user.place}: '{user.text}' is not a user; write USER or USER:GROUP")
    name, group = spec.groups()
    if may_create and not (name.isdigit() or _find(tree, PASSWD, name)):
        _create(tree, name, group if group and not group.isdigit() else name)
    uid = _number(tree, PASSWD, name, user)
    entry = _find(tree, PASSWD, name)
    return Owner(uid, _number(tree, GROUP, group or (entry[3] if entry and len(entry) > 3 else "0"), user))


def _find(tree: Tree, path: str, word: str) -> list[str] | None:
    node = tree.get(path)
    for line in node.read().decode(errors="replace").splitlines() if node else []:
        fields = line.split(":")
        if len(fields) >= 3 and fields[2].isdecimal() and word == fields[2 if word.isdigit() else 0]:
            return fields
    return None


def _number(tree: Tree, path: str, word: str, user: Item) -> int:
    if word.isdecimal() and int(word) < 2**32 - 1:
        return int(word)
    if entry := _find(tree, path, word):
        return int(entry[2])
    raise BuildError(f"{user.place}: the image's {path} has no '{word}'; add it there, or give a number")


def _create(tree: Tree, name: str, group: str) -> None:
    number = NEW_ID
    while any(_find(tree, path, str(number)) for path in FILES):
        number += 1
    new_group = name if _find(tree, GROUP, group) else group
    _append(tree, PASSWD, f"{name}:x:{number}:{number}::/home/{name}:/bin/sh\n")
    _append(tree, GROUP, f"{new_group}:x:{number}:\n")
    # Without an entry here, PAM would not let su or cron act as the user.
    _append(tree, "/etc/shadow", f"{name}:*:::::::\n")
    tree.add(f"/home/{name}", Owner(number, number).own(folder()))


def _append(tree: Tree, path: str, line: str) -> None:
    if node := tree.get(path):
        tree.add(path, replace(node, data=node.read() + line.encode()))
