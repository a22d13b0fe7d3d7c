"""Makes an image's WALI modules into programs, with a runtime, machine code and a binfmt_misc rule."""

import re
import shutil
from collections.abc import Set
from pathlib import Path

from . import host, local
from .arch import HOST
from .guest import GuestFiles
from .report import MIB, BuildError, info, warn
from .tree import Node, Tree, file, link

FOLDER = "/usr/lib/hyperfork/wali"
RUNTIME = "hyperfork-wali"
# Init registers it, and so does systemd after it has cleared the table. P passes on a program's own name.
RULE_FILE = f"/usr/lib/binfmt.d/{RUNTIME}.conf"
RULE = rf":{RUNTIME}:M::\x00asm::{FOLDER}/{RUNTIME}:P" + "\n"
MAGIC = b"\0asm"
# Imports come near the start of a module, each as two names with their lengths in front.
WALI_IMPORT = re.compile(rb"\x04wali.(SYS_|__)", re.DOTALL)


def add(tree: Tree, own: Set[str], guest: GuestFiles) -> None:
    """`own` are the real paths of the recipe's files, which need not be named as modules."""
    files = {path: node for path, node in tree.walk() if node.is_file}
    named = {path for path in files if path.lower().endswith(".wasm")}
    modules = {
        path: node for path, node in files.items() if (path in named or path in own) and _is_wali(node)
    }
    if others := sorted(named & own - modules.keys()):
        info(f"{others[0]} is not a WALI module, so it is kept as data, like any other such file")
    if not modules:
        return
    runtime = guest.path / "wali"
    if not runtime.exists():
        goal = "make wali" if guest.arch == HOST else f"make ARCH={guest.arch.name} wali"
        raise BuildError(f"{min(modules)} needs the WALI runtime, and {runtime} is missing; run {goal}")
    local.add(tree, runtime, FOLDER)
    tree.add(f"/usr/bin/{RUNTIME}", link(f"{FOLDER}/{RUNTIME}"))
    tree.add(RULE_FILE, file(RULE.encode()))
    for node in modules.values():
        node.mode |= (node.mode & 0o444) >> 2

    # Wasmtime's library compiles only for the architecture that it runs on.
    emulator = [] if guest.arch == HOST else [f"qemu-{guest.arch.machine}"]
    if emulator and not shutil.which(emulator[0]):
        warn(
            f"modules will be compiled at each start, since this host lacks {emulator[0]}; install qemu-user"
        )
        return
    compiler = [*emulator, str(runtime / "ld.so"), str(runtime / RUNTIME)]
    version = host.cache_key(*(path.read_bytes() for path in sorted(runtime.iterdir())))
    for path, node in modules.items():
        local.add(tree, _compiled(path, node.read(), compiler, version), f"{FOLDER}/cache")


def _is_wali(node: Node) -> bool:
    return node.read(0, len(MAGIC)) == MAGIC and bool(WALI_IMPORT.search(node.read(0, MIB)))


def _compiled(path: str, module: bytes, compiler: list[str], version: str) -> Path:
    """Returns a folder with the module's machine code. None of the module runs here."""

    def fill(draft: Path) -> None:
        info(f"compiling {path}")
        draft.mkdir()
        (draft.parent / "module").write_bytes(module)
        try:
            host.run("", [*compiler, f"--compile={draft}", "module"], cwd=draft.parent)
        except host.ToolError as error:
            cause = error.output.strip().removeprefix(f"{RUNTIME}: module: ")
            raise BuildError(f"cannot compile {path}: {cause or 'the compiler was killed'}") from error

    return host.cached(host.cache("wali") / host.cache_key(version.encode(), module), fill)
