"""The command line: `lkvm image build`, `pull`, `list` and `rm`."""

import argparse
import json
import re
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from . import arch, build_vm, engines, output, recipe, store
from .report import BuildError, mebibytes, say

STATUS_FATAL = 128
STATUS_USAGE = 129
STATUS_INTERRUPTED = 130
MAX_FREE_MIB = 1 << 20


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say("Fatal", f"{message}; see {self.prog} --help")
        sys.exit(STATUS_USAGE)


def _add_output_flags(command: argparse.ArgumentParser, default: str) -> None:
    place = command.add_mutually_exclusive_group()
    place.add_argument("-o", "--output", metavar="FILE", type=Path, help=f"write a file (default: {default})")
    place.add_argument("--name", help="keep the image under a name, for lkvm run -i NAME")
    command.add_argument(
        "--format", choices=store.FORMATS, help="default: by FILE's suffix; for a name, by the image's size"
    )
    command.add_argument(
        "--free",
        metavar="MIB",
        type=int,
        help=f"free space in an ext4 image (default: {output.DEFAULT_FREE_MIB})",
    )
    command.add_argument("--arch", choices=arch.BY_NAME, metavar="x86_64|arm64", help="default: lkvm's own")
    command.add_argument("--engine", choices=engines.PULLERS, help="default: the first that is installed")


def _add_build_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", metavar="RECIPE|DOCKERFILE|FOLDER", type=Path)
    _add_output_flags(command, "RECIPE.cpio; a Dockerfile's image is named after its folder")
    command.add_argument("--refresh", action="store_true", help="look for newer packages, and repeat steps")
    group = command.add_argument_group("for a Dockerfile")
    group.add_argument("--build-arg", metavar="NAME=VALUE", action="append", default=[], help="repeatable")
    group.add_argument("--target", metavar="STAGE", help="default: the last")
    group.add_argument("--context", metavar="FOLDER", type=Path, help="default: the Dockerfile's")
    group = command.add_argument_group("for a recipe's steps, which run in a VM")
    group.add_argument("--mem", metavar="MIB", type=int, help=f"default: {build_vm.DEFAULT_MEMORY_MIB}")
    group.add_argument("--network", metavar="KEYS", help="as for lkvm run, such as allow=10.0.0.0/8")


def _parse() -> argparse.Namespace:
    parser = _Parser(prog="lkvm image", description="Make root file systems for guests.", allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, action: object, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(action=action, parser=command)
        return command

    command = add("build", _build, "build an image from a TOML recipe or a Dockerfile")
    command.epilog = f"recipe keys: {', '.join(recipe.KEYS)}"
    _add_build_flags(command)
    command = add("pull", _pull, "make an image from a registry's")
    command.add_argument("reference", metavar="docker://NAME[:TAG]")
    _add_output_flags(command, "none; the image is named NAME[:TAG]")
    add("list", _list, "list the named images").add_argument("--json", action="store_true", help="print JSON")
    add("rm", _remove, "remove named images").add_argument("names", metavar="NAME", nargs="+")
    return parser.parse_args()


def _destination(options: argparse.Namespace, default: Path | str) -> output.Destination:
    place = options.output or (default if options.name is None else options.name)
    kind = options.format
    if not kind and isinstance(place, Path):
        kind = "ext4" if place.suffix == ".ext4" else "cpio"
    if options.free is not None and kind == "cpio":
        options.parser.error("--free applies only to --format ext4")
    if options.free is not None and not 0 <= options.free <= MAX_FREE_MIB:
        options.parser.error(f"--free takes 0 to {MAX_FREE_MIB} MiB")
    chosen = arch.BY_NAME.get(options.arch)
    if options.free is None:
        return output.Destination(place, kind, chosen)
    return output.Destination(place, "ext4", chosen, options.free)


def _refuse_unused(options: argparse.Namespace, plan: recipe.Recipe) -> None:
    uses = [
        (["build_arg", "target", "context"], isinstance(plan.base, recipe.Dockerfile), "a Dockerfile"),
        (["engine"], plan.base and not isinstance(plan.base, Path), "a Dockerfile or a registry's image"),
        (["mem", "network"], plan.uses_vm, "a recipe with 'run' or 'scripts'"),
    ]
    for names, applies, subject in uses:
        for name in names:
            if getattr(options, name) not in (None, []) and not applies:
                options.parser.error(f"--{name.replace('_', '-')} applies only to {subject}")


def _build(options: argparse.Namespace) -> None:
    source: Path = options.source
    if str(source).startswith("docker:/"):
        options.parser.error("a registry's image is fetched with lkvm image pull")
    if dockerfile := engines.find_dockerfile(source):
        folder = re.sub(r"[^\w.+-]", "-", dockerfile.absolute().resolve().parent.name, flags=re.ASCII)
        destination = _destination(options, folder.lstrip("._+-"))
        plan = recipe.of_container(recipe.Dockerfile(dockerfile), dockerfile)
    else:
        destination = _destination(options, Path(f"{source.stem}.{options.format or 'cpio'}"))
        if source.is_dir():
            raise BuildError(f"{source} holds no Dockerfile or Containerfile; name the file to build from")
        plan = recipe.load(source)
    _refuse_unused(options, plan)
    choices = engines.Choices(options.engine, options.context, options.target, options.build_arg)
    machine = build_vm.Settings(options.mem, options.network)
    output.make(plan, destination, choices, machine, refresh=options.refresh)


def _pull(options: argparse.Namespace) -> None:
    reference = options.reference.removeprefix(engines.SCHEME)
    name = reference.rpartition("/")[2]
    destination = _destination(options, f"{name}:latest" if name in store.RESERVED else name)
    plan = recipe.of_container(recipe.Registry(reference), Path(reference))
    output.make(plan, destination, engines.Choices(options.engine), build_vm.Settings(), refresh=True)


def _list(options: argparse.Namespace) -> None:
    images = [(file, file.stat()) for file in store.listing()]
    if options.json:
        records = [
            {"name": file.stem, "format": file.suffix[1:], "path": str(file)}
            | {"bytes": status.st_blocks * 512, "built_at": int(status.st_mtime)}
            for file, status in images
        ]
        print(json.dumps(records))
        return
    width = max([len("NAME"), *(len(file.stem) for file, _ in images)])
    print(f"{'NAME':{width}}  FORMAT  {'SIZE':>12}  BUILT")
    for file, status in images:
        built = time.strftime("%Y-%m-%d %H:%M", time.localtime(status.st_mtime))
        print(f"{file.stem:{width}}  {file.suffix[1:]:6}  {mebibytes(status.st_blocks * 512):>12}  {built}")


def _remove(options: argparse.Namespace) -> None:
    """As with rm, one name's failure does not spare the others."""
    failures = []
    for name in dict.fromkeys(options.names):
        try:
            store.remove(name)
        except BuildError as error:
            failures.append(str(error))
    for failure in failures:
        say("Fatal", failure)
    if failures:
        sys.exit(STATUS_FATAL)


def main() -> None:
    options = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options.action(options)
    except BuildError as error:
        say("Fatal", str(error))
        sys.exit(STATUS_FATAL)
    except OSError as error:
        path = error.filename or "the output"
        say("Fatal", f"{path}: {error.strerror}; check the path, its rights and space")
        sys.exit(STATUS_FATAL)
    except KeyboardInterrupt:
        sys.exit(STATUS_INTERRUPTED)
