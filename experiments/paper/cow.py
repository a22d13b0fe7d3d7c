"""Copy on write: what a clone pays for its first write to each page."""

import itertools
from collections.abc import Iterator

from harness import GuestError, Vm

from paper import host
from paper.guests import Guests, ask, need_memory
from paper.plan import PAGE_FLAGS, PAGE_SIZE, Profile
from paper.samples import Tables, Write


def _series(source: Vm, pages: str, profile: Profile) -> Iterator[Write]:
    seeds = itertools.count(1)

    def write(vm: Vm, pid: int, case: str) -> Write:
        before = host.faults(pid)
        microseconds = int(ask(vm, f"write {next(seeds)}", "wrote"))
        return Write(pages, case, microseconds / 1000, host.faults(pid) - before)

    ask(source, f"pages {profile.cow_pages} {profile.cow_bytes}", "wrote")
    source_pid = source.info()["pid"]
    # A fork write-protects the source too, so the control comes before any.
    for _ in range(profile.cow_forks):
        yield write(source, source_pid, "control")
    digest = ask(source, "digest", "digest")
    for _ in range(profile.cow_forks):
        clone = source.fork()
        yield write(clone, clone.report["pid"], "first")
        yield write(clone, clone.report["pid"], "second")
        clone.stop()
        host.await_exit(clone.report["pid"])
    if ask(source, "digest", "digest") != digest:
        raise GuestError("the clones' writes changed the source's pages")


def measure(guests: Guests) -> Tables:
    profile = guests.plan.profile
    written = -(-profile.cow_pages * PAGE_SIZE // (1 << 20))
    memory = max(guests.plan.memory["image"], 128) + written + written // 16
    need_memory(memory + written, "lower PAGES")
    writes: list[Write] = []
    for pages in PAGE_FLAGS:
        print(f"cow: {pages} pages", flush=True)
        with guests.home() as home:
            writes += _series(guests.boot(home, memory, pages).vm, pages, profile)
    return (writes,)
