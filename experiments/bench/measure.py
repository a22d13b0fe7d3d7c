"""The guest, the baselines and the clocks that the benchmarks share."""

import json
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness import BUILD, KERNEL, PATIENCE, Argument, GuestError, Home, Vm
from tqdm import tqdm

from .table import Baseline

OUTPUT = BUILD / "bench"
FILLED = 0.85

Item = TypeVar("Item")


def progress(items: Iterable[Item], label: str) -> Iterable[Item]:
    return tqdm(items, desc=label, leave=False, mininterval=5, ncols=80)


def now_ms() -> float:
    return time.perf_counter() * 1000


@dataclass
class Floor:
    """The host kernel's least cost for a clone, in milliseconds; see floor.c."""

    start: Baseline  # up to KVM_RUN, which is where a clone's start ends
    full: Baseline  # with one guest instruction

    @classmethod
    def of(cls, recipe: str, start: float, full: float) -> "Floor":
        return cls(Baseline(f"floor {recipe}", start), Baseline(f"full floor {recipe}", full))


def measure_floor(recipe: str, mib: int, runs: int) -> Floor:
    argv = [str(OUTPUT / "floor"), recipe, str(mib), str(runs)]
    medians = json.loads(subprocess.run(argv, check=True, capture_output=True).stdout)
    return Floor.of(recipe, medians["start"] / 1000, medians["total"] / 1000)


def median_floor(recipe: str, floors: list[Floor]) -> Floor:
    starts, fulls = [f.start.value for f in floors], [f.full.value for f in floors]
    return Floor.of(recipe, statistics.median(starts), statistics.median(fulls))


def boot(home: Home, mib: int, *flags: Argument, image: str = "guest", kernel: Path = KERNEL) -> Vm:
    """Unless `flags` say otherwise, its live clones have no working set, which would blur their starts."""
    return home.boot("-m", mib, "--no-working-set", *flags, kernel=kernel, image=OUTPUT / f"{image}.cpio")


def fill_size(meminfo: str, mib: int, spare: int) -> int:
    """How much the guest's program is to write to, given the guest's MemAvailable line."""
    return min(round(mib * FILLED), (int(meminfo.split()[1]) >> 10) - spare)


def filled(
    home: Home, mib: int, *flags: Argument, pillow: bool = False, prepare: str = ":", kernel: Path = KERNEL
) -> Vm:
    """A filled guest that awaits jobs."""
    vm = boot(home, mib, *flags, image="pillow" if pillow else "guest", kernel=kernel)
    vm.sh(prepare)
    size = fill_size(vm.sh("grep MemAvailable /proc/meminfo"), mib, 48 if pillow else 16)
    vm.send(f"{'python3 /resize.py' if pillow else 'probe'} {size}\n")
    vm.expect("=0\n", 10 * PATIENCE)
    if process_kib(vm.info()["pid"], "status", "RssAnon") < FILLED * mib * 1024:
        raise GuestError(f"{vm.name} could not fill {FILLED:.0%} of its RAM")
    return vm


def process_kib(pid: int, file: str, field: str) -> int:
    match = re.search(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    assert match
    return int(match[1])


def page_faults(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[7])


def job(vm: Vm) -> float:
    """Times one job in a filled guest, and checks an answer that no other VM has given."""
    number, start = random.randrange(10_000), now_ms()
    vm.send(f"{number}\n")
    answer = int(vm.expect(r"=(\d+)\n")[1])
    elapsed = now_ms() - start
    if answer != number**2:
        raise GuestError(f"{vm.name} squared {number} to {answer}")
    return elapsed


def warm_job(vm: Vm, runs: int) -> Baseline:
    return Baseline("warm job", statistics.median(job(vm) for _ in range(runs)))


def dispose(clone: Vm) -> None:
    """Returns once the kernel has taken the clone apart, so that this does not slow the next sample."""
    clone.end()
    while Path(f"/proc/{clone.report['pid']}").exists():
        time.sleep(0.01)


@dataclass
class Sample:
    """One clone. Times are in milliseconds."""

    start: float
    pause: float
    phases: dict[str, float]
    first_result: float
    second_job: float
    faults: int
    pooled: bool


def first_exits(
    source: Vm, runs: int, settle: Callable[[], object] = lambda: None
) -> tuple[list[float], list[float]]:
    """Returns the starts and first exits of clones of a source that was spinning when it stopped."""
    starts, exits = [], []
    for _ in progress(range(runs), "first exit"):
        settle()
        clone = source.fork()
        time.sleep(0.2)
        while "first_exit_us" not in (info := clone.info()):
            assert info["state"] == "running", info
        starts.append(info["start_us"] / 1000)
        exits.append(info["first_exit_us"] / 1000)
        dispose(clone)
    return starts, exits


def pause_spinning(source: Vm) -> None:
    """The source takes no more jobs. It is paused, or its spinning would take a core."""
    source.send("spin\n")
    time.sleep(1)
    source.home.lkvm("pause", "-n", source.name)


def sample(source: Vm) -> Sample:
    start = now_ms()
    clone = source.fork()
    job(clone)
    first_result = now_ms() - start
    faults = page_faults(clone.report["pid"])
    second_job = job(clone)
    dispose(clone)
    report = clone.report
    phases = {name: time / 1000 for name, time in report["phases_us"].items()}
    return Sample(
        report["start_us"] / 1000,
        report["pause_us"] / 1000,
        phases,
        first_result,
        second_job,
        faults,
        report["pooled"],
    )
