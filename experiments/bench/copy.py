"""How `lkvm cp` scales: its memory for a large file, and its time for many files."""

import ctypes
import filecmp
import os
import re
import signal
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from harness import GuestError, Home

from .measure import now_ms, process_kib, progress
from .table import Baseline, Row, row

SMALL_MIB, LARGE_MIB = 1, 100
FEW_FILES, MANY_FILES = 1000, 10000
MOST_RUNS = 3
TARGET = 1.25
PTRACE_TRACEME, PTRACE_CONT, PTRACE_SETOPTIONS, PTRACE_O_TRACEEXIT = 0, 7, 0x4200, 0x40


def ptrace(request: int, pid: int = 0, data: int = 0) -> None:
    if ctypes.CDLL(None, use_errno=True).ptrace(request, pid, None, ctypes.c_long(data)):
        raise OSError(ctypes.get_errno(), "cannot trace lkvm cp")


def monitor_kib(pid: int) -> int:
    """Leaves out the guest's RAM, which is marked as not to be dumped."""
    mappings = re.findall(
        r"^Rss: +(\d+).*?^VmFlags:(.*?)$", Path(f"/proc/{pid}/smaps").read_text(), re.M | re.S
    )
    return sum(int(kib) for kib, flags in mappings if "dd" not in flags.split())


def copy(home: Home, monitor: int, source: str, destination: str) -> tuple[int, int]:
    """Returns the peaks of cp and the monitor.

    The one that wait4 gives would count Python's, from before the exec. So cp is measured as it exits.
    """
    process = home.spawn("cp", source, destination, preexec_fn=lambda: ptrace(PTRACE_TRACEME))
    os.waitpid(process.pid, 0)
    ptrace(PTRACE_SETOPTIONS, process.pid, PTRACE_O_TRACEEXIT)
    ptrace(PTRACE_CONT, process.pid)
    samples = []
    while not (stop := os.waitpid(process.pid, os.WNOHANG))[0]:
        samples.append(monitor_kib(monitor))
        time.sleep(0.05)
    if os.WSTOPSIG(stop[1]) != signal.SIGTRAP:
        raise GuestError("lkvm cp got a signal")
    peak = process_kib(process.pid, "status", "VmHWM")
    ptrace(PTRACE_CONT, process.pid)
    if process.wait():
        raise GuestError(f"lkvm cp exited with {process.returncode}")
    return peak, max([*samples, monitor_kib(monitor)])


def round_trip(home: Home, mib: int) -> dict[str, int]:
    """In a new VM, so that no earlier copy has raised the monitor's memory."""
    vm = home.boot("-m", 512)
    monitor, sent, returned = vm.info()["pid"], home.path / "sent", home.path / "returned"
    sent.write_bytes(os.urandom(1 << 20) * mib)
    peaks: dict[str, int] = {}
    for way, paths in {"in": (sent, f"{vm.name}:/file"), "out": (f"{vm.name}:/file", returned)}.items():
        client, server = copy(home, monitor, *map(str, paths))
        peaks |= {f"{way}: peak RSS of lkvm cp": client, f"{way}: peak RSS of the monitor": server}
    vm.stop()
    if not filecmp.cmp(sent, returned, shallow=False):
        raise GuestError("the file came back changed")
    return peaks


def ms_for_each_file(count: int) -> float:
    with Home() as home:
        vm = home.boot("-m", 512)
        vm.sh(f"mkdir /many; i=0; while [ $i -lt {count} ]; do echo $i >/many/$i; i=$((i + 1)); done")
        start = now_ms()
        home.lkvm("cp", f"{vm.name}:/many", home.path / "many")
        elapsed = now_ms() - start
        if len(os.listdir(home.path / "many")) != count:
            raise GuestError("files are missing")
    return elapsed / count


def run(runs: int) -> Iterator[Row]:
    times = [
        (ms_for_each_file(FEW_FILES), ms_for_each_file(MANY_FILES))
        for _ in progress(range(min(runs, MOST_RUNS)), "cp of many files")
    ]
    few = Baseline(f"{FEW_FILES} files", statistics.median(few for few, _ in times))
    yield row(f"cp of {MANY_FILES} files out: each file", [many for _, many in times], few, TARGET)
    with Home() as home:
        rounds = progress(range(min(runs, MOST_RUNS)), "cp")
        pairs = [(round_trip(home, SMALL_MIB), round_trip(home, LARGE_MIB)) for _ in rounds]
    for figure in pairs[0][0]:
        baseline = Baseline(f"{SMALL_MIB} MiB", statistics.median(small[figure] for small, _ in pairs))
        yield row(
            f"cp {LARGE_MIB} MiB {figure}", [large[figure] for _, large in pairs], baseline, TARGET, "KiB"
        )
