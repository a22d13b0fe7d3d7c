"""The command that init runs."""

import posixpath
from dataclasses import dataclass, field

from .accounts import Owner
from .recipe import Item, Recipe
from .report import BuildError
from .tree import Node, Tree, encode, file, folder

# guest-tools/system/settings.c reads this file.
COMMAND_FILE = "/etc/hyperfork/command"
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class Command:
    argv: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = "/"
    user: str | None = None
    options: list[str] = field(default_factory=list)
    owns_cwd: bool = False  # The folder was made for the command, before its user was known.


def combine(inherited: Command, recipe: Recipe, user: Item | None) -> Command:
    """The recipe overrides what its base image says."""
    argv = [recipe.init.text] if recipe.init else [item.text for item in recipe.command] or inherited.argv
    # Init takes a user's home from /etc/passwd.
    defaults = {"PATH": DEFAULT_PATH} | ({} if user else {"HOME": "/root"})
    return Command(
        argv=argv or ["/bin/sh"],
        env=defaults | inherited.env | recipe.env,
        user=user.text if user else None,
        options=[] if argv else ["default-shell"],
        cwd=recipe.workdir.text if recipe.workdir else inherited.cwd,
    )


def locate(tree: Tree, command: Command) -> str | None:
    """Returns the path at which execvp will find the program."""
    name = command.argv[0]
    for entry in [""] if "/" in name else command.env["PATH"].split(":"):
        path = posixpath.join(command.cwd, entry, name)
        if (node := tree.get(path)) and node.is_file:
            return path
    return None


def check(tree: Tree, command: Command, recipe: Recipe) -> None:
    """Fails now, rather than at boot, if the command cannot start."""
    place = recipe.command[0].place if recipe.command else recipe.path
    path = locate(tree, command)
    if recipe.init and not path:
        raise BuildError(
            f"{recipe.init.place}: the image has no {recipe.init.text}; install one, such as systemd-sysv, "
            "or give 'init' its path"
        )
    if not (path and (program := tree.get(path))):
        raise BuildError(
            f"{place}: the image has no program '{command.argv[0]}'; add it, or name another in 'command', "
            "with each argument as a string of its own"
        )
    if not program.mode & 0o111:
        raise BuildError(f"{place}: {path} is not executable; run chmod +x on it, or name its interpreter")
    first_line = program.read(0, 256).partition(b"\n")[0].decode(errors="surrogateescape")
    if first_line.startswith("#!"):
        if first_line.endswith("\r"):
            raise BuildError(
                f"{place}: {path} has Windows line ends, which break its #! line; save it with LF"
            )
        words = first_line[2:].split()
        if words and not tree.get(posixpath.join(command.cwd, words[0])):
            raise BuildError(f"{place}: {path} runs under {words[0]}, which the image lacks; add its package")


def make_cwd(tree: Tree, command: Command) -> Node:
    directory = tree.get(command.cwd)
    if not directory:
        directory, command.owns_cwd = folder(), True
        tree.add(tree.resolve(command.cwd) or command.cwd, directory)
    elif not directory.is_folder:
        raise BuildError(f"the working directory {command.cwd} is a file; set 'workdir' to a folder")
    return directory


def store(tree: Tree, command: Command, owner: Owner) -> None:
    directory = make_cwd(tree, command)
    if command.owns_cwd and not directory.uid:
        owner.own(directory)
    records = [f"arg={word}" for word in command.argv]
    records += [f"env={name}={value}" for name, value in sorted(command.env.items())]
    records += [f"user={command.user}"] if command.user else []
    records += [f"option={option}" for option in command.options]
    records.append(f"cwd={command.cwd}")
    tree.add(COMMAND_FILE, file(encode("".join(f"{record}\0" for record in records)), 0o600))
