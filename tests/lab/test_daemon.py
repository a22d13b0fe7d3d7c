"""`lkvm run --daemon`."""

import os
import re
import signal

from harness import BASE_IMAGE, PATIENCE
from mock_agent import TIMEOUT, VM_ENDED
from puppet_guest import SMALL, states, until

DAEMON = ("run", "--daemon", "--name", "vm", "--ready-timeout")


def test_vm_outlives_run_and_holds_none_of_its_pipes(home):
    """Each read ends only when no process has the pipe open. The flags are those that keep a stream."""
    reader, writer = os.pipe()
    flags = ("-i", BASE_IMAGE, "-p", "quiet", "--debug", "--tty", 0)
    result = home.lkvm(*DAEMON, PATIENCE, *flags, pass_fds=[writer], input="", cwd=home.path)
    os.close(writer)
    with open(reader, "rb") as extra:
        assert extra.read() == b""
    assert result.stdout == "vm\n"
    assert home.lkvm("exec", "-n", "vm", "echo", "ready").stdout == "ready\n"


def test_guest_with_no_agent_is_ended_and_its_console_shown(home):
    result = home.lkvm(*DAEMON, 3, *SMALL, check=False)
    assert (result.returncode, result.stdout) == (TIMEOUT, "")
    assert re.search(r"within 3 s; .*\n.*console ended with:\nready\n$", result.stderr)
    assert states(home) == {}


def test_guest_that_ends_first(home):
    process = home.spawn(*DAEMON, PATIENCE, *SMALL)
    until(lambda: states(home))
    home.lkvm("stop", "-n", "vm")
    assert process.wait(PATIENCE) == VM_ENDED


def test_vm_ends_if_run_is_interrupted_while_it_waits(home):
    process = home.spawn(*DAEMON, PATIENCE, *SMALL)
    until(lambda: states(home))
    process.terminate()
    assert process.wait(PATIENCE) == -signal.SIGTERM
    until(lambda: not states(home))
