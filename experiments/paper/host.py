"""What the host is, and what VMs cost it."""

import contextlib
import ctypes
import os
import re
import select
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

EMULATED = "KVM on an emulated CPU (QEMU TCG)"
PR_SET_CHILD_SUBREAPER = 36


def _field(path: str, name: str) -> str:
    match = re.search(rf"^{name}\s*:\s*(.*)", Path(path).read_text(), re.MULTILINE)
    return match[1] if match else ""


def _kib(path: str, name: str) -> int:
    return int(_field(path, name).split()[0])


def available_mib() -> int:
    return _kib("/proc/meminfo", "MemAvailable") // 1024


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


def describe() -> dict[str, str | int]:
    cpu, thp = _field("/proc/cpuinfo", "model name"), Path("/sys/kernel/mm/transparent_hugepage/enabled")
    nested = "hypervisor" in _field("/proc/cpuinfo", "flags").split()
    return {
        "backend": EMULATED if "QEMU TCG" in cpu else "nested KVM" if nested else "hardware KVM",
        "cpu": cpu,
        "cpus": cpu_count(),
        "memory_mib": _kib("/proc/meminfo", "MemTotal") // 1024,
        "linux": os.uname().release,
        "transparent_hugepage": thp.read_text().strip() if thp.exists() else "absent",
        "load_at_start": f"{os.getloadavg()[0]:.2f}",
        "date": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
    }


def _stat(pid: int) -> list[str]:
    """Indexed as in proc(5), from 1."""
    return ["", "", "", *Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()]


def parent(pid: int) -> int:
    return int(_stat(pid)[4])


def faults(pid: int) -> int:
    """The host's page faults in all threads. They include those that KVM takes on the guest's behalf."""
    stat = _stat(pid)
    return int(stat[10]) + int(stat[12])


class Usage(NamedTuple):
    cpu_s: float = 0
    faults: int = 0


def usage(pid: int) -> Usage:
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return Usage(time.clock_gettime(clock.value), faults(pid))


def resident_mib(pid: int) -> float:
    return _kib(f"/proc/{pid}/status", "RssAnon") / 1024


def memory_mib(pids: Iterable[int]) -> float:
    """Pages and page tables. PSS divides a shared page among its users, so the sum counts it once."""
    each = (_kib(f"/proc/{pid}/smaps_rollup", "Pss") + _kib(f"/proc/{pid}/status", "VmPTE") for pid in pids)
    return sum(each) / 1024


def adopt_orphans() -> None:
    """A family's keeper outlives `lkvm run`. It is then our child, and `reap` can learn what it used."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def reap(pid: int) -> float:
    """Waits for a child, and returns the CPU seconds of it and of all the descendants that it reaped."""
    used = os.wait4(pid, 0)[2]
    return used.ru_utime + used.ru_stime


def await_exit(pid: int) -> None:
    """Taking a stopped VM apart is work that would slow the next sample."""
    with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid)) as process:
        select.select([process], [], [], 60)
