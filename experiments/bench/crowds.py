"""What many clones cost their source, each other and the host."""

import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from harness import Home, Vm

from .measure import dispose, filled, job, measure_floor, now_ms, process_kib, progress
from .table import Baseline, Row, row

MIB = 1024
FAN_OUT = 100
FORKS = 100
CROWD, CROWD_MIB, BATCH = 1000, 256, 100


def end_all(clones: list[Vm]) -> None:
    for clone in clones:
        clone.end()


def fan_out(source: Vm, runs: int) -> Iterator[Row]:
    pauses, totals = [], []
    for _ in progress(range(runs), "fan-out"):
        clones = source.fork_many(FAN_OUT)
        pauses.append(clones[0].report["pause_us"] / 1000)
        totals.append(max(clone.report["start_us"] for clone in clones) / 1000)
        job(clones[-1])
        end_all(clones)
        job(source)
    huge = measure_floor("huge", MIB, 21)
    yield row(f"live: pause for {FAN_OUT} clones", pauses, huge.full, 1.25)
    yield row(f"live: start of the last of {FAN_OUT}", totals, huge.start)


def scribble(source: Vm) -> float:
    start = now_ms()
    source.send("scribble\n")
    source.expect("=0\n")
    return now_ms() - start


def churn(label: str, source: Vm, forks: int, target: float | None = None) -> Iterator[Row]:
    """Each clone is paused and kept, so that it goes on sharing the source's pages."""
    unforked = Baseline("before any fork", statistics.median(scribble(source) for _ in range(5)))
    clones, writes = [], []
    for _ in progress(range(forks), label):
        clones.append(source.fork())
        clones[-1].pause()
        writes.append(scribble(source))
    pauses = [clone.report["pause_us"] / 1000 for clone in clones]
    huge = process_kib(source.info()["pid"], "smaps_rollup", "AnonHugePages") / 1024
    forking = [clone.report["phases_us"]["fork"] / 1000 for clone in clones[-5:]]
    end_all([*clones, source])
    yield row(f"{label}: pause at fork {forks}", pauses[-5:], Baseline("the first", pauses[0]), target)
    yield row(f"{label}: its phase fork", forking, measure_floor("paper", MIB, 5).full)
    yield row(f"{label}: RAM still in huge pages by then", [huge], unit="MiB")
    yield row(f"{label}: writing 256 pages after a fork", writes, unforked)


def host_memory_in_use() -> float:
    """In MiB. Pages on a CPU's own free list count as used here, which can only overstate a footprint."""
    fields = dict(re.findall(r"(\w+):\s*(\d+)", Path("/proc/meminfo").read_text()))
    return (
        int(fields["MemTotal"]) - int(fields["MemFree"]) - int(fields["Cached"]) + int(fields["Shmem"])
    ) / 1024


def run_crowd(_runs: int) -> Iterator[Row]:
    """Each clone is paused after its answer, since the lab cannot keep so many ticking."""
    with Home() as home:
        source = filled(home, CROWD_MIB)
        job(source)
        template = source.template(working_set=False)
        source.pause()
        before, clones = host_memory_in_use(), []
        for _ in progress(range(CROWD), "crowd"):
            clones.append(template.fork())
            job(clones[-1])
            clones[-1].pause()
            clones[-1].detach()
        footprint = (host_memory_in_use() - before) / CROWD
        end_all(clones)
    starts = [clone.report["start_us"] / 1000 for clone in clones]
    first = Baseline(f"the first {BATCH}", statistics.median(starts[:BATCH]))
    for end in range(BATCH, CROWD + 1, BATCH):
        batch = row(
            f"no working set: start of clones {end - BATCH + 1} to {end}", starts[end - BATCH : end], first
        )
        batch.target, batch.shown = (1.25, True) if end == CROWD else (None, False)
        yield batch.on("crowd", end)
    yield row("no working set: footprint", [footprint], Baseline("1 MiB", 1), 1.2, "MiB")


def run_pauses(runs: int) -> Iterator[Row]:
    with Home() as home:
        source = filled(home, MIB)
        yield from fan_out(source, runs // 10 + 1)
        source.stop()
        yield from churn("live", filled(home, MIB), FORKS, 3)


def pooled_pause(source: Vm) -> float:
    source.await_pool()
    clone = source.fork()
    assert clone.report["pooled"]
    job(clone)
    dispose(clone)
    return float(clone.report["pause_us"] / 1000)


def run_pool_pauses(runs: int) -> Iterator[Row]:
    """The source does a job before each fork, or in the second part writes 256 random pages."""
    with Home() as home:
        for mib in (256, MIB, 4000):
            floor, source, pauses = (
                measure_floor("file", min(mib, MIB), runs).full,
                filled(home, mib, "--pool", 2, "--working-set"),
                [],
            )
            for _ in progress(range(runs), f"pool, {mib} MiB"):
                source.await_pool()
                job(source)
                pauses.append(pooled_pause(source))
            yield row(f"live pool: pause, {mib} MiB", pauses, floor, 1)
            if mib == MIB:
                pauses = []
                for _ in progress(range(FORKS), "pool, writing"):
                    source.await_pool()
                    scribble(source)
                    pauses.append(pooled_pause(source))
                floor = measure_floor("file", MIB, runs).full
                yield row(f"live pool: pause at fork {FORKS}, 256 writes apart", pauses[-5:], floor, 1)
            source.stop()


def run_other_backings(_runs: int) -> Iterator[Row]:
    """The same writing source, with its RAM held in the two other ways that there are."""
    with Home() as home:
        source = filled(home, MIB)
        template = source.template(working_set=False)
        source.stop()
        yield from churn("a template's clone as source", template.fork(), FORKS)
        template.stop()
        yield from churn("4 KiB pages", filled(home, MIB, "--no-thp"), FORKS // 5)
