"""Applies commands to an image, and keeps what each one changed in the cache.

A step's result is found again by all that it could have seen: its command, and the image before it. The
recipe's own files are the exception. Those are *watched*, and count only if the step looked them up, so that
a change to an application does not repeat the installation of its dependencies.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from . import archive, host, local, skeleton
from .build_vm import MAX_STACKED, BuildVm, CommandFailed
from .command import Command
from .report import BuildError, info
from .tree import Node, Tree, encode, file

# Debian's scripts ask this program whether they may start a service.
POLICY = "/usr/sbin/policy-rc.d"
REFUSE_SERVICES = b"#!/bin/sh\nexit 101\n"
# A step has a result for each state of the watched files, and these would pile up with every edit.
KEPT_RESULTS = 4


@dataclass(frozen=True)
class Step:
    title: str
    place: str
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str = "/"
    inputs: Mapping[str, Path] = field(default_factory=dict)  # by their names in build_vm.INPUTS
    watched: Set[Node] = frozenset()


class Steps:
    def __init__(self, vm: BuildVm, *, refresh: bool) -> None:
        self.vm, self.refresh = vm, refresh
        self._contents: dict[Node, bytes] = {}
        self._loaded = ""  # the digest of the tree that the VM's disks hold

    def run(self, tree: Tree, step: Step, own: Set[str] = frozenset()) -> None:
        """`own` are the real paths of the recipe's files."""
        skeleton.complete(tree, own)
        policy = file(REFUSE_SERVICES, 0o755)
        if tree.get("/usr/bin/dpkg"):
            tree.add_default(POLICY, policy)
        watched = dict(_watched("", tree.root, step.watched, inherited=False))
        lent = Tree()
        for name, path in step.inputs.items():
            local.add(lent, path, f"/{name}")
        entry = host.cache("steps") / self._key(tree, lent, step, watched)
        entry.mkdir(exist_ok=True)
        with host.locked(entry):
            layer = None if self.refresh else self._find(entry, watched)
            info(f"{'reusing' if layer else 'running'} {step.title}")
            is_new = not layer
            layer = layer or self._execute(tree, lent, step, entry, watched)
        try:
            archive.add_layer(tree, layer)
        except BuildError as error:
            raise BuildError(f"{step.place}: cannot keep the result of {step.title}: {error}") from error
        self._loaded = self._digest(tree, {}) if is_new and not step.inputs else ""
        if tree.get(POLICY, follow=False) is policy:
            tree.remove(POLICY)

    def _key(self, tree: Tree, lent: Tree, step: Step, watched: Mapping[str, Node]) -> str:
        words = json.dumps([list(step.argv), sorted(step.env.items()), step.cwd])
        return host.cache_key(*map(encode, [words, self._digest(lent, {}), self._digest(tree, watched)]))

    def _digest(self, tree: Tree, watched: Mapping[str, Node]) -> str:
        """Of a watched file it has only what a listing of an unwatched folder shows."""
        state = hashlib.sha256()
        first_names: dict[Node, str] = {}
        for path, node in tree.walk():
            if path not in watched:
                state.update(encode(f"{path}\0{first_names.setdefault(node, path)}\0") + self._describe(node))
            elif path.rpartition("/")[0] not in watched:
                state.update(encode(f"{path}\0\0{node.kind}\0"))
        return state.hexdigest()

    def _describe(self, node: Node) -> bytes:
        if node not in self._contents:
            state = hashlib.sha256()
            for chunk in node.chunks():
                state.update(chunk)
            self._contents[node] = state.digest()
        details = (node.mode, node.uid, node.gid, node.mtime, node.target, node.capability)
        return self._contents[node] + ascii(details).encode()

    def _appearance(self, node: Node | None) -> str | None:
        """All that a step learns of a watched file or folder by looking it up."""
        if not node:
            return None
        listing = sorted((name, child.kind) for name, child in node.children.items())
        return host.cache_key(self._describe(node), ascii(listing).encode())

    def _find(self, entry: Path, watched: Mapping[str, Node]) -> Path | None:
        for result in _results(entry):
            seen = json.loads((result / "seen.json").read_text())
            if all(self._appearance(watched.get(path)) == appearance for path, appearance in seen.items()):
                return result / "layer.tar"
        return None

    def _execute(self, tree: Tree, lent: Tree, step: Step, entry: Path, watched: Mapping[str, Node]) -> Path:
        if step.inputs or self._loaded != self._digest(tree, {}) or self.vm.commands_run == MAX_STACKED:
            self.vm.load(tree, lent)
        result = entry / f"result-{os.urandom(8).hex()}"
        with host.replacing(result) as draft:
            draft.mkdir()
            try:
                start = Command(list(step.argv), dict(step.env), step.cwd)
                paths = self.vm.run(start, list(watched), draft / "layer.tar")
            except CommandFailed as error:
                raise BuildError(f"{step.place}: {step.title} {error}") from error
            archive.cut_at_end(draft / "layer.tar")
            seen = {path: self._appearance(watched[path]) for path in paths}
            for path, appearance in seen.items():
                # The VM's disk may hold an edit that came after the file was hashed.
                del self._contents[watched[path]]
                if self._appearance(watched[path]) != appearance:
                    raise BuildError(
                        f"{step.place}: the source of {path} changed during the build; build again"
                    )
            (draft / "seen.json").write_text(json.dumps(seen))
        for old in _results(entry)[KEPT_RESULTS:]:
            shutil.rmtree(old)
        return result / "layer.tar"


def _results(entry: Path) -> list[Path]:
    """The newest comes first, so that one from --refresh wins."""
    return sorted(entry.glob("result-*"), key=lambda path: -path.stat().st_mtime_ns)


def _watched(path: str, parent: Node, own: Set[Node], *, inherited: bool) -> Iterator[tuple[str, Node]]:
    """Yields the nodes in `own`, and all that lies below them, parents first."""
    for name, node in sorted(parent.children.items()):
        if is_watched := inherited or node in own:
            yield f"{path}/{name}", node
        yield from _watched(f"{path}/{name}", node, own, inherited=is_watched)
