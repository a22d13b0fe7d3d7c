"""Reads and checks a recipe."""

import difflib
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from . import engines
from .report import MIB, BuildError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

KEYS = (
    "from",
    "tag",
    "suite",
    "mirror",
    "keyring",
    "packages",
    "scripts",
    "requirements",
    "files",
    "run",
    "command",
    "init",
    "user",
    "env",
    "workdir",
    "keep",
    "drop",
)
# Inside [env], these keys are taken for variables and not for slips.
LIKELY_VARIABLES = ("init", "user", "suite", "mirror", "keyring", "scripts", "run")
MAX_TEXT = MIB
PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](=[0-9][A-Za-z0-9.+:~-]*)?")
SUITE = re.compile(r"[a-z][a-z0-9.-]*")
MIRROR = re.compile(r"(https?|file|copy):/[^\s#\[\]\"]+")
# A name, extras, versions, a marker and hashes. Options, URLs and most paths could run code on the host.
REQUIREMENT = re.compile(
    r"(?![\w.-]*\.(?:whl|zip|tar|tgz|tbz|txz|tlz)\b)[A-Za-z0-9][\w.-]*"
    r" *(\[[\w., -]*\] *)?([(<>=!~][\w.*+!<>=~,() ]*)?"
    r"""(;([\w.<>=!~() ]|'[ -&(-\[\]-~]*'|"[ !#-\[\]-~]*")*)?(--hash[= ]\w+:[0-9a-f]+ *)*""",
    re.ASCII | re.IGNORECASE,
)
WHEEL = re.compile(r"(?!-|.*://).*\.whl")


@dataclass(frozen=True)
class Item:
    """A value, and where it is written, as FILE:LINE."""

    text: str
    place: str


@dataclass(frozen=True)
class Copy:
    source: Path
    destination: str
    place: str


@dataclass(frozen=True)
class Wheel(Item):
    """A requirement that is a file on the host."""

    path: Path


@dataclass(frozen=True)
class Registry:
    reference: str


@dataclass(frozen=True)
class Dockerfile:
    path: Path


@dataclass(frozen=True)
class Archive:
    """Where Debian's packages come from, in place of the host's apt sources. None stands for the default."""

    suite: str | None = None
    mirror: str | None = None
    keyring: Path | None = None


@dataclass(frozen=True)
class Recipe:
    path: Path
    base: Path | Registry | Dockerfile | None
    uses_vm: bool = False
    scripts: bool | None = None  # whether packages' scripts run; None if nothing says
    tag: Item | None = None
    archive: Archive | None = None
    packages: list[Item] = field(default_factory=list)
    requirements: list[Item] = field(default_factory=list)
    files: list[Copy] = field(default_factory=list)
    run: list[Item] = field(default_factory=list)
    command: list[Item] = field(default_factory=list)
    init: Item | None = None
    user: Item | None = None
    env: dict[str, str] = field(default_factory=dict)
    workdir: Item | None = None
    keep: list[Item] = field(default_factory=list)
    drop: list[Item] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        """Nothing is dropped unless the recipe says so."""
        return self.uses_vm or isinstance(self.base, Registry | Dockerfile)


def of_container(base: Registry | Dockerfile, label: Path) -> Recipe:
    """The recipe for a container image just as it is."""
    if isinstance(base, Dockerfile) and not base.path.is_file():
        raise BuildError(f"there is no file {base.path}; check the path")
    return Recipe(label, base)


def load(path: Path) -> Recipe:
    document = _Document(path)
    document.check_keys()
    base, tag, workdir = (document.string(key) for key in ("from", "tag", "workdir"))
    has_run = "run" in document.values
    scripts = document.switch("scripts") if "scripts" in document.values else has_run or None
    recipe = Recipe(
        path=path,
        base=_base(path, base) if base else None,
        uses_vm=has_run or bool(scripts),
        scripts=scripts,
        tag=tag,
        archive=_archive(document),
        packages=[_package(item) for item in document.strings("packages")],
        requirements=_requirements(document),
        files=[_copy(path, name, item) for name, item in document.table("files").items()],
        run=document.strings("run"),
        command=document.strings("command"),
        init=_init(document),
        user=document.string("user"),
        env=dict(_variable(name, item) for name, item in document.table("env").items()),
        workdir=_absolute(workdir) if workdir else None,
        keep=[_absolute(item) for item in document.strings("keep")],
        drop=[_absolute(item) for item in document.strings("drop")],
    )
    _check_together(recipe, document)
    return recipe


def _check_together(recipe: Recipe, document: "_Document") -> None:
    base = recipe.base
    if recipe.tag and not isinstance(base, Path):
        remedy = "put it after the name there" if base else "add 'from'"
        raise BuildError(
            f"{recipe.tag.place}: 'tag' picks an image in the archive that 'from' names; {remedy}"
        )
    if recipe.init and recipe.command:
        raise BuildError(f"{recipe.init.place}: 'init' runs in place of 'command'; give one of them")
    if base and recipe.packages and not recipe.scripts:
        raise BuildError(
            f"{document.place('packages')}: the host's Debian packages may not match the libraries of the "
            "image in 'from'; add scripts = true, and the image's own apt installs them in a VM"
        )
    for key in ("suite", "mirror", "keyring"):
        if key in document.values and (base or not (recipe.packages or recipe.requirements)):
            cause = "the image in 'from' has its own sources" if base else "the recipe has no packages"
            raise BuildError(f"{document.place(key)}: '{key}' is of no use, since {cause}; remove it")
    if not (base or recipe.packages or recipe.requirements or recipe.files):
        raise BuildError(f"{recipe.path}: the image would be empty; add 'packages', 'files' or 'from'")


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as source:
            text = source.read(MAX_TEXT + 1)
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error.strerror}; check the path") from error
    except UnicodeDecodeError as error:
        raise BuildError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if len(text) > MAX_TEXT:
        raise BuildError(f"{path} is over {MAX_TEXT // MIB} MiB; check that it is the right file")
    return text


class _Document:
    """Typed access to the TOML. tomllib keeps no positions, so lines are found by searching the text."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = _read_text(path)
        try:
            self.values = tomllib.loads(self.text)
        except (ValueError, RecursionError) as error:
            spaces = "\N{NO-BREAK SPACE}" in self.text
            remedy = "replace its no-break spaces with plain ones" if spaces else "correct it"
            raise BuildError(f"{path} is not valid TOML: {error}; {remedy}") from error

    def place(self, key: str, word: str = "") -> str:
        """Where a key is written or, after it, the first use of a word outside comments."""
        found = re.search(rf"""(?m)^[ \t\[]*["']?{re.escape(key)}["']?[ \t]*[=.\]]""", self.text)
        if not found:
            return str(self.path)
        use = re.compile(rf"""(?m)["']{re.escape(word)}["']|^[ \t]*{re.escape(word)}[ \t]*=""")
        for candidate in use.finditer(self.text, found.end()) if word else ():
            line_start = self.text.rfind("\n", 0, candidate.start()) + 1
            if "#" not in self.text[line_start : candidate.start()]:
                found = candidate
                break
        line = self.text.count("\n", 0, found.start()) + 1
        return f"{self.path}:{line}"

    def check_keys(self) -> None:
        for key in self.values:
            if key not in KEYS:
                close = difflib.get_close_matches(key.lower(), KEYS, 1)
                remedy = f"did you mean '{close[0]}'?" if close else f"the keys are {', '.join(KEYS)}"
                raise BuildError(f"{self.place(key)}: unknown key '{key}'; {remedy}")

    def string(self, key: str) -> Item | None:
        if key not in self.values:
            return None
        return _item(self.values[key], self.place(key), f"'{key}'")

    def switch(self, key: str) -> bool:
        value = self.values[key]
        if not isinstance(value, bool):
            raise BuildError(f"{self.place(key)}: '{key}' must be true or false, without quotes")
        return value

    def strings(self, key: str) -> list[Item]:
        values = self.values.get(key, [])
        if not isinstance(values, list):
            raise BuildError(f'{self.place(key)}: \'{key}\' must be a list; write {key} = ["one", "two"]')
        return [_item(value, self.place(key, str(value)), f"each item of '{key}'") for value in values]

    def table(self, key: str) -> dict[str, Item]:
        values = self.values.get(key, {})
        if not isinstance(values, dict):
            raise BuildError(
                f'{self.place(key)}: \'{key}\' must be a table; write [{key}], then lines of "name" = "value"'
            )
        for name in KEYS:
            if name in values and not (key == "env" and name in LIKELY_VARIABLES):
                raise BuildError(f"{self.place(key, name)}: '{name}' is inside [{key}]; move it above")
        return {name: _item(value, self.place(key, name), f"'{name}'") for name, value in values.items()}


def _item(value: object, place: str, what: str) -> Item:
    if not isinstance(value, str):
        raise BuildError(f"{place}: {what} must be a string; put it in quotes")
    if "\0" in value:
        raise BuildError(f"{place}: {what} cannot hold a NUL; remove it")
    return Item(value, place)


def _absolute(item: Item) -> Item:
    if not item.text.startswith("/"):
        raise BuildError(f"{item.place}: '{item.text}' is a path in the image; start it with /")
    return item


def _init(document: _Document) -> Item | None:
    value = document.values.get("init", False)
    if isinstance(value, bool):
        return Item("/sbin/init", document.place("init")) if value else None
    return _absolute(_item(value, document.place("init"), "'init', unless it is true,"))


def _existing(recipe: Path, item: Item) -> Path:
    path = recipe.parent / item.text
    if not (item.text and path.exists()):
        raise BuildError(f"{item.place}: '{item.text}' does not exist; paths start at the recipe's folder")
    return path


def _base(recipe: Path, item: Item) -> Path | Registry | Dockerfile:
    if item.text.startswith(engines.SCHEME):
        return Registry(item.text.removeprefix(engines.SCHEME))
    if ":" in item.text and not (recipe.parent / item.text).exists():
        raise BuildError(
            f"{item.place}: '{item.text}' does not exist; for a registry's image, start with {engines.SCHEME}"
        )
    path = _existing(recipe, item)
    is_layout = any((path / name).exists() for name in ("index.json", "manifest.json"))
    is_archive = path.suffix in (".tar", ".tgz", ".gz", ".zst")
    dockerfile = None if is_layout or is_archive else engines.find_dockerfile(path)
    return Dockerfile(dockerfile) if dockerfile else path


def _archive(document: _Document) -> Archive | None:
    suite, mirror, keyring = (document.string(key) for key in ("suite", "mirror", "keyring"))
    if suite and not SUITE.fullmatch(suite.text.lower()):
        raise BuildError(f"{suite.place}: '{suite.text}' is not a suite; write its name, such as trixie")
    if mirror and not MIRROR.fullmatch(mirror.text):
        raise BuildError(
            f"{mirror.place}: 'mirror' must be one http, https or file URL, of the folder with dists"
        )
    if not (suite or mirror or keyring):
        return None
    keys = _existing(document.path, keyring) if keyring else None
    return Archive(suite.text.lower() if suite else None, mirror.text if mirror else None, keys)


def _copy(recipe: Path, destination: str, source: Item) -> Copy:
    _absolute(_item(destination, source.place, "a path"))
    path = _existing(recipe, source)
    if destination.endswith("/") and not path.is_dir():
        destination += path.name
    return Copy(path, destination, source.place)


def _variable(name: str, value: Item) -> tuple[str, str]:
    if not re.fullmatch(r"[^=\0]+", name):
        raise BuildError(f"{value.place}: '{name}' cannot name a variable; use a name without = or NUL")
    return name, value.text


def _package(item: Item) -> Item:
    if not PACKAGE.fullmatch(item.text):
        raise BuildError(
            f"{item.place}: '{item.text}' is not a Debian package; write NAME or NAME=VERSION, in lower case"
        )
    return item


def _requirement(listed_in: Path, item: Item) -> Item:
    if WHEEL.fullmatch(item.text):
        return Wheel(item.text, item.place, _existing(listed_in, item).absolute())
    if not REQUIREMENT.fullmatch(item.text):
        raise BuildError(
            f"{item.place}: '{item.text}' is not a PyPI requirement; write a name and versions, "
            "such as 'pillow>=10', or a wheel's path, with no option or URL"
        )
    return item


def _requirements(document: _Document) -> list[Item]:
    name = document.values.get("requirements")
    if not isinstance(name, str):
        return [_requirement(document.path, item) for item in document.strings("requirements")]
    path = _existing(document.path, Item(name, document.place("requirements")))
    items: list[Item] = []
    continued = False
    for number, line in enumerate(_read_text(path).split("\n"), 1):
        text = " ".join(line.partition("#")[0].split())
        if continued:
            items[-1] = Item(f"{items[-1].text} {text.removesuffix(chr(92))}".strip(), items[-1].place)
        elif text:
            items.append(Item(text.removesuffix("\\").strip(), f"{path}:{number}"))
        continued = text.endswith("\\")
    return [_requirement(path, item) for item in items]
