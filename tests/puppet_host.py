"""What the host shows of a family of VMs: its processes, their descriptors and their terminals."""

import contextlib
import os
import resource
import select
import termios
from pathlib import Path

from harness import PATIENCE
from prisoner import status


def pid_of(vm):
    return vm.report.get("pid") or vm.info("--no-usage")["pid"]


def keeper_of(vm):
    """The keeper leads the session of all its family."""
    return os.getsid(pid_of(vm))


def session(keeper):
    """The pids in the keeper's session, zombies included, unless that is the keeper, which init reaps."""
    pids = set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if os.getsid(pid) == keeper and (pid != keeper or process_state(pid) != "Z"):
                pids.add(pid)
    return pids


def is_ranker(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text() == "lkvm-ranker\n"


def family(keeper):
    """The same, without the ranker, which every keeper has. It counts only if it is left behind."""
    pids = session(keeper)
    return {pid for pid in pids if keeper not in pids or not is_ranker(pid)}


def process_state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def descriptors(pid):
    """Maps each descriptor to what it is open on. A process that has died has none."""
    found = {}
    with contextlib.suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found[int(fd)] = os.readlink(f"/proc/{pid}/fd/{fd}")
    return found


def limit_leaving(pid, free):
    """The limit on open files under which the process can open just `free` more."""
    used = descriptors(pid)
    return [fd for fd in range(len(used) + free + 1) if fd not in used][free]


@contextlib.contextmanager
def limited(pid, kind, value):
    before = resource.prlimit(pid, kind)
    resource.prlimit(pid, kind, (value, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, kind, before)


@contextlib.contextmanager
def capped(pid, spare_mib=32):
    """The process can take only so much more memory, and a minute of CPU time in all."""
    cap = (int(status(pid)["VmData"][0]) << 10) + (spare_mib << 20)
    with limited(pid, resource.RLIMIT_DATA, cap), limited(pid, resource.RLIMIT_CPU, 60):
        yield


def read_until(fd, wanted):
    """Returns all that was read."""
    seen = b""
    while wanted not in seen:
        assert select.select([fd], [], [], PATIENCE)[0], seen
        assert (part := os.read(fd, 65536)), seen
        seen += part
    return seen


class Terminal:
    """A pty, with the test as its user."""

    def __init__(self):
        self.user, self.device = os.openpty()
        self.streams = {"stdin": self.device, "stdout": self.device}
        self._original = termios.tcgetattr(self.device)

    def close(self):
        os.close(self.user)
        os.close(self.device)

    def is_as_found(self):
        return termios.tcgetattr(self.device) == self._original

    def type(self, keys):
        os.write(self.user, keys)

    def expect(self, wanted):
        return read_until(self.user, wanted)
