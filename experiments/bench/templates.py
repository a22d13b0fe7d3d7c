"""Clones of templates, with and without a pool and a working set."""

import mmap
import os
import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from harness import Home, Vm

from . import peer
from .measure import (
    Floor,
    Sample,
    dispose,
    filled,
    first_exits,
    job,
    measure_floor,
    median_floor,
    now_ms,
    pause_spinning,
    progress,
    sample,
    warm_job,
)
from .table import Baseline, Row, row

SIZES = (256, 1024, 4000)
MIB = 1024

POOL = 4
KINDS: dict[str, dict[str, Any]] = {
    "no working set": {"working_set": False},
    "template": {},
    "pool": {"pool": POOL},
}


def settle(template: Vm) -> dict[str, Any]:
    """Waits for the pool to be full, and returns the template's status."""
    while (status := dict(template.info()["template"]))["pool_ready"] < status["pool"]:
        time.sleep(0.1)
    return status


def trained(source: Vm, kind: str, with_job: bool = True) -> Vm:
    template = source.template(**KINDS[kind])
    while settle(template)["learning"]:
        clone = template.fork()
        if with_job:
            job(clone)
        dispose(clone)
    return template


def series(source: Vm, kind: str, runs: int) -> tuple[list[Sample], dict[str, Any]]:
    template, samples = trained(source, kind), []
    for _ in progress(range(runs), kind):
        status = settle(template)
        samples.append(sample(template))
    assert all(sample.pooled == (kind == "pool") for sample in samples)
    dispose(template)
    return samples, status


def results(label: str, samples: dict[str, list[Sample]], warm: Baseline) -> Iterator[Row]:
    times = {kind: [sample.first_result for sample in series] for kind, series in samples.items()}
    plain = Baseline("no working set", statistics.median(times["no working set"]))
    yield row(f"no working set: first result, {label}", times["no working set"], warm)
    yield row(f"template: first result, {label}", times["template"], plain, 0.6)
    yield row(f"pool: first result, {label}", times["pool"], warm, 3)


def rates(source: Vm, runs: int) -> Iterator[Row]:
    """One client starts, questions and ends clones as fast as it can, so the pool's refills are paid for."""
    for kind in KINDS:
        template, times, pooled = trained(source, kind), [], 0
        for _ in progress(range(2 * runs), f"{kind} rate"):
            start = now_ms()
            clone = template.fork()
            job(clone)
            clone.end()
            times.append(now_ms() - start)
            pooled += clone.report["pooled"]
        dispose(template)
        served = f", {pooled / len(times):.0%} pooled" if kind == "pool" else ""
        yield row(f"{kind}: cycle at {1000 / statistics.mean(times):.1f} clones/s{served}", times)


def exits(source: Vm, runs: int) -> Iterator[Row]:
    pause_spinning(source)
    for kind in KINDS:
        template = trained(source, kind, with_job=False)
        starts, times = first_exits(template, runs // 4 + 1, partial(settle, template))
        dispose(template)
        yield row(f"{kind}: first exit", times, Baseline("its start", statistics.median(starts)))


def at_size(home: Home, mib: int, runs: int) -> Iterator[Row]:
    source = filled(home, mib)
    warm, floors, samples = warm_job(source, runs), list[Floor](), {}
    for kind in KINDS:
        floors.append(measure_floor("file", mib, runs) if mib <= MIB or not floors else floors[0])
        samples[kind], status = series(source, kind, runs)
    floor = median_floor("file", floors).start
    yield row(f"floor file, {mib} MiB", [floor.value]).on("floor file", mib)
    for kind, target in zip(KINDS, (1.5, None, 0.5), strict=True):
        yield row(f"{kind}: start, {mib} MiB", [s.start for s in samples[kind]], floor, target).on(kind, mib)
    held = f"holds {status['memory_kib'] >> 10} MiB, working set {status['working_set_kib']} KiB"
    yield row(f"freezing {mib} MiB: {held}", [status["freeze_us"] / 1000])
    if mib == MIB:
        plain = [("no working set", phase) for phase in ("fork", "create_vm", "load_state", "attach", "run")]
        for kind, phase in (*plain, ("template", "map_pages")):
            yield row(f"{kind}: phase {phase}", [s.phases[phase] for s in samples[kind]], floor)
        yield from results("busybox true", samples, warm)
    if mib == SIZES[0]:
        yield from rates(source, runs)
        yield from exits(source, runs)
    source.stop()


def run(runs: int) -> Iterator[Row]:
    with Home() as home:
        for mib in SIZES:
            yield from at_size(home, mib, runs)


def run_pool(runs: int) -> Iterator[Row]:
    """The pool alone, against arm64's target."""
    with Home() as home:
        source = filled(home, MIB)
        warm, samples = warm_job(source, runs), series(source, "pool", runs)[0]
    yield row("pool: first result, busybox true", [sample.first_result for sample in samples], warm, 2)


def copy_to_new_file(memory: mmap.mmap) -> float:
    start = now_ms()
    with open(os.memfd_create("copy"), "r+b") as file:
        file.truncate(len(memory))
        with mmap.mmap(file.fileno(), len(memory)) as copy:
            copy.write(memory)
            return now_ms() - start


def run_freezing(runs: int) -> Iterator[Row]:
    """The baseline copies as many bytes as the template holds, out of huge pages. The two take turns."""
    with Home() as home:
        source, ours, theirs = filled(home, MIB), [], []
        for _ in progress(range(runs // 4 + 1), "freezing"):
            start = now_ms()
            template = source.template()
            ours.append(now_ms() - start)
            dispose(template)
            with mmap.mmap(-1, template.report["template"]["memory_kib"] << 10, mmap.MAP_PRIVATE) as memory:
                memory.madvise(mmap.MADV_HUGEPAGE)
                for at in range(0, len(memory), 2 << 20):
                    memory[at] = 1
                theirs.append(copy_to_new_file(memory))
    yield row(f"making a template, {MIB} MiB", ours, Baseline("memcpy", statistics.median(theirs)), 1.3)


def run_pillow(runs: int) -> Iterator[Row]:
    with Home() as home:
        source = filled(home, MIB, pillow=True)
        warm = warm_job(source, runs)
        yield from results("Pillow resize", {kind: series(source, kind, runs)[0] for kind in KINDS}, warm)


def run_against_qemu(runs: int) -> Iterator[Row]:
    """The two take turns, since the host's speed drifts."""
    with Home() as home:
        source = filled(home, MIB)
        warm_job(source, 1)
        template, theirs, ours = trained(source, "pool"), [], []
        source.stop()
        for elapsed in peer.first_results(MIB, runs):
            theirs.append(elapsed)
            settle(template)
            ours.append(sample(template).first_result)
            settle(template)
    yield row(
        "pool: first result, busybox true", ours, Baseline("QEMU microvm", statistics.median(theirs)), 0.2
    )
