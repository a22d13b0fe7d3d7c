"""The command line: `lkvm image build RECIPE`."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from . import build, cpio, ext4, host, recipe
from .guest import GuestFiles
from .report import BuildError, info, mebibytes, say

STATUS_FATAL = 128
STATUS_USAGE = 129
STATUS_INTERRUPTED = 130
INIT_PATHS = {"cpio": cpio.INIT, "ext4": ext4.INIT}
DEFAULT_FREE_MIB = 1024
MAX_FREE_MIB = 1 << 20


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say("Fatal", f"{message}; see lkvm image build --help")
        sys.exit(STATUS_USAGE)


def _parse() -> argparse.Namespace:
    parser = _Parser(prog="lkvm image", description="Make root file systems for guests.", allow_abbrev=False)
    summary = "build an image from a TOML recipe"
    command = parser.add_subparsers(required=True, metavar="build").add_parser(
        "build", help=summary, description=summary, epilog=f"recipe keys: {', '.join(recipe.KEYS)}"
    )
    command.add_argument("recipe", metavar="RECIPE", type=Path)
    command.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="default: the recipe's name, with .cpio or .ext4"
    )
    command.add_argument(
        "--format", choices=INIT_PATHS, help="default: ext4 if FILE ends in .ext4, else cpio"
    )
    command.add_argument(
        "--free", metavar="MIB", type=int, help=f"free space in an ext4 image (default: {DEFAULT_FREE_MIB})"
    )
    command.add_argument("--refresh", action="store_true", help="look for newer packages than those cached")
    options = parser.parse_args()

    options.format = options.format or (
        "ext4" if options.output and options.output.suffix == ".ext4" else "cpio"
    )
    options.output = options.output or Path(f"{options.recipe.stem}.{options.format}")
    if options.free is None:
        options.free = DEFAULT_FREE_MIB
    elif options.format != "ext4":
        parser.error("--free applies only to --format ext4")
    elif not 0 <= options.free <= MAX_FREE_MIB:
        parser.error(f"--free takes 0 to {MAX_FREE_MIB} MiB")
    return options


def _check_output(output: Path, plan: recipe.Recipe) -> None:
    if not output.parent.is_dir():
        raise BuildError(f"the folder {output.parent} does not exist; create it, or change -o")
    if output.exists() and not output.is_file():
        raise BuildError(f"{output} is not a regular file; name a file with -o")
    host.check_replaceable(output)
    for source in filter(None, [plan.path, plan.base, *(copy.source for copy in plan.files)]):
        if output.resolve().is_relative_to(source.resolve()):
            raise BuildError(f"{output} would become part of the input {source}; put it elsewhere with -o")


def _build(options: argparse.Namespace) -> None:
    plan = recipe.load(options.recipe)
    _check_output(options.output, plan)
    guest = GuestFiles(Path(sys.argv[0]).resolve().parent / "guest")
    with host.replacing(options.output) as draft, tempfile.TemporaryDirectory(dir=host.cache("work")) as work:
        tree = build.assemble(plan, guest, INIT_PATHS[options.format], Path(work), refresh=options.refresh)
        if options.format == "ext4":
            ext4.write(tree, draft, Path(work), options.free)
        else:
            cpio.write(tree, draft)
    files = sum(not node.is_folder for _, node in tree.walk())
    size = options.output.stat().st_size
    advice = f"; boot it with -m {cpio.memory_mib(tree, size)} or more" if options.format == "cpio" else ""
    info(f"wrote {options.output}: {mebibytes(size)}, {files} files{advice}")


def main() -> None:
    options = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _build(options)
    except BuildError as error:
        say("Fatal", str(error))
        sys.exit(STATUS_FATAL)
    except OSError as error:
        say(
            "Fatal",
            f"{error.filename or options.output}: {error.strerror}; check the path, its rights and space",
        )
        sys.exit(STATUS_FATAL)
    except KeyboardInterrupt:
        sys.exit(STATUS_INTERRUPTED)
