"""Reads a container image: an OCI layout or a `docker save` archive, as a folder or a tar file.

A tar file of a root, as mmdebstrap and `docker export` write, is taken as an image with no settings.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from . import archive, local
from .arch import Architecture
from .command import Command
from .compression import Expander
from .recipe import Item
from .report import MIB, BuildError, info
from .tree import Extent, Node, Tree, file

# A tag as Docker shows it lacks this part of its full name.
DOCKERS_PREFIX = re.compile(r"^docker\.io/(library/)?")
MAX_JSON = 4 * MIB
MAX_INDEXES = 64
NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
DIGEST = re.compile(r"(sha256|sha512):([0-9a-f]{64,128})")
REMEDY = "save the image again"

T = TypeVar("T")


@dataclass(frozen=True)
class _Image:
    """`config` and `layers` are paths in the store."""

    names: list[str]
    config: str
    layers: list[str]
    variant: str = ""  # such as v2, for a build that needs a newer CPU


def unpack(tree: Tree, source: Path, tag: Item | None, work: Path, label: str, arch: Architecture) -> Command:
    """Applies the image's layers to the tree, and returns the command that it would run.

    `label` is what the user calls the image.
    """
    expander = Expander(work)
    try:
        store = _Store(source, expander, arch)
        if source.is_file() and store.is_root() and not tag:
            tree.root.children = store.files.root.children
            return Command()
        image = _choose(store.images(), tag, arch)
        config = store.json(image.config, dict)
        if not _is_for(config, arch):
            raise BuildError(f"the image is for {_platform(config, arch)}; save one for {arch.platform}")
        digests = _strings(_field(config, "rootfs", dict), "diff_ids")
        if len(digests) != len(image.layers):
            raise BuildError(f"the manifest and the configuration list different layers; {REMEDY}")
        for number, (name, digest) in enumerate(zip(image.layers, digests, strict=True), 1):
            info(f"unpacking layer {number} of {len(digests)}")
            layer = expander.expand(store.file(name), name)
            _verify(_whole(layer), name, digest)
            archive.add_layer(tree, layer)
        return _command(_field(config, "config", dict))
    except BuildError as error:
        raise BuildError(f"{label}: {error}") from error


class _Store:
    """The image's own files. Links among them resolve within the store, as `docker save` intends."""

    def __init__(self, source: Path, expander: Expander, arch: Architecture) -> None:
        self.arch = arch
        self.files = Tree()
        self.indexes = 0
        if source.is_dir():
            local.add(self.files, source, "/")
        else:
            archive.add_package(self.files, expander.expand(_whole(source), "the archive"))

    def is_root(self) -> bool:
        return any(self.files.get(name) for name in ("bin", "usr"))

    def file(self, name: str) -> Node:
        node = self.files.get(name)
        if not (node and node.is_file):
            raise BuildError(f"{name} is missing; {REMEDY}")
        return node

    def json(self, name: str, kind: type[T]) -> T:
        node = self.file(name)
        if node.size > MAX_JSON:
            raise BuildError(f"{name} is over {MAX_JSON // MIB} MiB; {REMEDY}")
        if match := re.fullmatch(r"blobs/(\w+)/(\w+)", name):
            _verify(node, name, ":".join(match.groups()))
        try:
            return _typed(json.loads(node.read()), kind, name)
        except (ValueError, RecursionError) as error:
            raise BuildError(f"{name} is not JSON ({error}); {REMEDY}") from error

    def images(self) -> list[_Image]:
        """In Docker's archive of several platforms, manifest.json has only that of the host that saved it."""
        has_index = self.files.get("index.json")
        if self.files.get("manifest.json"):
            entries = [_typed(entry, dict, "manifest.json") for entry in self.json("manifest.json", list)]
            images = [
                _Image(_strings(entry, "RepoTags"), _field(entry, "Config", str), _strings(entry, "Layers"))
                for entry in entries
            ]
            if not has_index or all(_is_for(self.json(image.config, dict), self.arch) for image in images):
                return images
        if has_index:
            return self._listed(self.json("index.json", dict), [])
        raise BuildError(
            "no index.json or manifest.json; "
            "name an OCI layout, the output of docker save, or a tar file of a root"
        )

    def _listed(self, index: dict[str, Any], inherited: list[str]) -> list[_Image]:
        """Follows an index, and any within it, to the manifests for our platform."""
        self.indexes += 1
        if self.indexes > MAX_INDEXES:
            raise BuildError(f"more than {MAX_INDEXES} indexes; save the one image alone")
        entries = [_typed(entry, dict, "manifests") for entry in _field(index, "manifests", list)]
        ours = [entry for entry in entries if _is_for(_field(entry, "platform", dict), self.arch)]
        images = []
        # Docker lists platforms that it has not fetched.
        for entry in [entry for entry in ours if self.files.get(_blob(entry))] or ours:
            notes = _field(entry, "annotations", dict)
            names = inherited + [_field(notes, key, str) for key in NAME_ANNOTATIONS if key in notes]
            names += [short for name in names if (short := DOCKERS_PREFIX.sub("", name)) != name]
            manifest = self.json(_blob(entry), dict)
            if "manifests" in manifest:
                images += self._listed(manifest, names)
            else:
                layers = [_blob(layer) for layer in _field(manifest, "layers", list)]
                variant = _field(_field(entry, "platform", dict), "variant", str).removeprefix("v1")
                images.append(_Image(names, _blob(manifest.get("config")), layers, variant))
        return images


def _choose(images: list[_Image], tag: Item | None, arch: Architecture) -> _Image:
    if not images:
        raise BuildError(f"it holds no image for {arch.platform}; save one for that platform")
    chosen = [image for image in images if not tag or tag.text in image.names]
    # Of one image's builds for several CPUs, the plainest runs anywhere.
    chosen = [
        image
        for image in chosen
        if not any(other.names == image.names and other.variant < image.variant for other in chosen)
    ]
    if len({image.config for image in chosen}) == 1:
        return chosen[0]
    names = sorted({name for image in images for name in image.names})
    problem = f"no single image is tagged '{tag.text}' ({tag.place})" if tag else "it holds several images"
    remedy = f"set 'tag' to one of {', '.join(names)}" if names else "save one alone, and leave 'tag' out"
    raise BuildError(f"{problem}; {remedy}")


def _command(config: dict[str, Any]) -> Command:
    user = _field(config, "User", str)
    # A list of one empty word is how a Dockerfile clears what it inherits.
    entry_point, words = (_strings(config, key) for key in ("Entrypoint", "Cmd"))
    argv = words if entry_point == [""] else entry_point + words
    variables = (entry.partition("=") for entry in _strings(config, "Env"))
    return Command(
        argv=[] if argv == [""] else argv,
        env={name: value for name, equals, value in variables if name and equals},
        cwd="/" + _field(config, "WorkingDir", str).lstrip("/"),
        user=None if re.fullmatch("(0|root)?(:0|:root)?", user) else user,
    )


def _platform(record: dict[str, Any], ours: Architecture) -> str:
    return f"{_field(record, 'os', str) or 'linux'}/{_field(record, 'architecture', str) or ours.debian}"


def _is_for(record: dict[str, Any], arch: Architecture) -> bool:
    return _platform(record, arch) == arch.platform


def _whole(path: Path) -> Node:
    return file(Extent(path, 0, path.stat().st_size))


def _digest(text: str) -> tuple[str, str]:
    if not (match := DIGEST.fullmatch(text)):
        raise BuildError(f"'{text}' is not a SHA-256 or SHA-512 digest; {REMEDY}")
    return match[1], match[2]


def _blob(descriptor: object) -> str:
    return "/".join(["blobs", *_digest(_field(_typed(descriptor, dict, "a descriptor"), "digest", str))])


def _verify(node: Node, name: str, digest: str) -> None:
    algorithm, expected = _digest(digest)
    state = hashlib.new(algorithm)
    for chunk in node.chunks():
        state.update(chunk)
    if state.hexdigest() != expected:
        raise BuildError(f"{name} does not match its digest; {REMEDY}")


def _typed(value: object, kind: type[T], name: str) -> T:
    if not isinstance(value, kind) or (isinstance(value, str) and re.search("[\0\ud800-\udfff]", value)):
        raise BuildError(f"{name} is malformed; {REMEDY}")
    return value


def _field(record: dict[str, Any], key: str, kind: type[T]) -> T:
    """A field that is absent or null is empty."""
    return kind() if record.get(key) is None else _typed(record[key], kind, key)


def _strings(record: dict[str, Any], key: str) -> list[str]:
    return [_typed(value, str, key) for value in _field(record, key, list)]
