"""Cold start against clone, at each size of RAM."""

import time
from collections.abc import Iterator

from harness import GuestError, Vm

from paper import host
from paper.guests import Guests, ask, milliseconds_since, need_memory, run_job
from paper.plan import PAGE_FLAGS
from paper.samples import Clone, Cold, Tables

FILLED = 0.85


def _fill(vm: Vm, memory: int) -> float:
    ask(vm, "fill", "filled")
    filled = min(host.resident_mib(vm.info()["pid"]) / memory, 1.0)
    if filled < FILLED:
        raise GuestError(f"the guest could write to only {filled:.0%} of its {memory} MiB")
    return filled


def _clones(source: Vm, pages: str, memory: int, count: int) -> Iterator[Clone]:
    """One clone at a time, each with a job of its own."""
    filled = _fill(source, memory)
    for number in range(count):
        began = time.perf_counter()
        clone = source.fork()
        run_job(clone, 2 + number)
        first_result_ms = milliseconds_since(began)
        report = clone.report | clone.info()
        faults = host.faults(report["pid"])
        clone.stop()
        host.await_exit(report["pid"])
        times = report["pause_us"], report["phases_us"]["fork"], report["start_us"], report["first_exit_us"]
        pause, fork, start, first_exit = (each / 1000 for each in times)
        yield Clone(pages, memory, filled, pause, fork, start, first_exit, first_result_ms, faults)


def measure(guests: Guests) -> Tables:
    profile = guests.plan.profile
    need_memory(max(profile.start_sizes), "choose a smaller PROFILE")
    colds: list[Cold] = []
    clones: list[Clone] = []
    for memory in profile.start_sizes:
        for pages in PAGE_FLAGS:
            print(f"start: {memory} MiB, {pages} pages", flush=True)
            for run in range(profile.start_boots):
                with guests.home() as home:
                    booted = guests.boot(home, memory, pages)
                    run_job(booted.vm, 1)
                    colds.append(Cold(pages, memory, booted.user_space_ms, milliseconds_since(booted.began)))
                    if run == profile.start_boots - 1:
                        clones += _clones(booted.vm, pages, memory, profile.start_clones)
    return colds, clones
