"""Installs PyPI requirements: wheels with uv on the host, and anything else with pip in a VM."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from . import distributions, host, local, python, uv
from .arch import Architecture
from .build_vm import INPUTS
from .distributions import Distribution
from .python import Python
from .recipe import Item, Wheel
from .report import BuildError, info
from .steps import Step, Steps
from .tree import Tree, encode

# The interpreter, and the libraries that a manylinux wheel may expect of the system.
DEBIAN_PACKAGES = ("python3", "libstdc++6", "zlib1g")
# A script is started through sh when the interpreter's path is long or has a space.
SHEBANG = re.compile(rb"\A#!(?:/bin/sh\n'''exec' .*\n' '''|.*python.*)\n")
NO_WHEEL = re.compile(
    r"no usable wheels|no wheels with|[Bb]uilding (from source|source distributions) is disabled"
)
UNREADABLE = re.compile(r"Failed to (read|parse) metadata")
# In a cache entry, this file says that wheels were not enough.
NEEDS_BUILDING = "needs-building"
# pip's settings that mean the same in a VM.
PORTABLE_SETTINGS = ("index-url", "extra-index-url", "no-index", "trusted-host", "proxy", "pre")


@dataclass(frozen=True)
class _Order:
    requirements: list[Item]
    present: list[Distribution]
    version: str
    glibc: int | None
    arch: Architecture
    refresh: bool


class _NoWheel(BuildError):
    pass


class _Unreadable(Exception):
    pass


def install(
    tree: Tree,
    target: Python,
    requirements: list[Item],
    env: Mapping[str, str],
    steps: Steps | None,
    arch: Architecture,
    *,
    refresh: bool,
) -> None:
    """`env` is the image's environment. Without `steps`, every requirement must have a wheel."""
    version, glibc = python.full_version(tree, target, arch), python.glibc_minor(tree, target, arch)
    system = uv.system(version, glibc, arch)
    present = distributions.find(tree, target.site)
    parts = [item.path.read_bytes() if isinstance(item, Wheel) else b"" for item in requirements]
    words = [
        *(item.text for item in requirements),
        version,
        *map(repr, (glibc, target, present, bool(steps))),
    ]

    def fill(draft: Path) -> None:
        info(f"downloading {', '.join(map(_name, requirements))} from PyPI")
        try:
            _download(draft, _Order(requirements, present, version, glibc, arch, refresh))
            _forget_host(draft, target)
        except _NoWheel:
            if not steps:
                raise
            (draft / NEEDS_BUILDING).touch()

    key = host.cache_key(*parts, *map(encode, words), *arch.cache_key)
    entry = host.cached(host.cache("pypi") / key, fill, refresh=refresh)
    if steps and (entry / NEEDS_BUILDING).exists():
        _build(tree, target, requirements, env, steps, system)
    else:
        _add(tree, target, entry, env)


def _listing(requirements: list[Item], wheels: str | None = None) -> bytes:
    """A requirements file. Local wheels are where they are, or else in the folder `wheels`."""
    lines = [
        Path(wheels or item.path.parent, item.path.name).as_uri() if isinstance(item, Wheel) else item.text
        for item in requirements
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def _download(entry: Path, order: _Order) -> None:
    try:
        _try_download(entry, order)
    except _Unreadable:
        # uv is stricter than the tools that installed some old distributions.
        _download(entry, replace(order, present=[]))
    except _NoWheel:
        # The image's glibc may lie between two that uv knows. The newer will do if the wheels need no more.
        newer = uv.newer_glibc(order.glibc)
        if not (order.glibc and newer):
            raise
        _try_download(entry, replace(order, glibc=newer))
        for wheel in entry.glob("site/*.dist-info/WHEEL"):
            if min(map(int, re.findall(r"manylinux_2_(\d+)", wheel.read_text())), default=0) > order.glibc:
                raise


def _try_download(entry: Path, order: _Order) -> None:
    """Leaves in `entry` the folder site, and the folder prefix for all that goes elsewhere."""
    prefix = entry / "prefix"
    site = prefix / uv.SITE
    shutil.rmtree(entry, ignore_errors=True)
    site.mkdir(parents=True)
    # On a host such as Fedora, compiled modules would otherwise go elsewhere.
    (prefix / "lib64").symlink_to("lib")
    stubs = [_write_stub(site, old) for old in order.present]
    listing = entry / "requirements.txt"
    listing.write_bytes(_listing(order.requirements))
    options = uv.system(order.version, order.glibc, order.arch) + ["--refresh"] * order.refresh
    try:
        uv.install([*options, f"--prefix={prefix}", f"--requirements={listing}"])
    except host.ToolError as error:
        if stubs and UNREADABLE.search(error.output):
            raise _Unreadable from error
        raise _explain(error, order.requirements) from error
    for stub in stubs:
        if stub.exists() and not (stub / "WHEEL").exists():
            shutil.rmtree(stub)
    site.rename(entry / "site")
    for name in ("lib64", ".lock"):
        (prefix / name).unlink(missing_ok=True)


def _write_stub(site: Path, old: Distribution) -> Path:
    """Shows uv a distribution that the image has, so that it keeps one that will do.

    It gets no list of the files, which it might then delete on the host.
    """
    stub = site / f"{old.name.replace('-', '_')}-{old.version}.dist-info"
    stub.mkdir(exist_ok=True)
    fields = ["Metadata-Version: 2.1", f"Name: {old.name}", f"Version: {old.version}"]
    fields += [f"Requires-Dist: {text}" for text in old.requires if "@" not in text]
    fields += [f"Provides-Extra: {text}" for text in old.extras]
    (stub / "METADATA").write_bytes(encode("".join(" ".join(field.split()) + "\n" for field in fields)))
    (stub / "RECORD").write_text(f"{stub.name}/METADATA,,\n{stub.name}/RECORD,,\n")
    return stub


def _explain(error: host.ToolError, requirements: list[Item]) -> BuildError:
    said = " ".join(re.sub(r"[^ -~]+", " ", error.output[error.output.find("error:") :]).split())
    said = said.removeprefix("error: ").replace(" cause: ", ": ").partition(" hint: Wheels are required")[0]
    mentioned = set(map(distributions.normalized, re.findall(r"[\w.-]*\w", said)))
    item = next((item for item in requirements if _name(item) in mentioned), requirements[0])
    if NO_WHEEL.search(said):
        return _NoWheel(
            f"{item.place}: PyPI has no wheel of '{item.text}', or of something that it needs, for the "
            f"image's Python; add run = [] to build it in a VM. uv says: {said}"
        )
    return BuildError(f"{item.place}: cannot install '{item.text}': {said}")


def _name(requirement: Item) -> str:
    if isinstance(requirement, Wheel):
        return distributions.normalized(requirement.path.name.partition("-")[0])
    return distributions.normalized(re.split(r"[^\w.-]", requirement.text)[0])


def _forget_host(entry: Path, target: Python) -> None:
    """Scripts name the host's interpreter, and each RECORD holds their hashes."""
    for script in filter(Path.is_file, entry.glob("prefix/bin/*")):
        script.write_bytes(SHEBANG.sub(lambda _: encode(f"#!{target.program}\n"), script.read_bytes()))
    for record in entry.glob("site/*.dist-info/RECORD"):
        record.write_bytes(re.sub(rb"(?m)^(\.\./.*),.*,.*$", rb"\1,,", record.read_bytes()))


def _add(tree: Tree, target: Python, entry: Path, env: Mapping[str, str]) -> None:
    """An old version goes from the site, and from any folder that Python searches before it."""
    new = Tree()
    local.add(new, entry / "site", "/")
    names = {distribution.name for distribution in distributions.find(new, "/")}
    users_site = f"/.local/lib/python{target.version}/site-packages"
    sites = [target.site, *filter(None, env.get("PYTHONPATH", "").split(":"))]
    sites += [path for path, _ in tree.walk() if path.endswith(users_site)]
    for site in sites:
        for old in distributions.find(tree, site):
            if old.name in names:
                distributions.remove(tree, old)
    local.add(tree, entry / "site", target.site)
    for path in sorted(entry.glob("prefix/**/*")):
        if not path.is_dir():
            local.add(tree, path, f"{target.prefix}/{path.relative_to(entry / 'prefix')}")


def _build(
    tree: Tree,
    target: Python,
    requirements: list[Item],
    env: Mapping[str, str],
    steps: Steps,
    system: list[str],
) -> None:
    listing = host.cache("requirements") / host.cache_key(text := _listing(requirements, INPUTS))
    listing.write_bytes(text)
    inputs = {"requirements.txt": listing}
    inputs |= {item.path.name: item.path for item in requirements if isinstance(item, Wheel)}
    pip = ["-m", "pip"]
    if not any(tree.get(f"{site}/pip") for site in (target.site, *_system_sites(target))):
        inputs["pip"], pip = _fetch_pip(system), [f"{INPUTS}/pip"]
    settings = _pip_settings(inputs) | {"break-system-packages": "1", "root-user-action": "ignore"}
    variables = {f"PIP_{name.upper().replace('-', '_')}": value for name, value in settings.items()}
    argv = [
        target.program,
        *pip,
        "install",
        "--no-cache-dir",
        "--disable-pip-version-check",
        "--prefer-binary",
    ]
    argv.append(f"--requirement={INPUTS}/requirements.txt")
    title = f"the build of {', '.join(map(_name, requirements))}"
    step = Step(title, requirements[0].place, argv, {**variables, **env, "HOME": "/root"}, inputs=inputs)
    steps.run(tree, step)


def _system_sites(target: Python) -> list[str]:
    return ["/usr/lib/python3/dist-packages"] if target.site.endswith("dist-packages") else []


def _pip_settings(inputs: dict[str, Path]) -> dict[str, str]:
    """The host's settings for the VM's pip. The files that they name join `inputs`."""
    hosts = uv.pip_settings()
    settings = {name: value for name, value in hosts.items() if name in PORTABLE_SETTINGS}
    for name in ("find-links", "cert", "client-cert", "constraint"):
        places = hosts.get(name, "").split()
        for number, place in enumerate(places):
            if (path := Path(place.removeprefix("file://"))).exists():
                inputs[f"{name}-{number}"] = path
                places[number] = f"{INPUTS}/{name}-{number}"
        if places:
            settings[name] = " ".join(places)
    return settings


def _fetch_pip(system: list[str]) -> Path:
    """It has a cache folder to itself, since uv may lock its own while this one is locked."""
    folder = host.cache("lent-pip") / host.cache_key(*map(encode, system))
    return host.cached(folder, lambda draft: uv.install([*system, f"--target={draft}", "pip"])) / "pip"
