"""Resets in place: their cost by the size of RAM, and a loop of jobs against a fresh clone for each."""

import statistics
from collections.abc import Callable, Iterator

from harness import Home, Vm

from .measure import OUTPUT, dispose, filled, job, measure_floor, now_ms, progress
from .table import Baseline, Row, row
from .templates import settle, trained

SIZES = (256, 4000)
LOOPS = 200  # as in dirtier.c
JOBS = 20


def resettable(home: Home, mib: int) -> Vm:
    source = home.run("-k", OUTPUT / "dirtier.elf", "-m", mib)
    source.pause()
    return source.fork(resettable=True)


def reset_ms(clone: Vm, command: str) -> float:
    """Leaves the clone halted, so that it takes no core from the next sample."""
    reply = clone.reset()
    assert 100 <= reply["pages"] <= 104, reply
    dirty(clone, command)
    return float(reply["pause_us"]) / 1000


def dirty(clone: Vm, command: str) -> None:
    clone.send(command)
    clone.expect(r"\.")


def by_size(home: Home, runs: int) -> Iterator[Row]:
    floor = measure_floor("file", SIZES[0], runs).full
    for command, label, target in (("s", "100 pages", 0.25), ("r", "100 pages never copied before", None)):
        clones = {mib: resettable(home, mib) for mib in SIZES}
        for clone in clones.values():
            dirty(clone, command)
            reset_ms(clone, command)
        turns = [
            [reset_ms(clone, command) for clone in clones.values()] for _ in progress(range(5 * runs), label)
        ]
        small, large = zip(*turns, strict=True)
        yield row(f"reset, {label}, {SIZES[0]} MiB", small, floor, target)
        yield row(
            f"reset, {label}, {SIZES[1]} MiB",
            large,
            Baseline(f"{SIZES[0]} MiB", statistics.median(small)),
            1.25,
        )
    clone, start = resettable(home, SIZES[0]), now_ms()
    dirty(clone, "l")
    yield row("guest's own loop: 100 writes and a rewind", [(now_ms() - start) / LOOPS], floor)


def each_ms(step: Callable[[], object]) -> float:
    start = now_ms()
    for _ in range(JOBS):
        step()
    return (now_ms() - start) / JOBS


def loops(home: Home, runs: int) -> Iterator[Row]:
    source = filled(home, SIZES[0])
    job(source)
    template, clone, plain = trained(source, "template"), source.fork(resettable=True), source.fork()
    settle(template)
    pauses, pages = [], []

    def job_and_reset() -> None:
        job(clone)
        reply = clone.reset()
        pauses.append(reply["pause_us"] / 1000)
        pages.append(reply["pages"])

    def fresh(parent: Vm) -> None:
        copy = parent.fork()
        job(copy)
        copy.end()

    steps = (job_and_reset, lambda: fresh(source), lambda: fresh(template), lambda: job(plain))
    turns = [[each_ms(step) for step in steps] for _ in progress(range(max(runs // 3, 1)), "loops")]
    rewound, live, templated, warm = zip(*turns, strict=True)
    dispose(clone)
    yield row(
        "job and reset, in a loop",
        rewound,
        Baseline("a live clone for each, no working set", statistics.median(live)),
        0.2,
    )
    yield row("the same", rewound, Baseline("a template's clone for each", statistics.median(templated)))
    yield row("the same", rewound, Baseline("the job alone", statistics.median(warm)))
    yield row("reset after that job", pauses)
    yield row("pages that it copied", pages, unit="")


def run(runs: int) -> Iterator[Row]:
    with Home() as home:
        yield from by_size(home, runs)
    with Home() as home:
        yield from loops(home, runs)
