"""Clones of a running, filled 1 GiB guest."""

import statistics
from collections.abc import Iterator

from harness import Home

from .measure import (
    Sample,
    boot,
    filled,
    first_exits,
    measure_floor,
    median_floor,
    now_ms,
    pause_spinning,
    progress,
    sample,
    warm_job,
)
from .table import Baseline, Row, row

MIB = 1024
BOOTS = 3


def cold_boots(home: Home, cpus: int) -> list[float]:
    times = []
    for _ in range(BOOTS):
        start = now_ms()
        vm = boot(home, MIB, "-c", cpus)
        times.append(now_ms() - start)
        vm.stop()
    return times


def with_cpus(home: Home, cpus: int, runs: int, paper: Baseline) -> Iterator[Row]:
    """A source as users get it takes turns with one whose clones map no working set."""
    boots = cold_boots(home, cpus)
    sources = {
        "": filled(home, MIB, "-c", cpus, "--working-set"),
        ", no working set": filled(home, MIB, "-c", cpus),
    }
    warm = warm_job(sources[""], runs)
    floors, samples = [], {kind: list[Sample]() for kind in sources}
    # The host's speed drifts, so the baseline is taken between the samples.
    for index in progress(range(runs), f"{cpus} vCPU"):
        if index % 10 == 0:
            floors.append(measure_floor("huge", MIB, 11))
        for kind, source in sources.items():
            samples[kind].append(sample(source))
    huge = median_floor("huge", floors)
    for kind, source in sources.items():
        pause_spinning(source)
        starts, exits = first_exits(source, runs // 2 + 1)
        source.stop()
        label, own = f"{cpus} vCPU{kind}:", samples[kind]
        yield row(f"{label} start", [s.start for s in own], huge.start, 1.5 if kind and cpus == 1 else None)
        yield row(f"{label} first exit", exits, Baseline("its start", statistics.median(starts)))
        yield row(f"{label} first result", [s.first_result for s in own], warm)
    label, usual = f"{cpus} vCPU:", samples[""]
    yield row(f"{label} start", [s.start for s in usual], paper)
    for phase in usual[0].phases if cpus == 1 else ():
        yield row(f"{label} phase {phase}", [s.phases[phase] for s in usual], huge.start)
    yield row(f"{label} pause", [s.pause for s in usual], huge.full, 1.25 if cpus == 1 else None)
    yield row(f"{label} second job in the clone", [s.second_job for s in usual], warm)
    yield row(f"{label} host page faults by then", [s.faults for s in usual], unit="")
    result = Baseline("first result", statistics.median(s.first_result for s in usual))
    yield row(f"{label} cold boot", boots, result)


def run(runs: int) -> Iterator[Row]:
    paper = measure_floor("paper", MIB, 11).start
    with Home() as home:
        for cpus in (1, 2):
            yield from with_cpus(home, cpus, runs, paper)
