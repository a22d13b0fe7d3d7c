"""First results through the SDK: a fork and one `python` call, against that call in the warm source."""

import contextlib
import os
import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from harness import LKVM, GuestError, Home

import hyperfork

from .measure import fill_size, measure_floor, now_ms, page_faults, progress
from .table import Baseline, Row, row

MIB = 1024
POOL = 4
SIZE = 10**6
CHAIN = 10
SMOOTH_RUNS = 100


@dataclass
class Sample:
    """Times are in milliseconds. The counts are the clone's, up to its answer."""

    fork: float
    call: float
    pooled: bool
    counts: dict[str, int]


def call(vm: hyperfork.Vm) -> float:
    """Times a NumPy job whose answer differs from clone to clone."""
    numbers = range(random.randrange(100), SIZE, 8)
    start = now_ms()
    value = vm.python(f"int(data[{numbers.start}::8].sum())").value
    elapsed = now_ms() - start
    if value != (numbers[0] + numbers[-1]) * len(numbers) // 2:
        raise GuestError(f"{vm.name} summed {numbers} to {value}")
    return elapsed


def warm_call(vm: hyperfork.Vm) -> float:
    """The first call pays for any fork that came before."""
    call(vm)
    return call(vm)


@contextlib.contextmanager
def own_home() -> Iterator[None]:
    with Home() as home, mock.patch.dict(os.environ, HOME=str(home.path), LKVM=str(LKVM)):
        yield


def warmed(cpus: int = 1, pool: int = 0) -> hyperfork.Vm:
    vm = hyperfork.boot("python", memory=MIB, cpus=cpus, pool=pool)
    vm.python(f"import random, numpy as np, numpy.random; data = np.arange({SIZE})")
    available = vm.exec(["grep", "MemAvailable", "/proc/meminfo"]).stdout.decode()
    vm.python(f"ballast = b'x' * ({fill_size(available, MIB, 48)} << 20)")
    for _ in range(CHAIN):
        call(vm)
    return vm


def await_pool(vm: hyperfork.Vm) -> bool:
    """Returns whether it is a template that still wants reports."""
    while (status := (info := vm.info()).get("template", info)).get("pool_ready", 0) < status.get("pool", 0):
        time.sleep(0.1)
    return bool(status.get("learning"))


def count_events(pid: int) -> dict[str, int]:
    """Only root can read KVM's counts."""
    counts = {"host faults": page_faults(pid)}
    with contextlib.suppress(PermissionError):
        for folder in Path("/sys/kernel/debug/kvm").glob(f"{pid}-*"):
            counts["exits"] = int((folder / "exits").read_text())
            counts["nested faults"] = int((folder / "pf_taken").read_text()) - int(
                (folder / "pf_spurious").read_text()
            )
    return counts


def first_result(source: hyperfork.Vm, pool: int = 0) -> tuple[hyperfork.Vm, Sample]:
    start = now_ms()
    clone = source.fork(pool=pool)
    fork, first_call = now_ms() - start, call(clone)
    counts = count_events(clone.pid)
    return clone, Sample(fork, first_call, clone.info()["pooled"], counts)


def dispose(clone: hyperfork.Vm) -> None:
    """Returns once it is gone, so that it does not slow the next sample."""
    clone.stop()
    while Path(f"/proc/{clone.pid}").exists():
        time.sleep(0.01)


def describe(label: str, samples: list[Sample], warm: list[float], target: float | None) -> Iterator[Row]:
    counts = ", ".join(
        f"{statistics.median(sample.counts[name] for sample in samples):.0f} {name}"
        for name in samples[0].counts
    )
    pooled = sum(sample.pooled for sample in samples)
    baseline = Baseline("warm call", statistics.median(warm))
    yield row(f"{label}: first result", [s.fork + s.call for s in samples], baseline, target)
    yield row(f"{label}: its fork(); {pooled} of {len(samples)} pooled", [s.fork for s in samples], baseline)
    yield row(f"{label}: its call; {counts}", [s.call for s in samples], baseline)


def side_by_side(source: hyperfork.Vm, plain: hyperfork.Vm, runs: int) -> tuple[list[Sample], list[float]]:
    """Clones of a source that does a job between them, if it runs. They take turns with calls in `plain`."""
    samples, warm = [], []
    is_template = "template" in source.info()
    for _ in progress(range(runs), "first results"):
        await_pool(source)
        warm.append(warm_call(plain))
        if source is not plain and not is_template:
            call(source)
        clone, sample = first_result(source)
        samples.append(sample)
        dispose(clone)
    return samples, warm


def chain(source: hyperfork.Vm, plain: hyperfork.Vm, pool: int) -> tuple[list[Sample], list[float]]:
    """Each clone is the next source. Earlier ones are paused, since the lab cannot keep them all ticking."""
    samples, clones, warm = [], [source], [warm_call(plain) for _ in range(CHAIN)]
    for _ in progress(range(CHAIN), "chain"):
        time.sleep(1)
        clone, sample = first_result(clones[-1], pool)
        if clones[-1] is not source:
            clones[-1].pause()
        clones.append(clone)
        samples.append(sample)
    for clone in clones[1:]:
        dispose(clone)
    return samples, warm + [warm_call(plain) for _ in range(CHAIN)]


def rate(label: str, source: hyperfork.Vm, runs: int) -> Row:
    """One client goes as fast as it can, so refills are paid for. A live source does a job each time."""
    times, is_template = [], "template" in source.info()
    for _ in progress(range(2 * runs), "rate"):
        start = now_ms()
        if not is_template:
            call(source)
        with source.fork() as clone:
            call(clone)
        times.append(now_ms() - start)
    return row(f"{label}: cycle at {1000 / statistics.mean(times):.1f} clones/s", times)


def logging_cost(logged: hyperfork.Vm, plain: hyperfork.Vm, runs: int) -> Iterator[Row]:
    """The writes go to 2,000 pages that each guest has written before."""
    writes = "for at in range(0, len(data), 500): data[at] = at"
    times: dict[tuple[hyperfork.Vm, str], list[float]] = {}
    for _ in progress(range(runs), "logging"):
        for vm in (logged, plain):
            time.sleep(0.3)
            times.setdefault((vm, "the job"), []).append(call(vm))
            start = now_ms()
            vm.python(writes)
            times.setdefault((vm, "writing 2,000 pages"), []).append(now_ms() - start)
    for work in ("the job", "writing 2,000 pages"):
        baseline = Baseline("no pool", statistics.median(times[plain, work]))
        yield row(f"source with a pool: {work}", times[logged, work], baseline)


def run_live(runs: int) -> Iterator[Row]:
    """The chains come first, while nothing has been learnt."""
    with own_home(), warmed() as plain:
        yield from describe("chain", *chain(plain, plain, 0), 6)
        yield from describe("live", *side_by_side(plain, plain, runs), 6)
        yield rate("live", plain, runs)
        with warmed(pool=POOL) as pooled:
            await_pool(pooled)
            yield from describe("chain with pools", *chain(pooled, plain, 1), 2.5)
            yield from describe("live with a pool", *side_by_side(pooled, plain, runs), 2.5)
            yield rate("live with a pool", pooled, runs)
            yield from logging_cost(pooled, plain, runs)


def run_template(runs: int) -> Iterator[Row]:
    floor = measure_floor("file", MIB, runs).full
    with own_home(), warmed() as source, source.template(pool=POOL) as template:
        while await_pool(template):
            dispose(first_result(template)[0])
        samples, warm = side_by_side(template, source, runs)
        yield from describe("template's pool", samples, warm, 1.4)
        allowed = Baseline(f"3 warm calls + {floor.name}", 3 * statistics.median(warm) + floor.value)
        yield row("template's pool: first result", [s.fork + s.call for s in samples], allowed, 1)
        yield rate("template's pool", template, runs)


def run_two_cpus(_runs: int) -> Iterator[Row]:
    """The first clone, for which nothing can have been learnt, is given apart."""
    with own_home(), warmed(cpus=2) as source:
        (first, *samples), warm = side_by_side(source, source, 1 + SMOOTH_RUNS)
    times = [sample.fork + sample.call for sample in samples]
    median = Baseline("their median", statistics.median(times))
    yield from describe("live, 2 vCPUs", samples, warm, None)
    yield row(f"live, 2 vCPUs: the slowest of those {SMOOTH_RUNS}", [max(times)], median, 2)
    yield row("live, 2 vCPUs: the clone before them", [first.fork + first.call], median)
