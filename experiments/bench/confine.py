"""What confinement adds to a clone's start. Like families take turns, half of them with --no-confine."""

import random
import statistics
from collections.abc import Iterator

from harness import Home, Vm

from .measure import dispose, filled, job, progress
from .table import Baseline, Row, row
from .templates import KINDS, settle, trained

MIB = 256
TARGET = 1.1
# Two families with the same flags differ by as much as the target allows, so each side has several.
FAMILIES = 3


def compare(label: str, free: list[Vm], confined: list[Vm], runs: int) -> Row:
    starts: dict[Vm, list[float]] = {source: [] for source in free + confined}
    for index in progress(range(runs), f"confinement, {label}"):
        for source in random.sample(list(starts), len(starts)):
            clone = source.fork()
            starts[source].append(clone.report["start_us"] / 1000)
            if index == 0:
                job(clone)
            dispose(clone)
            if "template" in source.report:
                settle(source)
    baseline = Baseline("--no-confine", statistics.median(time for vm in free for time in starts[vm]))
    return row(
        f"confined, {label}: start", [time for vm in confined for time in starts[vm]], baseline, TARGET
    )


def run(runs: int) -> Iterator[Row]:
    with Home() as home:
        sides = [[filled(home, MIB, flag) for _ in range(FAMILIES)] for flag in ("--no-confine", "--confine")]
        yield compare("live", sides[0], sides[1], runs)
        for source in sides[0] + sides[1]:
            source.pause()
        for kind in KINDS:
            free, confined = ([trained(source, kind) for source in side] for side in sides)
            yield compare(kind, free, confined, runs)
            for template in free + confined:
                template.stop()
