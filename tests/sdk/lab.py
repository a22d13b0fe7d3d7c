"""What the SDK's lab tests share."""

import os
import time
from unittest import mock

from harness import LKVM, PATIENCE


def inside(home):
    """A block in which the SDK uses that HOME, and the lkvm that was built."""
    return mock.patch.dict(os.environ, HOME=str(home.path), LKVM=str(LKVM))


def live(home):
    return {socket.stem for socket in home.state.glob("*.sock")}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
