"""Drops files by pattern."""

import re
from collections.abc import Iterable

from .recipe import Item
from .report import warn
from .tree import Tree, split

DOCUMENTATION = (
    *(f"/usr/share/{name}" for name in ("doc", "doc-base", "man", "info", "lintian", "bug", "menu")),
    *(f"/usr/share/{name}" for name in ("applications", "pixmaps")),
    *(f"/usr/local/share/{name}" for name in ("doc", "man", "info")),
)
TRANSLATIONS = ("/usr/share/locale",)
LOCALES = ("/usr/share/i18n", "/usr/lib/*/gconv")
# Other packages put their completions in these folders, but the shells' own code is there too.
COMPLETIONS = {
    "/usr/share/zsh": ("/bin/zsh", "/usr/bin/zsh"),
    "/usr/share/bash-completion": ("/usr/share/bash-completion/bash_completion",),
}
PACKAGE_MANAGERS = (
    *(f"{top}/{name}" for top in ("/etc", "/usr/lib", "/var/lib", "/var/cache") for name in ("apt", "dpkg")),
    *(f"{top}/{name}" for top in ("/etc", "/lib", "/var/cache", "/sbin") for name in ("apk",)),
    *(f"{top}/{name}" for top in ("/usr/bin", "/var/lib", "/var/cache") for name in ("rpm", "dnf", "yum")),
    *(f"/usr/bin/{name}" for name in ("apt", "apt-*", "dpkg", "dpkg-*", "debconf", "debconf-*")),
    "/usr/lib/*/libapt-*",
    "/usr/share/dpkg",
    "/var/cache/debconf",
)


def unneeded(tree: Tree, named: set[str]) -> set[str]:
    """What goes by default. Of the packages that the recipe `named`, that is only text for people."""
    unused = [folder for folder, users in COMPLETIONS.items() if not any(map(tree.get, users))]
    return matches(tree, [*DOCUMENTATION, *TRANSLATIONS, *unused]) | (
        matches(tree, LOCALES + PACKAGE_MANAGERS) - named
    )


def matches(tree: Tree, patterns: Iterable[str]) -> set[str]:
    """Returns the paths that match, with all that lies below them."""
    expressions = [_expression(tree, pattern) for pattern in patterns]
    if not expressions:
        return set()
    expression = re.compile(f"(?:{'|'.join(expressions)})(?:/|$)", re.DOTALL)
    return {path for path, _ in tree.walk() if expression.match(path)}


def listed(tree: Tree, items: list[Item]) -> set[str]:
    """Like `matches` for a recipe's patterns, where one that matches nothing is likely a slip."""
    found: set[str] = set()
    for item in items:
        paths = matches(tree, [item.text])
        if not paths:
            warn(f"{item.place}: '{item.text}' matches nothing in the image")
        found |= paths
    return found


def with_targets(tree: Tree, paths: set[str]) -> set[str]:
    """Adds what the links among the paths lead to, since a library's name is usually a link."""
    return paths | {target for path in paths if (target := tree.resolve(path))}


def remove(tree: Tree, dropped: set[str], kept: set[str]) -> None:
    """A dropped folder stays if something in it does."""
    for path in sorted(dropped - kept, reverse=True):
        node = tree.get(path, follow=False)
        if node and not node.children:
            tree.remove(path)


def _expression(tree: Tree, pattern: str) -> str:
    """Links before the first wildcard are followed, so that /bin/x matches where /bin is /usr/bin."""
    names = split(pattern)
    fixed = next((index for index, name in enumerate(names) if "*" in name or "?" in name), len(names) - 1)
    start = tree.resolve("/".join(names[:fixed])) or "/".join(["", *names[:fixed]])
    expression = re.escape(start.rstrip("/"))
    for name in names[fixed:]:
        if name == "**":
            expression += "(?:/[^/]+)*"
        else:
            expression += "/" + re.sub(r"(\\\*)+", "[^/]*", re.escape(name)).replace(r"\?", "[^/]")
    return expression
