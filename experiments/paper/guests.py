"""Boots guests whose init is probe.c, and talks to it."""

import time
from dataclasses import dataclass
from pathlib import Path

from harness import GuestError, Home, Vm

from paper import host
from paper.plan import PAGE_FLAGS, Plan, UsageError

PARAMS = "quiet rdinit=/hyperfork/probe"
# Seconds. It only bounds a hang: the paper's sizes take many minutes a step in the lab.
PATIENCE = 3600.0
BOOT_PATIENCE = 300.0


def answer(vm: Vm, word: str, timeout: float = PATIENCE) -> str:
    """Waits for the line that starts with @word, and returns the rest of it."""
    try:
        match = vm.expect(rf"@({word}|error)\b ?([^\r\n]*)\r?\n", timeout)
    except GuestError as error:
        raise GuestError(f"{error}\nIts state: {vm.info().get('reason', 'alive')}") from error
    if match[1] == "error":
        raise GuestError(f"in the guest: {match[2]}\n{match.string[: match.start()][-1500:]}".strip())
    return match[2]


def ask(vm: Vm, request: str, word: str) -> str:
    vm.send(f"{request}\n")
    return answer(vm, word)


def run_job(vm: Vm, number: int) -> None:
    """Has the image's shell square a number, and checks the result."""
    if (result := ask(vm, f"job {number}", "answer")) != str(number**2):
        raise GuestError(f"{vm.name} squared {number} to {result!r}")


def milliseconds_since(start: float) -> float:
    return (time.perf_counter() - start) * 1000


def need_memory(mib: int, advice: str) -> None:
    if mib > (available := host.available_mib()):
        raise UsageError(f"the guests may take {mib} MiB, and {available} MiB are available; {advice}")


@dataclass(frozen=True)
class Booted:
    vm: Vm
    began: float  # by time.perf_counter
    monitor_ms: float
    kernel_ms: float  # the guest's own clock at its first program
    user_space_ms: float


@dataclass(frozen=True)
class Guests:
    """The plan, and copies of lkvm, the kernels and the images on a local disk."""

    plan: Plan
    folder: Path

    def home(self) -> Home:
        return Home(self.folder / "lkvm")

    def boot(
        self, home: Home, memory: int, pages: str, kernel: str = "kernel", image: str = "image"
    ) -> Booted:
        files = "-k", self.folder / kernel, "-i", self.folder / image
        began = time.perf_counter()
        vm = home.run(*files, "-m", memory, PAGE_FLAGS[pages], "--no-working-set", "-p", PARAMS)
        monitor_ms = milliseconds_since(began)
        kernel_ms = int(answer(vm, "ready", BOOT_PATIENCE)) / 1000
        return Booted(vm, began, monitor_ms, kernel_ms, milliseconds_since(began))
