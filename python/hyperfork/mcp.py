"""hyperfork-mcp: serves a model a sandbox over stdio, by the Model Context Protocol."""

import argparse
import asyncio
import contextlib
import functools
import importlib.util
import math
import os
import sys
from collections.abc import Callable

from . import _program as program
from . import aio
from ._boot import find_image
from ._errors import Error
from ._sandbox import Sandbox

NO_NETWORK = "mode=none"


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < (number := kind(text)) < math.inf:
                return number
        raise argparse.ArgumentTypeError(f"it takes a positive number, not {text!r}")

    return parse


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="hyperfork-mcp", description="Serves a model a sandbox over stdio.")
    add, count = parser.add_argument, _positive(int)
    add("--image", default="python", help="an image's name, or an initrd's path (default python)")
    add(
        "--memory", type=count, metavar="MIB", help="the guest's RAM (default 512, or more for a large image)"
    )
    add("--cpus", type=count, default=1, metavar="N", help="the guest's vCPUs (default 1)")
    add(
        "--network",
        nargs="?",
        const="mode=user",
        default=NO_NETWORK,
        metavar="OPTIONS",
        help="give the guest the internet, or the network that lkvm run's flag describes (default none)",
    )
    add(
        "--mount",
        action="append",
        default=[],
        metavar="HOST:GUEST[:MODE]",
        help="give it a folder, as rw, ro or overlay (default rw); repeatable",
    )
    add(
        "--timeout",
        type=_positive(float),
        default=120,
        metavar="SECONDS",
        help="for code and commands, unless the model gives another (default 120)",
    )
    add("--max-forks", type=count, default=64, metavar="N", help="forks that may be kept (default 64)")
    options = parser.parse_args()
    for folder in (mount.rpartition(":/")[0] for mount in options.mount):
        if not os.path.isdir(folder):
            parser.error(f"--mount takes FOLDER:/PATH, and {folder!r} is no folder")
    return options


def _surroundings(options: argparse.Namespace) -> str:
    network = "no network" if options.network == NO_NETWORK else "a network"
    paths = ", ".join("/" + mount.rpartition(":/")[2] for mount in options.mount)
    if not paths:
        return f"It has {network}, and none of the user's files."
    return (
        f"It has {network}, and the user's folders at {paths}. Writes to one that is not marked ro or "
        "overlay change the user's files, and go_back does not undo them."
    )


async def _serve(options: argparse.Namespace) -> None:
    from ._mcp_tools import make_server

    boot = functools.partial(
        aio.boot,
        options.image,
        memory=options.memory,
        cpus=options.cpus,
        network=options.network,
        mounts=options.mount,
        flags=["--no-guest-fork"],
    )
    await make_server(
        Sandbox(boot, options.max_forks), options.timeout, _surroundings(options)
    ).run_stdio_async()


def main() -> None:
    """The VMs end with this process, as all that the SDK boots do."""
    options = _parse()
    if not importlib.util.find_spec("mcp"):
        sys.exit("hyperfork-mcp: the mcp package is missing; install the extra, hyperfork[mcp]")
    try:
        program.find()
        if isinstance(image := find_image(options.image), os.PathLike) and not image.is_file():
            sys.exit(f"hyperfork-mcp: there is no image at {image}")
    except Error as error:
        sys.exit(f"hyperfork-mcp: {error}")
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_serve(options))


if __name__ == "__main__":
    main()
