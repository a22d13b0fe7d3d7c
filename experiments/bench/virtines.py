"""Virtines: a call against KVM's own round trip, a process and native code; see virtines.c."""

import statistics
import subprocess
from collections import defaultdict
from collections.abc import Iterator

from .measure import OUTPUT, progress
from .table import Baseline, Row, row

MOST_PRIVATE_KIB = 68
BASELINES = {
    "bare": "bare KVM_RUN",
    "empty": "an empty call",
    "dirty-16": "at 16 MiB",
    "fork": "fork, exit and wait",
    "fib-native": "native",
    "duktape-native": "a native engine made, run and freed",
    "threads-1": "on one thread",
    "exec": "fork, exec and wait",
    "warm-1": "with 1 MiB",
}
FIGURES = [
    ("empty call and its reset", "empty", "bare", 1.25),
    ("the same with a timeout set", "timed", "bare", None),
    ("16 pages written, at 16 MiB", "dirty-16", "empty", 2),
    ("16 pages written, at 1 GiB", "dirty-1024", "empty", 2),
    ("16 pages written, at 1 GiB", "dirty-1024", "dirty-16", 1.25),
    ("empty call and its reset", "empty", "fork", 1 / 5),
    ("fib(30)", "fib", "fib-native", 1.05),
    ("Duktape from its snapshot", "duktape", "duktape-native", 0.5),
    ("time for each call, on two threads", "threads-2", "threads-1", round(1 / 1.7, 3)),
    ("a VM made from the snapshot, called and destroyed", "new-vm", "exec", None),
    ("a VM made and called, on the way to 1,000", "crowded", "exec", None),
    *((f"cold start, {mib} MiB filled", f"cold-{mib}", "exec", None) for mib in (1, 16, 128)),
    *((f"empty call, {mib} MiB filled", f"warm-{mib}", "warm-1", None) for mib in (16, 128)),
]


def run(runs: int) -> Iterator[Row]:
    samples = defaultdict(list)
    for part in progress(("calls", "starts", "crowd"), "virtines"):
        argv = [str(OUTPUT / "virtines"), str(OUTPUT / "virtine_guest"), part, str(runs)]
        for line in subprocess.check_output(argv, stdin=subprocess.DEVNULL, text=True).splitlines():
            name, value = line.split()
            samples[name].append(float(value))
    for figure, name, against, target in FIGURES:
        baseline = Baseline(BASELINES[against], statistics.median(samples[against]))
        yield row(f"virtine: {figure}", samples[name], baseline, target, "µs")
    budget = Baseline("the budget", MOST_PRIVATE_KIB)
    yield row("virtine: private memory of each of 1,000", samples["private"], budget, 1, "KiB")
    yield row("virtine: the kernel's memory for each", samples["kernel"], unit="KiB")
