"""A mock VM whose agent is a real one that runs on this machine, as do its commands and its interpreter."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

from harness import BUILD

from hyperfork import _interpreter

from .lab import eventually
from .mock_vm import MockVm

AGENT = BUILD / "guest/overlay/bin/hyperfork-agent"
OLDER = BUILD / "tests/agent/older"

# It adopts what the agent leaves behind, so that the test can end exactly its own processes.
ADOPTER = """\
import ctypes, os, subprocess, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
subprocess.Popen(sys.argv[1:])
try:
    while True:
        os.wait()
except ChildProcessError:
    pass
"""


def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)


class HostedVm(MockVm):
    """The guest's working folder is `cwd`, and its console the file `console`."""

    def __init__(self, home, agent=AGENT):
        super().__init__(home, "vm")
        self.cwd, self.console, self._path = home / "guest", home / "console", home / "agent"
        self.cwd.mkdir()
        self.interpreter = self._socket.decode()
        self._exits.enter_context(mock.patch.object(_interpreter, "SOCKET", self.interpreter))
        env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(home), "LANG": "C.UTF-8"}
        with self.console.open("ab") as console:
            self._adopter = subprocess.Popen(
                [sys.executable, "-S", "-c", ADOPTER, agent, "--socket", self._path],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                cwd=self.cwd,
                env=env,
            )
        self._exits.callback(eventually, self._end_processes)
        eventually(self._listens)

    def _listens(self):
        with socket.socket(socket.AF_UNIX) as agent:
            return not agent.connect_ex(str(self._path))

    def _end_processes(self):
        for child in subprocess.run(
            ["pgrep", "-P", str(self._adopter.pid)], capture_output=True
        ).stdout.split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(child), signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._adopter.wait(0.02)
        return self._adopter.returncode is not None

    def _serve(self, connection):
        def answer():
            pump(agent, connection)
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

        with socket.socket(socket.AF_UNIX) as agent:
            agent.connect(str(self._path))
            answering = threading.Thread(target=answer, daemon=True)
            answering.start()
            pump(connection, agent)
            with contextlib.suppress(OSError):
                agent.shutdown(socket.SHUT_RDWR)
            answering.join()
