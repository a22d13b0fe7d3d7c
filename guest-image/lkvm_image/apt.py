"""Resolves and downloads Debian packages with the host's apt sources, in a state folder of our own."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from . import host
from .recipe import Item
from .report import BuildError, info, mebibytes, warn

# Read after the host's configuration, whose hooks and extra indexes serve the host's own installation.
OVERRIDES = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Install;
#clear AptCli::Hooks;
#clear Binary::apt-get::AptCli::Hooks;
#clear DPkg;
#clear APT::Architectures;
APT::Architecture "amd64";
APT::Architectures { "amd64"; };
APT::Install-Recommends "false";
APT::Install-Suggests "false";
APT::Cmd::Pattern-Only "true";
APT::Sandbox::User "root";
Acquire::Languages "none";
Acquire::Retries "3";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Acquire::IndexTargets::deb::Contents-deb::DefaultEnabled "false";
Acquire::IndexTargets::deb-src::Sources::DefaultEnabled "false";
Debug::NoLocking "true";
"""
UNKNOWN = re.compile(
    r"Unable to locate package (\S+)|Package '(\S+)' has no installation candidate"
    r"|Version '.*' for '(\S+)' was"
)


def fetch(wanted: list[Item], *, refresh: bool) -> list[Path]:
    """Returns the .deb files of the packages and of all that they depend on."""
    apt = _Apt()
    with host.locked(apt.archives):
        apt.prepare()
        if refresh or not apt.updated.exists():
            apt.update()
            return apt.fetch(wanted)
        try:
            return apt.fetch(wanted)
        except host.ToolError:
            # Mirrors delete superseded versions, which old lists still name.
            apt.update()
            return apt.fetch(wanted)


def unknown_package(item: Item) -> BuildError:
    return BuildError(
        f"{item.place}: the host's apt sources have no package '{item.text}'; "
        "check it with apt-cache search, or build with --refresh"
    )


class _Apt:
    def __init__(self) -> None:
        self.program = host.program("apt-get", "apt")
        # With no lists to parse, apt answers at once.
        no_lists = [f"-oDir::State::lists={host.cache('no-lists')}", "-oDir::State::status=/dev/null"]
        argv = [self.program, *no_lists, "-oDir::Cache=/dev/null", "indextargets", "--no-release-info"]
        sources = host.run("read apt's sources", argv).stdout
        addresses = sorted(re.findall(rb"(?m)^URI: .*Packages$", sources))
        self.state = host.cache(f"apt-{host.cache_key(*addresses)}")
        self.archives = host.cache("debs")
        self.updated = self.state / "updated"

    def prepare(self) -> None:
        """An empty status makes apt fetch every dependency. Touching it would void apt's parsed lists."""
        (self.state / "lists/partial").mkdir(parents=True, exist_ok=True)
        (self.state / "apt.conf").write_text(OVERRIDES)
        (self.state / "status").open("a").close()

    def update(self) -> None:
        info("fetching Debian's package lists")
        result = self._run("fetch the package lists", "update")
        if b"Failed to fetch" not in result:
            self.updated.touch()
        elif not any(self.state.glob("lists/*Packages*")):
            raise BuildError("cannot fetch the package lists; check the network with apt-get update")
        else:
            warn("some package lists could not be fetched; apt-get update names the sources that fail")

    def fetch(self, wanted: list[Item]) -> list[Path]:
        sizes = self._resolve(wanted)
        missing = [size for path, size in sizes.items() if not path.exists() or path.stat().st_size != size]
        if missing:
            info(f"downloading {len(missing)} of {len(sizes)} Debian packages, {mebibytes(sum(missing))}")
            self._install("download packages", wanted, self.archives, "--download-only")
        return sorted(sizes)

    def _resolve(self, wanted: list[Item]) -> dict[Path, int]:
        """apt lists only the files that it lacks, so it is shown an empty folder."""
        try:
            listing = self._install("resolve the packages", wanted, self.state / "empty", "--print-uris")
        except host.ToolError as error:
            names = {name for match in UNKNOWN.findall(error.output) for name in match}
            for item in wanted:
                if item.text.partition("=")[0] in names:
                    raise unknown_package(item) from error
            raise
        files = re.findall(r"(?m)^'(.*)' (\S+\.deb) (\d+)", listing.decode(errors="replace"))
        return {self._location(address, name): int(size) for address, name, size in files}

    def _location(self, address: str, name: str) -> Path:
        """apt leaves the files of a local mirror where they are."""
        return Path(unquote(urlsplit(address).path)) if address.startswith("file:") else self.archives / name

    def _install(self, purpose: str, wanted: list[Item], archives: Path, mode: str) -> bytes:
        (archives / "partial").mkdir(parents=True, exist_ok=True)
        names = [item.text for item in wanted]
        return self._run(purpose, f"-oDir::Cache::archives={archives}", mode, "install", "--", *names)

    def _run(self, purpose: str, *arguments: str) -> bytes:
        options = {
            "Dir::State": self.state,
            "Dir::State::lists": self.state / "lists",
            "Dir::State::status": self.state / "status",
            "Dir::Cache": self.state,
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Dir::Log": self.state,
        }
        argv = [self.program, "-qq", "-c", str(self.state / "apt.conf")]
        argv += [f"-o{name}={value}" for name, value in options.items()]
        result = host.run(purpose, [*argv, *arguments])
        return result.stdout + result.stderr
