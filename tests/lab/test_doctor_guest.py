"""`doctor --test`, which is also the shortest trial of a Linux guest."""

import re

from harness import PATIENCE


def test_guest_is_tried_and_nothing_is_left(home):
    said = home.lkvm("doctor", "--test", timeout=5 * PATIENCE).stdout
    steps = re.findall(r"(?m)^ok +(\S+(?: --fork)?) +[\d.]+ ms", said)
    assert {"boot", "fork", "reset", "restore", "exec --fork"} <= set(steps), said
    assert re.search(r"(?m)^ok +host +lkvm .*, Linux 6", said)
    assert not list(home.state.iterdir())
