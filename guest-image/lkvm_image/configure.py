"""What stands in for packages' installation scripts, which need root and so are never run."""

import posixpath
import re
from pathlib import Path

from . import host
from .tree import Tree, file, link

_PATH = r"""["']?(/[\w./+-]+)["']?"""
_LINK = rf"\s+{_PATH}\s+\S+\s+{_PATH}"
ALTERNATIVE = re.compile(rf"update-alternatives\s[^\n]*?--install{_LINK}\s+(-?\d+)([^\n]*)")
FOLLOWER = re.compile(rf"--slave{_LINK}")
PROGRAM_FOLDERS = ("/usr/bin", "/usr/sbin")


def link_alternatives(tree: Tree, scripts: list[str]) -> None:
    """Makes the links that scripts ask of update-alternatives in literal words, such as libblas.so.3."""
    offers = [offer for script in scripts for offer in ALTERNATIVE.findall(script.replace("\\\n", " "))]
    for name, target, _, rest in sorted(offers, key=lambda offer: -int(offer[2])):
        for path, choice in [(name, target), *FOLLOWER.findall(rest)]:
            if tree.get(choice):
                tree.add_default(path, link(choice))


def bundle_certificates(tree: Tree) -> None:
    """Writes the file of trusted authorities that update-ca-certificates would."""
    if authorities := tree.get("/usr/share/ca-certificates/mozilla"):
        bundle = b"".join(node.read() for _, node in sorted(authorities.children.items()))
        tree.add("/etc/ssl/certs/ca-certificates.crt", file(bundle))
        tree.add_default("/usr/lib/ssl/cert.pem", link("/etc/ssl/certs/ca-certificates.crt"))


def link_applets(tree: Tree, work: Path) -> None:
    """Links each of busybox's applets that no package provides. Only the program itself can list them."""
    busybox = tree.get("/bin/busybox")
    if not busybox:
        return
    program = work / "busybox"
    program.write_bytes(busybox.read())
    program.chmod(0o700)
    for path in host.run("list busybox's applets", [program, "--list-full"]).stdout.decode().split():
        name = posixpath.basename(path)
        taken = any(tree.get(f"{folder}/{name}") for folder in PROGRAM_FOLDERS)
        if not taken and name not in ("init", "linuxrc"):
            tree.add(f"/{path}", link("/bin/busybox"))
