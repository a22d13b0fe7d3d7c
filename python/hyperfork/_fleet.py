"""What is known of all the VMs in $HOME/.lkvm."""

import json
from typing import Any

from ._home import Home
from ._program import output_of
from ._steps import Steps


def listed(home: Home, *flags: str) -> Steps[list[dict[str, Any]]]:
    vms: list[dict[str, Any]] = json.loads((yield from output_of(home, "list", "--json", *flags)))
    return vms


def entries(ended: bool) -> Steps[list[dict[str, Any]]]:
    return listed(Home(), "--run", *(["--ended"] if ended else []))
