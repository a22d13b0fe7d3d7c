"""Has guests write out their caches before they end, where their disks or folders outlast them."""

import contextlib
import warnings
from collections.abc import Iterable

from . import _agent as agent
from . import _control as control
from ._channel import Closed
from ._errors import Error, GuestOSError, Timeout
from ._home import Home, Member
from ._link import Link
from ._steps import Deadline, Steps

PATIENCE = 30.0
LATER_PATIENCE = 2.0  # once one guest has used up its time


def before_end(home: Home, members: Iterable[Member], end: Steps[None]) -> Steps[None]:
    """Syncs them, and then runs `end`. The warnings come last, since a filter may make them exceptions.

    One that is paused runs for the purpose. One that has ended, or has no agent, is passed over.
    """
    patience, losses = PATIENCE, []
    for member in members:
        if not (member.needs_sync and home.is_live(member)):
            continue
        link, deadline = Link(home, member.name, member.pid, unique=False), Deadline(patience)
        with contextlib.suppress(Error, Closed):
            try:
                yield from link.is_paused(deadline, control.RESUME)
                yield from agent.sync(link, deadline)
            except (Timeout, GuestOSError) as error:
                patience = LATER_PATIENCE if isinstance(error, Timeout) else patience
                losses.append(f"what '{member.name}' still had in its caches is lost: {error}")
    yield from end
    for loss in losses:
        warnings.warn(loss, stacklevel=1)
