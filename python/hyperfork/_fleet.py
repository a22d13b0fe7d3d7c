"""What is known of all the VMs in $HOME/.lkvm."""

import json
from typing import Any

from ._home import Home
from ._program import output_of
from ._steps import Steps


def entries(ended: bool) -> Steps[list[dict[str, Any]]]:
    listing = yield from output_of(Home(), "list", "--json", "--run", *(["--ended"] if ended else []))
    vms: list[dict[str, Any]] = json.loads(listing)
    return vms
