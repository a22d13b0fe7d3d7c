"""What streaming costs a `python` call that does not ask for it, and how `map` grows with its items."""

import importlib
import os
import random
import re
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import GuestError

import hyperfork

from .measure import OUTPUT, now_ms, process_kib, progress
from .sdk import await_pool, own_home
from .table import Baseline, Row, row

# Each checks its value, which is n + 1.
CALLS = {
    "a sum": "n + 1",
    "the NumPy job": "int(data[n::8].sum()) * 0 + n + 1",
    "one line printed": "print(n); n + 1",
    "100 lines printed": "for line in range(100): print(line)\nn + 1",
}
CALLS_PER_RUN = 10
FEW, MANY = 20, 200
RUNS_PER_MAP = 4


def baseline_sdk() -> Any:
    """The SDK as it was before it streamed, which sdk.mk has given another name and its own interpreter."""
    sys.path.append(str(OUTPUT / "baseline-sdk"))
    return importlib.import_module("hyperfork_baseline")


def timed(vm: hyperfork.Vm, code: str) -> float:
    number, start = random.randrange(100), now_ms()
    value = vm.python(code, {"n": number}).value
    elapsed = now_ms() - start
    if value != number + 1:
        raise GuestError(f"{vm.name} answered {value} for {number}")
    return elapsed


def run_calls(runs: int) -> Iterator[Row]:
    """Both interpreters live in one guest, and take turns in random order. A turn begins with a warm-up."""
    with own_home(), hyperfork.boot("python") as vm:
        pair = [vm, baseline_sdk().attach(vm.name)]
        for one in pair:
            one.python("import numpy as np; data = np.arange(10**6)")
        for label, code in CALLS.items():
            times: list[list[float]] = [[], []]
            for _ in progress(range(runs), label):
                for which in random.sample(range(2), 2):
                    times[which] += [timed(pair[which], code) for _ in range(1 + CALLS_PER_RUN)][1:]
            yield row(f"python: {label}", times[0], Baseline("earlier SDK", statistics.median(times[1])), 1.1)


def used_mib() -> float:
    """All that the host's processes hold, with their page tables and kernel objects."""
    sizes = re.findall(
        r"(?m)^(?:AnonPages|Shmem|PageTables|SUnreclaim): *(\d+)", Path("/proc/meminfo").read_text()
    )
    return sum(map(int, sizes)) / 1024


def one_map(template: hyperfork.Vm, count: int) -> tuple[float, float, float]:
    """Returns the time, and the peak memory of the host and of this process, seen while clones live."""

    def job(clone: hyperfork.Vm, number: int) -> tuple[float, float]:
        if clone.python("n + 1", {"n": number}).value != number + 1:
            raise GuestError(f"{clone.name} answered wrongly for {number}")
        return used_mib(), process_kib(os.getpid(), "status", "VmRSS") / 1024

    await_pool(template)
    start = now_ms()
    host, client = zip(*template.map(job, range(count), progress=False), strict=True)
    return now_ms() - start, max(host), max(client)


def run_map(runs: int) -> Iterator[Row]:
    """There is no pool, whose ready clones would be a larger share of the few items than of the many."""
    with own_home(), hyperfork.boot("python") as vm:
        vm.python("")
        with vm.template() as template:
            vm.pause()
            one_map(template, FEW)
            samples = [
                [one_map(template, count) for count in (FEW, MANY)]
                for _ in progress(range(max(runs // RUNS_PER_MAP, 1)), "map")
            ]
    figures = (
        ("time", "ms", 11),
        ("the host's peak memory", "MiB", 1.1),
        ("the client's peak memory", "MiB", 1.1),
    )
    for index, (label, unit, target) in enumerate(figures):
        baseline = Baseline(f"{FEW} items", statistics.median(few[index] for few, _ in samples))
        yield row(
            f"map over {MANY} items: {label}", [many[index] for _, many in samples], baseline, target, unit
        )
