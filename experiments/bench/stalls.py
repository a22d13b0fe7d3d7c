"""Looks for stalls that depend on the pace of forks or on a cgroup. It needs root and cgroup v2."""

import contextlib
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Home, Vm

from .measure import boot, dispose, progress
from .table import Baseline, Row, row

CGROUPS = Path("/sys/fs/cgroup")
# KVM waits one second before it turns its static keys off.
APART = 1.2


@contextlib.contextmanager
def in_cgroup(pid: int) -> Iterator[None]:
    before = CGROUPS / Path(f"/proc/{pid}/cgroup").read_text().split("0::/")[1].strip()
    group = CGROUPS / f"lkvm-bench-{os.getpid()}"
    group.mkdir()
    try:
        (group / "cgroup.procs").write_text(str(pid))
        yield
    finally:
        for member in (group / "cgroup.procs").read_text().split():
            (before / "cgroup.procs").write_text(member)
        group.rmdir()


def forks(source: Vm, runs: int, gap: float, label: str) -> list[dict[str, Any]]:
    reports = []
    for _ in progress(range(runs), label):
        time.sleep(gap)
        clone = source.fork()
        reports.append(clone.report)
        dispose(clone)
    return reports


def run(runs: int) -> Iterator[Row]:
    if not os.access(CGROUPS / "cgroup.procs", os.W_OK):
        raise SystemExit("bench: stalls makes a cgroup, so run it as root on a host with cgroup v2")
    series = {}
    with Home() as home:
        source = boot(home, 256)
        for place, context in (
            ("", contextlib.nullcontext()),
            (", in a cgroup", in_cgroup(source.info()["pid"])),
        ):
            with context:
                for pace, gap in (("back to back", 0), (f"{APART} s apart", APART)):
                    series[pace + place] = forks(source, runs, gap, pace + place)
    plain = Baseline("back to back", statistics.median(r["start_us"] / 1000 for r in series["back to back"]))
    for label, reports in series.items():
        yield row(f"256 MiB, {label}: start", [r["start_us"] / 1000 for r in reports], plain)
        for phase in reports[0]["phases_us"]:
            yield row(f"256 MiB, {label}: {phase}", [r["phases_us"][phase] / 1000 for r in reports], plain)
