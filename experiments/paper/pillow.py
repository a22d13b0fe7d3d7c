"""Image processing: n guests run the Pillow workload, forked at each of four points."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from harness import GuestError, Home, Vm

from paper import host
from paper.guest.bench import SUITES
from paper.guests import Guests, answer, ask, need_memory
from paper.plan import FORK_POINTS, UsageError
from paper.samples import Batch, Step, Suite, Tables

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def _in_parallel(action: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """No more guests work at once than there are CPUs, so that none is timed while it waits for one."""
    pool = ThreadPoolExecutor(host.cpu_count())
    try:
        return list(pool.map(action, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@dataclass
class Trial:
    """One fork point, once."""

    guests: Guests
    memory: int
    pages: str
    fork_point: str
    round: int
    steps: list[Step] = field(default_factory=list)
    suites: list[Suite] = field(default_factory=list)

    def _start_python(self, vm: Vm, word: str) -> None:
        plan = self.guests.plan
        words = plan.workload, *plan.profile.pillow_size, self.fork_point, plan.profile.pillow_guests
        try:
            ask(vm, f"run python3 -m paper.guest.bench {' '.join(map(str, words))}", word)
        except GuestError as error:
            if "cannot run python3" not in str(error) and "No module named 'PIL'" not in str(error):
                raise
            raise UsageError(
                f"pillow needs python3 with Pillow, which {plan.origins['python']} lacks; "
                'to run the rest, add EXPERIMENTS="start cow boot"'
            ) from error

    def _boot(self, home: Home) -> Vm:
        """Takes a new guest as far as the fork, or as far as the imports if it is not to fork."""
        vm = self.guests.boot(home, self.memory, self.pages, image="python").vm
        if self.fork_point == "boot":
            ask(vm, f"fork {self.guests.plan.profile.pillow_guests}", "forked")
        else:
            self._start_python(vm, "imports" if self.fork_point == "never" else "forked")
        return vm

    def _work(self, number: int, vm: Vm, pid: int) -> None:
        key, last = (self.pages, self.fork_point, self.round, number), host.Usage()

        def note(step: str, pass_number: int = 0, benchmark_ms: float = 0) -> None:
            nonlocal last
            now = host.usage(pid)
            used = now.cpu_s - last.cpu_s, now.faults - last.faults
            self.steps.append(Step(*key, step, pass_number, benchmark_ms, *used))
            last = now

        note("launch")
        ask(vm, "", "setup")
        note("setup")
        for pass_number in range(1, self.guests.plan.profile.pillow_passes + 1):
            results = [word.split(":") for word in ask(vm, "", "pass").split()]
            note("pass", pass_number, sum(int(microseconds) for microseconds, _ in results) / 1000)
            for suite, (microseconds, checksum) in zip(SUITES, results, strict=True):
                self.suites.append(Suite(*key, pass_number, suite, int(microseconds) / 1000, checksum))

    def _launch(self, clone: Vm) -> None:
        if self.fork_point == "boot":
            self._start_python(clone, "imports")
        else:
            answer(clone, "imports")

    def run(self) -> Batch:
        count, cold = self.guests.plan.profile.pillow_guests, self.fork_point == "never"
        with self.guests.home() as home:
            began = time.perf_counter()
            booted = _in_parallel(self._boot, [home] * (count if cold else 1))
            listed = home.list("--run")
            pids = {vm["name"]: vm["pid"] for vm in listed}
            workers = booted if cold else [Vm(home, vm["name"]) for vm in listed if vm["source"]]
            if len(workers) != count:
                raise GuestError(f"{len(workers)} of {count} clones are alive")
            if not cold:
                _in_parallel(self._launch, workers)
            _in_parallel(lambda n: self._work(n + 1, workers[n], pids[workers[n].name]), range(count))
            wall_s = time.perf_counter() - began

            # Guests give no memory back and all are still alive, so this is the peak.
            owners = [vm.process.pid for vm in booted if vm.process]
            keepers = [host.parent(pids[vm.name]) for vm in booted]
            memory_mib = host.memory_mib([*pids.values(), *owners, *keepers])
            source_cpu_s = 0 if cold else host.usage(pids[booted[0].name]).cpu_s
            home.lkvm("stop", "--all")
            cpu_s = sum(map(host.reap, [*owners, *keepers]))
        return Batch(self.pages, self.fork_point, self.round, count, cpu_s, source_cpu_s, memory_mib, wall_s)


def check_images(suites: list[Suite]) -> None:
    """Every guest must have made the same images as a cold one, in every pass."""
    cold = {row.suite: row.checksum for row in suites if row.fork_point == "never"}
    for row in suites:
        if row.checksum != cold[row.suite]:
            raise GuestError(
                f"{row.suite} gave the checksum {row.checksum} in guest {row.guest} "
                f"(forked: {row.fork_point}), and {cold[row.suite]} in a cold guest"
            )


def measure(guests: Guests) -> Tables:
    profile = guests.plan.profile
    memory = guests.plan.memory["python"] + profile.pillow_memory
    need_memory(memory * (profile.pillow_guests + 1), "lower GUESTS")
    host.adopt_orphans()
    batches: list[Batch] = []
    steps: list[Step] = []
    suites: list[Suite] = []
    for pages, rounds in profile.pillow_rounds.items():
        for number in range(1, rounds + 1):
            for fork_point in FORK_POINTS:
                print(f"pillow: {pages} pages, round {number}, forked {FORK_POINTS[fork_point]}", flush=True)
                trial = Trial(guests, memory, pages, fork_point, number)
                batches.append(trial.run())
                steps += sorted(trial.steps, key=lambda row: row.guest)
                suites += sorted(trial.suites, key=lambda row: row.guest)
                check_images(suites)
    return batches, steps, suites
