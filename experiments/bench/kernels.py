"""What the guest kernel's features cost. It takes turns with a kernel that has none of them."""

import random
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import KERNEL, Home, Vm

from .crowds import host_memory_in_use
from .measure import OUTPUT, boot, dispose, filled, job, now_ms, progress, sample
from .table import Baseline, Row, row
from .templates import settle, trained

BASELINE = OUTPUT / "baseline/bzImage"
KERNELS = (BASELINE, KERNEL)
MIB = 256
# Two families of one kernel differ by as much as the target allows, so each kernel has several.
FAMILIES = 3
# The host's count of free memory is off by some MiB, which has to be small beside a crowd.
CROWD = 120

Sources = dict[Path, list[Vm]]


def compare(
    figure: str, measure: Callable[[Path, int], float], runs: int, target: float, unit: str = "ms"
) -> Row:
    """`measure` is given a kernel, and which of its families is to serve."""
    samples: dict[Path, list[float]] = {kernel: [] for kernel in KERNELS}
    for index in progress(range(runs), f"kernels, {figure}"):
        for kernel in random.sample(list(samples), len(samples)):
            samples[kernel].append(measure(kernel, index % FAMILIES))
    baseline = Baseline("kernel without", statistics.median(samples[BASELINE]))
    return row(f"our kernel: {figure}", samples[KERNEL], baseline, target, unit)


def boot_ms(home: Home, kernel: Path) -> float:
    start = now_ms()
    vm = boot(home, MIB, kernel=kernel)
    elapsed = now_ms() - start
    vm.stop()
    return elapsed


def pooled_result_ms(template: Vm) -> float:
    elapsed = sample(template).first_result
    settle(template)
    return elapsed


def footprint_mib(template: Vm) -> float:
    before, clones = host_memory_in_use(), []
    for _ in range(CROWD):
        clones.append(template.fork())
        job(clones[-1])
        clones[-1].pause()
    footprint = (host_memory_in_use() - before) / CROWD
    for clone in clones:
        dispose(clone)
    return footprint


def run(runs: int) -> Iterator[Row]:
    with Home() as home:
        yield compare("boot", lambda kernel, _: boot_ms(home, kernel), runs // 3 + 1, 1.5)
        sources: Sources = {kernel: [] for kernel in KERNELS}
        for kernel, families in sources.items():
            for _ in range(FAMILIES):
                families.append(filled(home, MIB, kernel=kernel))
                job(families[-1])
                families[-1].pause()

        def copies(kind: str) -> Sources:
            return {kernel: [trained(vm, kind) for vm in families] for kernel, families in sources.items()}

        turns = runs * FAMILIES
        yield compare("first result, live", lambda k, i: sample(sources[k][i]).first_result, turns, 1.1)
        pools = copies("pool")
        yield compare("first result, pool", lambda k, i: pooled_result_ms(pools[k][i]), turns, 1.1)
        plain = copies("no working set")
        yield compare("footprint", lambda k, i: footprint_mib(plain[k][i]), FAMILIES, 1.1, "MiB")
