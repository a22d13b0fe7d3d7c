"""The steps from a recipe to a finished tree."""

from pathlib import Path

from . import (
    accounts,
    bytecode,
    command,
    debian,
    libraries,
    local,
    oci,
    pypi,
    python,
    services,
    skeleton,
    trim,
)
from .guest import GuestFiles
from .recipe import Item, Recipe
from .report import BuildError, warn
from .tree import Tree


def assemble(recipe: Recipe, guest: GuestFiles, init_path: str, work: Path, *, refresh: bool) -> Tree:
    tree = Tree()
    inherited = oci.unpack(tree, recipe.base, recipe.tag, work) if recipe.base else command.Command()
    if inherited.user and not recipe.user:
        warn(
            f"the image asks for the user '{inherited.user}', but its command runs as root; "
            "to change that, set 'user' in the recipe"
        )
    start = command.combine(inherited, recipe)
    incidental = _add_packages(tree, recipe, work, refresh=refresh)
    _add_requirements(tree, recipe, start.env["PATH"], work, refresh=refresh)
    own = _add_files(tree, recipe)
    kept = own | _trim(tree, recipe, own)
    start.options += skeleton.complete(tree, own)
    owner = accounts.prepare(tree, recipe.user)

    pythons = python.find(tree, start.env["PATH"])
    guest.add_tools(tree, pythons)
    libraries.prune(tree, incidental - kept, start.env.get("LD_LIBRARY_PATH", ""))
    if pythons:
        bytecode.compile_all(tree, pythons, work)
    command.check(tree, start, recipe)
    start.options += services.prepare(tree, command.locate(tree, start) if recipe.init else None)
    guest.add_init(tree, init_path, start)
    command.store(tree, start, owner)
    return tree


def _add_packages(tree: Tree, recipe: Recipe, work: Path, *, refresh: bool) -> set[str]:
    """Returns the files that came only as dependencies."""
    implied = []
    if recipe.requirements and not recipe.base:
        implied = [Item(name, recipe.requirements[0].place) for name in pypi.DEBIAN_PACKAGES]
    if not (recipe.packages or implied):
        return set()
    return debian.install(tree, recipe.packages, implied, work, refresh=refresh)


def _add_requirements(tree: Tree, recipe: Recipe, search_path: str, work: Path, *, refresh: bool) -> None:
    if not recipe.requirements:
        return
    pythons = python.find(tree, search_path)
    if not pythons:
        raise BuildError(
            f"{recipe.requirements[0].place}: {recipe.base} has no Python 3; use an image that does"
        )
    pypi.install(tree, pythons[0], recipe.requirements, work, refresh=refresh)


def _add_files(tree: Tree, recipe: Recipe) -> set[str]:
    own: set[str] = set()
    for copy in recipe.files:
        try:
            own |= local.add(tree, copy.source, copy.destination)
        except BuildError as error:
            raise BuildError(f"{copy.place}: {error}") from error
    return own


def _trim(tree: Tree, recipe: Recipe, own: set[str]) -> set[str]:
    """Returns the paths that `keep` protects. Only the recipe's own `drop` applies to its local files."""
    kept = trim.with_targets(tree, trim.listed(tree, recipe.keep))
    trim.remove(tree, (trim.matches(tree, trim.DEFAULT_DROP) - own) | trim.listed(tree, recipe.drop), kept)
    return kept
