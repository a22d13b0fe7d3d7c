"""What a disk, a network card and vsock add to a clone's start."""

import statistics
from collections.abc import Iterator

from harness import Home, Vm

from .measure import Sample, filled, progress, sample
from .table import Baseline, Row, row

MIB = 256
DISK_BYTES = 64 << 30


def compare(label: str, bare: Vm, equipped: Vm, runs: int) -> Iterator[Row]:
    """The two take turns, since the host's speed drifts."""
    pairs: list[tuple[Sample, Sample]] = [
        (sample(bare), sample(equipped)) for _ in progress(range(runs), label)
    ]
    start = Baseline("no devices", statistics.median(pair[0].start for pair in pairs))
    result = Baseline("no devices", statistics.median(pair[0].first_result for pair in pairs))
    yield row(f"disk, network, vsock: start, {label}", [pair[1].start for pair in pairs], start, 1.3)
    yield row(
        f"disk, network, vsock: first result, {label}", [pair[1].first_result for pair in pairs], result
    )


def run(runs: int) -> Iterator[Row]:
    with Home() as home:
        with open(home.path / "disk", "wb") as disk:
            disk.truncate(DISK_BYTES)
        write = "dd if=/dev/zero of=/dev/vda bs=1M count=32 oflag=direct"
        bare = filled(home, MIB, "--no-vsock")
        equipped = filled(home, MIB, "-d", f"{disk.name},cow", "--network", "mode=user", prepare=write)
        yield from compare("live", bare, equipped, runs)
        yield from compare(
            "template", bare.template(working_set=False), equipped.template(working_set=False), runs
        )
