"""The steps from a recipe to a finished tree."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from . import (
    accounts,
    bytecode,
    command,
    debian,
    dpkg,
    engines,
    libraries,
    local,
    oci,
    pypi,
    python,
    services,
    skeleton,
    trim,
    wali,
)
from .guest import GuestFiles
from .recipe import Dockerfile, Item, Recipe, Registry
from .report import BuildError, warn
from .steps import Step, Steps
from .tree import Node, Tree

MAX_TITLE = 80


@dataclass(frozen=True)
class Job:
    """What a build has to work with, apart from its recipe."""

    guest: GuestFiles
    choices: engines.Choices
    steps: Steps
    work: Path
    refresh: bool


@dataclass(frozen=True)
class Image:
    """It lacks only init, whose place depends on the format."""

    tree: Tree
    start: command.Command
    owner: accounts.Owner

    def add_init(self, guest: GuestFiles, path: str) -> None:
        guest.add_init(self.tree, path, self.start)
        command.store(self.tree, self.start, self.owner)


def assemble(recipe: Recipe, job: Job) -> Image:
    tree = Tree()
    inherited = _add_base(tree, recipe, job)
    user = _user(recipe, inherited)
    start = command.combine(inherited, recipe, user)
    has_accounts = accounts.exist(tree)
    unpacked = _add_packages(tree, recipe, job)
    _add_requirements(tree, recipe, start, job)
    earlier = {node for _, node in tree.walk()} if recipe.run else set()
    own = _add_files(tree, recipe)
    may_create = not (has_accounts or accounts.FILES & own)
    if recipe.run:
        # Steps may want the user to exist, unless they make it themselves.
        is_early = may_create and not any(re.search("useradd|adduser", item.text) for item in recipe.run)
        watched = frozenset(node for _, node in tree.walk() if node not in earlier)
        accounts.prepare(tree, user if is_early else None, may_create=may_create)
        _run(tree, recipe, start, job, own, watched)
    kept = own | _trim(tree, recipe, own, unpacked.named)
    start.options += skeleton.complete(tree, own)
    owner = accounts.prepare(tree, user, may_create=may_create)

    pythons = python.find(tree, start.env["PATH"])
    job.guest.add_tools(tree, pythons)
    optional = set() if recipe.is_whole else unpacked.incidental - kept
    libraries.prune(tree, optional, start.env.get("LD_LIBRARY_PATH", ""), job.guest.arch)
    if pythons:
        bytecode.compile_all(tree, pythons, job.work)
    wali.add(tree, own, job.guest)
    command.check(tree, start, recipe)
    start.options += services.prepare(tree, command.locate(tree, start) if recipe.init else None)
    return Image(tree, start, owner)


def _add_base(tree: Tree, recipe: Recipe, job: Job) -> command.Command:
    base, arch = recipe.base, job.guest.arch
    if isinstance(base, Registry):
        archive = engines.pull(base.reference, job.choices, arch, refresh=job.refresh)
        return oci.unpack(tree, archive, None, job.work, base.reference, arch)
    if isinstance(base, Dockerfile):
        archive = engines.build(base.path, job.choices, job.work, arch, refresh=job.refresh)
        return oci.unpack(tree, archive, None, job.work, str(base.path), arch)
    return oci.unpack(tree, base, recipe.tag, job.work, str(base), arch) if base else command.Command()


def _user(recipe: Recipe, inherited: command.Command) -> Item | None:
    """Recipes that start from an archive have always run as root, and may count on it."""
    if recipe.user or not inherited.user:
        return recipe.user
    if not isinstance(recipe.base, Path):
        return None if recipe.init else Item(inherited.user, f"{recipe.path}: USER")
    warn(
        f"the image asks for the user '{inherited.user}', but its command runs as root; "
        "to change that, set 'user' in the recipe"
    )
    return None


def _add_packages(tree: Tree, recipe: Recipe, job: Job) -> debian.Unpacked:
    implied = []
    if recipe.requirements and not recipe.base:
        implied = [Item(name, recipe.requirements[0].place) for name in pypi.DEBIAN_PACKAGES]
    unpacked = debian.Unpacked()
    if not (recipe.packages or implied):
        return unpacked
    if recipe.base:
        dpkg.extend(tree, recipe.packages, job.steps)
    elif recipe.scripts:
        dpkg.bootstrap(
            tree, recipe.packages + implied, recipe.archive, job.steps, job.guest.arch, refresh=job.refresh
        )
    else:
        unpacked = debian.unpack(tree, recipe, implied, job.guest.arch, refresh=job.refresh)
    python.admit_pip(tree)
    return unpacked


def _add_requirements(tree: Tree, recipe: Recipe, start: command.Command, job: Job) -> None:
    if not recipe.requirements:
        return
    pythons = python.find(tree, start.env["PATH"])
    if not pythons:
        raise BuildError(
            f"{recipe.requirements[0].place}: the image in 'from' has no Python 3; use an image that does"
        )
    steps = job.steps if recipe.uses_vm else None
    pypi.install(tree, pythons[0], recipe.requirements, start.env, steps, job.guest.arch, refresh=job.refresh)


def _add_files(tree: Tree, recipe: Recipe) -> set[str]:
    own: set[str] = set()
    for copy in recipe.files:
        try:
            own |= local.add(tree, copy.source, copy.destination)
        except BuildError as error:
            raise BuildError(f"{copy.place}: {error}") from error
    return own


def _run(
    tree: Tree, recipe: Recipe, start: command.Command, job: Job, own: set[str], watched: frozenset[Node]
) -> None:
    if not tree.get("/bin/sh"):
        raise BuildError(
            f"{recipe.run[0].place}: 'run' needs /bin/sh in the image; add a package that has it"
        )
    command.make_cwd(tree, start)
    env = start.env | {"HOME": recipe.env.get("HOME", "/root")}
    for item in recipe.run:
        title = f"'{textwrap.shorten(item.text, MAX_TITLE, placeholder=' ...')}'"
        step = Step(title, item.place, ["/bin/sh", "-ec", item.text], env, start.cwd, watched=watched)
        job.steps.run(tree, step, own)


def _trim(tree: Tree, recipe: Recipe, own: set[str], named: set[str]) -> set[str]:
    """Returns the paths that `keep` protects. Only the recipe's own `drop` applies to its local files."""
    kept = trim.with_targets(tree, trim.listed(tree, recipe.keep))
    unneeded = set() if recipe.is_whole else trim.unneeded(tree, named) - own
    trim.remove(tree, unneeded | trim.listed(tree, recipe.drop), kept)
    return kept
