"""What confinement adds to a clone's start. Two like families take turns, one with --no-confine."""

import statistics
from collections.abc import Iterator

from harness import Home, Vm

from .measure import Sample, filled, progress, sample
from .table import Baseline, Row, row
from .templates import settle, trained

MIB = 1024
TARGET = 1.1


def compare(label: str, free: Vm, confined: Vm, runs: int) -> Iterator[Row]:
    samples: dict[Vm, list[Sample]] = {free: [], confined: []}
    for index in progress(range(runs), f"confinement, {label}"):
        for source in (free, confined) if index % 2 else (confined, free):
            if "template" in source.report:
                settle(free)
                settle(confined)
            samples[source].append(sample(source))
    for figure, target in (("start", TARGET), ("first_result", None)):
        times = {source: [getattr(one, figure) for one in taken] for source, taken in samples.items()}
        baseline = Baseline("--no-confine", statistics.median(times[free]))
        yield row(f"confined, {label}: {figure.replace('_', ' ')}", times[confined], baseline, target)


def run(runs: int) -> Iterator[Row]:
    with Home() as home:
        sources = filled(home, MIB, "--no-confine"), filled(home, MIB)
        yield from compare("live", *sources, runs)
        # Each template learns a working set of its own, and two that differ would hide the cost.
        for kind in ("no working set", "pool"):
            free, confined = (trained(source, kind) for source in sources)
            yield from compare(kind, free, confined, runs)
            free.stop()
            confined.stop()
