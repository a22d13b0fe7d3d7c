"""The guest, the baselines and the clocks that the benchmarks share."""

import json
import random
import re
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness import BUILD, PATIENCE, GuestError, Home, Vm
from tqdm import tqdm

OUTPUT = BUILD / "bench"
FILLED = 0.85

Item = TypeVar("Item")


def progress(items: Iterable[Item], label: str) -> Iterable[Item]:
    return tqdm(items, desc=label, leave=False, mininterval=5, ncols=80)


def now_ms() -> float:
    return time.perf_counter() * 1000


def floor_ms(recipe: str, mib: int, runs: int) -> float:
    """The median of the host kernel's least cost for a clone; see floor.c."""
    argv = [str(OUTPUT / "floor"), recipe, str(mib), str(runs)]
    return float(json.loads(subprocess.run(argv, check=True, capture_output=True).stdout)["total"]) / 1000


def boot(home: Home, mib: int, cpus: int = 1) -> Vm:
    return home.boot("-m", mib, "-c", cpus, image=OUTPUT / "guest.cpio")


def fill(vm: Vm, mib: int) -> None:
    """Has the guest write to as much RAM as it takes to count as filled."""
    available = int(vm.sh("grep MemAvailable /proc/meminfo").split()[1]) >> 10
    vm.sh(f"probe fill {min(round(mib * FILLED), available - 16)}", timeout=10 * PATIENCE)
    if process_kib(vm.info()["pid"], "status", "RssAnon") < FILLED * mib * 1024:
        raise GuestError(f"{vm.name} could not fill {FILLED:.0%} of its RAM")


def process_kib(pid: int, file: str, field: str) -> int:
    match = re.search(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    assert match
    return int(match[1])


def page_faults(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[7])


def job(vm: Vm) -> float:
    """Times one job in a guest that runs `probe serve`, and checks an answer that no other VM has given."""
    number, start = random.randrange(10_000), now_ms()
    vm.send(f"{number}\n")
    answer = int(vm.expect(r"=(\d+)\n")[1])
    elapsed = now_ms() - start
    if answer != number**2:
        raise GuestError(f"{vm.name} squared {number} to {answer}")
    return elapsed


def dispose(clone: Vm) -> None:
    """Returns once the kernel has taken the clone apart, so that this does not slow the next sample."""
    clone.stop()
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
        report["start_us"] / 1000, report["pause_us"] / 1000, phases, first_result, second_job, faults
    )
