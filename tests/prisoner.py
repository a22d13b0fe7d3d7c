"""Drives tests/confine/prisoner.c, and reads from /proc how a process is confined."""

import contextlib
import os
import subprocess
from pathlib import Path

from harness import BUILD, PATIENCE

AT_FDCWD = -100
REAPED, RECORD, PAGEMAP, DIAL, FORWARD, NAT, TAP = range(5, 12)
ADD_FORWARD = 13


class Prisoner:
    def __init__(self, process):
        self.keeper = process
        self.pid = self.answer()

    def answer(self):
        """None once the process has gone."""
        line = self.keeper.stdout.readline()
        return int(line) if line else None

    def __call__(self, verb, *words):
        parts = [part if isinstance(part, bytes) else str(part).encode() for part in (verb, *words)]
        self.keeper.stdin.write(b" ".join(parts) + b"\n")
        return self.answer()

    def can_read(self, path):
        return self("openat", AT_FDCWD, path, os.O_RDONLY) >= 0

    def can_write(self, path):
        return self("openat", AT_FDCWD, path, os.O_WRONLY | os.O_CREAT, 0o600) >= 0


@contextlib.contextmanager
def imprisoned(home, *flags, name="vm", **options):
    argv = [BUILD / "tests/confine/prisoner", "--name", name, "-i", "unused", *map(str, flags)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(argv, env=home.env, cwd=home.path, **pipes, **options) as process:
        yield Prisoner(process)
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines)}


def filters(pid):
    """How many it has beyond those of the tests themselves."""
    return int(status(pid)["Seccomp_filters"][0]) - int(status("self")["Seccomp_filters"][0])


def is_confined(pid):
    return filters(pid) > 0 and status(pid)["NoNewPrivs"] == ["1"]
