"""The Python SDK: a fork from a pool and one `python` call, against that call in the warm source."""

import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

from harness import LKVM, GuestError, Home

import hyperfork

from .measure import fill_size, measure_floor, now_ms, progress
from .table import Baseline, Row, row

MIB = 1024
POOL = 4
SIZE = 10**6

# Makes code whose answer differs from clone to clone, and that answer.
Job = Callable[[int], tuple[str, int]]
JOBS: dict[str, Job] = {
    "one product": lambda n: (f"{n} * int(data[{n}])", n * n),
    "NumPy sum": lambda n: (f"int(data[{n}::8].sum())", sum_of(range(n, SIZE, 8))),
}


def sum_of(numbers: range) -> int:
    return (numbers[0] + numbers[-1]) * len(numbers) // 2


def call(vm: hyperfork.Vm, job: Job) -> float:
    code, expected = job(random.randrange(100))
    start = now_ms()
    value = vm.python(code).value
    elapsed = now_ms() - start
    if value != expected:
        raise GuestError(f"{vm.name} gave {value} for {code}")
    return elapsed


def is_learning(template: hyperfork.Vm) -> bool:
    """Also waits for the pool to be full."""
    while (status := template.info()["template"])["pool_ready"] < status["pool"]:
        time.sleep(0.1)
    return bool(status["learning"])


def sample(template: hyperfork.Vm, job: Job) -> tuple[float, float]:
    """The times of the fork and of the first call. The clone is gone before the next sample begins."""
    start = now_ms()
    with template.fork() as clone:
        times = now_ms() - start, call(clone, job)
        if not clone.info()["pooled"]:
            raise GuestError(f"{clone.name} did not come from the pool")
    while Path(f"/proc/{clone.pid}").exists():
        time.sleep(0.01)
    return times


def measure(source: hyperfork.Vm, label: str, floor: Baseline, runs: int) -> Iterator[Row]:
    job, warm, samples = JOBS[label], [], []
    for _ in range(runs):
        call(source, job)
    with source.template(pool=POOL) as template:
        while is_learning(template):
            sample(template, job)
        # In turns, so that both see the same load on the host.
        for _ in progress(range(runs), label):
            is_learning(template)
            call(source, job)
            warm.append(call(source, job))
            samples.append(sample(template, job))
    baseline = Baseline("warm call", statistics.median(warm))
    allowed = Baseline(f"3 warm calls + {floor.name}", 3 * baseline.value + floor.value)
    yield row(f"SDK, {label}: call in the warm source", warm)
    yield row(f"SDK, {label}: fork from a pool", [fork for fork, _ in samples], floor)
    yield row(f"SDK, {label}: first call in the clone", [first for _, first in samples], baseline)
    yield row(f"SDK, {label}: fork and first call", [sum(times) for times in samples], allowed, 1)


def run(runs: int) -> Iterator[Row]:
    with (
        Home() as home,
        mock.patch.dict(os.environ, HOME=str(home.path), LKVM=str(LKVM)),
        hyperfork.boot("python", memory=MIB) as source,
    ):
        source.python(f"import random, numpy as np, numpy.random; data = np.arange({SIZE})")
        available = source.exec(["grep", "MemAvailable", "/proc/meminfo"]).stdout.decode()
        source.python(f"ballast = b'x' * ({fill_size(available, MIB, 48)} << 20)")
        for label in JOBS:
            yield from measure(source, label, measure_floor("file", MIB, runs).full, runs)
