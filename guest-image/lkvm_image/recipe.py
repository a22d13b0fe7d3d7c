"""Reads and checks a recipe."""

import difflib
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from .report import MIB, BuildError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

KEYS = (
    "from",
    "tag",
    "packages",
    "requirements",
    "files",
    "command",
    "init",
    "user",
    "env",
    "workdir",
    "keep",
    "drop",
)
# Inside [env], these keys are taken for variables and not for slips.
LIKELY_VARIABLES = ("init", "user")
MAX_TEXT = MIB
PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](=[0-9][A-Za-z0-9.+:~-]*)?")
# A name, extras, versions, a marker and hashes. Paths, URLs and options could make pip run code on the host.
REQUIREMENT = re.compile(
    r"(?![\w.-]*\.(?:whl|zip|tar|tgz|tbz|txz|tlz)\b)[A-Za-z0-9][\w.-]*"
    r" *(\[[\w., -]*\] *)?([(<>=!~][\w.*+!<>=~,() ]*)?(;[\w.<>=!~'\"() ]*)?(--hash[= ]\w+:[0-9a-f]+ *)*",
    re.ASCII | re.IGNORECASE,
)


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
class Recipe:
    path: Path
    base: Path | None
    tag: Item | None
    packages: list[Item]
    requirements: list[Item]
    files: list[Copy]
    command: list[Item]
    init: Item | None
    user: Item | None
    env: dict[str, str]
    workdir: Item | None
    keep: list[Item]
    drop: list[Item]


def load(path: Path) -> Recipe:
    document = _Document(path)
    document.check_keys()
    base, tag, workdir = (document.string(key) for key in ("from", "tag", "workdir"))
    recipe = Recipe(
        path=path,
        base=_existing(path, base) if base else None,
        tag=tag,
        packages=[_package(item) for item in document.strings("packages")],
        requirements=[_requirement(item) for item in _requirements(document)],
        files=[_copy(path, name, item) for name, item in document.table("files").items()],
        command=document.strings("command"),
        init=_init(document),
        user=document.string("user"),
        env=dict(_variable(name, item) for name, item in document.table("env").items()),
        workdir=_absolute(workdir) if workdir else None,
        keep=[_absolute(item) for item in document.strings("keep")],
        drop=[_absolute(item) for item in document.strings("drop")],
    )
    if tag and not base:
        raise BuildError(f"{tag.place}: 'tag' picks an image in the archive that 'from' names; add 'from'")
    if recipe.init and recipe.command:
        raise BuildError(f"{recipe.init.place}: 'init' runs in place of 'command'; give one of them")
    if base and recipe.packages:
        raise BuildError(
            f"{document.place('packages')}: the host's Debian packages may not match the libraries of the "
            "image in 'from'; install them in that image instead"
        )
    if not (base or recipe.packages or recipe.requirements or recipe.files):
        raise BuildError(f"{path}: the image would be empty; add 'packages', 'files' or 'from'")
    return recipe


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


def _requirement(item: Item) -> Item:
    if not REQUIREMENT.fullmatch(item.text):
        raise BuildError(
            f"{item.place}: '{item.text}' is not a PyPI requirement; write a name and versions, "
            "such as 'pillow>=10', with no option, path or URL"
        )
    return item


def _requirements(document: _Document) -> list[Item]:
    name = document.values.get("requirements")
    if not isinstance(name, str):
        return document.strings("requirements")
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
    return items
