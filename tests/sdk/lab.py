"""What the SDK's lab tests share."""

import os
import time
from unittest import mock

from harness import BUILD, LKVM, PATIENCE

SDK = str(BUILD.parent / "python")


def inside(home):
    """A block in which the SDK uses that HOME, and the lkvm that was built."""
    return mock.patch.dict(os.environ, HOME=str(home.path), LKVM=str(LKVM))


def live(home):
    return {socket.stem for socket in home.state.glob("*.sock")}


def live_on(*nodes):
    """The names of the VMs on these of Ray's nodes."""
    return {socket.stem for node in nodes for socket in node.home.glob(".lkvm/*.sock")}


def eventually(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
