"""Runs uv on the host, against the index that pip is set up to use."""

import ast
import functools
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from . import host
from .arch import HOST, Architecture
from .report import BuildError, info

RELEASES = "uv>=0.9,<0.14"
# The glibc versions that uv has a platform for.
GLIBC_MINORS = (17, 28, *range(31, 41))
PIP_SECTIONS = ("global", "install", ":env:")  # A later one overrides an earlier.
# pip's settings that uv has under another name, with what parts the values of a list there.
VARIABLES = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "constraint": ("UV_CONSTRAINT", " "),
    "cert": ("SSL_CERT_FILE", None),
    "client-cert": ("SSL_CLIENT_CERT", None),
    "proxy": ("ALL_PROXY", None),
}
# Where uv puts modules in a prefix: as for the Python that runs it.
SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
TRUE = ("1", "true", "yes", "on", "y", "t")


def system(python_version: str, glibc_minor: int | None, arch: Architecture) -> list[str]:
    """The options that describe an image. Without a glibc it has musl."""
    known = max(minor for minor in GLIBC_MINORS if minor <= max(glibc_minor or 0, GLIBC_MINORS[0]))
    platform = "unknown-linux-musl" if glibc_minor is None else f"manylinux_2_{known}"
    return [f"--python-version={python_version}", f"--python-platform={arch.machine}-{platform}"]


def newer_glibc(minor: int | None) -> int | None:
    """For a version that uv does not know, the next that it does."""
    if minor is None or minor in GLIBC_MINORS:
        return None
    return next((known for known in GLIBC_MINORS if known > minor), None)


@functools.cache
def pip_settings() -> dict[str, str]:
    """The values that `pip install` would use, by name, from its files and the environment."""
    if not importlib.util.find_spec("pip"):
        return {}
    lines = _pip("read pip's configuration", "config", "list").splitlines()
    values = dict(line.split("=", 1) for line in lines if "=" in line)
    settings = {
        key.removeprefix(f"{section}."): str(ast.literal_eval(value))
        for section in PIP_SECTIONS
        for key, value in values.items()
        if key.startswith(f"{section}.")
    }
    # pip ignores a folder that does not exist, where uv would fail.
    places = [os.path.expanduser(place) for place in settings.pop("find-links", "").split()]
    if places := [place if ":" in place else os.path.abspath(place) for place in places if _is_there(place)]:
        settings["find-links"] = " ".join(places)
    return settings


def _is_there(place: str) -> bool:
    return ":" in place or os.path.exists(place)


def install(arguments: Sequence[str | Path]) -> None:
    """`uv pip install` of wheels alone, since building anything else would run its code on the host."""
    settings = pip_settings()
    env = {"UV_NATIVE_TLS": "1", "UV_SYSTEM_CERTS": "1", "NO_COLOR": "1", "UV_NO_WRAP": "1"}
    for name, (variable, separator) in VARIABLES.items():
        if value := settings.get(name):
            env[variable] = separator.join(value.split()) if separator else value
    argv = [_program(), "pip", "install", "--no-config", "--only-binary=:all:", "--no-python-downloads"]
    argv += [f"--python={sys.executable}", f"--cache-dir={host.cache('uv')}", "--link-mode=copy"]
    # As pip does, choose among the versions in all indexes.
    argv += ["--index-strategy=unsafe-best-match", "--no-installer-metadata"]
    argv += ["--no-index"] if settings.get("no-index", "").lower() in TRUE else []
    argv += ["--prerelease=allow"] if settings.get("pre", "").lower() in TRUE else []
    own = {name: value for name, value in env.items() if name == "SSL_CERT_FILE" or name not in os.environ}
    host.run("install the requirements", [*argv, *arguments], env=own | {"UV_COMPILE_BYTECODE": "0"})


@functools.cache
def _program() -> str:
    """Few distributions have a package of uv, so pip fetches one for a host that has none."""
    flags = ("--no-installer-metadata", *system("3.12", GLIBC_MINORS[-1], HOST), "--help")
    if program := host.working_program("uv", "pip", "install", *flags):
        return program
    folder = host.cache("programs") / host.cache_key(RELEASES.encode())
    return str(host.cached(folder, _fetch) / "bin/uv")


def _fetch(draft: Path) -> None:
    if not importlib.util.find_spec("pip"):
        raise BuildError(f"'requirements' needs uv on the PATH, or pip for {sys.executable}; install either")
    info("downloading uv, which installs the requirements")
    try:
        options = ["--only-binary=:all:", "--no-user", "--no-input", f"--target={draft}"]
        _pip("download uv", "install", "--no-cache-dir", *options, RELEASES)
    except host.ToolError as error:
        raise BuildError(f"{error}; check the network and pip config list, or put uv on the PATH") from error


def _pip(purpose: str, *arguments: str) -> str:
    """It runs in /, so that no pip.py in the user's folder is taken for it."""
    argv = [sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments]
    return host.run(purpose, argv, cwd=Path("/")).stdout.decode(errors="replace")
