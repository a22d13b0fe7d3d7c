"""Has the host's container tools fetch an image from a registry, or build one from a Dockerfile."""

import ipaddress
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import host
from .arch import Architecture
from .report import BuildError, info

SCHEME = "docker://"
BUILDERS = ("buildah", "podman", "docker")
PULLERS = ("skopeo", *BUILDERS)
# The tools check the details. This keeps a name from being read as an option.
REFERENCE = re.compile(r"[A-Za-z0-9\[][\w.:/@\[\]-]*", re.ASCII)
DOCKERFILE = re.compile(r"(.*\.)?(docker|container)file|(docker|container)file[._-](?!(.*\.)?toml$).*", re.I)


@dataclass(frozen=True)
class Choices:
    """What the command line says about container tools."""

    engine: str | None = None
    context: Path | None = None
    target: str | None = None
    build_args: Sequence[str] = ()


def find_dockerfile(path: Path) -> Path | None:
    """Returns the path itself if it is named like a Dockerfile, or the one that a folder holds."""
    if not path.is_dir():
        return path if DOCKERFILE.fullmatch(path.name) else None
    found = (
        child for child in sorted(path.iterdir()) if child.name.lower() in ("containerfile", "dockerfile")
    )
    return next(found, None)


def pull(reference: str, choices: Choices, arch: Architecture, *, refresh: bool) -> Path:
    """Returns an OCI layout or a `docker save` archive in the cache."""
    if not REFERENCE.fullmatch(reference):
        raise BuildError(f"'{reference}' is not an image's name; write {SCHEME}[REGISTRY/]NAME[:TAG]")
    if not re.search(r"[:@]", reference.rpartition("/")[2]):
        reference += ":latest"

    def fill(draft: Path) -> None:
        name, program = _choose(PULLERS, choices, "pulling an image")
        info(f"pulling {reference} with {name}")
        draft.mkdir()
        _pull(name, program, reference, arch, draft / "image")

    entry = host.cache("pulled") / host.cache_key(reference.encode(), *arch.cache_key)
    return host.cached(entry, fill, refresh=refresh) / "image"


def build(dockerfile: Path, choices: Choices, work: Path, arch: Architecture, *, refresh: bool) -> Path:
    """Returns a `docker save` archive in `work`. The tool keeps its own cache of steps."""
    name, program = _choose(BUILDERS, choices, "building a Dockerfile")
    info(f"building {dockerfile} with {name}")
    argv = [
        program,
        "build",
        f"--platform={arch.platform}",
        f"--file={dockerfile.absolute()}",
        f"--iidfile={work / 'image-id'}",
    ]
    if name != "docker":
        # The OCI format has no SHELL instruction.
        argv += ["--layers", "--format=docker"]
    if refresh:
        argv += ["--no-cache", "--pull" if name == "docker" else "--pull-always"]
    argv += [f"--target={choices.target}"] if choices.target else []
    argv += [f"--build-arg={setting}" for setting in choices.build_args]
    _show(f"build {dockerfile}", [*argv, (choices.context or dockerfile.parent).absolute()])
    _save(name, program, (work / "image-id").read_text().strip(), work / "built.tar")
    return work / "built.tar"


def _choose(names: Sequence[str], choices: Choices, task: str) -> tuple[str, str]:
    if choices.engine and choices.engine not in names:
        raise BuildError(f"{choices.engine} is of no use for {task}; give --engine one of {', '.join(names)}")
    wanted = [choices.engine] if choices.engine else names
    for name in wanted:
        if program := shutil.which(name):
            return name, program
    raise BuildError(f"{task} needs {' or '.join(wanted)}, and none is on the PATH; install {wanted[0]}")


def _pull(name: str, program: str, reference: str, arch: Architecture, output: Path) -> None:
    purpose = f"pull {reference}"
    # Like Docker, ask for no certificate of a registry on this host.
    unverified = _is_loopback(reference)
    if name == "skopeo":
        argv = [
            program,
            "--override-os=linux",
            f"--override-arch={arch.debian}",
            "copy",
            "--remove-signatures",
        ]
        argv += ["--src-tls-verify=false"] if unverified else []
        # A colon in the destination would end its path.
        _show(purpose, [*argv, SCHEME + reference, f"oci:{output.name}"], output.parent)
    elif name == "docker":
        _show(purpose, [program, "pull", f"--platform={arch.platform}", reference])
        _save(name, program, reference, output)
    else:
        argv = [
            program,
            "pull",
            f"--platform={arch.platform}",
            *(["--policy=always"] if name == "buildah" else []),
        ]
        argv += ["--tls-verify=false"] if unverified else []
        _save(name, program, host.run(purpose, [*argv, SCHEME + reference]).stdout.decode().strip(), output)


def _is_loopback(reference: str) -> bool:
    registry = re.match(r"\[?([^/]*?)]?(:\d+)?/", reference)
    try:
        return bool(
            registry and (registry[1] == "localhost" or ipaddress.ip_address(registry[1]).is_loopback)
        )
    except ValueError:
        return False


def _save(name: str, program: str, image: str, output: Path) -> None:
    if name == "buildah":
        argv = [program, "push", "--quiet", image, f"docker-archive:{output.name}"]
    else:
        argv = [program, "save", f"--output={output.name}", image]
    host.run(f"take the image from {name}", argv, cwd=output.parent)


def _show(purpose: str, argv: Sequence[str | Path], cwd: Path | None = None) -> None:
    if status := host.run_aloud(argv, cwd=cwd):
        raise BuildError(
            f"cannot {purpose}: {Path(argv[0]).name} exited with {status}; see its message above"
        )
