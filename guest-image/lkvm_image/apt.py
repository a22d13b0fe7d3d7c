"""Resolves and downloads Debian packages with the host's apt, in a state folder of our own."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from . import host
from .arch import Architecture
from .recipe import Archive, Item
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
pkgCacheGen::ForceEssential ",";
"""
# With a suite or mirror from the recipe, nothing of the host's own release applies.
OWN_SOURCES = {
    "Dir::Etc::sourceparts": "empty",
    "Dir::Etc::preferences": "absent",
    "Dir::Etc::preferencesparts": "empty",
    "Dir::Etc::trusted": "absent",
    "Dir::Etc::trustedparts": "keys",
    "Dir::Etc::sourcelist": "sources.list",
}
ESSENTIAL = "?essential"
DEFAULT_SUITE = "stable"
DEFAULT_MIRROR = "http://deb.debian.org/debian"
SUITES_WITHOUT_UPDATES = ("sid", "unstable", "experimental")
DEBIAN_KEYRINGS = (
    "/usr/share/keyrings/debian-archive-keyring.gpg",
    "/usr/share/keyrings/debian-archive-keyring.pgp",
)
UNKNOWN = re.compile(
    r"Unable to locate package (\S+)|Package '(\S+)' has no installation candidate"
    r"|Version '.*' for '(\S+)' was"
)


def sources(archive: Archive, *, public: bool = False) -> str:
    """Its lines for a sources.list. With `public` they have no password."""
    suite = archive.suite or DEFAULT_SUITE
    if archive.mirror:
        mirror = re.sub(r"//[^/]*@", "//", archive.mirror) if public else archive.mirror
        return f"deb {mirror} {suite} main\n"
    lines = f"deb {DEFAULT_MIRROR} {suite} main\n"
    if suite not in SUITES_WITHOUT_UPDATES:
        lines += f"deb {DEFAULT_MIRROR} {suite}-updates main\n"
        lines += f"deb {DEFAULT_MIRROR}-security {suite}-security main\n"
    return lines


def fetch(wanted: list[Item], archive: Archive | None, arch: Architecture, *, refresh: bool) -> list[Path]:
    """Returns the .deb files of the packages and of all that they depend on."""
    apt = _Apt(archive, arch)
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


def unknown_package(item: Item, archive: Archive | None) -> BuildError:
    lack = f"the suite {archive.suite or DEFAULT_SUITE} has" if archive else "the host's apt sources have"
    return BuildError(
        f"{item.place}: {lack} no package '{item.text}'; "
        "check it with apt-cache search, or build with --refresh"
    )


def keyring_name(keys: bytes) -> str:
    """apt goes by the suffix to tell keys in text from binary ones."""
    return "archive.asc" if b"-----BEGIN PGP" in keys else "archive.gpg"


def _keyring(archive: Archive) -> Path:
    keyring = archive.keyring or next(filter(Path.exists, map(Path, DEBIAN_KEYRINGS)), None)
    if not keyring:
        raise BuildError(
            "this host lacks Debian's archive keys; install debian-archive-keyring, or give 'keyring'"
        )
    return keyring


class _Apt:
    def __init__(self, archive: Archive | None, arch: Architecture) -> None:
        program = shutil.which("apt-get")
        if not program:
            raise BuildError(
                "'packages' needs apt-get; install your distribution's apt package, or use the one in "
                'an image, with from = "docker://debian" and scripts = true'
            )
        self.program, self.arch = program, arch
        addresses = [] if archive else self._hosts_addresses()
        # A host that is not Debian may have apt, but no sources for it.
        self.archive = archive or (None if addresses else Archive())
        self.keyring = _keyring(self.archive) if self.archive else None
        if self.archive and self.keyring:
            addresses = [sources(self.archive).encode(), self.keyring.read_bytes()]
        self.state = host.cache(f"apt-{host.cache_key(*addresses, *arch.cache_key)}")
        # Two mirrors may give one name to different files.
        self.archives = host.cache(f"debs-{host.cache_key(*addresses)}" if self.archive else "debs")
        self.updated = self.state / "updated"

    def _hosts_addresses(self) -> list[bytes]:
        # With no lists to parse, apt answers at once.
        no_lists = [f"-oDir::State::lists={host.cache('no-lists')}", "-oDir::State::status=/dev/null"]
        argv = [self.program, *no_lists, "-oDir::Cache=/dev/null", "indextargets", "--no-release-info"]
        return sorted(re.findall(rb"(?m)^URI: .*Packages$", host.run("read apt's sources", argv).stdout))

    def prepare(self) -> None:
        """An empty status makes apt fetch every dependency. Touching it would void apt's parsed lists."""
        for name in ("lists/partial", "keys", "empty"):
            (self.state / name).mkdir(parents=True, exist_ok=True)
        only = f'APT::Architecture "{self.arch.debian}";\nAPT::Architectures {{ "{self.arch.debian}"; }};\n'
        (self.state / "apt.conf").write_text(OVERRIDES + only)
        (self.state / "status").open("a").close()
        if self.archive and self.keyring and not self.updated.exists():
            (self.state / "sources.list").write_text(sources(self.archive))
            keys = self.keyring.read_bytes()
            (self.state / "keys" / keyring_name(keys)).write_bytes(keys)

    def update(self) -> None:
        info("fetching Debian's package lists")
        try:
            result = self._run("fetch the package lists", "update")
        except host.ToolError as error:
            if self.archive and "is not signed" in error.output:
                raise BuildError(f"{error}; name a file with the archive's keys in 'keyring'") from error
            raise
        if b"Failed to fetch" not in result:
            self.updated.touch()
        elif not any(self.state.glob("lists/*Packages*")):
            remedy = "'mirror' and the network" if self.archive else "the network with apt-get update"
            raise BuildError(f"cannot fetch the package lists; check {remedy}")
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
            listing = self._install("resolve the packages", wanted, self.state / "no-debs", "--print-uris")
        except host.ToolError as error:
            names = {name for match in UNKNOWN.findall(error.output) for name in match}
            for item in wanted:
                if item.text.partition("=")[0] in names:
                    raise unknown_package(item, self.archive) from error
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
        if self.archive:
            options |= {name: self.state / path for name, path in OWN_SOURCES.items()}
        argv = [self.program, "-qq", "-c", str(self.state / "apt.conf")]
        argv += [f"-o{name}={value}" for name, value in options.items()]
        argv += ["-oAPT::Default-Release="] if self.archive else []
        result = host.run(purpose, [*argv, *arguments])
        return result.stdout + result.stderr
